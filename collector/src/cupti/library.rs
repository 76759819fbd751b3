//! libcupti's functions, resolved at run time and made safe to call.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};

use cupti_sys::*;
use gprofcollect_format::clock::Pair;
use gprofcollect_nvidia::release::Version;

use crate::host::{self, Library};

/// A call that failed.
#[derive(Clone, Copy)]
pub struct Failure {
    pub call: &'static str,
    pub code: CUptiResult,
}

#[derive(Clone, Copy)]
pub struct Subscriber(CUpti_SubscriberHandle);

/// A context that a callback has named. It is used only until the callback that announces its end.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Context(NonZeroUsize);

impl Context {
    pub fn new(handle: CUcontext) -> Option<Self> {
        NonZeroUsize::new(handle.expose_provenance()).map(Self)
    }

    pub fn handle(self) -> CUcontext {
        ptr::with_exposed_provenance_mut(self.0.get())
    }
}

type Callback = unsafe extern "C" fn(*mut c_void, CUpti_CallbackDomain, CUpti_CallbackId, *const c_void);
type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Complete = unsafe extern "C" fn(CUcontext, u32, *mut u8, usize, usize);
type SubscribeV2 = unsafe extern "C" fn(
    *mut CUpti_SubscriberHandle,
    Callback,
    *mut c_void,
    *mut CUpti_SubscriberParams,
) -> CUptiResult;

macro_rules! table {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        struct Table { $($name: unsafe extern "C" fn($($type),*) -> CUptiResult,)* }

        impl Table {
            fn resolve(library: Library) -> Result<Self, &'static str> {
                Ok(Self { $($name: {
                    let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                    let address = name.ok().and_then(|name| library.symbol(name)).ok_or(stringify!($name))?;
                    // SAFETY: the types below are those of CUPTI's headers.
                    unsafe { transmute::<NonNull<c_void>, unsafe extern "C" fn($($type),*) -> CUptiResult>(address) }
                },)* })
            }

            $(#[inline]
            unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Failure> {
                // SAFETY: the caller keeps to the function's contract.
                check(stringify!($name), unsafe { (self.$name)($($argument),*) })
            })*
        }
    };
}

table! {
    cuptiGetVersion(version: *mut u32);
    cuptiGetTimestamp(time: *mut u64);
    cuptiSubscribe(subscriber: *mut CUpti_SubscriberHandle, callback: Callback, user: *mut c_void);
    cuptiEnableDomain(on: u32, subscriber: CUpti_SubscriberHandle, domain: CUpti_CallbackDomain);
    cuptiEnableCallback(on: u32, subscriber: CUpti_SubscriberHandle, domain: CUpti_CallbackDomain, id: u32);
    cuptiGetCallbackName(domain: CUpti_CallbackDomain, id: u32, name: *mut *const c_char);
    cuptiSetThreadIdType(kind: CUpti_ActivityThreadIdType);
    cuptiActivityRegisterCallbacks(request: Request, complete: Complete);
    cuptiActivityEnable(kind: CUpti_ActivityKind);
    cuptiActivityFlushAll(flags: u32);
    cuptiActivityGetNextRecord(buffer: *mut u8, bytes: usize, record: *mut *mut u8);
    cuptiActivityGetNumDroppedRecords(context: CUcontext, stream: u32, dropped: *mut usize);
    cuptiGetGraphNodeId(node: CUgraphNode, id: *mut u64);
    cuptiGetStreamId(context: CUcontext, stream: CUstream, id: *mut u32);
    cuptiGetDeviceId(context: CUcontext, id: *mut u32);
}

#[inline]
fn check(call: &'static str, code: CUptiResult) -> Result<(), Failure> {
    if code == CUPTI_SUCCESS { Ok(()) } else { Err(Failure { call, code }) }
}

fn output<T: Default>(call: impl FnOnce(&mut T) -> Result<(), Failure>) -> Result<T, Failure> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

pub struct Cupti {
    pub path: PathBuf,
    pub version: Version,
    table: Table,
    subscribe_v2: Option<SubscribeV2>,
}

