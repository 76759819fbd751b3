//! Code objects and their kernels, from freeze to destroy.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use foldhash::HashMap;
use gprofcollect_format::clock;
use gprofcollect_format::records::{CodeObject, Device, MemoryOperation, Resources, Storage, Symbol, Unload};
use hsa_sys::hsa_executable_t;

use super::blit::Blit;
use super::runtime::{KernelSymbol, LoadedObject};
use super::{Backend, code_memory, descriptor, locked};
use crate::session::Session;

/// What a launch needs to know of its kernel.
#[derive(Clone, Copy, Default)]
pub struct Known {
    pub kernel_id: u32,
    pub kernarg_bytes: u32,
    pub blit: Option<Blit>,
}

impl Known {
    pub fn new(kernel_id: u32, kernel: &KernelSymbol, name: &[u8]) -> Self {
        Self { kernel_id, kernarg_bytes: kernel.kernarg_bytes, blit: Blit::named(name) }
    }
}

struct Executable {
    objects: Vec<(u64, LoadedObject)>,
    kernel_objects: Vec<u64>,
}

#[derive(Default)]
pub struct Code {
    executables: Mutex<HashMap<u64, Executable>>,
    kernels: Mutex<HashMap<u64, Known>>,
    /// Rises at each unload, after which an address may be another kernel's.
    unloads: AtomicU64,
}

/// A queue's own copy of what it has looked up, so that only a kernel's first launch takes a lock.
#[derive(Default)]
pub struct Cache {
    kernels: HashMap<u64, Known>,
    unloads: u64,
}

impl Cache {
    #[inline]
    pub fn look_up(&mut self, code: &Code, kernel_object: u64) -> Known {
        let unloads = code.unloads.load(Acquire);
        if std::mem::replace(&mut self.unloads, unloads) != unloads {
            self.kernels.clear();
        }
        self.kernels.get(&kernel_object).copied().unwrap_or_else(|| {
            let known = locked(&code.kernels).get(&kernel_object).copied();
            self.kernels.extend(known.map(|known| (kernel_object, known)));
            known.unwrap_or_default()
        })
    }
}

/// Records a code object under `id`, or else under the next, which is returned.
pub fn define_object(
    session: &'static Session,
    id: Option<u64>,
    device: Device,
    object: &LoadedObject,
) -> u64 {
    code_memory(session, MemoryOperation::ALLOCATE, device, object);
    let record = |next_id| CodeObject {
        code_object_id: id.unwrap_or(next_id),
        time: clock::now(),
        device,
        // The loader's own attribute says memory for a file too, since it maps the file.
        storage: match object.uri.split(|&byte| byte == b':').next() {
            Some(b"file") => Storage::FILE,
            Some(b"memory") => Storage::MEMORY,
            _ => Storage::default(),
        },
        load_address: object.base,
        load_bytes: object.bytes,
        load_delta: object.delta,
    };
    session.define(record, &object.uri)
}

/// A kernel's name, and its record without the ids. `gpu` has the name of the architecture.
pub fn symbol<'a>(kernel: &'a KernelSymbol, gpu: Option<(&str, Device)>) -> (&'a [u8], Symbol) {
    // Without the suffix it is from a code object of version 2, whose descriptor is another.
    let (name, descriptor) = match kernel.name.strip_suffix(b".kd") {
        Some(name) => (name, kernel.descriptor),
        None => (&kernel.name[..], None),
    };
    let registers =
        gpu.zip(descriptor).and_then(|((architecture, _), bytes)| descriptor::decode(architecture, &bytes));
    let resources = Resources {
        kernarg_bytes: kernel.kernarg_bytes,
        shared_bytes: kernel.shared_bytes,
        scratch_bytes: kernel.scratch_bytes,
        ..registers.unwrap_or(Resources::UNKNOWN)
    };
    (
        name,
        Symbol { address: kernel.object, device: gpu.unwrap_or_default().1, resources, ..Symbol::default() },
    )
}

impl Backend {
    pub fn loaded(&self, executable: hsa_executable_t) {
        let objects = self.runtime.loaded_objects(executable).into_iter();
        let objects: Vec<_> = objects
            .map(|object| {
                (define_object(self.session, None, self.agents.device(object.agent), &object), object)
            })
            .collect();
        let kernels = self.runtime.kernels(executable).into_iter();
        let kernels: Vec<_> =
            kernels.map(|kernel| (kernel.object, self.define_kernel(&kernel, &objects))).collect();
        let kernel_objects = kernels.iter().map(|kernel| kernel.0).collect();
        locked(&self.code.kernels).extend(kernels);
        locked(&self.code.executables).insert(executable.handle, Executable { objects, kernel_objects });
    }

    fn define_kernel(&self, kernel: &KernelSymbol, objects: &[(u64, LoadedObject)]) -> Known {
        let (name, symbol) =
            symbol(kernel, self.agents.gpu(kernel.agent).map(|gpu| (&*gpu.architecture, gpu.device)));
        let home = objects.iter().find(|(_, object)| kernel.object.wrapping_sub(object.base) < object.bytes);
        let code_object_id = home.map_or(0, |home| home.0);
        let kernel_id =
            self.session.define(|kernel_id| Symbol { kernel_id, code_object_id, ..symbol }, name) as u32;
        self.session.selection.iter().for_each(|selection| selection.define(kernel_id, name));
        Known::new(kernel_id, kernel, name)
    }

    pub fn unloading(&self, executable: hsa_executable_t) {
        let Some(executable) = locked(&self.code.executables).remove(&executable.handle) else { return };
        let mut kernels = locked(&self.code.kernels);
        for kernel_object in &executable.kernel_objects {
            kernels.remove(kernel_object);
        }
        self.code.unloads.fetch_add(1, Release);
        drop(kernels);
        for (code_object_id, object) in executable.objects {
            code_memory(self.session, MemoryOperation::FREE, self.agents.device(object.agent), &object);
            self.session.define(|_| Unload { code_object_id, time: clock::now() }, b"");
        }
    }
}
