//! roctx's functions. Each is passed on to the program's own roctx library, if it has one, so that other
//! tools still see it and the program gets the same results.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;

use crate::guard::guarded;
use crate::host::{self, Library, text};
use crate::latest::Latest;
use crate::markers::{self, Domain};

struct Vendor {
    mark: Option<unsafe extern "C" fn(*const c_char)>,
    push: Option<unsafe extern "C" fn(*const c_char) -> c_int>,
    pop: Option<unsafe extern "C" fn() -> c_int>,
    start: Option<unsafe extern "C" fn(*const c_char) -> u64>,
    stop: Option<unsafe extern "C" fn(u64)>,
}

/// Two threads may both look it up. A lock here could deadlock with the loader's.
fn vendor() -> &'static Vendor {
    static VENDOR: Latest<Vendor> = Latest::new();
    VENDOR.get().unwrap_or_else(|| VENDOR.set(host::unobtrusively(find_vendor)))
}

fn find_vendor() -> Vendor {
    // Python loads libraries privately, where `RTLD_NEXT` does not look.
    let private = host::libraries(&["libroctx64", "librocprofiler-sdk-roctx"]);
    let find = |name: &CStr| -> Option<NonNull<c_void>> {
        host::next_symbol(name)
            .or_else(|| private.iter().find_map(|library| Library::loaded(library)?.symbol(name)))
    };
    // SAFETY: these are the functions' types in roctx.h.
    unsafe {
        Vendor {
            mark: host::function(find(c"roctxMarkA")),
            push: host::function(find(c"roctxRangePushA")),
            pop: host::function(find(c"roctxRangePop")),
            start: host::function(find(c"roctxRangeStartA")),
            stop: host::function(find(c"roctxRangeStop")),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxMarkA(message: *const c_char) {
    // SAFETY: roctx requires null or a terminated string, and the program's argument goes where it would have gone.
    guarded(|| unsafe {
        markers::mark(Domain::DEFAULT, text(message));
        vendor().mark.map(|mark| mark(message))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangePushA(message: *const c_char) -> c_int {
    // SAFETY: as in `roctxMarkA`.
    let theirs = guarded(|| vendor().push.map(|push| unsafe { push(message) })).flatten();
    // SAFETY: as in `roctxMarkA`.
    let ours = guarded(|| markers::push(Domain::DEFAULT, unsafe { text(message) })).flatten();
    theirs.unwrap_or(ours.unwrap_or(0) as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    let ours = guarded(|| markers::pop(Domain::DEFAULT)).flatten();
    // SAFETY: it takes no argument.
    let theirs = guarded(|| vendor().pop.map(|pop| unsafe { pop() })).flatten();
    theirs.unwrap_or(ours.map_or(-1, |depth| depth as c_int))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(message: *const c_char) -> u64 {
    // SAFETY: as in `roctxMarkA`.
    let theirs = guarded(|| vendor().start.map(|start| unsafe { start(message) })).flatten().unwrap_or(0);
    // SAFETY: as in `roctxMarkA`.
    guarded(|| markers::start(Domain::DEFAULT, unsafe { text(message) }, theirs)).flatten().unwrap_or(theirs)
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    // SAFETY: the id is one that the vendor's library gave, or the program's own mistake.
    guarded(|| markers::stop(id).zip(vendor().stop).map(|(id, stop)| unsafe { stop(id) }));
}
