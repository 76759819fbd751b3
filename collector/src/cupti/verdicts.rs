//! Applies the kernel filters on CUDA. Records come in any order, so whatever goes by the order of dispatches is
//! decided as they are launched. The kernels of a graph have no launch of their own, and are judged as they come.

use std::cell::RefCell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use foldhash::HashMap;
use gprofcollect_format::options::Options;
use gprofcollect_format::records::Device;

use super::Backend;
use super::library::Context;
use super::profiling::follows_launches;
use crate::guard::locked;
use crate::selection::Selection;

/// A thread forgets what it has looked up once it has this much.
const MAX_CACHED: usize = 1 << 14;

/// What became of a launch: undecided, rejected, or its `dispatch_id` and whether it ran alone.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Verdict(u64);

impl Verdict {
    pub const REJECTED: Self = Self(1);

    pub fn taken(dispatch_id: u64, is_serialized: bool) -> Self {
        Self(dispatch_id << 1 | u64::from(is_serialized))
    }

    /// 0 unless it was taken.
    pub fn dispatch_id(self) -> u64 {
        self.0 >> 1
    }

    pub fn is_serialized(self) -> bool {
        self.dispatch_id() != 0 && self.0 % 2 == 1
    }
}

/// Where a call of the driver's is made, and for a launch, of which kernel.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub context: Option<Context>,
    pub name: &'a [u8],
}

pub struct Verdicts {
    pub selection: &'static Selection,
    pub by_launch: bool,
    /// The selection's ids, by name and GPU.
    ids: Mutex<Ids>,
    last_dispatch_id: AtomicU64,
    /// While a stream is being captured, a launch may run nothing, and a synchronisation would spoil the capture.
    captures: AtomicU32,
}

type Ids = HashMap<(Box<[u8]>, Option<i64>), u32>;

/// By the address of a name and a context. The name is compared too, since an address can be used again.
type Cache = HashMap<(usize, Context), (Box<[u8]>, u32, Device)>;

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

pub fn are_by_launch(options: &Options) -> bool {
    options.filter.counts() || follows_launches(options)
}

impl Verdicts {
    pub fn new(selection: &'static Selection, options: &Options) -> Self {
        let (ids, last_dispatch_id, captures) = Default::default();
        Self { selection, by_launch: are_by_launch(options), ids, last_dispatch_id, captures }
    }

    pub fn id(&self, name: &[u8], device: Device) -> u32 {
        let mut ids = locked(&self.ids);
        let next = ids.len() as u32 + 1;
        *ids.entry((name.into(), device.id())).or_insert_with(|| {
            self.selection.define(next, name);
            next
        })
    }

    pub fn next_dispatch_id(&self) -> u64 {
        self.last_dispatch_id.fetch_add(1, Relaxed) + 1
    }

    pub fn capture_changed(&self, is_open: bool) {
        self.captures
            .fetch_update(SeqCst, SeqCst, |open| open.checked_add_signed(if is_open { 1 } else { -1 }))
            .ok();
    }

    pub fn is_capturing(&self) -> bool {
        self.captures.load(SeqCst) > 0
    }
}

impl Backend {
    /// CUDA's number of a context's device, and which GPU that is.
    pub fn device_of(&self, context: Context) -> Option<(u32, Device)> {
        let ordinal = self.cupti.device_id(context)?;
        Some((ordinal, locked(&self.intake).devices.get(ordinal).unwrap_or_default()))
    }

    fn identify(&self, verdicts: &Verdicts, context: Context, name: &[u8]) -> (u32, Device) {
        let key = (name.as_ptr().addr(), context);
        let find = |cache: &RefCell<Cache>| {
            cache.borrow().get(&key).filter(|known| *known.0 == *name).map(|known| (known.1, known.2))
        };
        CACHE.try_with(find).ok().flatten().unwrap_or_else(|| {
            let device = self.device_of(context).unwrap_or_default().1;
            let id = verdicts.id(name, device);
            let keep = |cache: &RefCell<Cache>| {
                let mut cache = cache.borrow_mut();
                (cache.len() >= MAX_CACHED).then(|| cache.clear());
                cache.insert(key, (name.into(), id, device));
            };
            device.id().map(|_| CACHE.try_with(keep));
            (id, device)
        })
    }

    /// As the driver is about to launch a kernel.
    pub fn judge(&self, verdicts: &Verdicts, site: Site<'_>) -> Verdict {
        let Some(context) = site.context.filter(|_| !site.name.is_empty() && !verdicts.is_capturing()) else {
            return Verdict::default();
        };
        let (id, device) = self.identify(verdicts, context, site.name);
        let Some(admitted) = verdicts.selection.admit(id, device) else { return Verdict::REJECTED };
        let dispatch_id = verdicts.next_dispatch_id();
        let is_alone = self
            .profiling
            .as_ref()
            .is_some_and(|profiling| profiling.before_kernel(self, admitted, dispatch_id));
        Verdict::taken(dispatch_id, is_alone)
    }
}
