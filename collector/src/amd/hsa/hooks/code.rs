//! Hooks on the loading of code.

use std::ffi::{c_char, c_void};

use hsa_sys::*;

use super::original::original;
use crate::amd::common::rocr::tables::Api;
use crate::amd::hsa::tracer::tracer;

pub fn hook(api: &mut Api) {
    api.core.hsa_code_object_reader_create_from_memory_fn = Some(create_reader);
    api.core.hsa_executable_freeze_fn = Some(freeze);
    api.core.hsa_executable_destroy_fn = Some(destroy);
}

unsafe extern "C" fn create_reader(
    image: *const c_void,
    bytes: usize,
    reader: *mut hsa_code_object_reader_t,
) -> hsa_status_t {
    let tracer = tracer();
    // SAFETY: forwarded.
    let status =
        unsafe { original!(tracer, core.hsa_code_object_reader_create_from_memory_fn(image, bytes, reader)) };
    if status == HSA_STATUS_SUCCESS && isize::try_from(bytes).is_ok() {
        // SAFETY: ROCr has refused a null pointer, and the program must keep these bytes for as long as the reader.
        let image = unsafe { std::slice::from_raw_parts(image.cast(), bytes) };
        tracer.record(|| tracer.executables.reading(image));
    }
    status
}

unsafe extern "C" fn freeze(executable: hsa_executable_t, options: *const c_char) -> hsa_status_t {
    let tracer = tracer();
    // SAFETY: forwarded.
    let status = unsafe { original!(tracer, core.hsa_executable_freeze_fn(executable, options)) };
    if status == HSA_STATUS_SUCCESS {
        tracer.record(|| tracer.executables.loaded(tracer.rocr, executable));
    }
    status
}

unsafe extern "C" fn destroy(executable: hsa_executable_t) -> hsa_status_t {
    let tracer = tracer();
    tracer.record(|| tracer.executables.unloading(tracer.rocr, executable));
    // SAFETY: forwarded.
    unsafe { original!(tracer, core.hsa_executable_destroy_fn(executable)) }
}
