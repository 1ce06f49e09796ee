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
    let (image, process) = match source {
        Source::File(path) => (Image::of_file(path, &mut objects)?, None),
        Source::Process(pid) => {
            let process = Arc::new(Process::open(*pid)?);
            (Image::of(&process, &mut objects)?, Some(process))
        }
    };
    let policy = process.map_or(Ok(Policy::for_file(&image)), |it| {
        Policy::of(&it, &image, false)
    })?;
    let found = names.find(&image);
    if let Some((pattern, _)) = names
        .wanted
        .iter()
        .zip(&found)
        .find(|(_, functions)| functions.is_empty())
    {
        return Err(absence::explain(&image, pattern));
    }
    let functions = found.concat();
    let entries: Vec<_> = functions.iter().map(|it| it.entries[0].address).collect();
    let share = functions
        .len()
        .div_ceil(thread::available_parallelism()?.get());
    Ok(thread::scope(|scope| {
        let planners: Vec<_> = functions
            .chunks(share)
            .map(|functions| scope.spawn(|| plan_each(&image, policy, functions)))
            .collect();
        let lines = image.source_lines(&entries);
        let listed = planners
            .into_iter()
            .flat_map(|it| it.join().expect("the thread does not panic"));
        listed
            .zip(lines)
            .map(|(listed, source)| Listed { source, ..listed })
            .collect()
    }))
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
