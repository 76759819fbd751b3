//! The PyTorch profiler's JSON. Its times are decimal microseconds, from a base that may come after them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use gprofcollect_format::names::short_name;
use gprofcollect_format::tables::devices;
use serde::Deserialize;
use serde::de::Error;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Reading;
use super::collective::{Collective, element_bytes, operation};
use super::json::{Json, first};
use super::model::{self, Device, Period, Range, Shape, Trace, Transfer, product};
use super::numbers::microseconds;

/// A time beyond this, in 2001, counts from 1970 by itself.
const ANCHORED_NS: i64 = 1_000_000_000_000_000_000;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, default)]
    ph: Cow<'a, str>,
    #[serde(borrow, default)]
    cat: Cow<'a, str>,
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    pid: Option<&'a RawValue>,
    #[serde(borrow)]
    tid: Option<&'a RawValue>,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    #[serde(borrow)]
    dur: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

/// An event's arguments, each parsed only when it is asked for.
struct Arguments<'a>(BTreeMap<Cow<'a, str>, &'a RawValue>);

/// Older traces have `"5555"` and `"stream 7"`, and one that a script has rewritten may have `7.0`.
fn integer(value: Option<&RawValue>) -> Option<i64> {
    value?.get().trim_matches('"').rsplit(' ').next()?.trim_end_matches(".0").parse().ok()
}

impl Arguments<'_> {
    fn integer(&self, key: &str) -> Option<i64> {
        integer(self.0.get(key).copied())
    }

    fn get<T: serde::de::DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }

    fn axes(&self, key: &str) -> [Option<i64>; 3] {
        let axes = self.0.get(key).and_then(|axes| serde_json::from_str::<[&RawValue; 3]>(axes.get()).ok());
        axes.map_or([None; 3], |axes| axes.map(|axis| integer(Some(axis))))
    }

    fn collective(&self, trace: &mut Trace) -> Option<Collective> {
        let elements = self.integer("In msg nelems").max(self.integer("Out msg nelems"));
        Some(Collective {
            operation: operation(&self.get::<String>("Collective name")?),
            bytes: product([elements, self.get::<String>("dtype").and_then(|name| element_bytes(&name))]),
            communicator: self.get::<String>("Process Group Name").map(|name| trace.texts.get(&name)),
            size: self.integer("Group size"),
        })
    }

    /// Of a range such as `nccl:all_reduce`, with `record_shapes`.
    fn input_bytes(&self) -> Option<i64> {
        let (shapes, types) =
            (self.get::<Vec<Vec<Option<i64>>>>("Input Dims")?, self.get::<Vec<String>>("Input type")?);
        product(shapes.into_iter().next()?.into_iter().chain([element_bytes(types.first()?)]))
    }
}

/// From a name such as `Memcpy HtoD (Pinned -> Device)`.
fn transfer(name: &str, is_fill: bool, gpu: Option<i64>) -> Transfer {
    let direction = name.split([' ', '(']).find_map(|word| word.split_once("to"));
    let kind = direction.map(|(from, to)| match (from, to) {
        ("H", "H") => "h2h",
        ("H", _) => "h2d",
        (_, "H") => "d2h",
        ("P", _) => "p2p",
        _ => "d2d",
    });
    let kind = if is_fill { Some("fill") } else { kind };
    let places = name.split_once('(').map_or(String::new(), |parts| parts.1.to_lowercase());
    let (from, to) = places.split_once("->").unwrap_or(("", &places));
    let memory = |place: &str| {
        ["device", "pinned", "pageable", "managed", "array"].into_iter().find(|kind| place.contains(kind))
    };
    let is_on_gpu =
        [matches!(kind, Some("d2h" | "d2d" | "p2p")), matches!(kind, Some("h2d" | "d2d" | "fill"))];
    let gpus = is_on_gpu.map(|is_on_gpu| gpu.filter(|_| is_on_gpu));
    Transfer { kind, gpu, gpus, memories: [from, to].map(memory), ..Transfer::default() }
}

fn device(properties: &Value) -> Device {
    let number = |key: &str| properties[key].as_i64();
    let numbers = devices::Row {
        gpu: number("id"),
        memory_bytes: number("totalGlobalMem"),
        compute_units: number("numSms"),
        wave_size: number("warpSize"),
        ..Default::default()
    };
    Device { numbers, model: properties["name"].as_str().map(Into::into), architecture: None }
}

#[derive(Default)]
pub struct Reader {
    trace: Trace,
    base: Option<i64>,
    has_events: bool,
}

impl Reader {
    pub fn member(&mut self, json: &mut Json<'_>, key: &str) -> Reading {
        match key {
            "traceEvents" => json.array(|json| {
                json.value(|bytes| {
                    first(bytes).and_then(|(event, length)| self.event(&event).map(|()| length))
                })
            })?,
            "baseTimeNanoseconds" => self.base = json.owned()?,
            "distributedInfo" => {
                let fields: Option<BTreeMap<String, Box<RawValue>>> = json.owned()?;
                self.trace.rank = integer(fields.as_ref().and_then(|fields| Some(&**fields.get("rank")?)));
            }
            "host_name" => self.trace.host = json.owned::<Value>()?.as_str().map(Into::into),
            "deviceProperties" => {
                json.each(|properties: Value| self.trace.devices.push(device(&properties)))?
            }
            _ => json.skip()?,
        }
        Ok(())
    }

