//! The one gateway to `bpf` and `perf_event_open`, for what aya does not offer.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{
    BPF_F_UPROBE_MULTI_RETURN, bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type,
};
use bytemuck::Pod;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};

fn blank_attributes() -> bpf_attr {
    // SAFETY: the union is plain integers, and the kernel wants its unused bytes zero.
    unsafe { std::mem::zeroed() }
}

/// Runs one command.
///
/// # Safety
///
/// The pointers in `attributes` must be good for what the command does with them.
unsafe fn bpf_with(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    // SAFETY: the size is the attributes' own; the caller vouches for the pointers in them.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as u32,
            attributes,
            size_of::<bpf_attr>(),
        )
    };
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result as i32)
    }
}

/// Runs a command on attributes that `fill` sets.
///
/// # Safety
///
/// As for [`bpf_with`].
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    let mut attributes = blank_attributes();
    fill(&mut attributes);
    // SAFETY: the caller vouches for the pointers.
    unsafe { bpf_with(command, &mut attributes) }
}

/// Runs a command that returns a descriptor.
///
/// # Safety
///
/// As for [`bpf`].
unsafe fn bpf_descriptor(
    command: bpf_cmd,
    fill: impl FnOnce(&mut bpf_attr),
) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the pointers, and nothing else owns a new descriptor.
    unsafe { bpf(command, fill).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

fn raw(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

fn object_name(name: &str) -> [libc::c_char; 16] {
    let mut padded = [0; 16];
    padded
        .iter_mut()
        .zip(name.bytes().take(15))
        .for_each(|(to, from)| *to = from as libc::c_char);
    padded
}

/// What a map is like.
#[derive(Clone, Copy, Debug, Default)]
pub struct MapShape {
    pub kind: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub entries: u32,
    pub flags: u32,
}

/// A map. Its values may be shorter than their Rust types: the rest reads as zeroes.
#[derive(Debug)]
pub struct Map {
    descriptor: OwnedFd,
    shape: MapShape,
}

impl Map {
    /// `inner` is a model of the maps that this one holds.
    pub fn create(name: &str, shape: MapShape, inner: Option<&Self>) -> io::Result<Self> {
        let fill = |attributes: &mut bpf_attr| {
            attributes.__bindgen_anon_1.map_type = shape.kind;
            attributes.__bindgen_anon_1.key_size = shape.key_size;
            attributes.__bindgen_anon_1.value_size = shape.value_size;
            attributes.__bindgen_anon_1.max_entries = shape.entries;
            attributes.__bindgen_anon_1.map_flags = shape.flags;
            attributes.__bindgen_anon_1.inner_map_fd = inner.map_or(0, raw);
            attributes.__bindgen_anon_1.map_name = object_name(name);
        };
        // SAFETY: no pointers.
        let descriptor = unsafe { bpf_descriptor(bpf_cmd::BPF_MAP_CREATE, fill)? };
        Ok(Self { descriptor, shape })
    }

    /// Runs a command on one element.
    ///
    /// # Safety
    ///
    /// `other` must be good for the value or the next key that the command reads or writes.
    unsafe fn element<K: Pod>(
        &self,
        command: bpf_cmd,
        key: Option<&K>,
        other: *const u8,
    ) -> io::Result<i32> {
        assert_eq!(size_of::<K>(), self.shape.key_size as usize);
        let fill = |attributes: &mut bpf_attr| {
            attributes.__bindgen_anon_2.map_fd = raw(self);
            attributes.__bindgen_anon_2.key = key.map_or(0, |key| std::ptr::from_ref(key) as u64);
            attributes.__bindgen_anon_2.__bindgen_anon_1.value = other as u64;
        };
        // SAFETY: the key has the map's key size, and the caller vouches for the rest.
        unsafe { bpf(command, fill) }
    }

    pub fn get<K: Pod, V: Pod>(&self, key: K) -> Option<V> {
        assert!(size_of::<V>() >= self.shape.value_size as usize);
        let mut value = V::zeroed();
        // SAFETY: the value has room for what the kernel writes, and any bytes are a `V`.
        unsafe {
            self.element(
                bpf_cmd::BPF_MAP_LOOKUP_ELEM,
                Some(&key),
                (&raw mut value).cast(),
            )
        }
        .ok()?;
        Some(value)
    }

    /// Stores as much of `value` as the map holds. Allocates nothing, so it may run between `fork`
    /// and `exec`.
    pub fn set<K: Pod>(&self, key: K, value: &[u8]) -> io::Result<()> {
        assert!(value.len() >= self.shape.value_size as usize);
        // SAFETY: the value has at least the map's value size.
        unsafe { self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, Some(&key), value.as_ptr()) }.map(drop)
    }

    pub fn remove<K: Pod>(&self, key: K) {
        // SAFETY: the command uses only the key.
        let _ = unsafe { self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, Some(&key), std::ptr::null()) };
    }

    /// Every key of a hash map.
    pub fn keys<K: Pod>(&self) -> Vec<K> {
        let after = |key: Option<&K>| {
            let mut next = K::zeroed();
            // SAFETY: the kernel writes one key.
            unsafe { self.element(bpf_cmd::BPF_MAP_GET_NEXT_KEY, key, (&raw mut next).cast()) }
                .ok()?;
            Some(next)
        };
        std::iter::successors(after(None), |key| after(Some(key))).collect()
    }

    /// Every value of a hash map with 64-bit keys. Unlike a walk from key to key, this does not
    /// start over when an element is deleted under it.
    pub fn values<V: Pod>(&self) -> Vec<V> {
        const BATCH: usize = 256;
        let size = self.shape.value_size as usize;
        assert!(size_of::<V>() >= size && self.shape.key_size == 8);
        let (mut keys, mut bytes) = ([0u64; BATCH], vec![0u8; BATCH * size]);
        let (mut values, mut cursor, mut more) = (Vec::new(), None, true);
        while more {
            let mut next = 0u64;
            let mut attributes = blank_attributes();
            attributes.batch.in_batch = cursor
                .as_ref()
                .map_or(0, |at| std::ptr::from_ref(at) as u64);
            attributes.batch.out_batch = &raw mut next as u64;
            attributes.batch.keys = keys.as_mut_ptr() as u64;
            attributes.batch.values = bytes.as_mut_ptr() as u64;
            attributes.batch.count = BATCH as u32;
            attributes.batch.map_fd = raw(self);
            // SAFETY: both buffers hold `BATCH` elements.
            let result = unsafe { bpf_with(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attributes) };
            more = result.is_ok();
            let finished = result.is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
            // SAFETY: `batch` is the member in use; the kernel has stored the count in it.
            let count = unsafe { attributes.batch.count };
            let count = if more || finished { count } else { 0 };
            values.extend(
                bytes
                    .chunks_exact(size)
                    .take(count as usize)
                    .map(widen::<V>),
            );
            cursor = Some(next);
        }
        values
    }

    /// Stores descriptors at the first indices of an array of them. The kernel waits for a grace
    /// period after an update of a map of maps, but only once for a batch.
    pub fn set_descriptors(&self, descriptors: &[impl AsFd]) -> io::Result<()> {
        assert_eq!((self.shape.key_size, self.shape.value_size), (4, 4));
        let keys: Vec<u32> = (0..descriptors.len() as u32).collect();
        let values: Vec<u32> = descriptors.iter().map(raw).collect();
        let fill = |attributes: &mut bpf_attr| {
            attributes.batch.keys = keys.as_ptr() as u64;
            attributes.batch.values = values.as_ptr() as u64;
            attributes.batch.count = keys.len() as u32;
            attributes.batch.map_fd = raw(self);
        };
        // SAFETY: both arrays hold `count` elements of the map's sizes.
        match unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_BATCH, fill) } {
            // Batches for this kind of map came with Linux 5.19.
            Err(error) if error.raw_os_error() == Some(ENOTSUPP) => (keys.iter().zip(&values))
                .try_for_each(|(&key, value)| self.set(key, bytemuck::bytes_of(value))),
            result => result.map(drop),
        }
    }

    /// Makes the map read-only, so that the verifier can rely on its contents.
    pub fn freeze(&self) -> io::Result<()> {
        // SAFETY: no pointers.
        unsafe {
            bpf(bpf_cmd::BPF_MAP_FREEZE, |attributes| {
                attributes.__bindgen_anon_2.map_fd = raw(self)
            })
        }
        .map(drop)
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// The kernel's own "not supported", which the C library has no name for.
pub const ENOTSUPP: i32 = 524;

/// A value of which the kernel holds only the first bytes.
pub fn widen<V: Pod>(bytes: &[u8]) -> V {
    let mut value = V::zeroed();
    bytemuck::bytes_of_mut(&mut value)[..bytes.len()].copy_from_slice(bytes);
    value
}

/// Loads a program. With a `log`, the verifier explains itself there.
pub fn load_program(
    name: &str,
    (kind, attach_type): (bpf_prog_type, u32),
    instructions: &[bpf_insn],
    license: &CStr,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let fill = |attributes: &mut bpf_attr| {
        attributes.__bindgen_anon_3.prog_type = kind as u32;
        attributes.__bindgen_anon_3.expected_attach_type = attach_type;
        attributes.__bindgen_anon_3.prog_name = object_name(name);
        attributes.__bindgen_anon_3.insns = instructions.as_ptr() as u64;
        attributes.__bindgen_anon_3.insn_cnt = instructions.len() as u32;
        attributes.__bindgen_anon_3.license = license.as_ptr() as u64;
        if !log.is_empty() {
            attributes.__bindgen_anon_3.log_level = 1;
            attributes.__bindgen_anon_3.log_buf = log.as_mut_ptr() as u64;
            attributes.__bindgen_anon_3.log_size = log.len() as u32;
        }
    };
    // SAFETY: each pointer comes with its slice's length, or ends in a NUL.
    unsafe { bpf_descriptor(bpf_cmd::BPF_PROG_LOAD, fill) }
}

/// Attaches a program to a tracepoint by its name, which needs no tracefs.
pub fn link_tracepoint(program: impl AsFd, name: &CStr) -> io::Result<OwnedFd> {
    let fill = |attributes: &mut bpf_attr| {
        attributes.raw_tracepoint.name = name.as_ptr() as u64;
        attributes.raw_tracepoint.prog_fd = raw(program);
    };
    // SAFETY: the name ends in a NUL.
    unsafe { bpf_descriptor(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, fill) }
}

/// Attaches a program to a perf event, which then lives as long as the link.
pub fn link_event(program: impl AsFd, event: OwnedFd, cookie: u64) -> io::Result<OwnedFd> {
    let fill = |attributes: &mut bpf_attr| {
        attributes.link_create.__bindgen_anon_1.prog_fd = raw(program);
        attributes.link_create.__bindgen_anon_2.target_fd = raw(&event);
        attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        attributes
            .link_create
            .__bindgen_anon_3
            .perf_event
            .bpf_cookie = cookie;
    };
    // SAFETY: no pointers.
    unsafe { bpf_descriptor(bpf_cmd::BPF_LINK_CREATE, fill) }
}

/// Attaches a program to many offsets of one file in one process, each with its cookie.
pub fn link_uprobes(
    program: impl AsFd,
    path: &CStr,
    pid: u32,
    probes: &[(u64, u64)],
    on_return: bool,
) -> io::Result<OwnedFd> {
    assert_ne!(pid, 0, "a link without a pid would probe every process");
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().copied().unzip();
    let fill = |attributes: &mut bpf_attr| {
        attributes.link_create.__bindgen_anon_1.prog_fd = raw(program);
        attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        attributes.link_create.__bindgen_anon_3.uprobe_multi.path = path.as_ptr() as u64;
        attributes.link_create.__bindgen_anon_3.uprobe_multi.offsets = offsets.as_ptr() as u64;
        attributes.link_create.__bindgen_anon_3.uprobe_multi.cookies = cookies.as_ptr() as u64;
        attributes.link_create.__bindgen_anon_3.uprobe_multi.cnt = probes.len() as u32;
        attributes.link_create.__bindgen_anon_3.uprobe_multi.pid = pid;
        attributes.link_create.__bindgen_anon_3.uprobe_multi.flags = if on_return {
            BPF_F_UPROBE_MULTI_RETURN
        } else {
            0
        };
    };
    // SAFETY: both arrays hold `cnt` elements, and the path ends in a NUL.
    unsafe { bpf_descriptor(bpf_cmd::BPF_LINK_CREATE, fill) }
}

/// Whose events a perf event sees.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    /// One thread's, on any CPU.
    Thread(u32),
    /// One CPU's, whoever runs there.
    Cpu(u32),
}

/// Opens a perf event. A uprobe's path is the only pointer in `attributes`, and the kernel checks it.
pub fn open_event(mut attributes: perf_event_attr, scope: Scope) -> io::Result<OwnedFd> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    let (pid, cpu) = match scope {
        Scope::Thread(tid) => (tid as i32, -1),
        Scope::Cpu(cpu) => (-1, cpu as i32),
    };
    // SAFETY: the kernel only reads through the attributes, and nothing else owns a new descriptor.
    unsafe {
        match perf_event_open_sys::perf_event_open(
            &raw mut attributes,
            pid,
            cpu,
            -1,
            PERF_FLAG_FD_CLOEXEC.into(),
        ) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

/// The id under which the kernel lists a program.
pub fn program_id(program: impl AsFd) -> io::Result<u32> {
    // A program's information begins with its type and its id.
    let mut information = [0u32; 2];
    let fill = |attributes: &mut bpf_attr| {
        attributes.info.bpf_fd = raw(program);
        attributes.info.info_len = size_of_val(&information) as u32;
        attributes.info.info = information.as_mut_ptr() as u64;
    };
    // SAFETY: the kernel writes at most `info_len` bytes.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, fill)? };
    Ok(information[1])
}
