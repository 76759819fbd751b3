//! What a crash leaves behind: a pool, a journal and sealed files, each with records of every kind.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::journal::{Block, Journal};
use gprofcollect_format::pool::{AttachError, Config, Pool};
use gprofcollect_format::process::Process;
use gprofcollect_format::tables::clocks;
use gprofcollect_writer::Writer;
use gprofcollect_writer::records::{
    Backend, CodeObject, CounterSample, Counters, Details, Dispatch, GraphLaunch, KINDS, Kernel, KernelNote,
    Note, Operator, Origin, Outcome, Part, Progress, Range, Record, Stage, Status, Submission, Symbol,
    Transfer, Unload,
};
use gprofcollect_writer::values::Values;
use tempfile::TempDir;

pub const PROCESS_ID: i64 = 7;
/// The kernels in each of the three places.
pub const KERNELS: u64 = 3;
/// Enough for a part to be copied into its table's file without being decoded.
pub const MANY_KERNELS: u64 = 9000;

pub struct Scene {
    pub dataset: Dataset,
    pub pool_path: PathBuf,
    pub pool: Vec<u8>,
    pub journal_path: PathBuf,
    /// The journal's one block, less the clock readings, so that an input means the same in each run.
    pub block: Block,
    /// The dataset's other files, and its folders.
    tree: Vec<(PathBuf, Option<Vec<u8>>)>,
    _directory: TempDir,
}

fn put<R: Record>(pool: &Pool, record: R, text: &[u8]) {
    pool.offer(R::KIND);
    pool.definer().fetch(R::KIND, record.words(), text).unwrap().release();
}

fn record_everything(pool: &Pool, kernels: u64) {
    let mut producer = pool.producer();
    let mut detailed = Vec::new();
    let details = Details { correlation_id: 5, stream: 2, ..Details::default() };
    details.write_text(Some(b"capture"), "a range of several slots ".repeat(9).as_bytes(), &mut detailed);
    let outcome = Outcome { status: Status::OK, start: 100, end: 130, complete: 140 };
    let origin = Origin { time: 50, range_id: 3, thread_id: 9, has_details: 1 };

    put(pool, Backend { time: 1 }, b"hsa libhsa-runtime64.so");
    put(pool, CodeObject { code_object_id: 1, time: 10, ..CodeObject::default() }, b"file:///app");
    let symbol = Symbol { kernel_id: 1, code_object_id: 1, ..Symbol::default() };
    put(pool, symbol, b"_ZN2at6native4fillILi4ENS0_7FunctorIfEESt5arrayIPcLm3EEEEviT0_T1_");
    put(pool, Unload { code_object_id: 1, time: 200 }, b"");
    put(pool, Transfer { outcome, origin, copy_id: 1, bytes: 64, ..Transfer::default() }, &detailed);
    put(pool, Range { range_id: 3, origin, end: 150, domain_bytes: 3, ..Range::default() }, b"netstep");
    put(pool, GraphLaunch { outcome, origin, graph_launch_id: 1, ..GraphLaunch::default() }, &detailed);
    put(
        pool,
        Operator { operator_id: 1, origin, end: 150, name_bytes: 8, ..Operator::default() },
        b"aten::mm",
    );
    for index in 0..kernels {
        let dispatch_id = pool.offer(Kernel::KIND);
        let dispatch = Dispatch {
            dispatch_id,
            kernel_id: 1,
            grid: [512, 2, 1],
            block: [256, 1, 1],
            ..Dispatch::default()
        };
        let (has_details, text) = if index == 0 { (1, &detailed[..]) } else { (0, &b"step"[..]) };
        let kernel = Kernel { outcome, origin: Origin { has_details, ..origin }, dispatch };
        producer.fetch(Kernel::KIND, kernel.words(), text).unwrap().release();
    }
    let mut values = Values::default();
    values.push("SQ_WAVES", "XCC=0", 8.0);
    values.push("SQ_WAVES", "XCC=1", f64::NAN);
    put(pool, Counters { dispatch_id: 1, ..Counters::default() }, values.text());
    put(pool, CounterSample { start: 100, end: 130, ..CounterSample::default() }, values.text());
    let progress = Progress { stage: Stage::UNWANTED, submission: Submission::KERNEL, ..Progress::default() };
    let note = Note { time: 50, progress, ..Note::default() };
    producer
        .fetch(KernelNote::KIND, KernelNote { note, ..KernelNote::default() }.words(), b"step")
        .unwrap()
        .release();
    // The other kinds take any words. What a kind does not use of these becomes its text.
    let made = [
        Backend::KIND,
        CodeObject::KIND,
        Symbol::KIND,
        Unload::KIND,
        Transfer::KIND,
        Range::KIND,
        GraphLaunch::KIND,
        Operator::KIND,
        Kernel::KIND,
        Counters::KIND,
        CounterSample::KIND,
        KernelNote::KIND,
    ];
    for &(kind, _) in KINDS.iter().filter(|(kind, _)| !made.contains(kind)) {
        pool.offer(kind);
        let words = [1; 16];
        producer.fetch(kind, &words, b"some more words").unwrap().release();
    }
    producer.fetch(Kernel::KIND, &[0; Kernel::WORDS], b"").unwrap().discard();
}

