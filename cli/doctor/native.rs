//! Calls into libcuda and libcupti. Only a probe's child process comes here.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::{MaybeUninit, transmute_copy};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use nix::libc;

use super::probe::{Cuda, Cupti};

type Getter = unsafe extern "C" fn(*mut u32) -> u32;
type Init = unsafe extern "C" fn(u32) -> u32;
type Callback = extern "C" fn(*mut c_void, u32, u32, *const c_void);
type Subscribe = unsafe extern "C" fn(*mut *mut c_void, Callback, *mut c_void) -> u32;

/// A library that stays loaded.
struct Library(*mut c_void);

/// # Safety
/// `text` is null or a terminated string.
unsafe fn copy(text: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

impl Library {
    fn load(path: &Path) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the path is terminated, as is what `dlerror` gives. This process exists to run that code.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
            if handle.is_null() { Err(copy(libc::dlerror())) } else { Ok(Self(handle)) }
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    unsafe fn function<F>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the handle is open, and the caller answers for the type.
        unsafe {
            let address = libc::dlsym(self.0, name.as_ptr());
            if address.is_null() { Err(copy(libc::dlerror())) } else { Ok(transmute_copy(&address)) }
        }
    }
}

/// The file that the loader chose.
fn path_of(function: Getter) -> PathBuf {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: all zeroes are a valid `Dl_info`, whose name is then null or the loader's own string.
    unsafe {
        libc::dladdr(function as *const c_void, info.as_mut_ptr());
        copy(info.assume_init().dli_fname).into()
    }
}

/// 0 if the call fails.
fn get(getter: Getter) -> u32 {
    let mut value = 0;
    // SAFETY: such a function only stores a 32-bit number.
    if unsafe { getter(&mut value) } == 0 { value } else { 0 }
}

pub fn cuda() -> Result<Cuda, String> {
    let library = Library::load("libcuda.so.1".as_ref())?;
    // SAFETY: these are the types in cuda.h, and `cuInit` takes no flag but 0.
    unsafe {
        let version = library.function::<Getter>(c"cuDriverGetVersion")?;
        let start = library.function::<Init>(c"cuInit")?(0);
        let devices = get(library.function(c"cuDeviceGetCount")?);
        Ok(Cuda { path: path_of(version), version: get(version), start, devices })
    }
}

pub fn cupti(path: &Path) -> Result<Cupti, String> {
    extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
    // Without a driver, some releases crash in any call.
    if cuda()?.start != 0 {
        return Err("CUDA does not start".into());
    }
    let library = Library::load(path)?;
    // SAFETY: these are the types in CUPTI's headers, and the handle goes to a live place.
    unsafe {
        let version = library.function::<Getter>(c"cuptiGetVersion")?;
        let subscribe = library.function::<Subscribe>(c"cuptiSubscribe")?;
        let (path, version) = (path_of(version), get(version));
        Ok(Cupti { path, version, subscription: subscribe(&mut ptr::null_mut(), ignore, ptr::null_mut()) })
    }
}
