//! The life of executables, from freeze to destroy.

use std::sync::Mutex;

use foldhash::HashMap;
use hsa_sys::hsa_executable_t;

use super::image::ImageDescriptors;
use crate::amd::common::rocr::code::Target;
use crate::amd::common::rocr::state::Rocr;
use crate::core::lock::locked;

#[derive(Default)]
struct Executable {
    code_object_ids: Vec<u64>,
    kernel_objects: Vec<u64>,
}

#[derive(Default)]
pub struct Executables {
    by_handle: Mutex<HashMap<u64, Executable>>,
    /// Of the image that the program gave to ROCr last, until the next freeze.
    last_image: Mutex<Option<ImageDescriptors>>,
}

impl Executables {
    /// The program is about to load this image.
    pub fn reading(&self, image: &[u8]) {
        let descriptors = ImageDescriptors::read(image);
        *locked(&self.last_image) = descriptors;
    }

    pub fn loaded(&self, rocr: &Rocr, handle: hsa_executable_t) {
        let mut executable = Executable::default();
        let objects = rocr.runtime.loaded_objects(handle);
        for object in &objects {
            executable.code_object_ids.push(rocr.code.load(
                None,
                rocr.agents.device(object.agent),
                object.clone(),
            ));
        }
        let home_of =
            |address: u64| objects.iter().position(|object| address.wrapping_sub(object.base) < object.bytes);
        let image = locked(&self.last_image).take();
        let in_image = |address| image.as_ref()?.find(&objects[home_of(address)?], address);
        for kernel in rocr.runtime.kernels(handle, in_image) {
            let home = home_of(kernel.object);
            let code_object_id = home.map_or(0, |index| executable.code_object_ids[index]);
            let target = rocr.agents.gpu(kernel.agent).map(|gpu| Target {
                device: gpu.device,
                architecture: &gpu.architecture,
                wave_size: None,
            });
            rocr.code.define_kernel(None, code_object_id, &kernel, target);
            executable.kernel_objects.push(kernel.object);
        }
        locked(&self.by_handle).insert(handle.handle, executable);
    }

    pub fn unloading(&self, rocr: &Rocr, handle: hsa_executable_t) {
        let Some(executable) = locked(&self.by_handle).remove(&handle.handle) else { return };
        rocr.code.kernels.forget(&executable.kernel_objects);
        for code_object_id in executable.code_object_ids {
            rocr.code.unload(code_object_id);
        }
    }
}
