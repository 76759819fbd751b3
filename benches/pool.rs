//! Fetch, fill 96 bytes and release, against a bare store into a ring of the same size.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use gprofcollect_format::pool::{Config, Drainer, Kind, Pool};

use crate::{interleaved, median, verdict};

const KIND: Kind = Kind::new(0);
/// Nearly fills the default pool, so that nothing is dropped and no drainer competes for a core.
const BURST: u64 = 200_000;
const BURSTS: u64 = 10;

/// Nanoseconds per call of `store`. `between` is not timed.
fn time(mut store: impl FnMut(&[u64; 12]), mut between: impl FnMut()) -> f64 {
    let burst = |_| {
        let start = Instant::now();
        (0..BURST).for_each(|n| store(black_box(&[n; 12])));
        let elapsed = start.elapsed().as_nanos();
        between();
        elapsed
    };
    (0..BURSTS).map(burst).sum::<u128>() as f64 / (BURST * BURSTS) as f64
}

pub fn run() {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let config = Config::default();
    let pool = Pool::open(&directory.path().join("pool"), &config).unwrap();
    let (mut producer, mut drainer) = (pool.producer(), Drainer::attach(pool.path()).unwrap());
    let (mut ring, head) = (vec![[1u64; 12]; config.bytes as usize / 96], AtomicUsize::new(0));

    let mut bare = || {
        let store = |record: &[u64; 12]| {
            let index = head.load(Ordering::Relaxed);
            ring[index] = *record;
            head.store(if index + 1 == ring.len() { 0 } else { index + 1 }, Ordering::Release);
        };
        let ns = time(store, || {});
        black_box(&ring);
        ns
    };
    let mut pooled = || {
        let empty = || {
            drainer.drain(|_| {});
            drainer.commit();
        };
        time(|record| producer.fetch(KIND, record, b"").unwrap().release(), empty)
    };
    let [bare, pooled] = interleaved(15, [&mut bare, &mut pooled]).map(median);
    let ratio = pooled / bare;
    println!("pool (no backend): fetch, fill, release {pooled:.1} ns; bare store {bare:.1} ns");
    println!("  {ratio:.2} times the bare store; target 2.5: {}", verdict(ratio <= 2.5));
}
