//! The binary `gpu_metrics` file, for the two values that have no text file on most kernels.
//!
//! It starts with its size in 2 bytes, a format and a revision. The layouts are `gpu_metrics_v1_*` of the kernel's
//! `kgd_pp_interface.h`, and a field that the firmware does not fill is all ones.

#[derive(Default)]
pub struct Metrics {
    pub energy_mj: Option<i64>,
    pub video_percent: Option<i64>,
}

impl Metrics {
    /// `None` for a layout that is not known.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (energy, video) = match bytes.get(2..4)? {
            [1, 1..=3] => (24, 20..22),
            [1, 4] => (24, 16..24),
            [1, 5] => (88, 16..24),
            _ => return None,
        };
        // In 65,536ths of a joule.
        let energy = u64::from_le_bytes(*bytes.get(energy..)?.first_chunk()?);
        let engines = bytes.get(video)?.as_chunks().0.iter().map(|&load| u16::from_le_bytes(load));
        Some(Self {
            energy_mj: (energy != 0 && energy != u64::MAX)
                .then(|| ((u128::from(energy) * 1000) >> 16) as i64),
            video_percent: engines.filter(|&load| load <= 100).max().map(Into::into),
        })
    }
}
