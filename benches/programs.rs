//! What tracing adds to real programs: llama.cpp over the emulated driver, and PyTorch over the stand-ins.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::arms::{Arm, FLOOR, OURS, UNTRACED, UNTRACED_AGAIN};
use crate::comparison::{Comparison, Figures, Plan, in_any_order};
use crate::figures::Target::{AtLeast, AtMost};
use crate::figures::{not_measured, row};
use crate::rig;
use crate::trial::{Mode, NEWEST_HIP, Platform};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const TOKENS: u64 = 32;
const REPETITIONS: u64 = 5;
/// Each of the model's 32 layers has more.
const KERNELS_PER_TOKEN: u64 = 320;
const RATE: &str = "tokens_per_second";

fn first_in(folder: &Path, is_it: impl Fn(&Path) -> bool) -> PathBuf {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).find(|path| is_it(path)).unwrap()
}

/// llama.cpp looks for its backends in the working directory. Debian builds it for HIP 6, whose functions HIP 7 has too.
fn link_backends(folder: &Path, llama: &Path, rocm: &Path) {
    for name in ["libggml-hip.so", "libggml-cpu-x64.so"] {
        let backends = first_in(&llama.join("ggml"), |path| path.join(name).exists());
        symlink(backends.join(name), folder.join(name)).unwrap();
    }
    symlink(rocm.join("libamdhip64.so.7"), folder.join("libamdhip64.so.6")).unwrap();
}

pub fn llama() {
    const WHAT: &str = "llama.cpp's tokens a second, with kernels of 5 µs";
    let stack = Platform::Amd(NEWEST_HIP.into());
    let root = rig().join("debian/llama.cpp");
    let program = root.join("usr/bin/llama-bench");
    if !program.exists() {
        return not_measured(WHAT, "llama.cpp, from `scripts/setup`");
    }
    let folder = tempfile::tempdir().unwrap();
    let llama = root.join(LIBRARIES);
    let rocm = rig().join("debian").join(NEWEST_HIP).join(LIBRARIES);
    link_backends(folder.path(), &llama, &rocm);
    let search = [&rocm, folder.path(), &rig().join("programs/no-blas"), &llama, &llama.join("llama")];
    let search = std::env::join_paths(search).unwrap();

    let generate = |arm: &Arm| {
        let (trial, mut command) = arm.command(&stack, rocm.join("ld-linux-x86-64.so.2").to_str().unwrap());
        command.arg("--library-path").arg(&search).arg(&program).current_dir(folder.path());
        command.arg("--model").arg(rig().join("programs/tiny.gguf")).env("SOFTKFD_KERNEL_NS", "5000");
        command.args(format!("-p 0 -n {TOKENS} -r {REPETITIONS} -t 1 -o jsonl").split(' '));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let printed = String::from_utf8_lossy(&output.stdout);
        arm.verify(&trial, TOKENS * REPETITIONS * KERNELS_PER_TOKEN, &printed);
        let result: serde_json::Value =
            printed.lines().find_map(|line| serde_json::from_str(line).ok()).unwrap();
        let rates = result["samples_ts"].as_array().unwrap().iter().map(|rate| rate.as_f64().unwrap());
        Figures::from([(RATE.into(), crate::median(rates))])
    };
    let round = |arms: &[Arm]| vec![in_any_order(arms.len(), |index| generate(&arms[index]))];
    let comparison = Comparison::of_rounds(Arm::usual(&stack), 50.0, round);
    let beside = format!(
        "{:.0} a second untraced; as ratios to that, {}",
        comparison.median(UNTRACED, RATE),
        comparison.others(RATE)
    );
    let ratio = comparison.ratio(OURS, FLOOR, RATE);
    row(WHAT, &stack.label("hsa"), &[ratio], "times the floor's", AtLeast(0.99), &beside);
}

pub fn training() {
    const WHAT: &str = "Added to a training step, with operators and collectives";
    const PROFILER: &str = "`torch.profiler`";
    const WALL: &str = "wall_ns";
    let arms = [
        Arm::new(UNTRACED, Mode::Untraced),
        Arm::new(UNTRACED_AGAIN, Mode::Untraced),
        Arm::floor(&Platform::Host).with("BENCH_OBSERVER", rig().join("host/libidle_observer.so").display()),
        Arm::new(PROFILER, Mode::Untraced).with("BENCH_TORCH_PROFILER", 1),
        Arm::new(OURS, Mode::Run),
    ];
    let plan = Plan {
        platform: &Platform::Host,
        program: &[
            &format!("{ROOT}/scripts/torch-python"),
            &format!("{ROOT}/fixtures/bench/training_steps.py"),
        ],
        warm_up: &["steps 5"],
        request: "steps 10",
        turns: 9,
        seconds: 80.0,
    };
    let comparison = Comparison::of_turns(&plan, arms.map(|arm| arm.with("OMP_NUM_THREADS", 1)).into());
    let share = |figure| {
        comparison.estimate(|turn| {
            let untraced = turn.get(UNTRACED, WALL).midpoint(turn.get(UNTRACED_AGAIN, WALL));
            (turn.get(OURS, WALL) - untraced) / (turn.get(PROFILER, figure) - untraced)
        })
    };
    let beside = format!(
        "{} with the time that it takes to stop; {:.1} ms untraced; as ratios to that, ours {}; {}",
        share("wall_with_stop_ns"),
        comparison.median(UNTRACED, WALL) / 1e6,
        comparison.ratio(OURS, UNTRACED, WALL),
        comparison.others(WALL)
    );
    let unit = "times what `torch.profiler` adds";
    row(WHAT, "cupti, stand-in, real PyTorch", &[share(WALL)], unit, AtMost(0.2), &beside);
}
