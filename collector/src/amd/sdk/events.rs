//! The sdk's callbacks under each ABI, turned into safe values.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::c_void;
use std::mem::transmute;

use rocprofiler_sys::*;

use super::calls::{Call, Lister};
use super::payload::read;
use super::tracer::{Tracer, recording};
use super::work;
use crate::amd::common::rocr::runtime::{KernelSymbol, LoadedObject};
use crate::core::guard::guarded;
use crate::core::host;

/// # Safety
/// The payload is that of a running callback of this kind and operation.
pub unsafe fn code(tracer: &Tracer, operation: u32, phase: u32, payload: *const c_void) {
    // SAFETY: as the caller promises. The strings last for the callback.
    unsafe {
        match (operation, phase) {
            (ROCPROFILER_CODE_OBJECT_LOAD, _) => {
                let data: rocprofiler_callback_tracing_code_object_load_data_t = read(payload);
                if phase == ROCPROFILER_CALLBACK_PHASE_UNLOAD {
                    return work::unloading(tracer, data.code_object_id);
                }
                let object = LoadedObject {
                    agent: data.rocp_agent.handle,
                    uri: host::text(data.uri).into(),
                    image_address: 0,
                    base: data.load_base,
                    bytes: data.load_size,
                    delta: data.load_delta,
                };
                let bytes: Cow<'_, [u8]> = match data.storage_type {
                    _ if tracer.code_keeper().is_none() => Cow::default(),
                    ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_FILE => {
                        std::fs::read(format!("/proc/self/fd/{}", data.memory_base as i32))
                            .unwrap_or_default()
                            .into()
                    }
                    ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY if data.memory_base != 0 => {
                        let start = std::ptr::with_exposed_provenance(data.memory_base as usize);
                        std::slice::from_raw_parts(start, data.memory_size as usize).into()
                    }
                    _ => Cow::default(),
                };
                work::loaded(tracer, data.code_object_id, object, &bytes);
            }
            (ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER, ROCPROFILER_CALLBACK_PHASE_LOAD) => {
                let data: rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t =
                    read(payload);
                let kernel = KernelSymbol {
                    agent: 0,
                    name: host::text(data.kernel_name).into(),
                    object: data.kernel_object,
                    kernarg_bytes: data.kernarg_segment_size,
                    shared_bytes: data.group_segment_size,
                    scratch_bytes: data.private_segment_size,
                    descriptor: tracer.runtime.descriptor(data.kernel_object),
                };
                work::define_kernel(tracer, data.kernel_id, data.code_object_id, &kernel);
            }
            (ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER, ROCPROFILER_CALLBACK_PHASE_UNLOAD) => {
                let data: rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t =
                    read(payload);
                tracer.rocr.code.kernels.forget(&[data.kernel_object]);
            }
            _ => {}
        }
    }
}

/// `kept` is a word that the sdk keeps for us from the start of something to its end.
///
/// # Safety
/// The arguments are those of a running callback.
#[inline]
unsafe fn route(
    tracer: &Tracer,
    [kind, operation, phase]: [u32; 3],
    payload: *const c_void,
    kept: &mut u64,
    list: Lister<'_>,
) {
    let begins = phase == ROCPROFILER_CALLBACK_PHASE_ENTER;
    // SAFETY: the kind and the operation say what the payload is.
    unsafe {
        match kind {
            ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH => match operation {
                ROCPROFILER_KERNEL_DISPATCH_ENQUEUE if begins => {
                    *kept = work::enqueued(tracer, &read(payload))
                }
                ROCPROFILER_KERNEL_DISPATCH_COMPLETE => {
                    let data: rocprofiler_callback_tracing_kernel_dispatch_data_t = read(payload);
                    work::ended(tracer, *kept, [data.start_timestamp, data.end_timestamp]);
                }
                _ => {}
            },
            ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY if begins => {
                *kept = work::copying(tracer, operation, &read(payload))
            }
            ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY => {
                let data: rocprofiler_callback_tracing_memory_copy_data_t = read(payload);
                work::ended(tracer, *kept, [data.start_timestamp, data.end_timestamp]);
            }
            ROCPROFILER_CALLBACK_TRACING_MEMORY_ALLOCATION if !begins => {
                work::allocation(tracer, operation, &read(payload))
            }
            ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT => code(tracer, operation, phase, payload),
            ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API..=ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API => {
                let payload =
                    std::slice::from_raw_parts(payload.cast(), payload.cast::<u64>().read() as usize);
                let call = Call { kind, operation, payload, list };
                let functions = &tracer.tool.functions;
                if begins {
                    *kept = functions.entering(tracer.session, &call)
                } else {
                    functions.leaving(tracer.session, &call, *kept)
                }
            }
            _ => {}
        }
    }
}

/// A record is passed by value, so each ABI needs a function of its own.
macro_rules! callback {
    ($name:ident, $record:ty, $lister:ty) => {
        pub unsafe extern "C" fn $name(record: $record, kept: *mut rocprofiler_user_data_t, _: *mut c_void) {
            let Some(tracer) = recording().filter(|_| !record.payload.is_null()) else { return };
            let mut unkept = 0;
            // SAFETY: the sdk passes null or a place for the word, and the lister has this type under this ABI.
            guarded(|| unsafe {
                let list = |visit, data| {
                    let lister: $lister = transmute(tracer.argument_lister.unwrap_or(0));
                    lister.map(|list| list(record, visit, 0, data));
                };
                let kept = kept.as_mut().map_or(&mut unkept, |kept| &mut kept.value);
                route(tracer, [record.kind, record.operation, record.phase], record.payload, kept, &list);
            });
        }
    };
}

callback!(
    callback_v0,
    v0_rocprofiler_callback_tracing_record_t,
    v0_rocprofiler_iterate_callback_tracing_kind_operation_args_fn
);
callback!(
    callback_v1,
    v1_rocprofiler_callback_tracing_record_t,
    v1_rocprofiler_iterate_callback_tracing_kind_operation_args_fn
);
