//! Rows of `api_calls`, whichever backend saw the call. One that is under way is an entry in flight, so a call
//! that never returns is still a row.

use std::mem::offset_of;

use gprofcollect_format::clock;
use gprofcollect_format::pool::Ticket;
use gprofcollect_format::records::{Call, Domain, Origin, Part, Record, UNKNOWN};

use crate::local::Local;
use crate::session::Session;

/// Marks a handle as ours. Below it is the ticket.
const OUR_HANDLE: u64 = u64::from_le_bytes(*b"\0\0\0\0call");

pub struct Begun<'a> {
    pub domain: Domain,
    pub name: &'a str,
    pub origin: Origin,
    pub correlation_id: u64,
}

/// Returns a handle for [`end`].
#[inline]
pub fn begin(session: &Session, local: &mut Local, call: Begun<'_>) -> u64 {
    let Begun { domain, name, origin, correlation_id } = call;
    session.pool.offer(Call::KIND);
    let record = Call { origin, correlation_id, external_id: 0, end: 0, domain, result: UNKNOWN };
    local.fetch(&record, name.as_bytes()).map_or(0, |entry| OUR_HANDLE | u64::from(entry.into_ticket().0))
}

/// Does nothing unless the handle is that of the call with this id.
#[inline]
pub fn end(session: &Session, handle: u64, correlation_id: u64, result: Option<u32>) {
    let entry =
        u32::try_from(handle ^ OUR_HANDLE).ok().and_then(|ticket| session.pool.redeem(Ticket(ticket)));
    let Some(entry) = entry.filter(|entry| entry.kind() == Call::KIND) else { return };
    if u64::load(&entry, offset_of!(Call, correlation_id)) == correlation_id {
        Call { end: clock::now(), result: result.unwrap_or(UNKNOWN), ..Call::load(&entry, 0) }
            .store(&entry, 0);
        entry.release();
    }
}
