//! Hooks on the launch path: the taking of places in a queue, and the dispatch callback.

use std::ffi::c_void;

use hsa_sys::*;

use super::super::Backend;
use super::super::packet::Packet;
use super::super::queue::{Queue, Source, Submitter};
use super::{Api, backend};
use crate::missed;

const MAX_SKIPPED_PACKETS: u64 = 8;

/// Tells the traced queue, if it is one, that this thread has taken `count` places from `first` on.
///
/// # Safety
/// The program is using `handle`, and so does not destroy it.
#[inline]
unsafe fn reserve(backend: &Backend, handle: *const hsa_queue_t, first: u64, count: u64) {
    // SAFETY: as the caller promises.
    backend.record(|| match unsafe { backend.queues.find(handle) } {
        Some(queue) => queue.reserve(backend, first, count),
        None => missed::launch_seen(),
    });
}

macro_rules! hook_write_index {
    ($api:ident, add: $($add:ident),*; cas: $($cas:ident),*; store: $($store:ident),*) => {
        $({
            unsafe extern "C" fn add(handle: *const hsa_queue_t, count: u64) -> u64 {
                let backend = backend();
                // SAFETY: forwarded.
                unsafe {
                    let first = original!(backend, core.$add(handle, count));
                    reserve(backend, handle, first, count);
                    first
                }
            }
            $api.core.$add = Some(add);
        })*
        $({
            unsafe extern "C" fn cas(handle: *const hsa_queue_t, expected: u64, new: u64) -> u64 {
                let backend = backend();
                // SAFETY: forwarded.
                unsafe {
                    let found = original!(backend, core.$cas(handle, expected, new));
                    reserve(backend, handle, found, if found == expected { new.saturating_sub(found) } else { 0 });
                    found
                }
            }
            $api.core.$cas = Some(cas);
        })*
        $({
            // Before the store, since the packets may be written already.
            unsafe extern "C" fn store(handle: *const hsa_queue_t, new: u64) {
                let backend = backend();
                // SAFETY: forwarded.
                unsafe {
                    let old = original!(backend, core.hsa_queue_load_write_index_relaxed_fn(handle));
                    reserve(backend, handle, old, new.saturating_sub(old));
                    original!(backend, core.$store(handle, new))
                }
            }
            $api.core.$store = Some(store);
        })*
    };
}

pub fn hook(api: &mut Api) {
    hook_write_index!(api,
        add: hsa_queue_add_write_index_relaxed_fn, hsa_queue_add_write_index_scacquire_fn,
            hsa_queue_add_write_index_screlease_fn, hsa_queue_add_write_index_scacq_screl_fn;
        cas: hsa_queue_cas_write_index_relaxed_fn, hsa_queue_cas_write_index_scacquire_fn,
            hsa_queue_cas_write_index_screlease_fn, hsa_queue_cas_write_index_scacq_screl_fn;
        store: hsa_queue_store_write_index_relaxed_fn, hsa_queue_store_write_index_screlease_fn);
}

/// Another tool has had the packets from `first` on, and passes on copies with its own among them. Which is
/// which shows by comparison with the ring.
///
/// # Safety
/// This is inside the dispatch callback.
unsafe fn submit_shared(
    backend: &Backend,
    queue: &Queue,
    submitter: &mut Submitter,
    first: u64,
    packet: Packet,
) {
    (queue.next_index()..first).for_each(|index| queue.skip(backend, index));
    let (ring, size) = (queue.ring.0 as *const Packet, queue.ring.1 as usize);
    // SAFETY: the place is in the ring. One that is not submitted yet is only compared, and does not match.
    let at = |index: u64| unsafe { Packet::copy(ring.add(index as usize & (size - 1))) };
    let next = queue.next_index();
    // The tool may have changed or dropped some other packets before a dispatch.
    let reach = if packet.dispatch().is_some() { MAX_SKIPPED_PACKETS } else { 1 };
    let candidates = (next..next + reach).map(|index| (index, at(index)));
    let original = candidates
        .take_while(|(index, _)| *index == next || at(index - 1).dispatch().is_none())
        .find(|(_, original)| packet.stands_for(original));
    let source = original.map(|(index, original)| {
        (next..index).for_each(|index| queue.skip(backend, index));
        Source { index, signal_handle: original.signal_handle() }
    });
    queue.submit(backend, submitter, source, packet);
}

/// The dispatch callback. It calls `write` exactly once: after an overflow, a second call would overtake.
pub unsafe extern "C" fn intercept(
    packets: *const c_void,
    count: u64,
    first: u64,
    queue: *mut c_void,
    write: hsa_amd_queue_intercept_packet_writer,
) {
    let Some(write) = write else { return };
    // SAFETY: this is the pointer that was registered, and `destroy` keeps the queue until ROCr's has gone.
    let (backend, queue) = (backend(), unsafe { &*queue.cast::<Queue>() });
    // ROCr holds the queue's own lock, so this one is free, unless a fork copied it while it was taken.
    let Ok(mut submitter) = queue.submitter.try_lock() else {
        // SAFETY: forwarded.
        return unsafe { write(packets, count) };
    };
    let (ring, size) = (queue.ring.0 as *const Packet, queue.ring.1 as usize);
    let in_ring = (ring..ring.wrapping_add(size)).contains(&packets.cast());
    let given = (first..first + count).map(|index| {
        // Some releases pass a batch that wraps the ring as if it went straight on.
        let from = if in_ring {
            ring.wrapping_add(index as usize & (size - 1))
        } else {
            packets.cast::<Packet>().wrapping_add((index - first) as usize)
        };
        // SAFETY: these are the `count` packets that ROCr has passed.
        (index, unsafe { Packet::copy(from) })
    });
    submitter.packets.clear();
    let submit = || {
        for (index, packet) in given.clone() {
            if queue.is_shared {
                // SAFETY: ROCr keeps the ring, and the packets from `first` on, during the callback.
                unsafe { submit_shared(backend, queue, &mut submitter, first, packet) };
            } else {
                let source = Source { index, signal_handle: packet.signal_handle() };
                queue.submit(backend, &mut submitter, Some(source), packet);
            }
        }
    };
    let recorded = backend.record(submit).is_some();
    let submitter = &mut *submitter;
    if !recorded {
        submitter.packets.clear();
        submitter.packets.extend(given.map(|(_, packet)| packet));
    }
    if let Some(pacer) = &mut submitter.pacer {
        pacer.pace(&mut submitter.packets);
    }
    // SAFETY: the vector holds that many whole packets.
    unsafe { write(submitter.packets.as_ptr().cast(), submitter.packets.len() as u64) };
}
