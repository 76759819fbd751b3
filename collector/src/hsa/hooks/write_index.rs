//! Hooks on each way of taking places in a queue.

use hsa_sys::*;

use super::Api;

/// A backend that wants to know who takes which places.
pub trait WriteIndex {
    /// The functions that the hooks have replaced.
    fn original() -> &'static CoreApiTable;

    /// This thread has taken `count` places from `first` on.
    ///
    /// # Safety
    /// The program is using `handle`, and so does not destroy it.
    unsafe fn reserve(handle: *const hsa_queue_t, first: u64, count: u64);
}

/// Hooks go only where there is a function.
macro_rules! below {
    ($slot:ident) => {
        W::original().$slot.unwrap_or_else(|| std::process::abort())
    };
}

macro_rules! hook {
    ($api:ident, add: $($add:ident),*; cas: $($cas:ident),*; store: $($store:ident),*) => {
        $({
            unsafe extern "C" fn add<W: WriteIndex>(handle: *const hsa_queue_t, count: u64) -> u64 {
                // SAFETY: forwarded.
                unsafe {
                    let first = below!($add)(handle, count);
                    W::reserve(handle, first, count);
                    first
                }
            }
            $api.core.$add = Some(add::<W>);
        })*
        $({
            unsafe extern "C" fn cas<W: WriteIndex>(handle: *const hsa_queue_t, expected: u64, new: u64) -> u64 {
                // SAFETY: forwarded.
                unsafe {
                    let found = below!($cas)(handle, expected, new);
                    W::reserve(handle, found, if found == expected { new.saturating_sub(found) } else { 0 });
                    found
                }
            }
            $api.core.$cas = Some(cas::<W>);
        })*
        $({
            // Before the store, since the packets may be written already.
            unsafe extern "C" fn store<W: WriteIndex>(handle: *const hsa_queue_t, new: u64) {
                // SAFETY: forwarded.
                unsafe {
                    let old = below!(hsa_queue_load_write_index_relaxed_fn)(handle);
                    W::reserve(handle, old, new.saturating_sub(old));
                    below!($store)(handle, new)
                }
            }
            $api.core.$store = Some(store::<W>);
        })*
    };
}

pub fn hook_write_index<W: WriteIndex>(api: &mut Api) {
    hook!(api,
        add: hsa_queue_add_write_index_relaxed_fn, hsa_queue_add_write_index_scacquire_fn,
            hsa_queue_add_write_index_screlease_fn, hsa_queue_add_write_index_scacq_screl_fn;
        cas: hsa_queue_cas_write_index_relaxed_fn, hsa_queue_cas_write_index_scacquire_fn,
            hsa_queue_cas_write_index_screlease_fn, hsa_queue_cas_write_index_scacq_screl_fn;
        store: hsa_queue_store_write_index_relaxed_fn, hsa_queue_store_write_index_screlease_fn);
}
