//! The CUPTI backend. Callbacks on the program's threads note who launched what; CUPTI later hands over
//! buffers of finished work, which the intake joins to those notes.
//!
//! `hooks` are the C entry points, `library` makes CUPTI's calls safe and `activity` its records. `profiling` has
//! the counters and samplers. No lock that a buffer's callback takes is held across a call of CUPTI's, which may be
//! waiting for that callback.

mod activity;
mod buffers;
mod calls;
mod devices;
mod flusher;
mod functions;
mod graphs;
mod hooks;
mod intake;
mod kinds;
mod launches;
mod library;
mod names;
mod noted;
mod profiling;
mod recent;
mod symbols;
mod verdicts;
mod wall;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{env, fs};

use cupti_sys::*;

use gprofcollect_format::control::LISTED_IN_FLIGHT;
use gprofcollect_format::records::{Kernel, Severity};
use gprofcollect_nvidia::errors::{MULTIPLE_SUBSCRIBERS, explain};
use gprofcollect_nvidia::release::{major_of, newest_cuda};
use gprofcollect_nvidia::search::Search;

use self::buffers::Buffers;
use self::flusher::Flusher;
use self::functions::Functions;
use self::intake::Intake;
use self::launches::Launches;
use self::library::{Cupti, Failure, Subscriber};
use self::profiling::Profiling;
use self::verdicts::Verdicts;
use crate::guard::locked;
use crate::host;
use crate::latest::Latest;
use crate::session::Session;
use crate::steering::Unreported;

const MAX_NOTICES: usize = 16;

static BACKEND: Latest<Backend> = Latest::new();
static RIVAL: Latest<String> = Latest::new();

struct Backend {
    session: &'static Session,
    cupti: Cupti,
    /// CUPTI and the driver, in words. No thread of ours may ask the loader, whose lock a fork would leave held.
    libraries: String,
    functions: Functions,
    launches: Launches,
    buffers: Buffers,
    flusher: Flusher,
    intake: Mutex<Intake>,
    verdicts: Option<Verdicts>,
    profiling: Option<Profiling>,
    /// Until a graph has a kernel, launching one need not make a record.
    has_kernel_nodes: AtomicBool,
    /// The causes of loss and the warnings that the user has been told of.
    told: Mutex<BTreeSet<String>>,
}

/// This process's backend, unless tracing has stopped. A forked child has none of its parent's.
#[inline]
fn recording() -> Option<&'static Backend> {
    BACKEND.get().filter(|backend| backend.session.is_recording())
}

/// The tool that had subscribed first.
pub fn rival() -> Option<String> {
    RIVAL.get().cloned()
}

pub fn gather(patience: Duration) {
    recording().inspect(|backend| backend.gather(patience));
}

/// Releases the counter hardware, or takes it again.
pub fn follow_pause() {
    recording().and_then(|backend| backend.profiling.as_ref()).inspect(|profiling| profiling.gather());
}

/// The oldest launches that have had no record yet, and how many there are.
pub fn unreported() -> (Vec<Unreported>, u64) {
    recording()
        .map(|backend| {
            let (oldest, count) = backend.fresh_intake().launches.unreported(LISTED_IN_FLIGHT);
            let Launches { kernels, ranges, .. } = &backend.launches;
            let oldest = oldest.into_iter().map(|launch| Unreported {
                origin: launch.origin,
                name: kernels.get(launch.kernel),
                range: ranges.get(launch.name),
            });
            (oldest.collect(), count)
        })
        .unwrap_or_default()
}

fn driver() -> Option<PathBuf> {
    // The file behind the links has the driver's version in its name.
    host::libraries(&["libcuda.so"]).into_iter().next().map(|path| fs::canonicalize(&path).unwrap_or(path))
}

/// The program's own copy if it has one, since two in one process do not work. Else the best that loads.
fn find_cupti(session: &Session) -> Result<Cupti, String> {
    let chosen = session.options.cupti.clone();
    if let Some(path) = host::libraries(&["libcupti.so", "libcupti-"]).first() {
        let [own, asked] = [Some(path), chosen.as_ref()].map(|path| fs::canonicalize(path?).ok());
        if own.zip(asked).is_some_and(|(own, asked)| !own.starts_with(asked)) {
            let path = path.display();
            let message = format!(
                "--cupti is ignored, since the program has loaded {path}; preload yours to replace it"
            );
            session.diagnose(Severity::WARNING, &message);
        }
        return Cupti::load(path);
    }
    let search = Search {
        chosen,
        loaded: host::libraries(&[""]),
        program: env::args_os().next().and_then(|program| std::path::absolute(program).ok()),
        driver_cuda: driver().and_then(|path| major_of(&path)).and_then(newest_cuda),
    };
    let mut refusals = String::new();
    for candidate in search.candidates() {
        match Cupti::load(&candidate) {
            Ok(cupti) => return Ok(cupti),
            Err(refusal) if candidate.is_absolute() => refusals += &format!("{refusal}; "),
            Err(_) => {}
        }
    }
    Err(refusals + &search.failure())
}

fn describe(cupti: &Cupti) -> String {
    let driver = driver().map_or("no libcuda".into(), |path| path.display().to_string());
    format!("CUPTI {} in {}, {driver}", cupti.version, cupti.path.display())
}

