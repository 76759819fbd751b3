//! Whether memory and time stay flat while threads, workers, kernels, streams, graphs and names come and go.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use gprofcollect_format::tables::kernels;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::figures::Target::AtMost;
use crate::figures::{Estimate, number, row};
use crate::job::pool_mib;
use crate::median;
use crate::trial::{HIP, Mode, Platform, Trial};

const POLL: Duration = Duration::from_millis(2);

/// A kind of `fixtures/bench/churn.c`, with the smaller of its two counts on each vendor.
struct Kind {
    name: &'static str,
    on_cuda: u64,
    /// The real runtime takes milliseconds for some.
    on_hip: u64,
}

const KINDS: [Kind; 6] = [
    Kind { name: "threads", on_cuda: 20_000, on_hip: 20_000 },
    Kind { name: "workers", on_cuda: 30, on_hip: 10 },
    Kind { name: "kernels", on_cuda: 20_000, on_hip: 500 },
    Kind { name: "streams", on_cuda: 20_000, on_hip: 500 },
    Kind { name: "graphs", on_cuda: 20_000, on_hip: 500 },
    Kind { name: "names", on_cuda: 200_000, on_hip: 200_000 },
];

/// Memory is private memory, and leaves out the pool.
struct Outcome {
    /// Until the launcher has stored the last row, since the pool takes in a short run whole.
    seconds: f64,
    /// Of all processes.
    cpu_seconds: f64,
    /// The peak of the process that was started.
    launcher_mib: f64,
    program_mib: f64,
    backend: String,
}

/// Runs of one kind, one after another.
struct Round {
    /// Of one item. It gives the time of starting and ending.
    one: Outcome,
    few: Outcome,
    many: Outcome,
}

impl Round {
    fn run(platform: &Platform, mode: Mode, kind: &str, count: u64) -> Self {
        let [one, few, many] = [1, count, 10 * count].map(|count| run_once(platform, mode, kind, count));
        Self { one, few, many }
    }

    /// The microseconds for each item, among few and among many.
    fn each(&self, count: u64, seconds: fn(&Outcome) -> f64) -> [f64; 2] {
        [(&self.few, count), (&self.many, 10 * count)]
            .map(|(run, count)| 1e6 * (seconds(run) - seconds(&self.one)) / (count - 1) as f64)
    }
}

fn private_mib(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<f64>().ok()? / 1024.0)
}

/// Of all the processes that have ended so far.
fn children_cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

/// Fails if a kernel is lost.
fn run_once(platform: &Platform, mode: Mode, kind: &str, count: u64) -> Outcome {
    let trial = Trial::new(mode);
    let mut command = trial.command(platform, "churn");
    command
        .args([kind, &count.to_string()])
        .env("GPROFCOLLECT_ON_FULL", "drop")
        .env("GPROFCOLLECT_QUIET", "1");
    let cpu_before = children_cpu_seconds();
    let start = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut launcher_mib = 0f64;
    // The program cannot see the peak of a short run, which is in storing its last rows.
    while child.try_wait().unwrap().is_none() {
        launcher_mib = launcher_mib.max(private_mib(child.id()).unwrap_or(0.0));
        thread::sleep(POLL);
    }
    let output = child.wait_with_output().unwrap();
    let seconds = start.elapsed().as_secs_f64();
    let cpu_seconds = children_cpu_seconds() - cpu_before;
    assert!(output.status.success(), "{output:?}");
    trial.assert_has(kernels::TABLE, count);
    let printed: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let program_mib = printed["own_kib"].as_f64().unwrap() / 1024.0;
    let backend = if matches!(mode, Mode::Untraced) { String::new() } else { trial.backend() };
    Outcome { seconds, cpu_seconds, launcher_mib, program_mib, backend }
}

fn memory_row(what: &str, backend: &str, rounds: &[Round], untraced: &Round) {
    let peak = |mib: fn(&Round) -> f64| median(rounds.iter().map(mib));
    let launcher = [peak(|round| round.few.launcher_mib), peak(|round| round.many.launcher_mib)];
    let added = [
        peak(|round| round.few.program_mib) - untraced.few.program_mib,
        peak(|round| round.many.program_mib) - untraced.many.program_mib,
    ];
    let ratios = [launcher, added].map(|[few, many]| (many + pool_mib()) / (few + pool_mib()));
    let [launcher, added] = [launcher, added].map(|[few, many]| format!("{few:.0} to {many:.0}"));
    let what = format!("Peak memory {what}: launcher; added to the program");
    row(
        &what,
        backend,
        &ratios,
        "times",
        AtMost(1.1),
        &format!("Besides the pool, {launcher} and {added} MiB"),
    );
}

fn time_row(what: &str, backend: &str, count: u64, rounds: &[Round], untraced: &Round) {
    let wall: fn(&Outcome) -> f64 = |run| run.seconds;
    let cpu: fn(&Outcome) -> f64 = |run| run.cpu_seconds;
    let growth = [wall, cpu].map(|seconds| {
        Estimate::of(rounds.iter().map(|round| round.each(count, seconds)).map(|[few, many]| many / few))
    });
    let [few, many] =
        [0, 1].map(|size| number(median(rounds.iter().map(|round| round.each(count, wall)[size]))));
    let [untraced_few, untraced_many] = untraced.each(count, wall).map(number);
    let beside = format!("{few} to {many} µs; untraced {untraced_few} to {untraced_many}");
    row(&format!("Time for each, {what}: wall; CPU"), backend, &growth, "times", AtMost(1.1), &beside);
}

fn run_on(platform: &Platform, count_of: fn(&Kind) -> u64) {
    for kind in &KINDS {
        let count = count_of(kind);
        let untraced = Round::run(platform, Mode::Untraced, kind.name, count);
        let rounds: Vec<_> =
            (0..Estimate::MIN_ROUNDS).map(|_| Round::run(platform, Mode::Run, kind.name, count)).collect();
        let what = format!("from {count} to {} {}", 10 * count, kind.name);
        let backend = platform.label(&rounds[0].many.backend);
        memory_row(&what, &backend, &rounds, &untraced);
        time_row(&what, &backend, count, &rounds, &untraced);
    }
}

pub fn cuda() {
    run_on(&Platform::Nvidia, |kind| kind.on_cuda);
}

pub fn hip() {
    let platform = Platform::Amd(HIP.into());
    if platform.is_built("churn") {
        run_on(&platform, |kind| kind.on_hip);
    }
}
