//! Which probes are on, in which processes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;

use tracer_common::{Gate, ProcessFlags};

use super::{
    catalog::{LOADER, Layout, SWITCHES},
    outbox::{Message, Outbox},
};
use crate::{
    attach::{Closer, Kernel, Links, Placed, SiteTable, now},
    collect::{FunctionInfo, Update},
    resolve::{Image, ObjectId},
    target::Process,
};

/// One traced process.
pub struct Member {
    pub process: Arc<Process>,
    /// The objects for which it was last planned, while the loader was at rest.
    pub objects: Vec<ObjectId>,
    image: Arc<Image>,
    sites: Arc<[Placed]>,
    hides_switches: bool,
    /// The sites that are on all the time.
    steady: Links,
}

/// The probes of one trace.
pub struct Probes {
    pub kernel: Arc<Kernel>,
    pub outbox: Outbox,
    /// By the pid that the kernel's programs see.
    pub members: BTreeMap<u32, Member>,
    /// The functions whose probes are on only in windows.
    pub sampled: BTreeSet<u16>,
    pub closer: Closer,
    /// Whether the programs see other ids than the user does.
    pub ids_differ: bool,
    /// Whether a call needs the probes inside it, so that no watchpoint can take it over.
    pub look_inside: bool,
    functions: BTreeMap<u16, FunctionInfo>,
    table: SiteTable,
}

impl Probes {
    pub fn new(
        kernel: Arc<Kernel>,
        outbox: Outbox,
        table: SiteTable,
        closer: Closer,
        ids_differ: bool,
    ) -> Self {
        let (members, sampled, functions) = Default::default();
        Self {
            kernel,
            outbox,
            members,
            sampled,
            closer,
            ids_differ,
            look_inside: false,
            functions,
            table,
        }
    }

    /// Puts a layout's probes on a process, in place of any earlier ones.
    pub fn install(
        &mut self,
        key: u32,
        process: Arc<Process>,
        layout: &Layout,
        flags: ProcessFlags,
    ) -> Result<()> {
        let sites = self
            .table
            .place(&self.kernel, &layout.image, layout.probes())?
            .into();
        let objects = layout
            .image
            .objects()
            .filter(|_| !layout.image.is_loading())
            .map(|it| it.id())
            .collect();
        for (id, info, _) in &layout.functions {
            if !self.functions.contains_key(id) {
                self.outbox.update(Update::Function(*id, info.clone()));
                self.functions.insert(*id, info.clone());
            }
        }
        let addresses = layout.probes().map(|(_, probe)| probe.at.address).collect();
        self.outbox
            .send(Message::Sites(Arc::clone(&layout.image), addresses));
        let hides_switches = layout.hides_switches;
        self.admit(
            key,
            Member {
                process,
                objects,
                image: Arc::clone(&layout.image),
                sites,
                hides_switches,
                steady: Links::default(),
            },
            flags,
        )?;
        Ok(())
    }

    /// Gives a child its parent's probes.
    pub fn inherit(&mut self, key: u32, process: Arc<Process>, parent: u32) -> Result<()> {
        let flags = self.kernel.flags_of(parent);
        let parent = &self.members[&parent];
        let child = Member {
            process,
            objects: parent.objects.clone(),
            image: Arc::clone(&parent.image),
            sites: Arc::clone(&parent.sites),
            hides_switches: parent.hides_switches,
            steady: Links::default(),
        };
        self.admit(key, child, flags.afresh())
    }

    fn admit(&mut self, key: u32, mut member: Member, mut flags: ProcessFlags) -> Result<()> {
        if member.process.probe_page().is_some() {
            flags |= ProcessFlags::STEP_PAGE_MAPPED;
        }
        self.kernel.register(key, flags)?;
        member.steady = attach(&self.kernel, &member, |site| is_steady(&self.sampled, site))?;
        self.outbox
            .update(Update::Process(member.process.pid(), member.process.name()));
        if !member.image.is_loading() {
            self.outbox.send(Message::Image(
                key,
                member.process.pid(),
                Some(Arc::clone(&member.image)),
            ));
        }
        if member.hides_switches {
            self.watch_switches(false);
        }
        if let Some(earlier) = self.members.insert(key, member) {
            self.closer.close(earlier.steady);
        }
        Ok(())
    }

