//! What one sample holds, and how the kernel lays it out.

use perf_event_open_sys::bindings as perf;

use super::{Pace, Sampling};

/// A thread's registers in user mode, by perf's numbers for them (`asm/perf_regs.h`).
#[derive(Clone, Copy, Debug)]
pub struct Registers(pub [u64; (u64::BITS - Self::MASK.leading_zeros()) as usize]);

#[cfg(target_arch = "x86_64")]
impl Registers {
    /// ax, bx, cx, dx, si, di, bp, sp and ip, and from 16 on r8 to r15.
    pub(super) const MASK: u64 = 0xff_01ff;
    const FRAME: usize = 6;
    const STACK: usize = 7;
    const ADDRESS: usize = 8;
    const LINK: Option<usize> = None;
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    /// x0 to x30, sp and pc.
    pub(super) const MASK: u64 = (1 << 33) - 1;
    const FRAME: usize = 29;
    const STACK: usize = 31;
    const ADDRESS: usize = 32;
    const LINK: Option<usize> = Some(30);
}

impl Registers {
    /// The next instruction to run.
    pub fn address(&self) -> u64 {
        self.0[Self::ADDRESS]
    }

    /// The stack pointer.
    pub fn stack(&self) -> u64 {
        self.0[Self::STACK]
    }

    /// The frame pointer, if the code keeps one.
    pub fn frame(&self) -> u64 {
        self.0[Self::FRAME]
    }

    /// The link register, on a machine that has one.
    pub fn link(&self) -> Option<u64> {
        Self::LINK.map(|link| self.0[link])
    }
}

/// The memory access that set a sample off. What the event does not know is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// The data's address in the process.
    pub address: u64,
    /// Its physical address.
    pub physical_address: u64,
    /// How long it took, in the event's own unit.
    pub latency: u64,
    /// Where the data came from: a `perf_mem_data_src`.
    pub source: u64,
}

/// A thread at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    /// Its process, in tracer's pid namespace.
    pub pid: u32,
    /// Its id there.
    pub tid: u32,
    /// On the clock of [`now`](crate::attach::now).
    pub time: u64,
    /// Its CPU.
    pub cpu: u32,
    /// The events that it stands for.
    pub period: u64,
    /// The instruction that the event blames, which may be the kernel's.
    pub instruction: u64,
    /// Whether it was in the kernel. `registers` are then those with which it will come back.
    pub in_kernel: bool,
    /// Its registers.
    pub registers: Registers,
    /// Its memory from the stack pointer up.
    pub stack: &'a [u8],
    /// Zeroes unless it was asked for.
    pub access: Access,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take<T: bytemuck::Pod>(&mut self) -> Option<T> {
        self.bytes(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn take_if(&mut self, is_there: bool) -> Option<u64> {
        if is_there { self.take() } else { Some(0) }
    }

    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }
}

/// The count in a `PERF_RECORD_LOST`.
pub fn lost(body: &[u8]) -> Option<u64> {
    Fields(body).take().map(|[_id, lost]: [u64; 2]| lost)
}

impl Sampling {
    /// The `sample_type`.
    pub(super) fn fields(&self) -> u64 {
        let only_if = |condition, fields| if condition { fields } else { 0 };
        let always = perf::PERF_SAMPLE_IP
            | perf::PERF_SAMPLE_TID
            | perf::PERF_SAMPLE_TIME
            | perf::PERF_SAMPLE_CPU
            | perf::PERF_SAMPLE_REGS_USER;
        let access = perf::PERF_SAMPLE_ADDR
            | perf::PERF_SAMPLE_WEIGHT
            | perf::PERF_SAMPLE_DATA_SRC
            | perf::PERF_SAMPLE_PHYS_ADDR;
        // With a fixed period, asking for it would make a software event sample every time.
        let has_period = matches!(self.pace, Pace::Frequency(_));
        (always
            | only_if(has_period, perf::PERF_SAMPLE_PERIOD)
            | only_if(self.stack_bytes > 0, perf::PERF_SAMPLE_STACK_USER)
            | only_if(self.accesses, access)) as u64
    }

    /// `None` for a thread without 64-bit registers in user mode, such as one that is exiting.
    pub(super) fn parse<'a>(&self, misc: u16, body: &'a [u8]) -> Option<Snapshot<'a>> {
        let mut fields = Fields(body);
        let (instruction, [pid, tid], time) = (fields.take()?, fields.take()?, fields.take()?);
        let address = fields.take_if(self.accesses)?;
        let [cpu, _]: [u32; 2] = fields.take()?;
        let period = match self.pace {
            Pace::Period(period) => period,
            Pace::Frequency(_) => fields.take()?,
        };
        if fields.take::<u64>()? != perf::PERF_SAMPLE_REGS_ABI_64 as u64 {
            return None;
        }
        let mut registers = Registers(bytemuck::Zeroable::zeroed());
        for (number, register) in registers.0.iter_mut().enumerate() {
            *register = fields.take_if(Registers::MASK >> number & 1 != 0)?;
        }
        let room = fields.take_if(self.stack_bytes > 0)?;
        let stack = fields.bytes(room as usize)?;
        let stack = stack.get(..fields.take_if(room > 0)? as usize)?;
        let mode = u32::from(misc) & perf::PERF_RECORD_MISC_CPUMODE_MASK;
        Some(Snapshot {
            pid,
            tid,
            time,
            cpu,
            period,
            instruction,
            in_kernel: mode != perf::PERF_RECORD_MISC_USER,
            registers,
            stack,
            access: Access {
                address,
                latency: fields.take_if(self.accesses)?,
                source: fields.take_if(self.accesses)?,
                physical_address: fields.take_if(self.accesses)?,
            },
        })
    }
}
