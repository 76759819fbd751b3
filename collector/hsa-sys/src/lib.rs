//! Types and constants of ROCr's tool interface.
//!
//! Nothing is linked: every call goes through the [`HsaApiTable`] that ROCr hands to `OnLoad`. A
//! runtime's tables may be shorter than the structs here, so check `version.minor_id` (the size in
//! bytes) before reading a slot, and do not form a reference to a whole table.
//!
//! `bindings.rs` is generated from the headers of ROCr 6.3.3 and from `newer.h`. To regenerate it,
//! run `scripts/setup` and then `HSA_SYS_REGENERATE=1 cargo test -p hsa-sys`.

#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]

include!("bindings.rs");
