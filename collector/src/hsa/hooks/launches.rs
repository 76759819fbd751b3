//! Hooks on the launch path: the taking of places in a queue, and the dispatch callback.

use std::ffi::c_void;

use hsa_sys::*;

use super::super::Backend;
use super::super::packet::Packet;
use super::super::queue::{Queue, Source, Submitter};
use super::{Api, WriteIndex, backend, hook_write_index};
use crate::missed;

const MAX_SKIPPED_PACKETS: u64 = 8;

struct Watcher;

impl WriteIndex for Watcher {
    #[inline]
    fn original() -> &'static CoreApiTable {
        &backend().runtime.api.core
    }

    #[inline]
    unsafe fn reserve(handle: *const hsa_queue_t, first: u64, count: u64) {
        let backend = backend();
        // SAFETY: as the caller promises.
        backend.record(|| match unsafe { backend.queues.find(handle) } {
            Some(queue) => queue.reservations.reserve(backend.session, first, count),
            None => missed::launch_seen(),
        });
    }
}

pub fn hook(api: &mut Api) {
    hook_write_index::<Watcher>(api);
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
    queue.reservations.skip_to(backend.session, first);
    let (ring, size) = (queue.ring.0 as *const Packet, queue.ring.1 as usize);
    // SAFETY: the place is in the ring. One that is not submitted yet is only compared, and does not match.
    let at = |index: u64| unsafe { Packet::copy(ring.add(index as usize & (size - 1))) };
    let next = queue.reservations.next_index();
    // The tool may have changed or dropped some other packets before a dispatch.
    let reach = if packet.dispatch().is_some() { MAX_SKIPPED_PACKETS } else { 1 };
    let candidates = (next..next + reach).map(|index| (index, at(index)));
    let original = candidates
        .take_while(|(index, _)| *index == next || at(index - 1).dispatch().is_none())
        .find(|(_, original)| packet.stands_for(original));
    let source = original.map(|(index, original)| {
        queue.reservations.skip_to(backend.session, index);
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
