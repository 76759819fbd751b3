//! What the real rocprofiler-sdk adds to a program's start-up and memory.

use crate::job::{Job, pool_mib};
use crate::trial::{Mode, Platform};
use crate::{interleaved, median, verdict};

const ROUNDS: usize = 11;
const KERNELS: u64 = 1000;
const SDK: &[(&str, &str)] = &[("GPROFCOLLECT_BACKEND", "sdk")];

/// Seconds, and the MiB of the program and any launcher together.
fn sample(stack: &Platform, mode: Mode) -> [f64; 2] {
    let mut job = Job::start(stack, mode, SDK);
    job.launch_up_to(KERNELS);
    // The writer maps the pool too, in whichever process it is, and each mapping counts as resident.
    let twice = if mode == Mode::Untraced { 0.0 } else { pool_mib() };
    let figures = [job.start_up, job.peak_mib().iter().sum::<f64>() - twice];
    job.end();
    figures
}

pub fn run() {
    let stack = &Platform::Amd("rocm".into());
    if !stack.is_built("sdk") {
        return;
    }
    let backend = Job::start(stack, Mode::Run, SDK).backend();
    if !backend.contains("sdk") {
        return println!("sdk: NOT MEASURED, since stack rocm has no rocprofiler-sdk");
    }
    let [mut untraced, mut run, mut preload] =
        [Mode::Untraced, Mode::Run, Mode::Preload].map(|mode| move || sample(stack, mode));
    let [untraced, run, preload] = interleaved(ROUNDS, [&mut untraced, &mut run, &mut preload]);
    let [seconds, mib] = [0, 1].map(|figure| median(untraced.iter().map(|sample| sample[figure])));
    println!("sdk ({}): untraced, starts in {seconds:.3} s and takes {mib:.0} MiB", stack.label(&backend));
    for (name, samples) in [("run", run), ("preload", preload)] {
        let [added_seconds, added_mib] = [0, 1].map(|figure| {
            median(samples.iter().zip(&untraced).map(|(traced, base)| traced[figure] - base[figure]))
        });
        println!(
            "  {name}: adds {added_seconds:.3} s, {:.2} times the untraced; target 0.15 s: {}",
            added_seconds / seconds,
            verdict(added_seconds <= 0.15)
        );
        println!(
            "    adds {added_mib:.1} MiB, the pool and the writer included; target 64 MiB: {}",
            verdict(added_mib <= 64.0)
        );
    }
}
