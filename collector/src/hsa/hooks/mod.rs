//! The functions that ROCr and the program call in this library.
//!
//! Each hook has the contract of the function that it replaces, and passes its arguments on to that. That
//! is the safety argument of every block here that says "forwarded".
#![allow(unsafe_code, non_snake_case)]

/// Calls the function that a hook replaced. Hooks go only where there is one.
macro_rules! original {
    ($backend:expr, $($slot:ident).+($($argument:expr),*)) => {
        match $backend.runtime.api.$($slot).+ {
            Some(function) => function($($argument),*),
            None => std::process::abort(),
        }
    };
}

mod code;
mod copies;
mod launches;
mod memory;
mod queues;
mod signals;

use std::ffi::c_char;
use std::sync::atomic::Ordering::SeqCst;

use gprofcollect_format::records::{Kernel, Severity};
use hsa_sys::HsaApiTable;

use super::runtime::Runtime;
use super::tables::{Api, Tables};
use super::{BACKEND, Backend};
use crate::guard::guarded;
use crate::session;

/// From ROCm 6 on, ROCr calls `OnLoad` in any loaded library that has this. Tools load in its order.
#[unsafe(no_mangle)]
static HSA_AMD_TOOL_PRIORITY: u32 = 1050;

#[inline]
fn backend() -> &'static Backend {
    // Hooks are installed only after the backend is set, and it is never cleared.
    BACKEND.get().unwrap_or_else(|| std::process::abort())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn OnLoad(root: *mut HsaApiTable, _: u64, _: u64, _: *const *const c_char) -> bool {
    let attach = || {
        let session = session::begun()?;
        // Hooking twice would make each hook call itself.
        let attached = BACKEND.get().is_some_and(|backend| !backend.finished.load(SeqCst));
        if attached {
            return Some(());
        }
        // SAFETY: this is `OnLoad`, and `root` is its argument.
        let started = unsafe { Tables::new(root) }.and_then(|tables| {
            let backend = Backend::start(session, Runtime::new(tables.read(), tables.is_rocm5))?;
            tables.install(&hooks(backend));
            Ok(())
        });
        let refuse = |cause| {
            session.diagnose(Severity::ERROR, &format!("{cause}. GPU work is not traced."));
            session.lose::<Kernel>("unsupported", None);
        };
        started.map_err(refuse).ok()
    };
    guarded(attach).flatten().is_some()
}

#[unsafe(no_mangle)]
extern "C" fn OnUnload() {
    guarded(|| {
        let backend = BACKEND.get().filter(|backend| backend.session.is_current())?;
        backend.finish();
        // SAFETY: the runtime is shutting down. It would report the signals as leaked.
        backend.queues.all().iter().for_each(|queue| unsafe { queues::destroy_signals(backend, queue) });
        Some(())
    });
}

fn hooks(backend: &Backend) -> Api {
    let trace = backend.session.trace;
    let mut api = Api::default();
    code::hook(&mut api);
    if trace.kernels || trace.copies {
        queues::hook(&mut api);
        launches::hook(&mut api);
        signals::hook(&mut api);
        copies::hook(&mut api);
    }
    if trace.allocations {
        memory::hook(&mut api);
    }
    api
}
