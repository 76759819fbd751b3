//! Ranges and marks, whichever vendor's API made them. An open range is an entry in flight, so one that
//! never ends is still a row.

use std::borrow::Cow;
use std::mem::offset_of;

use gprofcollect_format::clock;
use gprofcollect_format::names::shorten;
use gprofcollect_format::pool::{Entry, Ticket};
use gprofcollect_format::records::{Part, Range, RangeKind, Record};

use crate::local::{self, Local};
use crate::session::{self, Session};

const MAX_NAME_BYTES: usize = 64 << 10;
/// Marks a handle as ours. Below it are the low bits of the `range_id`, and then the ticket.
const OUR_HANDLE: u64 = 1 << 62;

fn session() -> Option<&'static Session> {
    session::begun().filter(|session| session.trace.ranges)
}

fn bounded(name: &[u8]) -> Cow<'_, [u8]> {
    if name.len() <= MAX_NAME_BYTES {
        return name.into();
    }
    shorten(&String::from_utf8_lossy(&name[..=MAX_NAME_BYTES]), MAX_NAME_BYTES).as_bytes().to_vec().into()
}

fn open(
    session: &Session,
    local: &mut Local,
    kind: RangeKind,
    name: &[u8],
    vendor_id: u64,
) -> (u64, Option<Entry<'static>>) {
    let range_id = session.pool.offer(Range::KIND);
    let range =
        Range { range_id, origin: local.origin(), end: 0, kind, depth: local.depth() as u32, vendor_id };
    (range_id, local.fetch(&range, name))
}

fn close(entry: Entry<'_>) {
    clock::now().store(&entry, offset_of!(Range, end));
    entry.release();
}

fn handle(range_id: u64, ticket: Ticket) -> u64 {
    OUR_HANDLE | ((range_id << Ticket::BITS) % OUR_HANDLE) | u64::from(ticket.0)
}

pub fn mark(name: &[u8]) -> Option<()> {
    let session = session()?;
    local::with(session, |local| {
        open(session, local, RangeKind::MARK, &bounded(name), 0).1.map(Entry::release)
    })
}

/// Returns the new range's depth.
pub fn push(name: &[u8]) -> Option<usize> {
    let (session, name) = (session()?, bounded(name));
    local::with(session, |local| {
        let (range_id, entry) = open(session, local, RangeKind::PUSH, &name, 0);
        local.push(range_id, entry.map(Entry::into_ticket), &name);
        Some(local.depth() - 1)
    })
}

/// Returns the depth of the range that ended, if there was one.
pub fn pop() -> Option<usize> {
    let session = session()?;
    local::with(session, |local| {
        local.pop()?.and_then(|ticket| session.pool.redeem(ticket)).map(close);
        Some(local.depth())
    })
}

/// Starts a range that any thread may stop. The handle leads straight to its entry, so no table of open
/// ranges, and no lock, is needed.
pub fn start(name: &[u8], vendor_id: u64) -> Option<u64> {
    let session = session()?;
    let (range_id, entry) =
        local::with(session, |local| open(session, local, RangeKind::START, &bounded(name), vendor_id));
    Some(handle(range_id, entry?.into_ticket()))
}

/// Returns the id that the vendor's library knows the range by, unless the handle is a stale one of ours.
pub fn stop(given: u64) -> Option<u64> {
    if given & OUR_HANDLE == 0 {
        return Some(given);
    }
    let ticket = Ticket((given % (1 << Ticket::BITS)) as u32);
    let entry = session::current()?.pool.redeem(ticket).filter(|entry| entry.kind() == Range::KIND)?;
    let range = Some(Range::load(&entry, 0)).filter(|range| handle(range.range_id, ticket) == given)?;
    close(entry);
    Some(range.vendor_id)
}
