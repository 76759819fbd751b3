//! One process of an imported trace. What repeats is shared, so an event takes about a hundred bytes.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::rc::Rc;

use foldhash::HashSet;
use gprofcollect_format::tables::devices;

use super::collective::Collective;

pub type Text = Rc<str>;

/// Keeps one copy of each value.
pub struct Shared<T: ?Sized>(HashSet<Rc<T>>);

impl<T: ?Sized> Default for Shared<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl Shared<str> {
    pub fn get(&mut self, text: &str) -> Text {
        self.0.get(text).cloned().unwrap_or_else(|| {
            let text: Text = text.into();
            self.0.insert(text.clone());
            text
        })
    }

    pub fn filled(&mut self, text: &str) -> Option<Text> {
        (!text.is_empty()).then(|| self.get(text))
    }
}

/// When something began, and how long it took.
#[derive(Clone, Copy, Default, Hash)]
pub struct Period {
    pub start: Option<i64>,
    pub duration: Option<i64>,
}

impl Period {
    /// An end before the start is no time.
    pub fn between(start: Option<i64>, end: Option<i64>) -> Self {
        Self {
            start,
            duration: end
                .zip(start)
                .and_then(|(end, start)| end.checked_sub(start))
                .filter(|time| *time >= 0),
        }
    }

    pub fn end(self) -> Option<i64> {
        self.start?.checked_add(self.duration?)
    }

    pub fn status(self, otherwise: &'static str) -> Option<&'static str> {
        Some(if self.end().is_some() { "ok" } else { otherwise })
    }
}

/// What many dispatches have in common. The fields are those of `kernels`.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub name: Option<Text>,
    pub kernel_id: Option<i64>,
    pub gpu: Option<i64>,
    pub context: Option<i64>,
    pub stream: Option<i64>,
    pub queue: Option<i64>,
    pub thread: Option<i64>,
    pub graph: Option<i64>,
    pub graph_node: Option<i64>,
    pub grid: [Option<i64>; 3],
    pub block: [Option<i64>; 3],
    pub work_items: Option<i64>,
    pub shared_bytes: Option<i64>,
    pub dynamic_shared_bytes: Option<i64>,
    pub scratch_bytes: Option<i64>,
    /// Vector, accumulation and scalar.
    pub registers: [Option<i64>; 3],
    pub wave_size: Option<i64>,
    pub is_serialized: Option<bool>,
    pub collective: Option<Collective>,
}

impl Shape {
    pub fn in_blocks(self, grid: [Option<i64>; 3], block: [Option<i64>; 3]) -> Self {
        Self { grid, block, work_items: product(grid.into_iter().chain(block)), ..self }
    }

    /// As AMD's tools give the grid.
    pub fn in_work_items(self, items: [Option<i64>; 3], block: [Option<i64>; 3]) -> Self {
        let blocks = |axis: usize| Some(items[axis]?.checked_sub(1)?.checked_div(block[axis]?)? + 1);
        Self { grid: [0, 1, 2].map(blocks), block, work_items: product(items), ..self }
    }
}

pub fn product(factors: impl IntoIterator<Item = Option<i64>>) -> Option<i64> {
    factors.into_iter().try_fold(1i64, |product, factor| product.checked_mul(factor?))
}

pub struct Kernel {
    pub period: Period,
    pub dispatch_id: Option<i64>,
    pub correlation: Option<i64>,
    pub submit: Option<i64>,
    pub shape: Rc<Shape>,
}

