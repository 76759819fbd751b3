//! Gives kernels their ids. CUPTI has only names, and says what a kernel takes only once it has run, so a kernel
//! is defined at its first launch, and again at its first record.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;

use gprofcollect_writer::records::{Device, Forgotten, Part, Record, Resources, Symbol};
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::core::session::Session;
use crate::nvidia::cupti::filter::LaunchFilter;
use crate::nvidia::cupti::handle_cache::HandleCache;

const GUESSES: usize = 4093;
/// CUPTI does not say which kernels an unloaded module had. So only this many are kept, those that were used last.
/// One that is forgotten and launched again gets a new id.
const KEPT: usize = 4096;
const MAX_AWAITED: usize = 1 << 15;
const NEW_BEFORE_FLUSH: usize = 1024;

#[derive(Clone, Copy)]
pub struct Load {
    pub kernel_id: u32,
    /// For the filters.
    pub selection_id: u32,
    pub device: Device,
    /// Unknown until it has had a record.
    resources: Resources,
    code_object_id: u64,
}

type Loads = SmallVec<[Load; 1]>;

/// It has no allocation of its own. Those would come and go between the program's, and leave gaps in its heap.
struct Kernel {
    /// Within [`Symbols::names`].
    name: Range<usize>,
    loads: Loads,
    last_used: u64,
}

/// By the name's text, since CUPTI may give one address to another name after a module is unloaded.
pub struct Symbols {
    session: &'static Session,
    /// What launches have looked up. It must forget the ids that are forgotten here.
    launch_cache: &'static HandleCache,
    filter: Option<&'static LaunchFilter>,
    /// Counters and samples refer to kernels for longer, so with those none is forgotten.
    pub keeps_all: bool,
    kernels: Vec<Kernel>,
    /// The names of `kernels`, one after another.
    names: Vec<u8>,
    /// The number of kernels at which some are next forgotten.
    forget_at: usize,
    /// How many kernels have been defined at a launch.
    newly_launched: usize,
    /// Counts the lookups.
    now: u64,
    /// Into `kernels`, as are the guesses.
    by_name: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    /// By the name's address. Checking one is cheaper than hashing a long name.
    guesses: Box<[u32; GUESSES]>,
}

impl Load {
    /// Records it, under its id if it has one.
    fn define(&mut self, session: &Session, name: &[u8]) {
        let Self { device, resources, code_object_id, .. } = *self;
        let id = |next| if self.kernel_id == 0 { next } else { self.kernel_id.into() };
        let symbol = |next| Symbol { kernel_id: id(next), code_object_id, device, resources, address: 0 };
        self.kernel_id = id(session.define(symbol, name)) as u32;
    }
}

impl Symbols {
    pub fn new(
        session: &'static Session,
        launch_cache: &'static HandleCache,
        filter: Option<&'static LaunchFilter>,
    ) -> Self {
        Self {
            session,
            launch_cache,
            filter,
            keeps_all: false,
            kernels: Vec::new(),
            names: Vec::new(),
            forget_at: 2 * KEPT,
            newly_launched: 0,
            now: 0,
            by_name: HashTable::new(),
            hasher: Default::default(),
            guesses: Box::new([0; _]),
        }
    }

    #[inline]
    fn has_name(&self, index: u32, name: &[u8]) -> bool {
        self.kernels.get(index as usize).is_some_and(|kernel| self.names[kernel.name.clone()] == *name)
    }

    fn index_name(&mut self, index: u32) {
        let hash =
            |&index: &u32| self.hasher.hash_one(&self.names[self.kernels[index as usize].name.clone()]);
        self.by_name.insert_unique(hash(&index), index, hash);
    }

    /// The kernel is added if it is new.
    fn index_of(&mut self, name: &[u8]) -> u32 {
        if let Some(&index) =
            self.by_name.find(self.hasher.hash_one(name), |&index| self.has_name(index, name))
        {
            return index;
        }
        let index = self.kernels.len() as u32;
        let start = self.names.len();
        self.names.extend_from_slice(name);
        self.kernels.push(Kernel { name: start..self.names.len(), loads: Loads::new(), last_used: 0 });
        self.index_name(index);
        index
    }

    #[inline]
    fn loads(&mut self, name: &[u8]) -> &mut Loads {
        let place = name.as_ptr().addr() % GUESSES;
        if !self.has_name(self.guesses[place], name) {
            self.guesses[place] = self.index_of(name);
        }
        self.now += 1;
        let kernel = &mut self.kernels[self.guesses[place] as usize];
        kernel.last_used = self.now;
        &mut kernel.loads
    }

