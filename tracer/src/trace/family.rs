//! Follows the traced processes as they load code, fork, begin other programs and end.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, bail};
use rustix::process::Signal;
use tracer_common::{Notice, NoticeKind, Outcome, ProcessFlags};

use super::{
    catalog::{Catalog, Layout, require_probes},
    children::Children,
    probes::{Probes, key_of},
};
use crate::{
    attach::now,
    collect::Ending,
    resolve::{Image, Pattern},
    target::Process,
};

/// With one of these, a program may yet bring in a function that it does not have at its start.
const LOADS_CODE: [&str; 6] = ["dlopen", "execl", "execlp", "execv", "execve", "execvp"];
/// Cleaning up after forks takes at most one part in this many of the time.
const PURGE_SPACING: u64 = 200;

/// How soon a process that is loading its libraries is looked at again.
const LOADING_POLL_NS: u64 = 1_000_000;

/// How a trace gets its processes.
pub enum Origin {
    /// They were running, and have been planned. Each comes with the pid that BPF sees.
    Attached(Vec<(u32, Arc<Process>, Layout)>),
    /// tracer has started this one.
    Launched(Arc<Process>),
}

impl Origin {
    /// `in_namespace` says that BPF sees the pids of the processes' own namespace.
    pub fn attached(planned: Vec<(Arc<Process>, Layout)>, in_namespace: bool) -> Result<Self> {
        let keyed = planned
            .into_iter()
            .map(|(process, layout)| Ok((key_of(&process, in_namespace)?, process, layout)));
        keyed.collect::<Result<_>>().map(Self::Attached)
    }

    /// Whether BPF sees other ids than the user does.
    pub fn ids_differ(&self) -> bool {
        matches!(self, Self::Attached(all) if all.iter().any(|(key, process, _)| *key != process.pid()))
    }
}

/// What the supervisor has to do about the processes.
pub enum Change {
    None,
    /// Open the gates: the first probes are in place.
    Ready,
    /// End the trace.
    Ended(Ending),
}

/// What has happened to a process since it was last planned.
#[derive(Clone, Copy, Default)]
struct News {
    executed: bool,
    held: bool,
}

pub struct Family {
    catalog: Catalog,
    origin: Option<Origin>,
    /// The keys of the processes that the trace began with.
    roots: Vec<u32>,
    /// The command of `tracer run`.
    launched: Option<Arc<Process>>,
    /// What all its processes have.
    flags: ProcessFlags,
    /// Present if children are traced too.
    children: Option<Children>,
    is_live: bool,
    news: BTreeMap<u32, News>,
    /// Processes that are stopped until their probes are in place.
    held: Vec<Arc<Process>>,
    /// A child has inherited breakpoints, which trap although no program runs for it.
    forked: bool,
    next_purge: u64,
    /// How the last process to go went.
    ending: Ending,
    /// Kept while a name has no match, for the nearest names.
    latest_image: Option<Arc<Image>>,
    /// Processes that were loading code, unheld, when they were last planned.
    unsettled: Vec<u32>,
}

impl Family {
    pub fn new(catalog: Catalog, origin: Origin, flags: ProcessFlags) -> Self {
        Self {
            flags,
            children: flags.has(ProcessFlags::FOLLOW).then(Children::default),
            unsettled: Vec::new(),
            catalog,
            origin: Some(origin),
            roots: Vec::new(),
            launched: None,
            is_live: false,
            news: BTreeMap::new(),
            held: Vec::new(),
            forked: false,
            next_purge: 0,
            ending: Ending::Exit,
            latest_image: None,
        }
    }

    /// Puts the first probes on.
    pub fn begin(&mut self, probes: &mut Probes) -> Result<Change> {
        match self.origin.take() {
            Some(Origin::Attached(processes)) => {
                for (key, process, layout) in processes {
                    self.roots.push(key);

                    probes.install(key, process, &layout, self.flags)?;
                    if self.catalog.unmatched().next().is_some() {
                        self.latest_image = Some(layout.image);
                    }
                }
                // The children that it has already count too.
                let children = self
                    .children
                    .iter_mut()
                    .flat_map(|children| children.adopt(probes));
                self.news.extend(children.map(|key| (key, News::default())));
                self.catch_up(probes)?;

                self.is_live = true;
                return Ok(Change::Ready);
            }
            Some(Origin::Launched(process)) => {
                self.roots.push(process.pid());
                self.launched = Some(process);
            }
            None => {}
        }
        Ok(Change::None)
    }

