//! Describes and polls a host's GPUs: NVIDIA's through NVML, and AMD's through sysfs.
//!
//! [`Host`] asks them, and outlasts one that hangs. [`monitor`] stores the answers in a dataset.

pub mod amd;
mod gpm;
mod gpu;
mod host;
pub mod metrics;
pub mod monitor;
mod nvidia;
mod pci;
mod sysfs;
mod workers;

pub use gpu::{Description, Link, Reading, Tenant};
pub use host::{Absence, Host, Vendors};
pub use nvidia::keep_nvml_loaded;
pub use sysfs::own_descriptors;
