//! Waits for the disk on a thread of its own, so that a slow `fsync` does not let the pool fill.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{fs, io};

use crate::files::{self, Draft};

enum Job {
    Sync(PathBuf),
    Publish(Vec<Draft>, PathBuf),
}

impl Job {
    fn run(self) -> io::Result<()> {
        match self {
            Self::Sync(journal) => files::sync(&journal),
            Self::Publish(drafts, journal) => {
                for draft in drafts {
                    let directory = draft.directory().to_owned();
                    draft.publish()?;
                    files::sync(&directory)?;
                }
                fs::remove_file(&journal).map_err(files::at(&journal))
            }
        }
    }
}

pub struct Disk {
    jobs: Sender<Job>,
    results: Receiver<io::Result<()>>,
    pending: usize,
}

impl Disk {
    pub fn start() -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let (outbox, results) = mpsc::channel();
        let work = move || inbox.into_iter().try_for_each(|job| outbox.send(job.run()));
        std::thread::Builder::new().name("gprof-disk".into()).spawn(work)?;
        Ok(Self { jobs, results, pending: 0 })
    }

    fn submit(&mut self, job: Job) {
        self.pending += 1;
        // If the thread is gone, `wait` says so.
        self.jobs.send(job).ok();
    }

    pub fn sync(&mut self, journal: PathBuf) {
        self.submit(Job::Sync(journal));
    }

    /// Publishes a segment's files, and then removes its journal.
    pub fn publish(&mut self, drafts: Vec<Draft>, journal: PathBuf) {
        self.submit(Job::Publish(drafts, journal));
    }

    /// The first failure among the jobs that have ended.
    pub fn check(&mut self) -> io::Result<()> {
        self.results.try_iter().inspect(|_| self.pending -= 1).collect()
    }

    /// Waits for all jobs.
    pub fn wait(&mut self) -> io::Result<()> {
        let mut first = Ok(());
        for _ in 0..std::mem::take(&mut self.pending) {
            first = first.and(self.results.recv().map_err(io::Error::other)?);
        }
        first
    }
}