    /// Forgets the kernels that were used longest ago, if there are too many.
    fn make_room(&mut self) {
        if self.kernels.len() < self.forget_at || self.keeps_all {
            return;
        }
        // Those whose first record has yet to come are kept besides.
        let is_awaited =
            |kernel: &Kernel| kernel.loads.iter().any(|load| load.resources == Resources::UNKNOWN);
        let kept = KEPT + self.kernels.iter().filter(|kernel| is_awaited(kernel)).count().min(MAX_AWAITED);
        self.forget_at = kept + KEPT / 2;
        if kept >= self.kernels.len() {
            return;
        }
        self.kernels.sort_unstable_by_key(|kernel| Reverse((is_awaited(kernel), kernel.last_used)));
        let loads = self.kernels.drain(kept..).flat_map(|kernel| kernel.loads);
        let ids: Vec<u8> = loads.flat_map(|load| load.kernel_id.to_ne_bytes()).collect();
        self.close_gaps();
        self.launch_cache.forget();
        let mut definer = self.session.pool.definer();
        if let Ok(entry) = definer.fetch_uncounted(Forgotten::KIND, Forgotten::default().words(), &ids) {
            entry.release();
        }
    }

    /// Moves the names together after some kernels have gone, and indexes them anew.
    fn close_gaps(&mut self) {
        self.kernels.sort_unstable_by_key(|kernel| (kernel.name.start, kernel.name.end));
        let mut end = 0;
        for kernel in &mut self.kernels {
            self.names.copy_within(kernel.name.clone(), end);
            kernel.name = end..end + kernel.name.len();
            end = kernel.name.end;
        }
        self.names.truncate(end);
        self.by_name.clear();
        for index in 0..self.kernels.len() {
            self.index_name(index as u32);
        }
    }

    /// For a kernel's record.
    #[inline]
    pub fn reported(&mut self, name: &[u8], device: Device, resources: Resources) -> Load {
        if let Some(load) =
            self.loads(name).iter().find(|load| load.device == device && load.resources == resources)
        {
            return *load;
        }
        self.make_room();
        let session = self.session;
        let selection_id = self.filter.map_or(0, |filter| filter.id(name, device));
        let load = self.find_or_add(name, device, |load| load.resources == Resources::UNKNOWN);
        load.resources = resources;
        load.selection_id = selection_id;
        load.define(session, name);
        *load
    }

    /// For a record that lacks the name which its launch had.
    #[cold]
    pub fn name_of(&self, kernel_id: u32) -> Vec<u8> {
        let kernel =
            self.kernels.iter().find(|kernel| kernel.loads.iter().any(|load| load.kernel_id == kernel_id));
        kernel.map(|kernel| self.names[kernel.name.clone()].into()).unwrap_or_default()
    }

    /// For a launch. Returns the kernel's id, and whether it is time to fetch records: a kernel is kept, here and in the
    /// writer, until its first record has come, so a program that compiles kernels all the time must not get far ahead.
    pub fn launched(&mut self, name: &[u8], device: Device) -> (u32, bool) {
        let known = self.kernels.len();
        let kernel_id = self.named(name, device, 0);
        let is_new = self.kernels.len() > known;
        self.newly_launched += usize::from(is_new);
        (kernel_id, is_new && self.newly_launched.is_multiple_of(NEW_BEFORE_FLUSH))
    }

    /// For a launch or a sample, which have no resources to go by.
    pub fn named(&mut self, name: &[u8], device: Device, code_object_id: u64) -> u32 {
        let session = self.session;
        let load = self.find_or_add(name, device, |_| true);
        if load.kernel_id == 0 || (load.code_object_id == 0 && code_object_id != 0) {
            load.code_object_id = code_object_id;
            load.define(session, name);
        }
        load.kernel_id
    }

    fn find_or_add(&mut self, name: &[u8], device: Device, suits: impl Fn(&Load) -> bool) -> &mut Load {
        let loads = self.loads(name);
        // A launch can come before CUPTI has described its device.
        let on = |device| loads.iter().position(|load| load.device == device && suits(load));
        let index = on(device).or_else(|| on(Device::default())).unwrap_or_else(|| {
            loads.push(Load {
                kernel_id: 0,
                selection_id: 0,
                device,
                resources: Resources::UNKNOWN,
                code_object_id: 0,
            });
            loads.len() - 1
        });
        loads[index].device = device;
        &mut loads[index]
    }
}