    /// When [`Self::catch_up`] next has something to do without a notice.
    pub fn deadline(&self) -> u64 {
        if !self.unsettled.is_empty() {
            now() + LOADING_POLL_NS
        } else if self.forked {
            self.next_purge
        } else {
            u64::MAX
        }
    }

    pub fn take_notice(&mut self, notice: &Notice) {
        match notice.kind {
            NoticeKind::EXEC | NoticeKind::LOADER => {
                let news = self.news.entry(notice.pid).or_default();
                news.executed |= notice.kind == NoticeKind::EXEC;
                news.held |= notice.detail != 0;
            }
            NoticeKind::FORK => self.forked |= notice.detail == 0,
            NoticeKind::CRASH if self.children.is_none() || self.roots.contains(&notice.pid) => {
                self.ending = Ending::Crash(signal_name(notice.detail as i32))
            }
            _ => {}
        }
    }

    /// Acts on the notices so far.
    pub fn catch_up(&mut self, probes: &mut Probes) -> Result<Change> {
        for key in self.unsettled.drain(..) {
            self.news.entry(key).or_default();
        }
        let (was_live, had_news) = (self.is_live, !self.news.is_empty());
        if let Some(children) = &mut self.children
            && (std::mem::take(&mut self.forked)
                || self
                    .news
                    .keys()
                    .any(|key| !probes.members.contains_key(key)))
            && !children.adopt(probes).is_empty()
        {
            probes.outbox.note("Children were followed. A child's calls in its first millisecond or so may be missing.");
        }
        while let Some((key, news)) = self.news.pop_first() {
            self.take_news(probes, key, news)?;
        }
        if self.children.is_some() && self.is_live {
            // A child that entered itself and was not found must not leave its pid to a stranger.
            let strays = probes
                .kernel
                .registered()
                .into_iter()
                .filter(|key| !probes.members.contains_key(key));
            strays.for_each(|key| probes.kernel.unregister(key));
        }
        if self.forked && now() >= self.next_purge {
            // Closing a link takes its breakpoints out of every process that no other link covers.
            let began = now();
            let old = probes.relink()?;
            probes.closer.close(old);
            (self.forked, self.next_purge) = (false, began + (now() - began) * PURGE_SPACING);
        }
        if self.is_live && !was_live {
            return Ok(Change::Ready);
        }
        if self.is_live && had_news {
            probes.open_gates();
        }
        self.release();
        Ok(Change::None)
    }

    fn take_news(&mut self, probes: &mut Probes, key: u32, news: News) -> Result<()> {
        let member = probes
            .members
            .get(&key)
            .map(|member| Arc::clone(&member.process));
        // Only a command and its descendants are held, and their keys are their pids.
        let Some(process) =
            member.or_else(|| Process::open(key).ok().filter(|_| news.held).map(Arc::new))
        else {
            probes.kernel.unregister(key);
            return Ok(());
        };
        self.held.extend(news.held.then(|| Arc::clone(&process)));
        if news.executed {
            abandon_calls(probes, key);
        }
        if news.executed && self.launched.is_none() && self.children.is_none() {
            probes.remove(key);
            self.ending = Ending::Exec;
            return Ok(());
        }
        match self.replan(probes, key, &process, news) {
            Err(_) if process.has_exited() => Ok(()),
            Err(error) if !self.roots.contains(&key) => {
                probes.remove(key);
                probes
                    .outbox
                    .note(format!("A child could not be followed: {error:#}."));
                Ok(())
            }
            result => result,
        }
    }

