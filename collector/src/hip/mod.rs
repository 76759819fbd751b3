//! HIP's calls, whether its tracer hook or the sdk reports them. HIP writes its packets on the calling thread,
//! so work gets its call and its stream from that thread.

pub mod hook;

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gprofcollect_format::options::Options;
use gprofcollect_format::records::Domain;

use crate::api::{self, Arguments, Function, Role};
use crate::local::Local;
use crate::missed;
use crate::numbering::{Cache, Numbering};
use crate::session::Session;

const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;

static STREAMS: LazyLock<Numbering> = LazyLock::new(Numbering::default);
/// From then on a launch may go into a graph, and make no dispatch.
static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static STREAM_CACHE: Cache = const { Cache::new() };
}

/// `None` if there is no need to hear of the function.
pub fn function(name: &'static str, options: &Options) -> Option<Function> {
    let function = Function::new(name, Domain::HIP, options);
    let steers = function.role.submits() || matches!(function.role, Role::BeginCapture | Role::DestroyStream);
    (function.is_recorded(false) || (steers && options.trace.has_work())).then_some(function)
}

/// As a record has it: the id plus 1, or 0 for none.
#[inline]
fn stream(function: &Function, handle: Option<u64>, local: &Local) -> u64 {
    // A copy that takes no stream is on the null one. Launches that take none have it in a structure.
    let handle = match handle.or((function.role == Role::Submit).then_some(0)) {
        None => return 0,
        // No stream's address is odd.
        Some(PER_THREAD_STREAM) => u64::from(local.thread_id()) << 2 | 3,
        Some(0) if function.is_per_thread => u64::from(local.thread_id()) << 2 | 3,
        Some(0 | LEGACY_STREAM) => return 1,
        Some(handle) => handle,
    };
    STREAM_CACHE.with(|cache| STREAMS.number(cache, handle, drop)) + 1
}

/// Returns a handle for [`leave`].
#[inline]
pub fn enter(
    session: &'static Session,
    function: &Function,
    stream_handle: Option<u64>,
    arguments: impl Fn(&mut Arguments<'_>),
) -> u64 {
    match (function.role, stream_handle) {
        (Role::BeginCapture, _) => HAS_CAPTURED.store(true, Relaxed),
        // Before the call, after which another thread can get the same address.
        (Role::DestroyStream, Some(handle)) => STREAMS.forget(handle),
        _ => {}
    }
    let stream =
        |local: &mut Local| if function.role.submits() { stream(function, stream_handle, local) } else { 0 };
    api::enter(session, function, stream, arguments)
}

#[inline]
pub fn leave(session: &'static Session, function: &Function, handle: u64, result: Option<u32>) {
    api::leave(session, handle, result);
    if function.role == Role::Launch
        && result.unwrap_or(0) == 0
        && session.trace.has_work()
        && !session.is_paused()
        && !HAS_CAPTURED.load(Relaxed)
    {
        missed::launch_seen();
    }
}
