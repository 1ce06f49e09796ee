//! Hardware counters. `cargo xtask test` runs each module only where its hardware is.

/// For the arm64 guests of `cargo xtask test-vm`, where each instruction takes two cycles.
mod emulated_pmu {
    use anyhow::{Result, ensure};
    use testkit::{Fixture, Metric, Report, Target};

    use crate::support::Trace;

    const LEAVES: [(&str, u64); 3] = [
        ("runs_10", 10),
        ("runs_1000", 1000),
        ("runs_100000", 100_000),
    ];
    const OUTER: (&str, u64) = ("calls_all_three", 101_016);

    fn trace(request: &str, functions: &[&str], events: &str) -> Result<Report> {
        ensure!(
            cfg!(target_arch = "aarch64"),
            "this needs QEMU's arm64 PMU; run cargo xtask test-vm"
        );
        let target = Target::start(Fixture::new("lengths.c").with("lengths.S").build()?)?;
        let mut args = vec!["-e", events];
        args.extend(functions.iter().flat_map(|name| ["-f", name]));
        Ok(Trace::with_args(target, request, &args)?.report)
    }

    #[track_caller]
    fn assert_extremes(metric: &Metric, min: u64, max: u64, tolerance: f64) {
        let is_near = |value: f64, truth: u64| (value - truth as f64).abs() <= tolerance;
        assert!(
            is_near(metric.min, min) && is_near(metric.max, max),
            "not {min} to {max}: {metric:#?}"
        );
    }

    /// Asserts the length of each of a function's `calls`.
    #[track_caller]
    fn assert_exact(report: &Report, (function, length): (&str, u64), calls: u64) -> Result<()> {
        let instructions = report.function(function)?.metric("instructions:u")?;
        assert_eq!(instructions.samples, calls, "{function}");
        assert_extremes(instructions, length, length, 1.0);
        Ok(())
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn instructions_are_exact() -> Result<()> {
        let report = trace("calls 100", &["runs_*"], "instructions:u")?;
        (LEAVES.iter()).try_for_each(|&leaf| assert_exact(&report, leaf, 100))
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn cycles_are_twice_the_instructions() -> Result<()> {
        let report = trace("calls 100", &["runs_*"], "cycles:u")?;
        for (function, length) in LEAVES {
            let cycles = report.function(function)?.metric("cycles:u")?;
            assert_extremes(cycles, 2 * length, 2 * length, 2.0);
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn nested_probes_add_no_instructions() -> Result<()> {
        let report = trace("calls 100", &["runs_*", OUTER.0], "instructions:u")?;
        (LEAVES.iter().chain([&OUTER])).try_for_each(|&it| assert_exact(&report, it, 100))
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn a_tail_call_has_its_callees_instructions() -> Result<()> {
        let report = trace("jumps 100", &["jumps_to_1000"], "instructions:u")?;
        assert_exact(&report, ("jumps_to_1000", 1002), 100)
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn every_level_of_a_recursion_is_exact() -> Result<()> {
        let report = trace("recurses 200", &["recurses"], "instructions:u")?;
        let instructions = report.function("recurses")?.metric("instructions:u")?;
        assert_eq!(instructions.samples, 200);
        assert_extremes(instructions, 5, 5 + 199 * 6, 1.0);
        Ok(())
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn a_busy_neighbour_adds_no_instructions() -> Result<()> {
        let report = trace("preempted 500", &["runs_*", OUTER.0], "instructions:u")?;
        let switches = report.function("runs_100000")?.metric("context-switches")?;
        assert!(switches.sum >= 5.0, "{switches:#?}");
        (LEAVES.iter().chain([&OUTER])).try_for_each(|&it| assert_exact(&report, it, 500))
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn twelve_events_that_take_turns_are_exact() -> Result<()> {
        // Each with its count for one instruction. The CPU has seven counters.
        let events = [
            ("instructions:u", 1),
            ("r8:u", 1),
            ("r08:u", 1),
            ("r008:u", 1),
            ("r0008:u", 1),
            ("inst_retired:u", 1),
            ("cycles:u", 2),
            ("cpu-cycles:u", 2),
            ("r11:u", 2),
            ("r011:u", 2),
            ("r0011:u", 2),
            ("cpu_cycles:u", 2),
        ];
        let list = events.map(|(name, _)| name).join(",");
        let report = trace("calls 1500", &["runs_*", OUTER.0], &list)?;
        for (function, length) in LEAVES.into_iter().chain([OUTER]) {
            for (event, each) in events {
                let metric = report.function(function)?.metric(event)?;
                assert!((1..1500).contains(&metric.samples), "{event}: {metric:#?}");
                assert_extremes(metric, each * length, each * length, each as f64);
            }
        }
        Ok(())
    }
}

/// For a machine whose CPU counts its misses.
mod real_pmu {
    use anyhow::Result;

    use crate::support::{Trace, start};

    /// Asserts that of the 20,000 steps in a call, many miss in `bad` and few in `good`.
    fn assert_far_more(event: &str, request: &str, bad: &str, good: &str) -> Result<()> {
        let args = ["-f", bad, "-f", good, "-e", event];
        let report = Trace::with_args(start("misses.c")?, request, &args)?.report;
        let mean = |function| anyhow::Ok(report.function(function)?.metric(event)?.mean);
        let (many, few) = (mean(bad)?, mean(good)?);
        assert!(many > 2000.0 && many > 10.0 * few, "{many} against {few}");
        Ok(())
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn a_chase_through_256_mb_misses_the_cache() -> Result<()> {
        assert_far_more("cache-misses:u", "chases", "chases_256_mb", "chases_16_kb")
    }

    #[test]
    #[ignore = "needs root: run cargo xtask test"]
    fn random_branches_are_mispredicted() -> Result<()> {
        let (bad, good) = ("branches_at_random", "branches_sorted");
        assert_far_more("branch-misses:u", "branches", bad, good)
    }
}