    /// Stops tracing a process.
    pub fn remove(&mut self, key: u32) {
        self.kernel.unregister(key);
        if let Some(member) = self.members.remove(&key) {
            self.closer.close(member.steady);
            self.outbox
                .send(Message::Image(key, member.process.pid(), None));
        }
    }

    /// The ids of the functions that have been found.
    pub fn functions(&self) -> impl Iterator<Item = u16> {
        self.functions.keys().copied()
    }

    /// How many of them have probes.
    pub fn traced_functions(&self) -> usize {
        self.functions
            .values()
            .filter(|info| info.refused.is_none())
            .count()
    }

    /// The sites of all processes. Those of one program come once for each process that runs it.
    pub fn sites(&self) -> impl Iterator<Item = &Placed> {
        self.members.values().flat_map(|member| member.sites.iter())
    }

    /// Whether a site is on all the time.
    pub fn is_steady(&self, site: &Placed) -> bool {
        is_steady(&self.sampled, site)
    }

    /// Lets calls open frames. All of their probes must be on.
    pub fn open_gates(&self) {
        for id in self.functions() {
            self.kernel.set_gate(
                id,
                if self.sampled.contains(&id) {
                    Gate::WINDOWS
                } else {
                    Gate::OPEN
                },
            );
        }
    }

    pub fn shut_gates(&self) {
        self.functions()
            .for_each(|id| self.kernel.set_gate(id, Gate::SHUT));
    }

    /// Attaches the steady sites anew, and returns the links that they replace.
    pub fn relink(&mut self) -> Result<Links> {
        self.link_steady(|_, _| Links::default())
    }

    /// Likewise, but a site that has a link to itself keeps it. Kernels with such links close one at
    /// a time, and a hot probe must not queue behind all the others.
    pub fn adjust_links(&mut self) -> Result<Links> {
        self.link_steady(Links::take_own)
    }

    fn link_steady(&mut self, keep: fn(&mut Links, &mut BTreeSet<u32>) -> Links) -> Result<Links> {
        let mut old = Links::default();
        for member in self.members.values_mut() {
            let steady = member
                .sites
                .iter()
                .filter(|site| is_steady(&self.sampled, site));
            let mut wanted = steady.map(|site| site.index).collect();
            let mut new = keep(&mut member.steady, &mut wanted);
            new.merge(attach(&self.kernel, member, |site| {
                wanted.contains(&site.index)
            })?);
            old.merge(std::mem::replace(&mut member.steady, new));
        }
        if !self.sampled.contains(&SWITCHES) {
            self.watch_switches(true);
        }
        Ok(old)
    }

    /// Attaches the sites that only sampled functions need.
    pub fn attach_window(&self) -> Result<Links> {
        let mut links = Links::default();
        for member in self.members.values() {
            links.merge(attach(&self.kernel, member, |site| !self.is_steady(site))?);
        }
        self.watch_switches(true);
        Ok(links)
    }

    /// Takes off links that were on for sampled functions.
    pub fn close_window(&mut self, links: Links) {
        if self.sampled.contains(&SWITCHES) {
            self.watch_switches(false);
        }
        self.closer.close(links);
    }

    /// Takes off all steady probes.
    pub fn detach(&mut self) {
        let mut links = Links::default();
        self.members
            .values_mut()
            .for_each(|member| links.merge(std::mem::take(&mut member.steady)));
        self.closer.close(links);
    }

    fn watch_switches(&self, watched: bool) {
        let since = &self.kernel.shared().control.switches_watched_since;
        if !watched || self.members.values().any(|member| member.hides_switches) {
            since.set(u64::MAX);
        } else {
            since.set(since.get().min(now()));
        }
    }
}

/// The id by which the kernel's programs know a process.
pub fn key_of(process: &Process, in_namespace: bool) -> Result<u32> {
    if in_namespace {
        process.inner_pid()
    } else {
        Ok(process.pid())
    }
}

fn is_steady(sampled: &BTreeSet<u16>, site: &Placed) -> bool {
    site.users
        .iter()
        .any(|user| *user == LOADER || !sampled.contains(user))
}

/// A process that has just exited is no error: the supervisor is about to hear of it.
fn attach(kernel: &Kernel, member: &Member, wanted: impl Fn(&Placed) -> bool) -> Result<Links> {
    let sites = member.sites.iter().filter(|site| wanted(site));
    Links::attach(kernel, member.process.pid(), sites).or_else(|error| {
        if member.process.has_exited() {
            Ok(Links::default())
        } else {
            Err(error)
        }
    })
}