fn tree(path: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let Ok(entries) = fs::read_dir(path) else { return vec![(path.into(), fs::read(path).ok())] };
    let below = entries.flat_map(|entry| tree(&entry.unwrap().path()));
    [(path.into(), None)].into_iter().chain(below).collect()
}

impl Scene {
    /// `journalled` is the number of kernels in the journal.
    pub fn new(journalled: u64) -> Self {
        // The writer syncs each file, which on a disk would take most of the time.
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let dataset = Dataset::at(&directory.path().join("trace"));
        let process =
            Process { process_id: PROCESS_ID, start: 1, output: dataset.root().into(), ..Process::default() };
        // Roomy, so that the kernels make one commit, which takes a fifth of the pool at most.
        let config =
            Config { bytes: (1 << 20) + journalled * 1536, label: process.to_label(), ..Config::default() };
        let pool_path = directory.path().join("pool");
        let pool = Pool::open(&pool_path, &config).unwrap();
        let adopt = || Writer::adopt(&pool_path, |_| true).unwrap();

        record_everything(&pool, KERNELS);
        adopt().leave();
        let mut writer = adopt();
        record_everything(&pool, journalled);
        pool.flush(Duration::ZERO).unwrap_err();
        writer.step();
        drop(writer);
        record_everything(&pool, KERNELS);
        pool.offer(Range::KIND);
        let open = Range { range_id: 4, ..Range::default() };
        let _in_flight = pool.producer().fetch(Range::KIND, open.words(), b"never ends").unwrap();

        let journal_path = dataset.journals(PROCESS_ID).unwrap().pop().unwrap();
        let mut block = Journal::read(&journal_path).unwrap().blocks.remove(0);
        block.parts.retain(|(table, _)| table != clocks::TABLE.name);
        fs::remove_file(&journal_path).unwrap();
        let pool = fs::read(&pool_path).unwrap();
        let tree = tree(dataset.root());
        Self { dataset, pool_path, pool, journal_path, block, tree, _directory: directory }
    }

    /// Puts everything back, with this pool and these blocks.
    pub fn set(&self, pool: &[u8], blocks: &[Block]) {
        fs::remove_dir_all(self.dataset.root()).unwrap();
        for (path, file) in &self.tree {
            file.as_ref().map_or_else(|| fs::create_dir(path), |bytes| fs::write(path, bytes)).unwrap();
        }
        for block in blocks.iter() {
            assert!(block.append_to(&self.journal_path).unwrap());
        }
        fs::remove_file(&self.pool_path).ok();
        self.overwrite_pool(pool);
    }

    /// In place, so that a writer that has it mapped sees the change.
    pub fn overwrite_pool(&self, pool: &[u8]) {
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.pool_path);
        file.unwrap().write_all(pool).unwrap();
    }

    /// A label whose output was changed is declined, so that nothing is written outside the scene.
    pub fn adopt(&self) -> Result<Writer, AttachError> {
        Writer::adopt(&self.pool_path, |process| process.output == self.dataset.root())
            .inspect_err(|error| eprintln!("the pool was declined: {error}"))
    }
}
