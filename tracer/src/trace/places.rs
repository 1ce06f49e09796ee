//! Gives the addresses in records the names of their functions, so that a recording needs no binary.

use std::{collections::HashMap, sync::Arc};

use crate::{
    collect::Update,
    plan::plt_slot,
    resolve::{Image, readable},
};

/// The addresses that are remembered. Processes that come and go would otherwise add up.
const MAX_REMEMBERED: usize = 1 << 16;
const RECENT: usize = 64;

/// The names so far, each with its id.
pub struct Places {
    /// By the process's id in records.
    pub images: HashMap<u32, Arc<Image>>,
    names: HashMap<String, u32>,
    ids: HashMap<(u32, u64), u32>,
    /// Spares nearly every record the hashing.
    recent: [((u32, u64), u32); RECENT],
}

impl Places {
    pub fn new() -> Self {
        Self {
            images: HashMap::new(),
            names: HashMap::new(),
            ids: HashMap::new(),
            recent: [((0, 0), 0); RECENT],
        }
    }

    /// Forgets the addresses of a process, whose code has changed or gone.
    pub fn replace_image(&mut self, pid: u32, image: Option<Arc<Image>>) {
        if self.images.remove(&pid).is_some() {
            self.ids.retain(|(owner, _), _| *owner != pid);
            self.recent = [((0, 0), 0); RECENT];
        }
        self.images.extend(image.map(|image| (pid, image)));
    }

    /// The id of the function around `address`, and the update that names it if it is new.
    #[inline]
    pub fn function_at(&mut self, pid: u32, address: u64) -> (u32, Option<Update>) {
        let (key, at) = ((pid, address), address as usize % RECENT);
        if self.recent[at].0 == key {
            return (self.recent[at].1, None);
        }
        let (id, update) = self
            .ids
            .get(&key)
            .copied()
            .map_or_else(|| self.look_up(pid, address), |id| (id, None));
        self.recent[at] = (key, id);
        (id, update)
    }

    #[cold]
    fn look_up(&mut self, pid: u32, address: u64) -> (u32, Option<Update>) {
        let name = self.images.get(&pid).and_then(|image| {
            let import = || {
                image
                    .slot(plt_slot(&**image, address).filter(|_| image.is_plt(address))?)?
                    .name
            };
            import()
                .map(|symbol| readable(&symbol))
                .or_else(|| image.label(address))
        });
        let (next, mut update) = (self.names.len() as u32 + 1, None);
        let id = name.map_or(0, |name| {
            *self.names.entry(name).or_insert_with_key(|name| {
                update = Some(Update::Place(next, name.clone()));
                next
            })
        });
        if self.ids.len() == MAX_REMEMBERED {
            self.ids.clear();
        }
        self.ids.insert((pid, address), id);
        (id, update)
    }
}
