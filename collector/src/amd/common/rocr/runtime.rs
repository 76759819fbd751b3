//! ROCr's own functions, as safe calls. They bypass the hooks. ROCr checks each handle that it is given.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use bytemuck::Pod;
use hsa_sys::*;

use super::signal::Signal;
use super::tables::{Api, Tables};

/// Calls a function that returns a status, and gives `Some(())` if it exists and succeeded.
macro_rules! call {
    ($function:expr, $($argument:expr),*) => {
        $function.and_then(|function| (function($($argument),*) == HSA_STATUS_SUCCESS).then_some(()))
    };
}

/// Reads a text attribute of known length.
macro_rules! text {
    ($function:expr, $object:expr, $attribute:expr, $len:expr) => {{
        let mut text = vec![0u8; $len as usize + 1];
        call!($function, $object, $attribute, text.as_mut_ptr().cast()).map(|()| {
            text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(0));
            text
        })
    }};
}

pub struct Runtime {
    pub api: Api,
    pub is_rocm5: bool,
    loader: hsa_ven_amd_loader_1_01_pfn_t,
    ticks_per_second: u64,
}

pub struct Agent {
    pub handle: u64,
    /// The architecture, such as `gfx90a`.
    pub name: String,
    pub uuid: String,
    pub pci_domain: u32,
    pub pci_location: u32,
}

#[derive(Clone)]
pub struct LoadedObject {
    pub agent: u64,
    pub uri: Vec<u8>,
    /// Where its ELF image was at the load, or 0. The image may be gone by now.
    pub image_address: u64,
    pub base: u64,
    pub bytes: u64,
    pub delta: i64,
}

pub struct KernelSymbol {
    pub agent: u64,
    pub name: Vec<u8>,
    pub object: u64,
    pub kernarg_bytes: u32,
    pub shared_bytes: u32,
    pub scratch_bytes: u32,
    pub descriptor: Option<[u8; 64]>,
}

/// Reads a scalar attribute. The buffer is larger than any, so a wrong `T` could not overrun it.
fn scalar<T: Pod>(get: impl FnOnce(*mut c_void) -> Option<()>) -> Option<T> {
    let mut buffer = [0u64; 4];
    get(buffer.as_mut_ptr().cast())?;
    Some(bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&buffer)[..size_of::<T>()]))
}

/// # Safety
/// `list` points to a `Vec<T>`.
unsafe extern "C" fn collect<T>(item: T, list: *mut c_void) -> hsa_status_t {
    // SAFETY: as the caller promises.
    unsafe { (*list.cast::<Vec<T>>()).push(item) };
    HSA_STATUS_SUCCESS
}

/// # Safety
/// As for [`collect`].
unsafe extern "C" fn collect_of<T>(_: hsa_executable_t, item: T, list: *mut c_void) -> hsa_status_t {
    // SAFETY: as the caller promises.
    unsafe { collect(item, list) }
}

impl Runtime {
    /// Without tables, each call fails.
    pub fn of(tables: Option<&Tables>) -> Self {
        let (api, is_rocm5) = tables.map(|tables| (tables.read(), tables.is_rocm5)).unwrap_or_default();
        let mut runtime = Self { api, is_rocm5, loader: Default::default(), ticks_per_second: 0 };
        let extension = HSA_EXTENSION_AMD_LOADER as u16;
        let bytes = size_of_val(&runtime.loader);
        // SAFETY: ROCr fills in at most `bytes` of the table.
        unsafe {
            call!(
                api.core.hsa_system_get_major_extension_table_fn,
                extension,
                1,
                bytes,
                (&raw mut runtime.loader).cast()
            )
        };
        runtime.ticks_per_second = runtime.system(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY).unwrap_or(0);
        runtime
    }

    fn system<T: Pod>(&self, attribute: u32) -> Option<T> {
        // SAFETY: it is asked for scalars only.
        scalar(|value| unsafe { call!(self.api.core.hsa_system_get_info_fn, attribute, value) })
    }

    /// The version of AMD's extensions, which tells releases apart where ROCr's own does not.
    fn extensions(&self) -> Option<(u16, u16)> {
        let version = || {
            self.system(HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR)
                .zip(self.system(HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR))
        };
        if self.is_rocm5 { Some((1, 0)) } else { version() }
    }

    /// Whether HIP's tracer hook is known to have the layout of `hip.h`, and to be safe, as it is up to ROCm 7.0.
    pub fn has_known_tracer_hook(&self) -> bool {
        self.ticks_per_second != 0 && !self.intercepts_in_batches()
    }

    /// Whether intercept queues hand on packets in batches, as they do from ROCm 7.1 on.
    pub fn intercepts_in_batches(&self) -> bool {
        self.extensions().is_some_and(|version| version > (1, 11))
    }

