//! Makes the entries of a dispatch from its reservation.

use std::mem::offset_of;

use gprofcollect_format::clock;
use gprofcollect_format::pool::Entry;
use gprofcollect_format::records::{
    Dispatch, Kernel, Origin, Outcome, Part, Place, Record, Status, Transfer,
};

use super::blit::Span;
use super::reservations::Reservation;
use super::timing::Work;
use crate::session::Session;
use crate::{local, missed};

/// Returns them and the `dispatch_id`, which is 0 if it has no row, as when it does not `pass` the filters.
/// `span` is what the kernel copies or fills, if it is one of HIP's own, and `place` says where an address is.
#[inline]
pub fn begin(
    session: &'static Session,
    reservation: Reservation,
    (dispatch, passes): (Dispatch, bool),
    span: Option<Span>,
    place: impl Fn(u64) -> Place,
    buffer: &mut Vec<u64>,
) -> (Option<Work>, u64) {
    let (pool, is_traced) = (&session.pool, session.trace.kernels && passes);
    missed::dispatch_seen();
    let entry = match reservation {
        Reservation::Paused => return (None, 0),
        Reservation::Fetched(entry) => entry,
        Reservation::Unseen => {
            let record =
                Kernel { origin: Origin { time: clock::now(), ..Origin::default() }, ..Kernel::default() };
            pool.producer().fetch_uncounted(Kernel::KIND, record.words(), b"").ok()
        }
    };
    let dispatch_id = if is_traced { pool.offer(Kernel::KIND) } else { 0 };
    let copy = span.and_then(|span| fetch_copy(session, entry.as_ref(), &span, dispatch_id, place, buffer));
    let entry = match entry {
        Some(entry) if is_traced => {
            Dispatch { dispatch_id, ..dispatch }.store(&entry, offset_of!(Kernel, dispatch));
            Status::UNFINISHED.store(&entry, offset_of!(Kernel, outcome.status));
            Some(entry)
        }
        Some(entry) => {
            entry.discard();
            None
        }
        None => {
            is_traced.then(|| pool.count_dropped(Kernel::KIND));
            None
        }
    };
    (Work::new([entry, copy]), dispatch_id)
}

/// The row in `copies` of a kernel that copies or fills. It has the kernel's origin.
fn fetch_copy(
    session: &'static Session,
    kernel: Option<&Entry<'_>>,
    span: &Span,
    dispatch_id: u64,
    place: impl Fn(u64) -> Place,
    buffer: &mut Vec<u64>,
) -> Option<Entry<'static>> {
    let (src, dst) = (if span.src == 0 { Place::default() } else { place(span.src) }, place(span.dst));
    session.traces_copy([&src, &dst]).then_some(())?;
    let copy_id = session.pool.offer(Transfer::KIND);
    let Some((kernel, range)) = kernel.and_then(|entry| Kernel::parse(&entry.read(buffer)?)) else {
        session.pool.count_dropped(Transfer::KIND);
        return None;
    };
    let record = Transfer {
        outcome: Outcome { status: Status::UNFINISHED, ..Outcome::default() },
        origin: kernel.origin,
        copy_id,
        dispatch_id,
        bytes: span.bytes,
        src,
        dst,
    };
    local::with(session, |local| local.fetch(&record, range))
}
