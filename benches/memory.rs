//! Whether memory stays flat in a long run in which no range's name comes twice.

use crate::job::{Job, pool_mib};
use crate::trial::{Mode, Platform};
use crate::verdict;

const KERNELS: u64 = 50_000_000;

pub fn run() {
    let long = std::env::var("BENCH_KERNELS").map_or(KERNELS, |count| count.parse().expect("a number"));
    let short = long / 10;
    for platform in Platform::vendors("memory") {
        let mut job = Job::start(&platform, Mode::Untraced, &[]);
        job.launch_up_to(short);
        let [untraced, _] = job.peak_mib();
        job.end();

        let mut job = Job::start(&platform, Mode::Run, &[]);
        let [early, late] = [short, long].map(|total| {
            job.launch_up_to(total);
            job.peak_mib()
        });
        let ended = job.end();
        println!(
            "memory ({}): peaks under run, after {short} kernels and after {long}",
            platform.label(&ended.backend)
        );
        for (name, (early, late)) in ["program", "launcher"].iter().zip(early.into_iter().zip(late)) {
            println!(
                "  {name}: {early:.1} and {late:.1} MiB, {:.2} times; target 1.1: {}",
                late / early,
                verdict(late <= 1.1 * early)
            );
        }
        let beyond = late[0] - untraced - pool_mib();
        println!(
            "  program, beyond the untraced {untraced:.1} MiB and the pool: {beyond:.1} MiB; target 16: {}",
            verdict(beyond <= 16.0)
        );
        let exit_ms = ended.exit * 1e3;
        println!("  exit after that run: {exit_ms:.0} ms; target 250 ms: {}", verdict(exit_ms <= 250.0));
    }
}