    pub fn ticks(&self, duration: Duration) -> u64 {
        (duration.as_secs_f64() * self.ticks_per_second as f64) as u64
    }

    fn agent(&self, handle: u64, attribute: u32) -> Option<u32> {
        // SAFETY: it is asked for scalars only.
        scalar(|value| unsafe {
            call!(self.api.core.hsa_agent_get_info_fn, hsa_agent_t { handle }, attribute, value)
        })
    }

    pub fn gpus(&self) -> Vec<Agent> {
        let mut agents = Vec::<hsa_agent_t>::new();
        // SAFETY: the callback gets the vector that it expects.
        unsafe { call!(self.api.core.hsa_iterate_agents_fn, Some(collect), (&raw mut agents).cast()) };
        agents.retain(|agent| self.agent(agent.handle, HSA_AGENT_INFO_DEVICE) == Some(HSA_DEVICE_TYPE_GPU));
        let describe = |agent: hsa_agent_t| {
            // SAFETY: these attributes are at most 64 bytes.
            let text =
                |attribute| unsafe { text!(self.api.core.hsa_agent_get_info_fn, agent, attribute, 64) };
            let text = |attribute| String::from_utf8_lossy(&text(attribute).unwrap_or_default()).into_owned();
            Agent {
                handle: agent.handle,
                name: text(HSA_AGENT_INFO_NAME),
                uuid: text(HSA_AMD_AGENT_INFO_UUID),
                pci_domain: self.agent(agent.handle, HSA_AMD_AGENT_INFO_DOMAIN).unwrap_or(0),
                pci_location: self.agent(agent.handle, HSA_AMD_AGENT_INFO_BDFID).unwrap_or(0),
            }
        };
        agents.into_iter().map(describe).collect()
    }

    /// A signal with value 1 that raises no interrupt.
    pub fn create_signal(&self) -> Option<Signal> {
        let mut signal = hsa_signal_t::default();
        let attributes = HSA_AMD_SIGNAL_AMD_GPU_ONLY.into();
        // SAFETY: no list of consumers is passed. The signal exists until `destroy_signal` or the shutdown.
        unsafe {
            call!(
                self.api.amd.base.hsa_amd_signal_create_fn,
                1,
                0,
                std::ptr::null(),
                attributes,
                &mut signal
            )?;
            Signal::new(signal.handle)
        }
    }

    /// # Safety
    /// Nothing uses the signal afterwards: no copy of it, and no packet.
    pub unsafe fn destroy_signal(&self, signal: Signal) {
        // SAFETY: as the caller promises.
        unsafe { call!(self.api.core.hsa_signal_destroy_fn, signal.raw()) };
    }

    /// ROCr's system clock is the steady clock, in units of its own.
    #[inline]
    fn nanoseconds(&self, ticks: [u64; 2]) -> Option<[u64; 2]> {
        match self.ticks_per_second {
            0 => None,
            1_000_000_000 => Some(ticks),
            rate => Some(ticks.map(|ticks| (u128::from(ticks) * 1_000_000_000 / u128::from(rate)) as u64)),
        }
    }

    /// The start and end of the dispatch that completed `signal`.
    #[inline]
    pub fn dispatch_time(&self, agent: u64, signal: Signal) -> Option<[u64; 2]> {
        let mut time = hsa_amd_profiling_dispatch_time_t::default();
        let get = self.api.amd.base.hsa_amd_profiling_get_dispatch_time_fn;
        // SAFETY: the signal exists, and `time` is what the function fills in.
        unsafe { call!(get, hsa_agent_t { handle: agent }, signal.raw(), &mut time)? };
        self.nanoseconds([time.start, time.end])
    }

    /// The start and end of the copy that completed `signal`.
    pub fn copy_time(&self, signal: Signal) -> Option<[u64; 2]> {
        let mut time = hsa_amd_profiling_async_copy_time_t::default();
        // SAFETY: as in `dispatch_time`.
        unsafe {
            call!(self.api.amd.base.hsa_amd_profiling_get_async_copy_time_fn, signal.raw(), &mut time)?
        };
        self.nanoseconds([time.start, time.end])
    }

