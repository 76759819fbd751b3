//! Which GPU a device of CUPTI's is. `CUDA_VISIBLE_DEVICES` hides and reorders them, so NVML is asked, by UUID.

use cupti_sys::{CUpti_ActivityDevice4, CUuuid};
use gprofcollect_format::metrics::FIRST_WITH_GPM;
use gprofcollect_format::records::{Device, Gpu, Severity};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::session::Session;

pub struct Devices {
    known: Vec<(u32, Device)>,
    with_gpm: Vec<Device>,
    /// The host's UUIDs in NVML's order, or why they are not known, until that has been said.
    host: Result<Vec<Option<String>>, Option<String>>,
}

fn uuid_text(prefix: &str, uuid: &CUuuid) -> String {
    let hex: String = uuid.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{prefix}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

/// NVML is shut down again at once, so that it keeps no descriptor open.
fn host_gpus() -> Result<Vec<Option<String>>, NvmlError> {
    let nvml = Nvml::init()?;
    Ok((0..nvml.device_count()?).map(|index| nvml.device_by_index(index).ok()?.uuid().ok()).collect())
}

/// The best guess without NVML.
fn listed_index(visible: Option<&str>, ordinal: u32) -> u32 {
    visible.and_then(|list| list.split(',').nth(ordinal as usize)?.trim().parse().ok()).unwrap_or(ordinal)
}

impl Devices {
    /// Not from a callback of CUPTI's: loading NVML there would wait for a library's constructor, which may
    /// be waiting for CUPTI.
    pub fn new() -> Self {
        Self {
            known: Vec::new(),
            with_gpm: Vec::new(),
            host: host_gpus().map_err(|error| Some(error.to_string())),
        }
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<Device> {
        self.known.iter().find(|known| known.0 == id).map(|known| known.1)
    }

    /// Whether the host's monitor is to sample its metrics, and if so, whether that can.
    pub fn gpm(&self, device: Device) -> Option<Result<(), &'static str>> {
        let reachable = self.host.as_ref().map(drop).map_err(|_| "--gpu-metrics needs NVML, which failed");
        self.with_gpm.contains(&device).then_some(reachable)
    }

    pub fn add(&mut self, session: &Session, record: &CUpti_ActivityDevice4, model: &[u8]) {
        if record.isCudaVisible == 0 || self.get(record.id).is_some() {
            return;
        }
        let card = uuid_text("GPU", &record.uuid);
        if let Some(error) = self.host.as_mut().err().and_then(Option::take) {
            let message =
                format!("`gpu` is CUDA's index, which may not be nvidia-smi's, since NVML failed: {error}");
            session.diagnose(Severity::WARNING, &message);
        }
        let index =
            self.host.iter().flatten().position(|uuid| uuid.as_ref() == Some(&card)).unwrap_or_else(|| {
                listed_index(std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(), record.id) as usize
            });
        let instance = (record.isMigEnabled != 0).then(|| uuid_text("MIG", &record.migUuid));
        let uuid = instance.as_ref().unwrap_or(&card);
        let device = Device::new(uuid, index as u16);
        self.known.push((record.id, device));
        self.with_gpm.extend((record.computeCapabilityMajor >= FIRST_WITH_GPM).then_some(device));
        let gpu = Gpu {
            device,
            parent: instance.as_ref().map(|_| Device::new(&card, index as u16)).unwrap_or_default(),
            memory_bytes: record.globalMemorySize,
            memory_bytes_per_s: record.globalMemoryBandwidth.saturating_mul(1000),
            l2_bytes: record.l2CacheSize,
            clock_khz: record.coreClockRate,
            compute_units: record.numMultiprocessors,
            wave_size: record.numThreadsPerWarp,
            waves_per_unit: record.maxWarpsPerMultiprocessor,
            blocks_per_unit: record.maxBlocksPerMultiprocessor,
            shared_bytes_per_unit: record.maxSharedMemoryPerMultiprocessor,
            registers_per_unit: record.maxRegistersPerMultiprocessor,
        };
        let (major, minor) = (record.computeCapabilityMajor, record.computeCapabilityMinor);
        session.define(|_| gpu, &[format!("{uuid} sm_{major}{minor} ").as_bytes(), model].concat());
    }
}
