//! Many producers against one drainer, within a process and across two.

use std::collections::HashSet;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use gprofcollect_pool::{Config, Drainer, Entry, Kind, MIN_BYTES, OnFull, Pool, Record};

const KIND: Kind = Kind::new(1);
const THREADS: u64 = 4;
const PER_THREAD: u64 = 100_000;
const CHILD_POOL: &str = "STRESS_CHILD_POOL";

fn text_of(id: u64) -> Vec<u8> {
    (0..id % 7 * (id % 61)).map(|n| (n ^ id) as u8).collect()
}

fn finish(entry: Entry<'_>) {
    entry.write(1, &[!entry.word(0)]);
    entry.release();
}

/// Each thread releases half of its entries itself, and has another thread release the rest.
fn produce(pool: &Pool, per_thread: u64) {
    let (sender, receiver) = mpsc::sync_channel(256);
    thread::scope(|scope| {
        scope.spawn(move || receiver.into_iter().for_each(finish));
        for _ in 0..THREADS {
            let sender = sender.clone();
            scope.spawn(move || {
                let mut producer = pool.producer();
                for _ in 0..per_thread {
                    let id = pool.offer(KIND);
                    match producer.fetch(KIND, &[id, 0], &text_of(id)) {
                        Ok(entry) if id.is_multiple_of(2) => finish(entry),
                        Ok(entry) => sender.send(entry).unwrap(),
                        Err(_) => {}
                    }
                }
            });
        }
        drop(sender);
    });
    pool.close();
}

fn verify(seen: &mut HashSet<u64>, record: Record<'_>) {
    let id = record.words()[0];
    assert_eq!(record.text(2), text_of(id));
    assert!(record.words()[1] == !id || !record.is_finished());
    assert!(seen.insert(id), "record {id} came twice");
}

fn drain_until(drainer: &mut Drainer, mut done: impl FnMut(&Drainer, usize) -> bool) -> HashSet<u64> {
    let mut seen = HashSet::new();
    while !done(drainer, seen.len()) {
        drainer.drain(|record| verify(&mut seen, record));
        drainer.commit();
    }
    drainer.drain_unfinished(|record| verify(&mut seen, record));
    drainer.commit();
    assert_eq!(drainer.books().corrupt, 0);
    seen
}

fn open(path: &Path, on_full: OnFull) -> Pool {
    Pool::open(path, &Config { bytes: MIN_BYTES, on_full, ..Config::default() }).unwrap()
}

#[test]
fn across_threads_the_books_balance() {
    for on_full in [OnFull::Drop, OnFull::Block] {
        let directory = tempfile::tempdir().unwrap();
        let pool = open(&directory.path().join("pool"), on_full);
        let mut drainer = Drainer::attach(pool.path()).unwrap();
        let seen = thread::scope(|scope| {
            scope.spawn(|| produce(&pool, PER_THREAD));
            drain_until(&mut drainer, |drainer, _| drainer.is_closed())
        });
        let dropped = drainer.books().dropped(KIND);
        assert_eq!(seen.len() as u64 + dropped, THREADS * PER_THREAD);
        assert!(on_full == OnFull::Drop || dropped == 0);
        assert_eq!(drainer.usage(), 0.0);
    }
}

#[test]
#[ignore = "the body of the process that the tests below start"]
fn child() {
    if let Some(path) = env::var_os(CHILD_POOL) {
        produce(&open(Path::new(&path), OnFull::Block), PER_THREAD);
    }
}

fn start_child(path: &Path) -> (Child, Drainer) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "child"]).env(CHILD_POOL, path).stdout(Stdio::null());
    let mut child = command.spawn().unwrap();
    loop {
        assert!(child.try_wait().unwrap().is_none(), "the child ended early");
        if let Ok(drainer) = Drainer::attach(path) {
            return (child, drainer);
        }
    }
}

#[test]
fn across_processes_nothing_is_lost() {
    let directory = tempfile::tempdir().unwrap();
    let (mut child, mut drainer) = start_child(&directory.path().join("pool"));
    let seen = drain_until(&mut drainer, |drainer, _| !drainer.owner_is_alive().unwrap());
    assert!(child.wait().unwrap().success());
    assert_eq!(seen.len() as u64, THREADS * PER_THREAD);
}

#[test]
fn a_killed_producer_leaves_all_that_it_had_fetched() {
    for kill_after in [1, 20_000, 100_000] {
        let directory = tempfile::tempdir().unwrap();
        let (mut child, mut drainer) = start_child(&directory.path().join("pool"));
        let seen = drain_until(&mut drainer, |drainer, seen| {
            if seen >= kill_after {
                child.kill().unwrap();
            }
            !drainer.owner_is_alive().unwrap()
        });
        child.wait().unwrap();
        assert!(!drainer.is_closed());
        // Each thread can have been between its offer and its fetch.
        assert!(drainer.books().offered(KIND) - seen.len() as u64 <= THREADS);
    }
}