#[derive(Default)]
pub struct Transfer {
    pub period: Period,
    pub correlation: Option<i64>,
    pub kind: Option<&'static str>,
    pub bytes: Option<i64>,
    pub gpu: Option<i64>,
    pub stream: Option<i64>,
    pub thread: Option<i64>,
    /// Of the source and the destination.
    pub gpus: [Option<i64>; 2],
    pub memories: [Option<&'static str>; 2],
    pub agents: [Option<i64>; 2],
}

pub struct Call {
    pub period: Period,
    pub domain: &'static str,
    pub name: Text,
    pub thread: Option<i64>,
    pub correlation: Option<i64>,
    pub result: Option<i64>,
    pub source_domain: Option<Text>,
}

#[derive(Default)]
pub struct Range {
    pub period: Period,
    /// `push`, `start` or `mark`.
    pub kind: &'static str,
    pub name: Text,
    pub domain: Option<Text>,
    pub thread: Option<i64>,
    pub collective: Option<Box<Collective>>,
    pub correlation: Option<i64>,
    pub source_domain: Option<Text>,
}

pub struct Value {
    pub dispatch_id: Option<i64>,
    pub gpu: Option<i64>,
    pub counter: Text,
    pub dimensions: Option<Text>,
    pub value: Option<f64>,
}

#[derive(Default)]
pub struct Sample {
    pub time: Option<i64>,
    pub dispatch_id: Option<i64>,
    pub code_object: Option<i64>,
    pub offset: Option<i64>,
    pub exec_mask: Option<i64>,
    pub issued: Option<bool>,
    pub stall_reason: Option<Text>,
    pub instruction_type: Option<Text>,
    pub instruction: Option<Text>,
    pub source: Option<Text>,
    pub correlation: Option<i64>,
    pub waves: Option<i64>,
    pub issued_reason: Option<Text>,
}

pub struct Device {
    pub numbers: devices::Row<'static>,
    pub model: Option<String>,
    pub architecture: Option<String>,
}

#[derive(Default)]
pub struct Trace {
    /// The tool that recorded it.
    pub backend: &'static str,
    pub pid: Option<i64>,
    pub rank: Option<i64>,
    pub host: Option<String>,
    pub command: Option<String>,
    /// What makes its times count from 1970, if that is known.
    pub epoch_offset: Option<i64>,
    pub kernels: Vec<Kernel>,
    pub copies: Vec<Transfer>,
    pub calls: Vec<Call>,
    pub ranges: Vec<Range>,
    pub counters: Vec<Value>,
    /// Counters of a period, and of no dispatch.
    pub counter_samples: Vec<(Period, Value)>,
    pub pc_samples: Vec<Sample>,
    pub devices: Vec<Device>,
    /// The numbers that AMD's tools give agents, and the indices of those that are GPUs.
    pub agents: BTreeMap<i64, Option<i64>>,
    /// Kinds of event that no table takes, and how many there were.
    pub left_out: BTreeMap<String, u64>,
    pub truncation: Option<String>,
    pub texts: Shared<str>,
    shapes: Shared<Shape>,
}

impl Trace {
    pub fn new(backend: &'static str) -> Self {
        Self { backend, ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        let events = self.kernels.len() + self.copies.len() + self.calls.len() + self.ranges.len();
        events + self.counters.len() + self.counter_samples.len() + self.pc_samples.len()
    }

    pub fn periods(&self) -> impl Iterator<Item = Period> {
        let work =
            self.kernels.iter().map(|kernel| kernel.period).chain(self.copies.iter().map(|copy| copy.period));
        let host =
            self.calls.iter().map(|call| call.period).chain(self.ranges.iter().map(|range| range.period));
        let samples = self.pc_samples.iter().map(|sample| Period { start: sample.time, duration: Some(0) });
        work.chain(host).chain(samples).chain(self.counter_samples.iter().map(|sample| sample.0))
    }

    pub fn add_kernel(&mut self, period: Period, correlation: Option<i64>, shape: Shape) -> &mut Kernel {
        let shape = self.shapes.0.get(&shape).cloned().unwrap_or_else(|| {
            let shape = Rc::new(shape);
            self.shapes.0.insert(shape.clone());
            shape
        });
        self.kernels.push(Kernel { period, dispatch_id: None, correlation, submit: None, shape });
        let last = self.kernels.len() - 1;
        &mut self.kernels[last]
    }

    /// A CUDA call's name loses its suffixes for versions and per-thread streams, and tells the domain.
    pub fn add_call(
        &mut self,
        period: Period,
        mut name: &str,
        thread: Option<i64>,
        correlation: Option<i64>,
    ) -> &mut Call {
        let is_suffix = |suffix: &str| {
            matches!(suffix, "ptsz" | "ptds")
                || suffix.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok())
        };
        while let Some((stem, _)) = name
            .rsplit_once('_')
            .filter(|(stem, suffix)| stem.trim_start_matches('_').starts_with("cu") && is_suffix(suffix))
        {
            name = stem;
        }
        let domains =
            [("hip", "hip"), ("hsa", "hsa"), ("nccl", "rccl"), ("cuda", "cuda"), ("cu", "cuda_driver")];
        let domain = domains.iter().find(|(start, _)| name.trim_start_matches('_').starts_with(start));
        let otherwise = if self.backend.starts_with("rocprof") { "hip" } else { "cuda" };
        let (domain, name) = (domain.map_or(otherwise, |domain| domain.1), self.texts.get(name));
        self.calls.push(Call {
            period,
            domain,
            name,
            thread,
            correlation,
            result: None,
            source_domain: None,
        });
        let last = self.calls.len() - 1;
        &mut self.calls[last]
    }

