//! Using what belongs to the host (stderr, signals, the environment, the loader) without disturbing it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use gprofcollect_format::names::printable;
use nix::errno::Errno;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::stat::fstat;

/// Runs `body` with all signals blocked, and keeps `errno`. Threads started in it never take the host's signals.
pub fn unobtrusively<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(Option<SigSet>, i32);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.map(|mask| mask.thread_set_mask());
            Errno::set_raw(self.1);
        }
    }
    let errno = Errno::last_raw();
    let _restore = Restore(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok(), errno);
    body()
}

/// Prints one line.
pub fn say(message: &str) {
    print(&format!("gprofcollect: {}\n", printable(message)));
}

/// The device and inode of stderr at the first call, which is when the library is loaded.
pub fn first_stderr() -> Option<(u64, u64)> {
    static FIRST: OnceLock<Option<(u64, u64)>> = OnceLock::new();
    *FIRST.get_or_init(|| fstat(io::stderr()).ok().map(|file| (file.st_dev, file.st_ino)))
}

/// Whether the host has closed stderr, and what may be a data file or a connection has got its number.
fn stderr_is_a_stranger() -> bool {
    let Ok(file) = fstat(io::stderr()) else { return false };
    first_stderr() != Some((file.st_dev, file.st_ino))
        && matches!(file.st_mode & libc::S_IFMT, libc::S_IFREG | libc::S_IFSOCK)
}

/// Writes to stderr. If nobody reads that any more, the host does not die of it.
pub fn print(text: &str) {
    unobtrusively(|| {
        if stderr_is_a_stranger() {
            return;
        }
        if io::stderr()
            .write_all(text.as_bytes())
            .is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            let (pipe, at_once) = (SigSet::from(Signal::SIGPIPE), libc::timespec { tv_sec: 0, tv_nsec: 0 });
            // SAFETY: both pointers are to live values, and the signal's details may be left out.
            unsafe { libc::sigtimedwait(pipe.as_ref(), ptr::null_mut(), &at_once) };
        }
    });
}

/// Sets or removes a variable, for the runtime and for child processes.
///
/// # Safety
/// No other thread may be using the environment.
pub unsafe fn set_variable(name: &str, value: Option<&OsStr>) {
    type Set = Option<unsafe extern "C" fn(*const c_char, *const c_char, c_int) -> c_int>;
    type Unset = Option<unsafe extern "C" fn(*const c_char) -> c_int>;
    let (Ok(name), Ok(value)) =
        (CString::new(name), value.map(|value| CString::new(value.as_bytes())).transpose())
    else {
        return;
    };
    // SAFETY: these are the functions' types, the strings are terminated, and the caller rules out a race.
    // They are not the first of their names: bash defines its own, which do not work before its `main`.
    unsafe {
        match value {
            Some(value) => {
                function::<Set>(next_symbol(c"setenv")).map(|set| set(name.as_ptr(), value.as_ptr(), 1))
            }
            None => function::<Unset>(next_symbol(c"unsetenv")).map(|unset| unset(name.as_ptr())),
        }
    };
}

/// # Safety
/// `F` is an `Option` of the type of the function at that address.
pub unsafe fn function<F: Copy>(address: Option<NonNull<c_void>>) -> F {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: both are a pointer that may be null.
    unsafe { std::mem::transmute_copy(&address) }
}

fn symbol(handle: *mut c_void, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the callers pass `RTLD_NEXT`, `RTLD_DEFAULT` or an open handle.
    let found = NonNull::new(unsafe { libc::dlsym(handle, name.as_ptr()) });
    if found.is_none() {
        // SAFETY: it takes no argument. The host must not find our error there.
        unsafe { libc::dlerror() };
    }
    found
}

/// The definition that this library's own hides.
pub fn next_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    symbol(libc::RTLD_NEXT, name)
}

/// The definition that any library would find.
pub fn global_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    symbol(libc::RTLD_DEFAULT, name)
}

/// A library that stays loaded from now on.
#[derive(Clone, Copy)]
pub struct Library(NonNull<c_void>);

// SAFETY: any thread may use a handle of the loader's.
unsafe impl Sync for Library {}

impl Library {
    fn open(path: &Path, flags: c_int) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the path is terminated, the callers answer for code that runs, and `dlerror` gives null or
        // a terminated string. Reading it also keeps our error from the host.
        unsafe {
            NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags))
                .map(Self)
                .ok_or_else(|| String::from_utf8_lossy(text(libc::dlerror())).into())
        }
    }

    /// One that is loaded already, even privately. No code is loaded or run.
    pub fn loaded(path: &Path) -> Option<Self> {
        Self::open(path, libc::RTLD_NOLOAD).ok()
    }

    /// Loads one. Unless it `is_global`, no other library sees its symbols.
    ///
    /// # Safety
    /// Its constructors must be harmless to the host.
    pub unsafe fn load(path: &Path, is_global: bool) -> Result<Self, String> {
        Self::open(path, if is_global { libc::RTLD_GLOBAL } else { libc::RTLD_LOCAL })
    }

    pub fn symbol(self, name: &CStr) -> Option<NonNull<c_void>> {
        symbol(self.0.as_ptr(), name)
    }

    /// # Safety
    /// As for [`function`].
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> F {
        // SAFETY: as the caller promises.
        unsafe { function(self.symbol(name)) }
    }
}

/// A C string's bytes. Null is empty.
///
/// # Safety
/// `text` is null, or a terminated string that lasts for `'a`.
#[inline]
pub unsafe fn text<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: as the caller promises.
    if text.is_null() { b"" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// The paths of the loaded libraries whose file names start with one of `prefixes`.
pub fn libraries(prefixes: &[&str]) -> Vec<PathBuf> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a description that is valid meanwhile, and `paths` is the vector below.
        let (name, paths) = unsafe { (text((*info).dlpi_name), &mut *paths.cast::<Vec<PathBuf>>()) };
        paths.push(OsStr::from_bytes(name).into());
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `collect` keeps to the callback's contract, and `paths` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut paths).cast()) };
    paths.retain(|path| {
        path.file_name()
            .is_some_and(|name| prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes())))
    });
    paths
}

/// This library's own absolute path.
pub fn own_path() -> Option<PathBuf> {
    path_of(own_path as *const c_void)
}

/// The absolute path of the library that an address is in.
pub fn path_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is pointers, for which zero is valid, and `dladdr` only fills it in.
    let info = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        info
    };
    // SAFETY: a name that `dladdr` gives is a terminated string for as long as the library is loaded.
    std::path::absolute(OsStr::from_bytes(unsafe { text(info.dli_fname) })).ok()
}