/// Runs inside the driver's start-up, so it may call CUPTI but not CUDA.
fn attach(session: &'static Session) -> Result<(), String> {
    let cupti = find_cupti(session)?;
    let libraries = describe(&cupti);
    let refused = |Failure { call, code }| format!("with {libraries}, {call} gave {}", explain(code));
    let subscriber = cupti.subscribe(hooks::callback).map_err(|(failure, holder)| match failure.code {
        MULTIPLE_SUBSCRIBERS => {
            let holder = holder.as_deref().unwrap_or("likely nsys, ncu, cuda-gdb or torch.profiler");
            let rival = RIVAL.set(format!("another tool has subscribed to CUPTI ({holder})"));
            format!("{rival}; run the program under one tool at a time")
        }
        _ => refused(failure),
    })?;
    if let Some(defect) = cupti.version.defect() {
        session.diagnose(Severity::WARNING, defect);
    }
    let backend = BACKEND.set(Backend {
        session,
        functions: Functions::list(&cupti, session.options),
        launches: Launches::new(),
        buffers: Buffers::default(),
        flusher: Flusher::new(session)?,
        intake: Mutex::new(Intake::new(session, cupti.read_clock())),
        verdicts: session.selection.as_ref().map(|selection| Verdicts::new(selection, session.options)),
        profiling: Profiling::new(session, &cupti),
        has_kernel_nodes: false.into(),
        told: Mutex::default(),
        libraries: libraries.clone(),
        cupti,
    });
    backend.enable(subscriber).map_err(refused)?;
    backend.start_flusher()?;
    backend.profiling.iter().for_each(|profiling| profiling.start(backend));
    hooks::flush_at_exit();
    session.introduce("cupti", &libraries);
    Ok(())
}

impl Backend {
    /// All is enabled now, once: attaching later stalls a running job, and can crash one that has graphs.
    fn enable(&self, subscriber: Subscriber) -> Result<(), Failure> {
        let (cupti, trace) = (&self.cupti, self.session.trace);
        // Releases before 12.2 lack this domain.
        cupti.enable_domain(subscriber, CUPTI_CB_DOMAIN_STATE).ok();
        let optional = |result: Result<(), Failure>, missing: &str| {
            if let Err(Failure { call, code }) = result {
                self.warn_once(&format!("{missing}: {call} gave {}", explain(code)));
            }
        };
        optional(cupti.use_system_thread_ids(), "`overheads` has wrong thread ids");
        cupti.register_buffers(hooks::request_buffer, hooks::complete_buffer)?;
        cupti.enable_activity(CUPTI_ACTIVITY_KIND_DEVICE)?;
        if trace.has_work() {
            // Without the last two, a graph with such nodes leaks GPU memory until times go wrong.
            for kind in [
                CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                CUPTI_ACTIVITY_KIND_MEMCPY,
                CUPTI_ACTIVITY_KIND_MEMSET,
            ] {
                cupti.enable_activity(kind)?;
            }
            // The first comes with plain copies on most releases, and the second is only an extra.
            for kind in [CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_OVERHEAD] {
                cupti.enable_activity(kind).ok();
            }
        }
        if trace.allocations {
            optional(cupti.enable_activity(CUPTI_ACTIVITY_KIND_MEMORY2), "allocations are not traced");
        }
        let streams = [
            CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
            CUPTI_CBID_RESOURCE_STREAM_CREATED,
            CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING,
        ];
        let nodes = [CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED];
        for id in streams.into_iter().chain(nodes.into_iter().filter(|_| trace.has_work())) {
            optional(
                cupti.enable_callback(subscriber, CUPTI_CB_DOMAIN_RESOURCE, id),
                "streams or capture ranges are missing",
            );
        }
        if let Some(profiling) = &self.profiling {
            let modules = [CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING];
            for id in modules
                .into_iter()
                .filter(|_| profiling.needs_modules())
                .chain([CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING])
            {
                optional(
                    cupti.enable_callback(subscriber, CUPTI_CB_DOMAIN_RESOURCE, id),
                    "some samples or their source lines are missing",
                );
            }
        }
        for (domain, id, function) in self.functions.all() {
            let enabled = cupti.enable_callback(subscriber, domain, id);
            // A release may name a function that it no longer has, but not this one.
            if function.name == "cuLaunchKernel" {
                optional(enabled, "kernels have no thread, submit time or range");
            }
        }
        Ok(())
    }

    /// Records a loss that cannot be counted, and tells the user, once for each cause.
    fn lose_unknown(&self, cause: &'static str, message: impl FnOnce() -> String) {
        if locked(&self.told).insert(cause.into()) {
            self.session.diagnose(Severity::ERROR, &message());
            self.session.lose::<Kernel>(cause, None);
        }
    }

    /// CUPTI reports trouble that it met in the background. After a fatal error it records nothing.
    fn notified(&self, state: CUpti_CallbackIdState, code: u32, message: &[u8]) {
        let message = format!("CUPTI reports {}: {}", explain(code), String::from_utf8_lossy(message).trim());
        if state == CUPTI_CBID_STATE_FATAL_ERROR {
            self.flusher.give_up();
            self.lose_unknown("vendor_error", || message + ". CUDA work is no longer traced");
        } else {
            self.warn_once(&message);
        }
    }

    fn warn_once(&self, message: &str) {
        if self.is_news(message) {
            self.session.diagnose(Severity::WARNING, message);
        }
    }

    /// CUPTI may repeat itself for each launch.
    fn is_news(&self, subject: &str) -> bool {
        let mut told = locked(&self.told);
        told.len() < MAX_NOTICES && told.insert(subject.into())
    }
}