    pub fn leave_out(&mut self, kind: &str) {
        match self.left_out.get_mut(kind) {
            Some(count) => *count += 1,
            None => drop(self.left_out.insert(kind.into(), 1)),
        }
    }

    /// An agent that is not known keeps its own number.
    pub fn gpu_of(&self, agent: Option<i64>) -> Option<i64> {
        self.agents.get(&agent?).copied().unwrap_or(agent)
    }

    /// From the sdk's name for the direction, and the agents at both ends.
    pub fn amd_copy(&self, direction: &str, agents: [Option<i64>; 2]) -> Transfer {
        let direction = direction.to_ascii_uppercase();
        let is_device = [direction.contains("DEVICE_TO"), direction.contains("TO_DEVICE")];
        let gpus = [0, 1].map(|side| self.gpu_of(agents[side]).filter(|_| is_device[side]));
        let kind = match is_device {
            _ if !direction.contains("_TO_") => None,
            [true, true] => Some(if gpus[0] == gpus[1] { "d2d" } else { "p2p" }),
            [from, to] => Some(if from {
                "d2h"
            } else if to {
                "h2d"
            } else {
                "h2h"
            }),
        };
        let memories = is_device.map(|is_device| is_device.then_some("device"));
        Transfer { kind, gpu: gpus[0].or(gpus[1]), gpus, memories, agents, ..Transfer::default() }
    }

    /// The sdk gives a range that another thread may end no thread, and a mark no length.
    pub fn add_roctx(
        &mut self,
        period: Period,
        name: &str,
        thread: Option<i64>,
        kind: Option<&'static str>,
    ) -> &mut Range {
        let thread = thread.filter(|&thread| thread != 0);
        let guess = if period.duration == Some(0) {
            "mark"
        } else if thread.is_none() {
            "start"
        } else {
            "push"
        };
        let (kind, name) = (kind.unwrap_or(guess), self.texts.get(name));
        self.ranges.push(Range { period, kind, name, thread, ..Range::default() });
        let last = self.ranges.len() - 1;
        &mut self.ranges[last]
    }

    /// With the sdk's names made ours. It gives a reason even for a wave that issued.
    pub fn stochastic(&mut self, issued: Option<bool>, instruction_type: &str, stall_reason: &str) -> Sample {
        let mut ending = |name: &str, prefix| self.texts.filled(&name.rsplit(prefix).next()?.to_lowercase());
        let (instruction_type, stall_reason) =
            (ending(instruction_type, "_TYPE_"), ending(stall_reason, "_REASON_"));
        Sample {
            issued,
            instruction_type,
            issued_reason: stall_reason.clone().filter(|_| issued == Some(true)),
            stall_reason: stall_reason.filter(|_| issued != Some(true)),
            ..Sample::default()
        }
    }
}
