//! Which GPU an agent is. `ROCR_VISIBLE_DEVICES` hides and reorders agents, so the driver is asked.

use std::fs;
use std::io::ErrorKind;

use gprofcollect_format::process::host;
use gprofcollect_format::records::Device;

use super::runtime::Runtime;

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

pub struct Gpu {
    pub agent: u64,
    pub device: Device,
    pub architecture: String,
    pci: (u32, u32),
    pools: Vec<u64>,
}

pub struct Agents(Vec<Gpu>);

/// The PCI domain and location of a node, if it is a GPU.
fn pci_address(properties: &str) -> Option<(u32, u32)> {
    let property = |key: &str| {
        properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
    };
    property("simd_count").filter(|&count: &u32| count > 0)?;
    Some((property("domain").unwrap_or(0), property("location_id")?))
}

/// The host's GPUs as its own tools list them: by PCI address, without those that a container hides.
fn host_gpus() -> Vec<(u32, u32)> {
    let mut gpus: Vec<_> = (0..1024)
        .map(|node| fs::read_to_string(format!("{NODES}/{node}/properties")))
        .take_while(|properties| !properties.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound))
        .filter_map(|properties| pci_address(&properties.ok()?))
        .collect();
    gpus.sort_unstable();
    gpus
}

/// `fallback` serves as the index if the driver does not list the GPU.
fn device(uuid: &str, pci: (u32, u32), host_gpus: &[(u32, u32)], fallback: usize) -> Device {
    // `GPU-XX` stands for no UUID. Partitions of one card share the card's, and differ in the PCI function.
    let identity = if uuid.len() > "GPU-XX".len() {
        format!("{uuid}/{}", pci.1 % 8)
    } else {
        format!("{}/{}/{}", host(), pci.0, pci.1)
    };
    Device::new(&identity, host_gpus.iter().position(|&address| address == pci).unwrap_or(fallback) as u16)
}

impl Agents {
    pub fn find(runtime: &Runtime) -> Self {
        let host_gpus = host_gpus();
        let gpus = runtime.gpus().into_iter().enumerate().map(|(visible, agent)| {
            let pci = (agent.pci_domain, agent.pci_location);
            Gpu {
                agent: agent.handle,
                device: device(&agent.uuid, pci, &host_gpus, visible),
                pci,
                pools: runtime.pools_of(agent.handle),
                architecture: agent.name,
            }
        });
        Self(gpus.collect())
    }

    /// `None` for a CPU, or any other agent.
    pub fn gpu(&self, agent: u64) -> Option<&Gpu> {
        self.0.iter().find(|gpu| gpu.agent == agent)
    }

    pub fn device(&self, agent: u64) -> Device {
        self.gpu(agent).map(|gpu| gpu.device).unwrap_or_default()
    }

    /// The GPU with this PCI domain and location, whether or not ROCr shows it.
    pub fn device_at(&self, pci: (u32, u32), index: usize) -> Device {
        let shown = self.0.iter().find(|gpu| gpu.pci == pci);
        shown.map_or_else(|| device("", pci, &host_gpus(), index), |gpu| gpu.device)
    }

    pub fn owner_of_pool(&self, pool: u64) -> Option<&Gpu> {
        self.0.iter().find(|gpu| gpu.pools.contains(&pool))
    }
}
