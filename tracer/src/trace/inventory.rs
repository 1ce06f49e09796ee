//! Lists the functions of a process or a file, and what tracing each would take.

use std::{path::PathBuf, sync::Arc, thread};

use anyhow::Result;

use super::{
    absence,
    catalog::{Names, describe},
};
use crate::{
    plan::{Planner, Policy},
    report::list::Listed,
    resolve::{Function, Image, Objects},
    target::Process,
};

/// Where to look for functions.
#[derive(Clone, Debug)]
pub enum Source {
    /// A running process and its libraries.
    Process(u32),
    /// One executable or library.
    File(PathBuf),
}

/// The functions that `names` match.
pub fn list(source: &Source, names: &Names) -> Result<Vec<Listed>> {
    let mut objects = Objects::new(names.debug.clone());
    let (image, policy) = match source {
        Source::File(path) => {
            let image = Image::of_file(path, &mut objects)?;
            let policy = Policy::for_file(&image);
            (image, policy)
        }
        Source::Process(pid) => {
            let process = Arc::new(Process::open(*pid)?);
            let image = Image::of(&process, &mut objects)?;
            let policy = Policy::of(&process, &image, false)?;
            (image, policy)
        }
    };
    let mut functions = Vec::new();
    for (pattern, found) in names.wanted.iter().zip(names.find(&image)) {
        if found.is_empty() {
            return Err(absence::explain(&image, pattern));
        }
        functions.extend(found);
    }
    Ok(plan_all(&image, policy, &functions))
}

/// Plans on every core, while this thread reads the line tables.
fn plan_all(image: &Image, policy: Policy, functions: &[Function]) -> Vec<Listed> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let shares = functions.chunks(functions.len().div_ceil(cores).max(1));
    let entries: Vec<_> = functions.iter().map(|it| it.entries[0].address).collect();
    thread::scope(|scope| {
        let start = |share| scope.spawn(move || plan_each(image, policy, share));
        let planners: Vec<_> = shares.map(start).collect();
        let lines = image.source_lines(&entries);
        let listed = planners
            .into_iter()
            .flat_map(|it| it.join().expect("the thread does not panic"));
        listed
            .zip(lines)
            .map(|(listed, source)| Listed { source, ..listed })
            .collect()
    })
}

fn plan_each(image: &Image, policy: Policy, functions: &[Function]) -> Vec<Listed> {
    let mut planner = Planner::new(image, policy, functions);
    let listed = |function: &Function| {
        let plan = planner
            .plan(&function.entries)
            .map_err(|refusal| refusal.to_string());
        Listed {
            info: describe(image, function, &plan),
            size: function.size,
            source: None,
            typical_cost_ns: plan.ok().map(|plan| plan.typical_cost),
        }
    };
    functions.iter().map(listed).collect()
}
