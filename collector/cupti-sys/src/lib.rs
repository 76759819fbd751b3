//! Types and constants of CUPTI and NVTX. Nothing is linked.
//!
//! Activity records are the versions that CUDA 11.8 writes. No field of theirs has moved since, so they read
//! the start of any later version's record, but their sizes say nothing of where the next record is.
//!
//! `bindings.rs` is generated from the headers of CUDA 13.0. To regenerate it, run `scripts/setup` and then
//! `CUPTI_SYS_REGENERATE=1 cargo test -p cupti-sys`.

#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]

include!("bindings.rs");

/// Where a kernel record has its launch priority, an `i32`, from CUPTI 13.1 on.
pub const KERNEL_PRIORITY_OFFSET: usize = 216;
