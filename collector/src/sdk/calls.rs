//! The calls of HIP and HSA that the sdk reports.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gprofcollect_amd::sdk::Sdk;
use gprofcollect_format::options::Options;
use gprofcollect_format::records::Domain;
use rocprofiler_sys::*;

use super::Backend;
use super::events::Call;

use crate::api::{self, Arguments, Function};
use crate::hip;

const KINDS: [u32; 3] = [
    ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API,
    ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API,
    ROCPROFILER_CALLBACK_TRACING_HSA_AMD_EXT_API,
];
const MAX_OPERATIONS: u32 = 1 << 12;
/// As offsets of a stream in a payload, which starts with its size.
const NOT_SOUGHT: usize = 0;
const NO_STREAM: usize = usize::MAX;

struct Listed {
    function: Function,
    stream_offset: AtomicUsize,
}

/// By kind and operation.
pub struct Functions([Vec<Option<Listed>>; KINDS.len()]);

impl Functions {
    pub fn list(sdk: &Sdk, options: &Options) -> Self {
        Self(KINDS.map(|kind| {
            let mut listed = Vec::new();
            for (number, name) in
                sdk.operations(kind).into_iter().filter(|operation| operation.0 < MAX_OPERATIONS)
            {
                let function = match kind {
                    ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API => hip::function(name, options),
                    _ => Some(Function::new(name, Domain::HSA, options))
                        .filter(|function| function.is_recorded(false)),
                };
                listed.resize_with(listed.len().max(number as usize + 1), || None);
                listed[number as usize] =
                    function.map(|function| Listed { function, stream_offset: NOT_SOUGHT.into() });
            }
            listed
        }))
    }

    pub fn operations(&self) -> impl Iterator<Item = (u32, Vec<u32>)> {
        let numbers = |listed: &Vec<Option<Listed>>| {
            (0..).zip(listed).filter_map(|(number, listed)| listed.as_ref().map(|_| number)).collect()
        };
        KINDS.into_iter().zip(self.0.iter().map(numbers))
    }

    #[inline]
    fn get(&self, call: &Call<'_>) -> Option<&Listed> {
        self.0[KINDS.iter().position(|&kind| kind == call.kind)?].get(call.operation as usize)?.as_ref()
    }
}

impl Listed {
    /// The sdk's own service for streams is missing from 0.x, and throws on a stream that is older than it. So
    /// the argument is found by its type, at a function's first call.
    #[inline]
    fn stream(&self, call: &Call<'_>) -> Option<u64> {
        let mut offset = self.stream_offset.load(Relaxed);
        if offset == NOT_SOUGHT {
            offset = NO_STREAM;
            call.arguments(|argument| {
                if matches!(argument.type_name, b"P12ihipStream_t" | b"ihipStream_t*" | b"hipStream_t") {
                    offset = argument.offset;
                }
            });
            self.stream_offset.store(offset, Relaxed);
        }
        call.word(offset)
    }
}

impl Backend {
    /// Returns a word for [`leaving`](Self::leaving).
    #[inline]
    pub fn entering(&self, call: &Call<'_>) -> u64 {
        let Some(listed) = self.tool.functions.get(call) else { return 0 };
        let arguments = |all: &mut Arguments<'_>| {
            call.arguments(|argument| all.add_text(String::from_utf8_lossy(argument.name), argument.value));
        };
        match listed.function.domain {
            Domain::HIP => hip::enter(self.session, &listed.function, listed.stream(call), arguments),
            _ => api::enter(self.session, &listed.function, |_| 0, arguments),
        }
    }

    #[inline]
    pub fn leaving(&self, call: &Call<'_>, word: u64) {
        let Some(Listed { function, .. }) = self.tool.functions.get(call) else { return };
        let result = call.status().filter(|_| function.returns_status);
        match function.domain {
            Domain::HIP => hip::leave(self.session, function, word, result),
            _ => api::leave(self.session, word, result),
        }
    }
}