    fn event(&mut self, event: &Event<'_>) -> serde_json::Result<()> {
        let (trace, name) = (&mut self.trace, &*event.name);
        // Flows repeat the correlation ids, and the rest is labels.
        if event.ph != "X" || event.cat == "Trace" {
            return Ok(());
        }
        let time = |key, value: Option<&RawValue>| {
            let parse = |text| {
                microseconds(text).ok_or_else(|| Error::custom(format!("`{key}` is no time: {text:.40}")))
            };
            value.map(RawValue::get).map(parse).transpose()
        };
        let period = || {
            let duration = time("dur", event.dur)?.filter(|duration| *duration >= 0);
            serde_json::Result::Ok(Period { start: time("ts", event.ts)?, duration })
        };
        let arguments = || {
            Arguments(event.args.and_then(|args| serde_json::from_str(args.get()).ok()).unwrap_or_default())
        };
        let thread = integer(event.tid);
        match &*event.cat {
            "kernel" | "Kernel" => {
                let (period, args) = (period()?, arguments());
                let shape = Shape {
                    name: Some(trace.texts.get(name)),
                    gpu: args.integer("device").or(integer(event.pid)),
                    context: args.integer("context"),
                    stream: args.integer("stream").or(thread),
                    graph: args.integer("graph id").filter(|&id| id != 0),
                    graph_node: args.integer("graph node id").filter(|&id| id != 0),
                    shared_bytes: args.integer("shared memory"),
                    registers: [args.integer("registers per thread"), None, None],
                    collective: args.collective(trace),
                    ..Shape::default()
                };
                let mut shape = shape.in_blocks(args.axes("grid"), args.axes("block"));
                // On AMD the grid is in blocks or in work-items, as the launch call had it.
                shape.work_items = shape.work_items.filter(|_| shape.context.is_some());
                trace.add_kernel(period, args.integer("correlation"), shape);
            }
            category @ ("gpu_memcpy" | "Memcpy" | "gpu_memset" | "Memset") => {
                let args = arguments();
                let gpu = args.integer("device").or(args.integer("inDevice")).or(integer(event.pid));
                let mut copy = transfer(name, category.ends_with("set"), gpu);
                copy.gpus =
                    [args.integer("fromDevice").or(copy.gpus[0]), args.integer("toDevice").or(copy.gpus[1])];
                trace.copies.push(Transfer {
                    period: period()?,
                    correlation: args.integer("correlation"),
                    bytes: args.integer("bytes"),
                    stream: args.integer("stream").or(thread),
                    ..copy
                });
            }
            "cuda_runtime" | "cuda_driver" | "Runtime" => {
                trace.add_call(period()?, name, thread, arguments().integer("correlation"));
                trace.pid = trace.pid.or(integer(event.pid));
            }
            category @ ("user_annotation" | "cpu_op" | "Operator") => {
                let collective = match name.strip_prefix("nccl:") {
                    Some(name) => {
                        let bytes = arguments().input_bytes();
                        Some(Collective { operation: operation(name), bytes, ..Collective::default() })
                    }
                    None => (name == "record_param_comms").then(|| arguments().collective(trace)).flatten(),
                };
                let is_users = category == "user_annotation" || name.starts_with("ProfilerStep#");
                let (name, domain) =
                    (trace.texts.get(name), (!is_users).then(|| trace.texts.get("operator")));
                let collective = collective.map(Box::new);
                trace.ranges.push(Range {
                    period: period()?,
                    kind: "push",
                    name,
                    domain,
                    thread,
                    collective,
                    ..Range::default()
                });
                trace.pid = trace.pid.or(integer(event.pid));
            }
            // Counters, of kernels that have no events of their own.
            "cuda_profiler_range" => {
                let (period, dimensions) =
                    (period()?, trace.texts.filled(&format!("KERNEL={}", short_name(name))));
                for (counter, value) in arguments().0 {
                    let (counter, value) = (trace.texts.get(&counter), value.get().parse().ok());
                    let (gpu, dimensions) = (integer(event.pid), dimensions.clone());
                    trace
                        .counter_samples
                        .push((period, model::Value { dispatch_id: None, gpu, counter, dimensions, value }));
                }
            }
            other => {
                trace.leave_out(other);
                return Ok(());
            }
        }
        self.has_events = true;
        Ok(())
    }

    /// Returns whether it was such a trace.
    pub fn finish(self, traces: &mut Vec<Trace>) -> bool {
        let mut trace = self.trace;
        let is_anchored = trace.periods().filter_map(|period| period.start).any(|start| start > ANCHORED_NS);
        (trace.backend, trace.epoch_offset) = ("pytorch", if is_anchored { Some(0) } else { self.base });
        traces.extend(self.has_events.then_some(trace));
        self.has_events
    }
}
