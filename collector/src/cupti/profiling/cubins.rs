//! The loaded cubins, which become code objects once they have samples.

use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use gprofcollect_format::clock;
use gprofcollect_format::records::{CodeObject, PcSample, Storage, Unload};
use gprofcollect_nvidia::profiler::Profiler;

use super::{Profiling, pc_calls};
use crate::guard::locked;
use crate::samples::{CodeCopy, Sink};
use crate::session::Session;

pub struct Cubin {
    /// 0 until its first sample.
    pub code_object_id: u64,
    copy: CodeCopy,
    loaded_at: u64,
    /// The kernels and offsets that have a row in `source_lines`.
    written: HashSet<(u32, u64)>,
}

type Shared = Arc<Mutex<Cubin>>;

/// By checksum, each with how many times it is loaded.
#[derive(Default)]
pub struct Cubins(Mutex<HashMap<u64, (usize, Shared)>>);

impl Cubins {
    pub fn loaded(&self, profiler: &Profiler, bytes: &[u8]) {
        let Some(crc) = pc_calls::crc(profiler, bytes) else { return };
        let cubin = || Cubin {
            code_object_id: 0,
            copy: CodeCopy::new(bytes),
            loaded_at: clock::now(),
            written: HashSet::default(),
        };
        locked(&self.0).entry(crc).or_insert_with(|| (0, Arc::new(cubin().into()))).0 += 1;
    }

    pub fn unloading(&self, profiler: &Profiler, session: &Session, bytes: &[u8]) -> Option<()> {
        let crc = pc_calls::crc(profiler, bytes)?;
        let mut cubins = locked(&self.0);
        let loads = &mut cubins.get_mut(&crc)?.0;
        *loads -= 1;
        let (_, cubin) = (*loads == 0).then(|| cubins.remove(&crc))??;
        drop(cubins);
        let code_object_id = Some(locked(&cubin).code_object_id).filter(|&id| id != 0)?;
        session.define(|_| Unload { code_object_id, time: clock::now() }, b"");
        Some(())
    }

    /// The cubin of some samples, which is in `code_objects` from now on.
    pub fn sampled(&self, sink: &Sink, crc: u64) -> Option<Shared> {
        let shared = locked(&self.0).get(&crc)?.1.clone();
        let mut cubin = locked(&shared);
        if cubin.code_object_id == 0 {
            let time = cubin.loaded_at;
            let id = sink.session.define(
                |code_object_id| CodeObject {
                    code_object_id,
                    time,
                    storage: Storage::MEMORY,
                    ..CodeObject::default()
                },
                b"",
            );
            cubin.code_object_id = id;
            cubin.copy.store(sink, id);
        }
        drop(cubin);
        Some(shared)
    }
}

impl Cubin {
    pub(super) fn resolve(&mut self, profiling: &Profiling, function: &[u8], sample: &PcSample) {
        if self.written.insert((sample.kernel_id, sample.pc_offset)) {
            let (file, line) =
                pc_calls::source(profiling.profiler, self.copy.bytes(), function, sample.pc_offset)
                    .unwrap_or_default();
            profiling.sink.source_line(sample, &file, line);
        }
    }
}