impl Cupti {
    /// Only for once the driver is there: without one, some releases crash in any call.
    pub fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: libcupti is made to be loaded while the driver starts.
        let library = unsafe { Library::load(path, false) }?;
        let table = Table::resolve(library).map_err(|name| format!("{} lacks {name}", path.display()))?;
        // SAFETY: the pointer is to a live value.
        let version = Version(output(|version| unsafe { table.cuptiGetVersion(version) }).unwrap_or(0));
        if (1..18).contains(&version.0) {
            return Err(format!("{} is older than CUDA 11.8, the first that is supported", path.display()));
        }
        Ok(Self {
            path: host::path_of(table.cuptiGetVersion as _).unwrap_or_else(|| path.into()),
            version,
            table,
            // SAFETY: that is its type in CUPTI's header.
            subscribe_v2: unsafe { library.function(c"cuptiSubscribe_v2") },
        })
    }

    /// A failure comes with the name of the tool that was first, if CUPTI tells it.
    pub fn subscribe(&self, callback: Callback) -> Result<Subscriber, (Failure, Option<String>)> {
        let mut handle = ptr::null_mut();
        let mut holder = [0u8; CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN as usize + 1];
        let mut parameters = CUpti_SubscriberParams {
            structSize: size_of::<CUpti_SubscriberParams>(),
            subscriberName: c"gprofcollect".as_ptr(),
            oldSubscriberName: holder.as_mut_ptr().cast(),
            oldSubscriberSize: holder.len() - 1,
        };
        // SAFETY: the pointers are to live values, and the callback is in a library that stays loaded.
        let result = unsafe {
            match self.subscribe_v2 {
                Some(subscribe) => check(
                    "cuptiSubscribe",
                    subscribe(&mut handle, callback, ptr::null_mut(), &mut parameters),
                ),
                None => self.table.cuptiSubscribe(&mut handle, callback, ptr::null_mut()),
            }
        };
        let holder = CStr::from_bytes_until_nul(&holder).ok().filter(|name| !name.is_empty());
        result
            .map(|()| Subscriber(handle))
            .map_err(|failure| (failure, holder.map(|name| name.to_string_lossy().into())))
    }

    pub fn enable_domain(&self, subscriber: Subscriber, domain: CUpti_CallbackDomain) -> Result<(), Failure> {
        // SAFETY: the handle is CUPTI's own, and it checks the rest.
        unsafe { self.table.cuptiEnableDomain(1, subscriber.0, domain) }
    }

    pub fn enable_callback(
        &self,
        subscriber: Subscriber,
        domain: CUpti_CallbackDomain,
        id: u32,
    ) -> Result<(), Failure> {
        // SAFETY: the handle is CUPTI's own, and it checks the rest.
        unsafe { self.table.cuptiEnableCallback(1, subscriber.0, domain, id) }
    }

    pub fn callback_name(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&'static str> {
        // SAFETY: CUPTI checks the id, and gives a constant of its own.
        unsafe {
            str::from_utf8(host::text(output(|name| self.table.cuptiGetCallbackName(domain, id, name)).ok()?))
                .ok()
        }
    }

    pub fn use_system_thread_ids(&self) -> Result<(), Failure> {
        // SAFETY: it takes a number.
        unsafe { self.table.cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM) }
    }

    pub fn register_buffers(&self, request: Request, complete: Complete) -> Result<(), Failure> {
        // SAFETY: the callbacks are in a library that stays loaded.
        unsafe { self.table.cuptiActivityRegisterCallbacks(request, complete) }
    }

    pub fn enable_activity(&self, kind: CUpti_ActivityKind) -> Result<(), Failure> {
        // SAFETY: it takes a number.
        unsafe { self.table.cuptiActivityEnable(kind) }
    }

    /// Not from a buffer or resource callback. Unless `forced`, a buffer with unfinished work is held back.
    pub fn flush(&self, forced: bool) -> Result<(), Failure> {
        // SAFETY: it takes a number.
        unsafe { self.table.cuptiActivityFlushAll(if forced { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED } else { 0 }) }
    }

    /// The records that found no buffer since the last call.
    pub fn dropped(&self) -> Result<usize, Failure> {
        // SAFETY: null stands for all contexts.
        output(|dropped| unsafe { self.table.cuptiActivityGetNumDroppedRecords(ptr::null_mut(), 0, dropped) })
    }

    /// The clock of CUPTI's records beside the steady one.
    pub fn read_clock(&self) -> Option<Pair> {
        // SAFETY: the pointer is to a live value.
        let pair = Pair::with(|| output(|time| unsafe { self.table.cuptiGetTimestamp(time) }).unwrap_or(0));
        (pair.other != 0).then_some(pair)
    }

    /// The record after `record`, or the first if that is null.
    ///
    /// # Safety
    /// `buffer` has `bytes` readable bytes, and `record` is null or came from this call on it.
    #[inline]
    pub unsafe fn next_record(
        &self,
        buffer: *mut u8,
        bytes: usize,
        mut record: *mut u8,
    ) -> Result<*mut u8, CUptiResult> {
        // SAFETY: as the caller promises.
        let result = unsafe { self.table.cuptiActivityGetNextRecord(buffer, bytes, &mut record) };
        result.map(|()| record).map_err(|failure| failure.code)
    }

    /// # Safety
    /// The node is that of a callback that is running.
    pub unsafe fn node_id(&self, node: CUgraphNode) -> Option<u64> {
        // SAFETY: as the caller promises.
        (!node.is_null()).then(|| output(|id| unsafe { self.table.cuptiGetGraphNodeId(node, id) }).ok())?
    }

    pub fn device_id(&self, context: Context) -> Option<u32> {
        // SAFETY: the context is alive, and the pointer is to a live value.
        output(|id| unsafe { self.table.cuptiGetDeviceId(context.handle(), id) }).ok()
    }

    /// The ids of a stream and of its device.
    ///
    /// # Safety
    /// The handles are those of a callback that is running.
    pub unsafe fn stream_ids(&self, context: CUcontext, stream: CUstream) -> [Option<u32>; 2] {
        // SAFETY: as the caller promises.
        unsafe {
            [
                output(|id| self.table.cuptiGetStreamId(context, stream, id)).ok(),
                output(|id| self.table.cuptiGetDeviceId(context, id)).ok(),
            ]
        }
    }
}
