//! Puts probes on one process, and takes them off.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, CString},
    fs, io,
    os::{fd::OwnedFd, unix::ffi::OsStringExt},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::bindings::perf_event_attr;
use tracer_common::{Arrive, Cookie};

use super::{
    apart::Parcel,
    kernel::Kernel,
    sites::Placed,
    sys::{self, Scope},
};

/// The most threads that close one set of links.
const CLOSERS: usize = 64;

/// Probes that are on. They come off when this is dropped, or when tracer ends in any way.
#[derive(Debug, Default)]
pub struct Links(Vec<Link>);

#[derive(Debug)]
struct Link {
    descriptor: OwnedFd,
    /// The index of its site, on a kernel that needs a link for each probe.
    site: Option<u32>,
}

impl From<OwnedFd> for Link {
    fn from(descriptor: OwnedFd) -> Self {
        Self {
            descriptor,
            site: None,
        }
    }
}

impl Links {
    /// Attaches sites in one process.
    pub fn attach<'a>(
        kernel: &Kernel,
        pid: u32,
        sites: impl IntoIterator<Item = &'a Placed>,
    ) -> Result<Self> {
        static GENERATION: AtomicU32 = AtomicU32::new(0);
        let generation = GENERATION.fetch_add(1, Relaxed);
        let cookie = |site| bytemuck::cast(Cookie { site, generation });
        let opens = |placed: &Placed| {
            placed
                .site
                .sides
                .iter()
                .any(|side| side.arrive.has(Arrive::OPEN))
        };

        let mut by_object = BTreeMap::<_, Vec<&Placed>>::new();
        for placed in sites {
            by_object
                .entry(placed.object.id())
                .or_default()
                .push(placed);
        }
        // The exits go on before the entries, so that no call begins whose end could be missed.
        let mut groups: Vec<_> = by_object.into_values().collect();
        groups
            .iter_mut()
            .for_each(|group| group.sort_by_key(|placed| opens(placed)));
        groups.sort_by_key(|group| group.iter().any(|placed| opens(placed)));

        let mut links = Self::default();
        for group in groups {
            let object = &group[0].object;
            let path = CString::new(object.probe_path().into_os_string().into_vec())?;
            let returns = group.iter().filter(|placed| placed.site.has_return_probe());
            let returns: Vec<_> = returns
                .map(|it| (it.offset, cookie(it.index | Cookie::RETURN)))
                .collect();
            let traps: Vec<_> = group
                .iter()
                .map(|it| (it.offset, cookie(it.index)))
                .collect();
            (links.add(kernel, &path, pid, &returns, true))
                .and_then(|()| links.add(kernel, &path, pid, &traps, false))
                .map_err(explain)
                .with_context(|| format!("cannot attach to {} in process {pid}", object.name()))?;
        }
        Ok(links)
    }

    fn add(
        &mut self,
        kernel: &Kernel,
        path: &CStr,
        pid: u32,
        probes: &[(u64, u64)],
        on_return: bool,
    ) -> io::Result<()> {
        let program = kernel.program("on_site");
        if probes.is_empty() {
            return Ok(());
        }
        if kernel.multi_links {
            self.0
                .push(sys::link_uprobes(program, path, pid, probes, on_return)?.into());
            return Ok(());
        }
        let type_ = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
        let type_ = type_.trim().parse().map_err(io::Error::other)?;
        for &(offset, cookie) in probes {
            let mut attributes = perf_event_attr {
                type_,
                config: on_return.into(),
                ..Default::default()
            };
            attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
            attributes.__bindgen_anon_4.probe_offset = offset;
            // The program runs for every thread that shares this one's memory.
            let event = sys::open_event(attributes, Scope::Thread(pid))?;
            self.0.push(Link {
                descriptor: sys::link_event(program, event, cookie)?,
                site: Some(bytemuck::cast::<_, Cookie>(cookie).site & !Cookie::RETURN),
            });
        }
        Ok(())
    }

    /// Takes out the links that hold one of the `wanted` sites alone, and strikes those sites out.
    pub fn take_own(&mut self, wanted: &mut BTreeSet<u32>) -> Self {
        let is_own = |link: &mut Link| link.site.is_some_and(|it| wanted.contains(&it));
        let own = Vec::from_iter(self.0.extract_if(.., is_own));
        for site in own.iter().filter_map(|link| link.site) {
            wanted.remove(&site);
        }
        Self(own)
    }

    /// Takes over other links.
    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl FromIterator<OwnedFd> for Links {
    fn from_iter<T: IntoIterator<Item = OwnedFd>>(links: T) -> Self {
        Self(links.into_iter().map(Link::from).collect())
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            anyhow!("this kernel needs CAP_SYS_ADMIN for uprobes; run tracer with sudo")
        }
        Some(libc::ENOENT) => anyhow!("this kernel has no uprobes; it needs CONFIG_UPROBE_EVENTS"),
        Some(sys::ENOTSUPP) => {
            anyhow!("the kernel refuses one of the instructions; --dry-run lists them")
        }
        _ => error.into(),
    }
}

/// Closes links in the background: the probes are gone at once, but `close` then waits tens of
/// milliseconds for a grace period. Dropping it waits for all of them.
#[derive(Debug, Default)]
pub struct Closer(Vec<JoinHandle<()>>);

impl Closer {
    /// Takes the probes off.
    pub fn close(&mut self, Links(links): Links) {
        let mut links = Vec::from_iter(links.into_iter().map(|it| it.descriptor));
        self.0.retain(|thread| !thread.is_finished());
        let each = links.len().div_ceil(CLOSERS);
        let mut parcels = Vec::new();
        while !links.is_empty() {
            parcels.push(Parcel::of(
                links.split_off(links.len().saturating_sub(each)),
            ));
        }
        // No closer starts before this, or it would inherit another's links and close them in turn.
        for parcel in parcels {
            // If no thread can be had, the links close here instead.
            let builder = thread::Builder::new().stack_size(64 << 10);
            self.0.extend(builder.spawn(|| parcel.close()));
        }
    }

    /// Whether any link is still being closed.
    pub fn is_busy(&self) -> bool {
        self.0.iter().any(|thread| !thread.is_finished())
    }

    /// Returns once every probe is gone.
    pub fn wait(&mut self) {
        self.0.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.wait();
    }
}
