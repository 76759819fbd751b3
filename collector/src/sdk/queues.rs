//! Follows the sdk's intercept queues. The sdk says neither which packet a dispatch is, nor who wrote it: its
//! callback runs on whichever thread empties the queue. So it is called from one of ours, which knows the packets.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use gprofcollect_format::pool::Entry;
use gprofcollect_format::records::{Dispatch, Kernel};
use hsa_sys::*;

use super::shims::{backend, has_ended, original};
use crate::guard::guarded;
use crate::hsa::{self, Api, Packet, Reservation, Reservations, WriteIndex};

pub struct Followed {
    reservations: Reservations,
    callback: hsa_amd_queue_intercept_handler,
    data: usize,
}

/// The packets that the sdk's callback has been given.
#[derive(Clone, Copy)]
struct Batch {
    queue: *const Followed,
    packets: *const Packet,
    first: u64,
    count: u64,
}

/// A dispatch as the program wrote it.
pub struct Written {
    pub packet: Packet,
    pub index: u64,
    pub reservation: Reservation,
}

thread_local! {
    static BATCH: Cell<Option<Batch>> = const { Cell::new(None) };
}

struct Watcher;

impl WriteIndex for Watcher {
    fn original() -> &'static CoreApiTable {
        &backend().runtime.api.core
    }

    #[inline]
    unsafe fn reserve(handle: *const hsa_queue_t, first: u64, count: u64) {
        let backend = backend();
        // SAFETY: as the caller promises.
        let queue = unsafe { backend.followed.find(handle) };
        if let Some(queue) = queue.filter(|_| backend.session.is_recording()) {
            guarded(|| queue.reservations.reserve(backend.session, first, count));
        }
    }
}

pub fn hook(api: &mut Api) {
    hsa::hook_write_index::<Watcher>(api);
    api.amd.base.hsa_amd_queue_intercept_register_fn = Some(register);
}

unsafe extern "C" fn register(
    handle: *mut hsa_queue_t,
    callback: hsa_amd_queue_intercept_handler,
    data: *mut c_void,
) -> hsa_status_t {
    let backend = backend();
    let register = original(backend.runtime.api.amd.base.hsa_amd_queue_intercept_register_fn);
    // SAFETY: the arguments go where they would have gone. Only the first callback on a queue is the sdk's.
    unsafe {
        let follow = || {
            (backend.session.is_recording() && callback.is_some() && backend.followed.find(handle).is_none())
                .then_some(())?;
            let reservations = Reservations::new(handle.as_ref()?.size);
            let queue = Arc::new(Followed { reservations, callback, data: data.expose_provenance() });
            backend.followed.insert(handle, queue.clone()).then_some(Arc::as_ptr(&queue))
        };
        match guarded(follow).flatten() {
            Some(queue) => register(handle, Some(intercept), queue.cast_mut().cast()),
            None => register(handle, callback, data),
        }
    }
}

pub unsafe extern "C" fn destroy(handle: *mut hsa_queue_t) -> hsa_status_t {
    let backend = backend();
    // A forked child has copies of the locks, in any state.
    let ours = backend.session.is_current();
    if ours && backend.cooperative.contains(handle) {
        return HSA_STATUS_SUCCESS;
    }
    // First, since the next queue may get the same address.
    let queue = ours.then(|| backend.followed.remove(handle));
    // SAFETY: the argument goes where it would have gone.
    let status = unsafe { original(backend.runtime.api.core.hsa_queue_destroy_fn)(handle) };
    if status != HSA_STATUS_SUCCESS {
        // Its callback can still be called.
        std::mem::forget(queue);
    }
    status
}

unsafe extern "C" fn intercept(
    packets: *const c_void,
    count: u64,
    first: u64,
    queue: *mut c_void,
    write: hsa_amd_queue_intercept_packet_writer,
) {
    let batch = Batch { queue: queue.cast(), packets: packets.cast(), first, count };
    let outer = BATCH.replace(Some(batch));
    // SAFETY: this is the pointer that was registered, and `destroy` keeps the queue until ROCr's has gone. The
    // other arguments go where they would have gone.
    unsafe {
        let Followed { callback, data, .. } = *batch.queue;
        original(callback)(packets, count, first, std::ptr::with_exposed_provenance_mut(data), write);
    }
    if backend().session.is_recording() {
        guarded(|| claim(|_| false));
    }
    BATCH.set(outer);
}

/// The next dispatch of this thread's batch that `is_it` accepts. Those before it the sdk has passed over, and
/// they are counted as lost. `None` also outside a batch, as where the sdk uses no intercept queue.
#[inline]
pub fn claim(is_it: impl Fn(&Dispatch) -> bool) -> Option<Written> {
    let (session, batch) = (backend().session, BATCH.get()?);
    // SAFETY: a batch is set only while `intercept` runs, when the queue and the packets are there.
    let (reservations, packet) = unsafe {
        (&(*batch.queue).reservations, |index: u64| {
            Packet::copy(batch.packets.add((index - batch.first) as usize))
        })
    };
    reservations.skip_to(session, batch.first);
    for index in reservations.next_index()..batch.first + batch.count {
        let packet = packet(index);
        match packet.dispatch() {
            Some((_, geometry)) if is_it(&geometry) => {
                return Some(Written { packet, index, reservation: reservations.take(session, index) });
            }
            Some(_) if session.trace.kernels => {
                let reservation = reservations.take(session, index);
                let is_paused = reservation.is_paused(session);
                reservation.into_entry().into_iter().for_each(Entry::discard);
                if is_paused {
                    continue;
                }
                session.lose::<Kernel>(if has_ended() { "after_exit" } else { "unsupported" }, Some(1));
            }
            _ => {}
        }
        reservations.skip_to(session, index + 1);
    }
    None
}
