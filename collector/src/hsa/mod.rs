//! The HSA backend: a tool that ROCr loads, which sees each packet through an intercept queue.
//!
//! `hooks` are the C entry points, and `runtime` makes ROCr's calls safe. The rest is safe code. What is
//! public here the sdk backend uses too.

mod barriers;
mod blit;
mod code;
mod cooperative;
mod copies;
mod descriptor;
pub mod dispatch;
mod hooks;
mod memory;
mod pacer;
mod packet;
mod queue;
mod queues;
mod reservations;
mod runtime;
mod signal;
mod tables;
mod timing;
mod topology;
mod watch;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{env, fs};

use self::barriers::Barriers;
use self::code::Code;
pub use self::code::{Known, define_object, symbol};
pub use self::cooperative::Cooperative;
pub use self::hooks::{WriteIndex, attach, hook_write_index, is_running};
pub use self::memory::{Block, Sizes, code_memory, place};
pub use self::packet::Packet;
use self::queue::Queue;
pub use self::queues::Queues;
pub use self::reservations::{Reservation, Reservations};
pub use self::runtime::{KernelSymbol, LoadedObject, Runtime};
pub use self::tables::{Api, Tables};
pub use self::timing::Work;
pub use self::topology::Agents;
use self::watch::Watches;
use crate::guard::{guarded, locked};
use crate::host;
use crate::latest::Latest;
use crate::session::Session;

const BUSY_PAUSE: Duration = Duration::from_millis(1);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
/// How long an ending program is held for work that is still on the GPU.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);

const POLLER_PATIENCE: Duration = Duration::from_secs(2);

/// The backend of the latest `hsa_init`.
static BACKEND: Latest<Backend> = Latest::new();

struct Backend {
    session: &'static Session,
    runtime: Runtime,
    agents: Agents,
    queues: Queues<Queue>,
    cooperative: Cooperative,
    watches: Watches,
    code: Code,
    sizes: Sizes,
    barriers: Barriers,
    /// Whether ROCr has been told to time copies.
    timing_copies: AtomicBool,
    /// Set by the poller itself, once it runs.
    poller: OnceLock<Thread>,
    /// Held during the poller's sweeps.
    polling: Mutex<()>,
    /// Asks the poller for the last sweep.
    exiting: AtomicBool,
    /// Set once the poller is to leave the runtime alone.
    finished: AtomicBool,
}

pub fn is_attached() -> bool {
    BACKEND.get().is_some_and(|backend| !backend.finished.load(SeqCst))
}

/// The names of the files of ROCr and HIP, which have their versions in them.
pub fn libraries() -> String {
    let libraries = host::libraries(&["libhsa-runtime64", "libamdhip64"]).into_iter();
    let names = libraries.map(|path| {
        fs::canonicalize(&path).unwrap_or(path).file_name().unwrap_or_default().display().to_string()
    });
    names.collect::<Vec<_>>().join(", ")
}

/// Collects what has ended, for the last time, as the program exits.
///
/// That is left to the poller, since `exit` may have been called from a signal handler that interrupted a
/// call holding one of ROCr's locks.
pub fn exiting() {
    let Some(backend) = BACKEND.get().filter(|backend| backend.session.is_current()) else { return };
    let Some(poller) = backend.poller.get() else { return backend.finish() };
    backend.exiting.store(true, SeqCst);
    poller.unpark();
    let start = Instant::now();
    while !backend.finished.load(SeqCst) && start.elapsed() < POLLER_PATIENCE {
        thread::sleep(BUSY_PAUSE / 10);
    }
}

impl Backend {
    fn start(session: &'static Session, runtime: Runtime) -> Result<&'static Self, String> {
        if env::var("DEBUG_CLR_DIRECT_DOORBELL")
            .is_ok_and(|value| !matches!(value.trim(), "" | "0" | "false"))
        {
            return Err("DEBUG_CLR_DIRECT_DOORBELL would make a traced queue hang; unset it".into());
        }
        let agents = Agents::find(&runtime);
        let backend = BACKEND.set(Self {
            session,
            runtime,
            agents,
            queues: Queues::new(),
            cooperative: Cooperative::default(),
            watches: Watches::new(),
            code: Code::default(),
            sizes: Sizes::default(),
            barriers: Barriers::new(session.options),
            timing_copies: false.into(),
            poller: OnceLock::new(),
            polling: Mutex::new(()),
            exiting: false.into(),
            finished: false.into(),
        });
        let poll = move || guarded(|| backend.poll()).unwrap_or_default();
        let poller = host::unobtrusively(|| thread::Builder::new().name("gprof-poller".into()).spawn(poll));
        poller.map_err(|error| format!("cannot start a thread: {error}"))?;
        session.introduce("hsa", &libraries());
        Ok(backend)
    }

    /// Polling costs the launching threads nothing, where an interrupt per kernel would.
    fn poll(&self) {
        self.poller.set(thread::current()).ok();
        let mut quiet_since = Instant::now();
        loop {
            let polling = locked(&self.polling);
            if self.finished.load(SeqCst) {
                return;
            }
            if self.exiting.load(SeqCst) {
                self.sweep_until_idle();
                return self.finished.store(true, SeqCst);
            }
            if self.sweep() {
                quiet_since = Instant::now();
            }
            drop(polling);
            thread::park_timeout((quiet_since.elapsed() / 8).clamp(BUSY_PAUSE, IDLE_PAUSE));
        }
    }

    /// Releases the work that has ended. Returns whether there was any, or any still running.
    fn sweep(&self) -> bool {
        self.queues.sweep(|queue| queue.poll(self)) | self.watches.sweep(self)
    }

    /// The poller is not joined: inside a library's constructor, it may be waiting for the loader's lock.
    fn finish(&self) {
        let was_finished = self.finished.swap(true, SeqCst);
        let _polling = locked(&self.polling);
        if !was_finished {
            self.sweep_until_idle();
        }
    }

    fn sweep_until_idle(&self) {
        let start = Instant::now();
        while self.sweep() && start.elapsed() < EXIT_PATIENCE {
            thread::sleep(BUSY_PAUSE / 10);
        }
    }

    /// Runs `body` under the panic guard, if this process is recording.
    #[inline]
    fn record<T>(&self, body: impl FnOnce() -> T) -> Option<T> {
        if self.session.is_recording() && !self.finished.load(Relaxed) { guarded(body) } else { None }
    }
}
