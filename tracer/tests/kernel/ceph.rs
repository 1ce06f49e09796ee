//! A real ceph-osd, which is large, threaded and throws exceptions in normal use.

use std::{fs, process::Command};

use anyhow::Result;
use testkit::{CephLab, Report, Tracer, run};

use crate::support::{TRACER, assert_refusal, attach_args};

fn measured(report: &Report, name: &str) -> u64 {
    let rows = report
        .functions
        .iter()
        .filter(|row| row.name.contains(name));
    rows.map(|row| row.calls.measured).sum()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_osd_queues_one_transaction_for_each_write() -> Result<()> {
    let lab = CephLab::up()?;
    let functions = ["--func", "allocate", "--func", "queue_transactions"];
    let tracer = Tracer::attach(TRACER, lab.osd_pid(), &functions)?;
    let writes = lab.load(2)?;
    let report = tracer.stop()?.report()?;

    // The benchmark also stores its own summary, and the OSD its maps and statistics.
    for function in [
        "BlueStore::queue_transactions",
        "PrimaryLogPG::queue_transactions",
    ] {
        let calls = measured(&report, function);
        assert!(
            (writes..=writes + 50).contains(&calls),
            "{calls} of {function} for {writes} writes"
        );
    }
    assert!(
        measured(&report, "Allocator::allocate") >= writes,
        "{report:#?}"
    );
    for row in &report.functions {
        assert_eq!(row.calls.lost_to.full_buffer, 0, "{row:#?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_osd_survives_an_exception_in_a_traced_function() -> Result<()> {
    let lab = CephLab::up()?;
    let file = lab.folder().join("object");
    fs::write(&file, "contents")?;
    let function = "buffer::list::iterator_impl<true>::copy";
    let tracer = Tracer::attach(TRACER, lab.osd_pid(), &["--func", function])?;

    run(lab.rados().args(["put", "o"]).arg(&file))?.success()?;
    // One byte is too short to decode as a lock, so reading it back throws in the OSD.
    run(lab.rados().args(["setxattr", "o", "lock.y", "j"]))?.success()?;
    let lock_info = run(lab.rados().args(["lock", "info", "o", "y"]))?;
    assert!(
        lock_info.stderr.contains("Input/output error"),
        "{lock_info:#?}"
    );
    assert_eq!(
        run(lab.rados().args(["get", "o", "-"]))?.success()?.stdout,
        "contents\n"
    );

    let report = tracer.stop()?.report()?;
    let unwound: u64 = report.functions.iter().map(|row| row.calls.unwound).sum();
    assert_eq!(unwound, 1, "{report:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_name_that_is_inlined_everywhere_leads_to_its_callers() -> Result<()> {
    let lab = CephLab::up()?;
    let args = attach_args(lab.osd_pid(), "md_config_t::get_val<bool>");
    assert_refusal(
        &run(Command::new(TRACER).args(args))?,
        &["inlined", "callers", "::"],
    );
    Ok(())
}
