//! All of a host's GPUs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use gprofcollect_format::process;
use gprofcollect_format::tables::links;

use crate::gpu::{Description, Gpu, Link, Period, Reading};
use crate::workers::{Worker, ask};
use crate::{amd, nvidia, pci};

/// Without persistence mode, NVML starts each GPU in turn.
const START_LIMIT: Duration = Duration::from_secs(30);
const DESCRIPTION_LIMIT: Duration = Duration::from_secs(5);
const READING_LIMIT: Duration = Duration::from_secs(2);

type Finder = fn() -> Result<Vec<Box<dyn Gpu>>, String>;
const FINDERS: [(&str, Finder); 2] = [(amd::SOURCE, amd::gpus), (nvidia::SOURCE, nvidia::gpus)];

/// Whose GPUs to look for.
#[derive(Clone, Copy)]
pub enum Vendors {
    /// This loads no library.
    Amd,
    /// This loads NVML, if it is there.
    Both,
}

/// Why there is no GPU, for each vendor.
pub struct Absence(Vec<String>);

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no GPU was found: {}", self.0.join(", and "))
    }
}

/// The GPUs that this process can reach: NVIDIA's and then AMD's, each in the order of the vendor's own tool.
///
/// No method waits for long, nor for more than a moment once `stop` is set.
pub struct Host<'a> {
    workers: Vec<Worker<Box<dyn Gpu>>>,
    descriptions: Vec<Description>,
    stop: &'a AtomicBool,
}

impl<'a> Host<'a> {
    /// Finds and describes them. Of one that is lost or hangs, only the index is known.
    pub fn open(vendors: Vendors, stop: &'a AtomicBool) -> Result<Self, Absence> {
        let finders = if matches!(vendors, Vendors::Amd) { &FINDERS[..1] } else { &FINDERS };
        let scouts: Vec<_> = finders.iter().map(|finder| Worker::new(finder.1)).collect();
        let found = ask(&scouts, START_LIMIT, stop, |_, find| {
            find().map(|gpus| gpus.into_iter().map(Worker::new).collect::<Vec<_>>())
        });
        let (mut workers, mut labels, mut causes) = (Vec::new(), Vec::new(), Vec::new());
        for (&(source, _), gpus) in finders.iter().zip(found).rev() {
            match gpus {
                None => causes.push(format!("{source} does not answer")),
                Some(Err(cause)) => causes.push(cause),
                Some(Ok(gpus)) if gpus.is_empty() => causes.push(format!("{source} lists none")),
                Some(Ok(gpus)) => {
                    labels.extend((0..gpus.len() as i64).map(|gpu| (source, gpu)));
                    workers.extend(gpus);
                }
            }
        }
        if workers.is_empty() {
            return Err(Absence(causes));
        }
        let answers = ask(&workers, DESCRIPTION_LIMIT, stop, |_, gpu| gpu.describe());
        let descriptions = answers.into_iter().zip(labels).map(|(answer, (source, gpu))| {
            let mut description = Description { host: Some(process::host()), ..answer.unwrap_or_default() };
            (description.numbers.source, description.numbers.gpu) = (Some(source), Some(gpu));
            description
        });
        Ok(Self { workers, descriptions: descriptions.collect(), stop })
    }

    /// One for each GPU.
    pub fn descriptions(&self) -> &[Description] {
        &self.descriptions
    }

    /// One for each GPU, stamped with `time_ns`.
    pub fn read(&self, time_ns: Option<i64>) -> Vec<Reading> {
        let answers = ask(&self.workers, READING_LIMIT, self.stop, |_, gpu| gpu.read());
        let readings = answers.into_iter().zip(&self.descriptions).map(|(answer, description)| {
            let mut reading = answer.unwrap_or_else(|| Reading::blank(Reading::UNRESPONSIVE));
            let (row, device) = (&mut reading.numbers, &description.numbers);
            (row.gpu, row.device_id, row.time_ns) = (device.gpu, device.device_id, time_ns);
            reading
        });
        readings.collect()
    }

    /// For each GPU that `is_sampled`, GPM's metrics since the last call.
    pub(crate) fn sample(&self, ids: &[u32], is_sampled: &[bool]) -> Vec<Option<Period>> {
        let question: Arc<(Vec<u32>, Vec<bool>)> = (ids.into(), is_sampled.into()).into();
        let answers = ask(&self.workers, READING_LIMIT, self.stop, move |index, gpu| {
            gpu.sample(question.1[index].then_some(&question.0))
        });
        answers.into_iter().map(Option::flatten).collect()
    }

    /// From each GPU to each. Where the vendor does not say, as between two vendors' GPUs, the PCI tree does.
    pub fn links(&self) -> Vec<Vec<Option<Link>>> {
        let all: Arc<[Description]> = self.descriptions.as_slice().into();
        let answers = ask(&self.workers, DESCRIPTION_LIMIT, self.stop, move |index, gpu| {
            let place = |description: &Description| pci::Place::of(description.pci_address.as_deref()?);
            let (own, own_place) = (&all[index].numbers, place(&all[index]));
            let link = |(number, peer): (usize, &Description)| {
                // A question about a GPU that hangs would take this one's thread with it.
                peer.numbers.device_id.filter(|_| number != index)?;
                let sibling = peer.numbers.gpu.filter(|_| peer.numbers.source == own.source);
                let known = sibling.and_then(|sibling| gpu.link(sibling as usize));
                known.or_else(|| Some(own_place.as_ref()?.link(&place(peer)?)))
            };
            all.iter().enumerate().map(link).collect()
        });
        answers.into_iter().map(|links| links.unwrap_or_else(|| vec![None; self.workers.len()])).collect()
    }

    /// The same, as rows of `links`.
    pub fn link_rows(&self) -> Vec<links::Row<'static>> {
        let mut rows = Vec::new();
        for (from, links) in self.links().into_iter().enumerate() {
            for (to, link) in links.into_iter().enumerate().filter(|&(to, _)| to != from) {
                let (own, peer) = (&self.descriptions[from].numbers, &self.descriptions[to].numbers);
                rows.push(links::Row {
                    gpu: own.gpu,
                    device_id: own.device_id,
                    peer_gpu: peer.gpu,
                    peer_device_id: peer.device_id,
                    link: link.map(Link::name),
                });
            }
        }
        rows
    }
}
