//! What the CUDA driver, CUPTI and `exit` call.
#![allow(unsafe_code, non_snake_case)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use cupti_sys::*;
use gprofcollect_format::records::{Device, QueueOperation, Severity};

use super::activity::Records;
use super::buffers::{BUFFER_BYTES, SLACK_BYTES};
use super::library::Context;
use super::verdicts::Site;
use super::{BACKEND, Backend, attach, profiling, recording};
use crate::api::Role;
use crate::guard::guarded;
use crate::samples::Sink;
use crate::{host, session};

/// The driver loads the library that `CUDA_INJECTION64_PATH` names, and calls this.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    /// A child that was forked before CUDA started gets a call of its own.
    static TRIED_IN: AtomicU32 = AtomicU32::new(0);
    if TRIED_IN.swap(std::process::id(), SeqCst) != std::process::id() {
        guarded(|| {
            let session = session::begun()?;
            let refusal = host::unobtrusively(|| attach(session)).err()?;
            session.diagnose(Severity::ERROR, &format!("CUDA work is not traced: {refusal}"));
            Sink::new(session).forgo(Device::default(), "CUDA work is not traced");
            Some(())
        });
    }
    1
}

/// Registered while CUDA is up, the handler runs before CUDA's own.
pub fn flush_at_exit() {
    extern "C" fn exiting() {
        // A child of `vfork` or `clone` has run no fork handler.
        guarded(|| {
            recording().filter(|backend| backend.session.pid == std::process::id()).map(Backend::finish)
        });
    }
    // SAFETY: the handler is in a library that stays loaded.
    unsafe { libc::atexit(exiting) };
}

pub unsafe extern "C" fn callback(
    _: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: u32,
    data: *const c_void,
) {
    let Some(backend) = recording().filter(|_| !data.is_null()) else { return };
    if backend.profiling.is_some() && profiling::is_inside() && domain != CUPTI_CB_DOMAIN_STATE {
        return;
    }
    // SAFETY: this is the thread's own `errno`, which lasts as long as the thread.
    let errno = unsafe { &*libc::__errno_location().cast::<Cell<c_int>>() };
    let before = errno.get();
    // SAFETY: the domain says what CUPTI has passed, and that is valid during the callback.
    guarded(|| unsafe {
        match domain {
            CUPTI_CB_DOMAIN_DRIVER_API | CUPTI_CB_DOMAIN_RUNTIME_API => {
                api(backend, domain, id, &*data.cast())
            }
            CUPTI_CB_DOMAIN_RESOURCE => resource(backend, id, &*data.cast()),
            CUPTI_CB_DOMAIN_STATE => {
                let news = (*data.cast::<CUpti_StateData>()).__bindgen_anon_1.notification;
                backend.notified(id, news.result, host::text(news.message));
            }
            _ => {}
        }
    });
    errno.set(before);
}

/// # Safety
/// `data` is that of a callback that is running.
#[inline]
unsafe fn api(backend: &Backend, domain: CUpti_CallbackDomain, id: u32, data: &CUpti_CallbackData) {
    let Some(function) = backend.functions.get(domain, id) else { return };
    // SAFETY: CUPTI keeps this word for us from a call's entry to its exit.
    let kept = unsafe { data.correlationData.as_mut() };
    if data.callbackSite == CUPTI_API_ENTER {
        let symbol = if function.role == Role::Launch { data.symbolName } else { ptr::null() };
        // SAFETY: a launch has null or its kernel's name there.
        let site = || unsafe {
            Site {
                context: Context::new(data.context),
                context_id: data.contextUid,
                name: host::text(symbol),
            }
        };
        let word = backend.entering(function, data.correlationId, site, symbol.addr());
        kept.into_iter().for_each(|kept| *kept = word);
    } else {
        // SAFETY: at its exit, a function that returns a status has that there.
        let result =
            function.returns_status.then(|| unsafe { data.functionReturnValue.cast::<u32>().as_ref() });
        backend.leaving(
            function,
            data.correlationId,
            kept.map_or(0, |kept| *kept),
            result.flatten().copied(),
        );
    }
}

/// # Safety
/// `data` is that of a callback that is running.
#[inline(never)]
unsafe fn resource(backend: &Backend, id: u32, data: &CUpti_ResourceData) {
    // SAFETY: the id says which members are set.
    unsafe {
        let stream = || backend.cupti.stream_ids(data.context, data.resourceHandle.stream);
        let graph = || data.resourceDescriptor.cast::<CUpti_GraphData>().as_ref();
        let node = || backend.cupti.node_id(graph()?.node);
        let profiled = backend.profiling.as_ref().zip(Context::new(data.context));
        let cubin = || {
            let module = data
                .resourceDescriptor
                .cast::<CUpti_ModuleResourceData>()
                .as_ref()
                .filter(|module| !module.pCubin.is_null());
            module.map(|module| std::slice::from_raw_parts(module.pCubin.cast(), module.cubinSize))
        };
        match id {
            CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING => profiled
                .into_iter()
                .for_each(|(profiling, context)| profiling.context_ending(backend, context)),
            CUPTI_CBID_RESOURCE_MODULE_LOADED => backend
                .profiling
                .iter()
                .zip(cubin())
                .for_each(|(profiling, cubin)| profiling.module_loaded(cubin)),
            CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING => {
                if let Some(((profiling, context), cubin)) = profiled.zip(cubin()) {
                    profiling.module_unloading(backend, context, cubin);
                }
            }
            CUPTI_CBID_RESOURCE_CONTEXT_CREATED => backend.flusher.context_created(),
            CUPTI_CBID_RESOURCE_STREAM_CREATED => backend.stream_changed(QueueOperation::CREATE, stream()),
            CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING => {
                backend.stream_changed(QueueOperation::DESTROY, stream())
            }
            CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED => {
                backend.node_created(
                    graph().is_some_and(|graph| graph.nodeType == CU_GRAPH_NODE_TYPE_KERNEL),
                    node,
                );
            }
            CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED => {
                backend
                    .node_cloned(graph().and_then(|graph| backend.cupti.node_id(graph.originalNode)), node());
            }
            _ => {}
        }
    }
}

/// Served even when tracing has stopped, since CUPTI goes on asking.
pub unsafe extern "C" fn request_buffer(buffer: *mut *mut u8, bytes: *mut usize, max_records: *mut usize) {
    let lent = guarded(|| BACKEND.get()?.lend()).flatten();
    // SAFETY: CUPTI passes places for the answers. No limit on the records is 0.
    unsafe {
        (*buffer, *bytes, *max_records) =
            (lent.unwrap_or(ptr::null_mut()), lent.map_or(0, |_| BUFFER_BYTES), 0)
    };
}

pub unsafe extern "C" fn complete_buffer(_: CUcontext, _: u32, buffer: *mut u8, bytes: usize, valid: usize) {
    let Some(backend) = BACKEND.get().filter(|_| !buffer.is_null()) else { return };
    guarded(|| {
        // A tool that registered before us may have lent it. Its records are as good, but it is not ours to keep.
        let ours = backend.buffers.returning(buffer);
        let (bytes, slack) = if ours { (bytes.min(BUFFER_BYTES), SLACK_BYTES) } else { (bytes, 0) };
        if backend.session.is_recording() {
            if !ours {
                backend.warn_once("another tool was using CUPTI's buffers, and no longer gets its records; use one at a time");
            }
            // SAFETY: CUPTI has finished with the buffer, and it is not lent again before the line below.
            backend.take_in(unsafe { Records::new(&backend.cupti, buffer, valid.min(bytes), slack) });
        }
    });
    guarded(|| backend.buffers.recycle(buffer));
}
