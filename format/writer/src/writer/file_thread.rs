//! The half of a writer that touches the dataset. Its work runs on a thread of its own, since a disk can stall.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use gprofcollect_format::dataset::Dataset;

use crate::control::heartbeat::Heartbeat;
use crate::store::process_row::ProcessRow;
use crate::store::segments::Store;

/// How often the thread that waits for a job gets to do something else.
const WAIT_STEP: Duration = Duration::from_millis(5);

/// Everything of one process that is in the dataset.
pub struct Files {
    pub dataset: Dataset,
    pub store: Store,
    pub process_row: ProcessRow,
    pub heartbeat: Heartbeat,
}

type Job = Box<dyn FnOnce() + Send>;

pub struct FileThread {
    files: Arc<Mutex<Files>>,
    /// `None` until a job needs the thread, and for as long as none can be started.
    jobs: Option<Sender<Job>>,
}

fn lock(files: &Mutex<Files>) -> MutexGuard<'_, Files> {
    files.lock().unwrap_or_else(PoisonError::into_inner)
}

fn start_thread() -> Option<Sender<Job>> {
    let (jobs, inbox) = mpsc::channel::<Job>();
    let serve = move || {
        for job in inbox {
            job();
        }
    };
    thread::Builder::new().name("gprof-files".into()).spawn(serve).ok()?;
    Some(jobs)
}

impl FileThread {
    pub fn new(files: Files) -> Self {
        Self { files: Arc::new(Mutex::new(files)), jobs: None }
    }

    /// For use on the calling thread. This never waits, since [`run`](Self::run) returns only when its job has ended.
    pub fn files(&self) -> MutexGuard<'_, Files> {
        lock(&self.files)
    }

    /// Does `work` on the thread, and calls `meanwhile` every few milliseconds until it has ended.
    pub fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Files) -> T + Send + 'static,
        mut meanwhile: impl FnMut(),
    ) -> T {
        if self.jobs.is_none() {
            self.jobs = start_thread();
        }
        let Some(jobs) = &self.jobs else { return work(&mut self.files()) };
        let (sender, result) = mpsc::channel();
        let files = self.files.clone();
        let job = move || {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(&mut lock(&files))));
            // Otherwise the files could outlive their writer, and its drafts be removed after it has gone.
            drop(files);
            sender.send(outcome).ok();
        };
        jobs.send(Box::new(job)).expect("the thread runs for as long as it can get jobs");
        loop {
            match result.recv_timeout(WAIT_STEP) {
                Ok(Ok(value)) => return value,
                Ok(Err(panic)) => panic::resume_unwind(panic),
                Err(RecvTimeoutError::Timeout) => meanwhile(),
                Err(RecvTimeoutError::Disconnected) => unreachable!("each job sends its outcome"),
            }
        }
    }
}