    pub fn time_copies(&self) {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.api.amd.base.hsa_amd_profiling_async_copy_enable_fn, true) };
    }

    /// What ROCr knows of an address.
    pub fn pointer(&self, address: u64) -> hsa_amd_pointer_info_t {
        let mut info =
            hsa_amd_pointer_info_t { size: size_of::<hsa_amd_pointer_info_t>() as u32, ..Default::default() };
        let get = self.api.amd.base.hsa_amd_pointer_info_fn;
        // SAFETY: the address is looked up and not read, and no list of agents is asked for.
        let known = unsafe { call!(get, address as *const c_void, &mut info, None, null_mut(), null_mut()) };
        known.map_or_else(Default::default, |()| info)
    }

    /// A memory pool's segment and global flags. A region is a pool by another name.
    pub fn pool(&self, handle: u64) -> (Option<u32>, Option<u32>) {
        let get = self.api.amd.base.hsa_amd_memory_pool_get_info_fn;
        let pool = hsa_amd_memory_pool_t { handle };
        // SAFETY: both attributes are scalars.
        let attribute = |attribute| scalar(|value| unsafe { call!(get, pool, attribute, value) });
        (attribute(HSA_AMD_MEMORY_POOL_INFO_SEGMENT), attribute(HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS))
    }

    pub fn pools_of(&self, agent: u64) -> Vec<u64> {
        let mut pools = Vec::<hsa_amd_memory_pool_t>::new();
        let iterate = self.api.amd.base.hsa_amd_agent_iterate_memory_pools_fn;
        // SAFETY: the callback gets the vector that it expects.
        unsafe { call!(iterate, hsa_agent_t { handle: agent }, Some(collect), (&raw mut pools).cast()) };
        pools.iter().map(|pool| pool.handle).collect()
    }

    pub fn loaded_objects(&self, executable: hsa_executable_t) -> Vec<LoadedObject> {
        let mut objects = Vec::<hsa_loaded_code_object_t>::new();
        let iterate = self.loader.hsa_ven_amd_loader_executable_iterate_loaded_code_objects;
        // SAFETY: the callback gets the vector that it expects.
        unsafe { call!(iterate, executable, Some(collect_of), (&raw mut objects).cast()) };
        let get = self.loader.hsa_ven_amd_loader_loaded_code_object_get_info;
        let describe = |object| {
            let number = |attribute| {
                // SAFETY: it is asked for scalars only. A narrower one leaves the rest zero.
                scalar::<u64>(|value| unsafe { call!(get, object, attribute, value) }).unwrap_or(0)
            };
            let uri_len = number(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI_LENGTH);
            // SAFETY: the buffer has the length that the loader gave.
            let uri = unsafe { text!(get, object, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI, uri_len) };
            LoadedObject {
                agent: number(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_AGENT),
                uri: uri.unwrap_or_default(),
                image_address: number(
                    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_BASE,
                ),
                base: number(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE),
                bytes: number(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE),
                delta: number(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_DELTA) as i64,
            }
        };
        objects.into_iter().map(describe).collect()
    }

    /// `known_descriptor` gets a kernel object. The loader is asked only for those that it does not know.
    pub fn kernels(
        &self,
        executable: hsa_executable_t,
        known_descriptor: impl Fn(u64) -> Option<[u8; 64]>,
    ) -> Vec<KernelSymbol> {
        let mut symbols = Vec::<hsa_executable_symbol_t>::new();
        // SAFETY: the callback gets the vector that it expects.
        unsafe {
            call!(
                self.api.core.hsa_executable_iterate_symbols_fn,
                executable,
                Some(collect_of),
                (&raw mut symbols).cast()
            )
        };
        let get = self.api.core.hsa_executable_symbol_get_info_fn;
        let describe = |symbol| {
            // SAFETY: as in `loaded_objects`.
            let number = |attribute| scalar::<u64>(|value| unsafe { call!(get, symbol, attribute, value) });
            number(HSA_EXECUTABLE_SYMBOL_INFO_TYPE)
                .filter(|&kind| kind == u64::from(HSA_SYMBOL_KIND_KERNEL))?;
            let name_len = number(HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH)?;
            let object = number(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT)?;
            Some(KernelSymbol {
                agent: number(HSA_EXECUTABLE_SYMBOL_INFO_AGENT).unwrap_or(0),
                // SAFETY: the buffer has the length that the loader gave.
                name: unsafe { text!(get, symbol, HSA_EXECUTABLE_SYMBOL_INFO_NAME, name_len)? },
                object,
                kernarg_bytes: number(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE)? as u32,
                shared_bytes: number(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE)? as u32,
                scratch_bytes: number(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE)? as u32,
                descriptor: known_descriptor(object).or_else(|| self.descriptor(object)),
            })
        };
        symbols.into_iter().filter_map(describe).collect()
    }

    pub fn descriptor(&self, kernel_object: u64) -> Option<[u8; 64]> {
        let mut host = std::ptr::null();
        // SAFETY: a kernel object is a descriptor of at least 64 bytes, and the loader gives the host's copy.
        unsafe {
            call!(
                self.loader.hsa_ven_amd_loader_query_host_address,
                kernel_object as *const c_void,
                &mut host
            )?;
            host.cast::<[u8; 64]>().as_ref().copied()
        }
    }
}