    fn replan(
        &mut self,
        probes: &mut Probes,
        key: u32,
        process: &Arc<Process>,
        news: News,
    ) -> Result<()> {
        let process = if news.executed {
            Arc::new(Process::open(process.pid())?)
        } else {
            Arc::clone(process)
        };
        if !self.is_live {
            refuse_debugged(&process)?;
        }
        let image = self.catalog.image(&process)?;
        let planned = probes
            .members
            .get(&key)
            .filter(|_| !news.executed)
            .map(|member| &member.objects);
        let is_current = |planned: &Vec<_>| {
            image
                .objects()
                .map(|it| it.id())
                .eq(planned.iter().copied())
        };
        self.unsettled
            .extend((image.is_loading() && !news.held).then_some(key));
        if planned.is_some_and(|planned| image.is_loading() || is_current(planned)) {
            return Ok(());
        }
        let layout =
            self.catalog
                .lay_out(&process, image, self.launched.is_some() || news.executed)?;
        let awaits = self.catalog.unmatched().next().is_some();
        if !self.is_live && !layout.image.is_loading() {
            if self.children.is_none() && !LOADS_CODE.iter().any(|name| layout.image.uses(name)) {
                self.catalog.require_matches(&layout.image)?;
            }
            require_probes([&layout])?;
            self.is_live = true;
        }
        let flags = (probes.kernel.flags_of(key) | self.flags).with(ProcessFlags::AWAITED, awaits);
        let known = probes.traced_functions();
        probes.install(key, process, &layout, flags)?;
        if !news.held && probes.traced_functions() > known {
            probes.outbox.note("A library was loaded during the trace. Calls in its first milliseconds may be missing.");
        }
        self.latest_image = awaits.then_some(layout.image);
        Ok(())
    }

    /// Lets the stopped processes go on.
    pub fn release(&mut self) {
        self.held
            .drain(..)
            .for_each(|process| process.signal(Signal::CONT));
    }

    /// Drops the members that have exited. The trace ends with the last.
    pub fn bury(&mut self, probes: &mut Probes, exited: &[u32]) -> Change {
        for &key in exited {
            abandon_calls(probes, key);
            probes.remove(key);
        }
        let is_coming = self
            .launched
            .as_ref()
            .is_some_and(|process| !process.has_exited());
        if probes.members.is_empty() && !is_coming {
            Change::Ended(self.ending.clone())
        } else {
            Change::None
        }
    }

    /// A debugger would save a probe's breakpoint as the instruction, and put it back later.
    pub fn check_for_debuggers(&self, probes: &Probes) -> Change {
        let debugger = probes
            .members
            .values()
            .find_map(|member| debugger_of(&member.process));
        debugger.map_or(Change::None, |pid| Change::Ended(Ending::Debugger(pid)))
    }

    /// Leaves every process running, except a command whose trace never began.
    pub fn let_go(&mut self, probes: &mut Probes, began: bool) {
        let held = probes.members.values().filter(|_| self.launched.is_some());
        self.held
            .extend(held.map(|member| Arc::clone(&member.process)));
        let keys: Vec<_> = probes.members.keys().copied().collect();
        keys.into_iter().for_each(|key| probes.remove(key));
        // A child may have entered itself, and stopped for probes that will not come.
        for key in probes.kernel.registered() {
            probes.kernel.unregister(key);
            self.held.extend(
                Process::open(key)
                    .ok()
                    .filter(|_| self.launched.is_some())
                    .map(Arc::new),
            );
        }
        self.release();
        if let Some(process) = &self.launched {
            probes.kernel.unregister(process.pid());
            process.signal(if began { Signal::CONT } else { Signal::KILL });
        }
    }

    /// Each pattern, with the ids of its functions.
    pub fn matches(&self) -> Vec<(Pattern, BTreeSet<u16>)> {
        self.catalog
            .matches()
            .map(|(pattern, ids)| (pattern.clone(), ids.clone()))
            .collect()
    }

    /// Fails if a name has matched nothing from the start to the end.
    pub fn require_matches(&self) -> Result<()> {
        self.latest_image
            .as_ref()
            .map_or(Ok(()), |image| self.catalog.require_matches(image))
    }
}

fn abandon_calls(probes: &Probes, key: u32) {
    let (calls, _) = probes.kernel.open_calls();
    probes.settle(
        calls.into_iter().filter(|call| call.frame.pid == key),
        Outcome::UNWOUND,
    );
}

fn debugger_of(process: &Process) -> Option<u32> {
    process
        .status()
        .ok()
        .map(|status| status.tracerpid as u32)
        .filter(|&pid| pid != 0)
}

/// Fails if a debugger has hold of the process.
pub fn refuse_debugged(process: &Process) -> Result<()> {
    match debugger_of(process) {
        Some(debugger) => bail!(
            "process {} is under a debugger (pid {debugger}), whose breakpoints and tracer's would corrupt each other; detach it first",
            process.pid(),
        ),
        None => Ok(()),
    }
}

fn signal_name(signal: i32) -> String {
    let name = match signal {
        libc::SIGILL => "SIGILL",
        libc::SIGTRAP => "SIGTRAP",
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGSYS => "SIGSYS",
        other => return format!("signal {other}"),
    };
    name.into()
}
