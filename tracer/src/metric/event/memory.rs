//! The events that sample memory accesses, and what they tell of each.

use super::{Event, Machine};

/// The hardware's way to sample accesses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryEvents {
    /// What its maker calls it.
    pub name: &'static str,
    /// Together they see loads and stores.
    pub events: Vec<Event>,
    /// The `precise_ip` that they need.
    pub precision: u8,
}

impl Machine {
    /// Its events for loads of `least_latency` cycles or more, and for stores.
    pub fn memory_events(&self, least_latency: u16) -> Option<MemoryEvents> {
        let has = |event| self.cores().any(|it| it.event(event).is_some());
        // From Sapphire Rapids on, loads are sampled only in a group that this event leads.
        let (name, list, precision) = if has("mem-loads") && !has("mem-loads-aux") {
            (
                "PEBS",
                format!("cpu/mem-loads,ldlat={least_latency}/,cpu/mem-stores/"),
                2,
            )
        } else {
            ("IBS", "ibs_op/config=0/".into(), 0)
        };
        let events = self.events(&list).ok()?;
        Some(MemoryEvents {
            name,
            events,
            precision,
        })
    }
}

/// A `perf_mem_data_src`, as `linux/perf_event.h` lays it out.
#[derive(Clone, Copy, Debug)]
pub struct DataSource(pub u64);

impl DataSource {
    const LOAD: u64 = 1 << 1;
    const STORE: u64 = 1 << 2;
    const SNOOP_HIT_MODIFIED: u64 = 0x10 << 19;
    const LOCKED: u64 = 2 << 24;
    const SNOOP_PEER: u64 = 2 << 38;

    /// Whether it is a load or a store. IBS samples other operations too.
    pub fn is_access(self) -> bool {
        self.0 & (Self::LOAD | Self::STORE) != 0
    }

    /// Whether it is a store, or the load of an atomic update.
    pub fn is_write(self) -> bool {
        self.0 & (Self::STORE | Self::LOCKED) != 0
    }

    /// Whether the line came out of another core's cache.
    pub fn is_transfer(self) -> bool {
        self.0 & (Self::SNOOP_HIT_MODIFIED | Self::SNOOP_PEER) != 0
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use perf_event_open_sys::bindings as perf;

    use super::*;

    /// The name, and each event's type and first two words, on a machine with these files.
    fn chosen(files: &[(&str, &str)]) -> Option<(&'static str, Vec<[u64; 3]>)> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join("bus/event_source/devices").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let chosen = Machine::at(root.path()).memory_events(50)?;
        let encodings = chosen.events.iter().flat_map(|it| it.encodings_on(0));
        let words = encodings.map(|it| [it.kind.into(), it.config[0], it.config[1]]);
        Some((chosen.name, words.collect()))
    }

    #[test]
    fn the_events_come_from_sysfs() {
        let intel = [
            ("cpu/type", "4"),
            ("cpu/format/event", "config:0-7"),
            ("cpu/format/umask", "config:8-15"),
            ("cpu/format/ldlat", "config1:0-15"),
            ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("cpu/events/mem-stores", "event=0xd0,umask=0x82"),
            ("cpu/events/mem-loads-aux", "event=0x03,umask=0x82"),
        ];
        assert_eq!(
            chosen(&intel[..6]),
            Some(("PEBS", vec![[4, 0x1cd, 50], [4, 0x82d0, 0]]))
        );
        assert_eq!(
            chosen(&[intel[0], ("ibs_op/type", "11")]),
            Some(("IBS", vec![[11, 0, 0]]))
        );
        assert_eq!(chosen(&intel), None);
        assert_eq!(chosen(&intel[..4]), None);
        assert_eq!(chosen(&[]), None);
    }

    #[test]
    fn a_source_reads_as_the_kernels_header_says() {
        let read = |fields: &[(u32, u32)]| {
            let it = DataSource(
                fields
                    .iter()
                    .map(|&(value, shift)| u64::from(value) << shift)
                    .sum(),
            );
            (it.is_access(), it.is_write(), it.is_transfer())
        };
        let op = |op| (op, perf::PERF_MEM_OP_SHIFT);
        let snoop = |snoop| (snoop, perf::PERF_MEM_SNOOP_SHIFT);
        let load = op(perf::PERF_MEM_OP_LOAD);
        let locked = (perf::PERF_MEM_LOCK_LOCKED, perf::PERF_MEM_LOCK_SHIFT);
        let peer = (perf::PERF_MEM_SNOOPX_PEER, perf::PERF_MEM_SNOOPX_SHIFT);
        assert_eq!(read(&[op(perf::PERF_MEM_OP_NA)]), (false, false, false));
        assert_eq!(read(&[op(perf::PERF_MEM_OP_STORE)]), (true, true, false));
        assert_eq!(
            read(&[load, snoop(perf::PERF_MEM_SNOOP_HIT)]),
            (true, false, false)
        );
        assert_eq!(
            read(&[load, snoop(perf::PERF_MEM_SNOOP_HITM)]),
            (true, false, true)
        );
        assert_eq!(read(&[load, locked, peer]), (true, true, true));
    }
}
