//! What tracing adds to a launch, on each real runtime of the rig over the emulated driver.

use std::fs;
use std::path::Path;
use std::process::Command;

use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::tables::kernels;

use crate::{GPROFCOLLECT, interleaved, kernel_bytes, median, verdict};

const LAUNCHES: usize = 500_000;
const ROUNDS: usize = 21;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Untraced,
    Run,
    Preload,
}

struct Sample {
    cpu: f64,
    wall: f64,
    bytes: f64,
}

fn sample(rig: &Path, workload: &Path, mode: Mode) -> Sample {
    let dataset = tempfile::tempdir().unwrap();
    let mut preload = rig.join("libsoftkfd.so").display().to_string();
    let mut command = Command::new(if mode == Mode::Run { GPROFCOLLECT.as_ref() } else { workload });
    match mode {
        Mode::Untraced => {}
        Mode::Run => drop(command.args(["run", "--"]).arg(workload)),
        Mode::Preload => {
            let library = Command::new(GPROFCOLLECT).arg("lib").output().unwrap().stdout;
            preload = format!("{preload}:{}", String::from_utf8(library).unwrap().trim());
        }
    }
    command
        .args(["bench", &LAUNCHES.to_string()])
        .env("LD_PRELOAD", preload)
        .env("GPROFCOLLECT_OUTPUT", dataset.path());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let text = String::from_utf8(output.stdout).unwrap();
    let field =
        |name| text.split_whitespace().find_map(|word| word.strip_prefix(name)?.parse().ok()).unwrap();
    let mut bytes = 0.0;
    if mode != Mode::Untraced {
        // A run that dropped records would be cheap for the wrong reason.
        let rows: usize = Dataset::at(dataset.path())
            .read(kernels::TABLE, None)
            .unwrap()
            .iter()
            .map(|batch| batch.num_rows())
            .sum();
        assert!(rows >= LAUNCHES + 1000, "{}", String::from_utf8_lossy(&output.stderr));
        bytes = kernel_bytes(dataset.path()) / rows as f64;
    }
    Sample { cpu: field("thread_cpu="), wall: field("wall_with_sync="), bytes }
}

pub fn run() {
    let rig = crate::rig();
    let stacks = fs::read_dir(rig.join("stacks")).expect("the launch benchmark needs scripts/setup");
    for stack in stacks.map(Result::unwrap) {
        let workload = stack.path().join("bin/workload");
        let contender = |mode| {
            let (rig, workload) = (&rig, &workload);
            move || sample(rig, workload, mode)
        };
        let [mut untraced, mut run, mut preload] = [Mode::Untraced, Mode::Run, Mode::Preload].map(contender);
        let [untraced, run, preload] = interleaved(ROUNDS, [&mut untraced, &mut run, &mut preload]);
        let middle = |samples: &[Sample], of: fn(&Sample) -> f64| median(samples.iter().map(of));
        let (base, base_wall) =
            (middle(&untraced, |sample| sample.cpu), middle(&untraced, |sample| sample.wall));
        println!(
            "launch (HSA backend, emulated GPU, stack {}): untraced {base:.0} ns of CPU",
            stack.file_name().display()
        );
        for (name, samples) in [("run", run), ("preload", preload)] {
            // Round by round, since the machine's speed drifts by more than is being measured.
            let added =
                median(samples.iter().zip(&untraced).map(|(traced, untraced)| traced.cpu - untraced.cpu));
            let bytes = middle(&samples, |sample| sample.bytes);
            println!(
                "  {name}: adds {added:.0} ns, {:.2} times the untraced launch; target 400 ns: {}",
                added / base,
                verdict(added <= 400.0)
            );
            println!(
                "    wall time {:.2} times the untraced; {bytes:.1} bytes a kernel; target 20: {}",
                middle(&samples, |sample| sample.wall) / base_wall,
                verdict(bytes <= 20.0)
            );
        }
    }
}
