//! What tracing adds to a launch, on each real runtime of the rig over the emulated driver.

use gprofcollect_format::tables::{api_calls, kernels};

use crate::trial::{HIP, Mode, Platform, Trial};
use crate::{interleaved, kernel_bytes, median, verdict};

const LAUNCHES: u64 = 500_000;
const WARM_UP: u64 = 1000;
const ROUNDS: usize = 21;
const PAUSED: (&str, &str) = ("GPROFCOLLECT_START_PAUSED", "1");

struct Sample {
    cpu: f64,
    wall: f64,
    bytes: f64,
    calls: u64,
    backend: String,
}

fn sample(stack: &Platform, mode: Mode, variables: &[(&str, &str)]) -> Sample {
    let trial = Trial::new(mode);
    let mut command = trial.command(stack, "workload");
    let output = command.args(["bench", &LAUNCHES.to_string()]).envs(variables.to_vec()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    if variables.contains(&PAUSED) {
        assert!(
            trial.rows(kernels::TABLE) == 0 && !trial.backend().is_empty(),
            "it was not paused, or not attached"
        );
    } else {
        trial.assert_has(kernels::TABLE, LAUNCHES + WARM_UP);
    }

    let text = String::from_utf8(output.stdout).unwrap();
    let field =
        |name| text.split_whitespace().find_map(|word| word.strip_prefix(name)?.parse().ok()).unwrap();
    let bytes =
        (mode != Mode::Untraced).then(|| kernel_bytes(trial.dataset()) / trial.rows(kernels::TABLE) as f64);
    Sample {
        cpu: field("thread_cpu="),
        wall: field("wall_with_sync="),
        bytes: bytes.unwrap_or_default(),
        calls: trial.rows(api_calls::TABLE),
        backend: trial.backend(),
    }
}

/// Round by round, since the machine's speed drifts by more than is being measured.
fn added_cpu(samples: &[Sample], base: &[Sample]) -> f64 {
    median(samples.iter().zip(base).map(|(sample, base)| sample.cpu - base.cpu))
}

/// What a collector adds that is attached and does not record.
pub fn paused() {
    let (hsa, sdk) = (Platform::Amd(HIP.into()), Platform::Amd("rocm".into()));
    if hsa.is_built("paused") {
        let run = |mode, variables| sample(&hsa, mode, variables);
        let [untraced, recording, paused] = interleaved(
            ROUNDS,
            [&mut || run(Mode::Untraced, &[]), &mut || run(Mode::Run, &[]), &mut || {
                run(Mode::Run, &[PAUSED])
            }],
        );
        let [whole, part] = [&recording, &paused].map(|samples| added_cpu(samples, &untraced));
        let label = hsa.label(&paused[0].backend);
        println!(
            "paused ({label}): adds {part:.0} ns a launch, and recording {whole:.0} ns; target half: {}",
            verdict(part <= whole / 2.0)
        );
    }
    if sdk.is_built("paused") {
        let run = |mode, variables| sample(&sdk, mode, variables);
        let [untraced, waiting] = interleaved(
            ROUNDS / 3,
            [&mut || run(Mode::Untraced, &[]), &mut || {
                run(Mode::Run, &[PAUSED, ("GPROFCOLLECT_BACKEND", "sdk")])
            }],
        );
        let (added, base) =
            (added_cpu(&waiting, &untraced), median(untraced.iter().map(|sample| sample.cpu)));
        let label = sdk.label(&waiting[0].backend);
        println!(
            "not started ({label}): adds {added:.0} ns to a launch of {base:.0} ns; target nothing, within 5%: {}",
            verdict(added <= base / 20.0)
        );
    }
}

/// What `--trace launches` adds to the default.
pub fn calls() {
    let stack = Platform::Amd(HIP.into());
    if !stack.is_built("calls") {
        return;
    }
    let traced = |trace| {
        sample(&stack, Mode::Run, &[("GPROFCOLLECT_TRACE", trace), ("GPROFCOLLECT_ON_FULL", "block")])
    };
    let [default, launches] = interleaved(ROUNDS, [&mut || traced(""), &mut || traced("+launches")]);
    assert!(launches.iter().all(|sample| sample.calls >= LAUNCHES + WARM_UP), "a launch has no call");
    let (added, base) = (added_cpu(&launches, &default), median(default.iter().map(|sample| sample.cpu)));
    println!(
        "calls ({}): --trace launches adds {added:.0} ns a call, {:.2} times the default's {base:.0} ns; target 250 ns: {}",
        stack.label(&launches[0].backend),
        added / base,
        verdict(added <= 250.0)
    );
}

pub fn run() {
    for stack in &Platform::stacks() {
        let contender = |mode| move || sample(stack, mode, &[]);
        let [mut untraced, mut run, mut preload] = [Mode::Untraced, Mode::Run, Mode::Preload].map(contender);
        let [untraced, run, preload] = interleaved(ROUNDS, [&mut untraced, &mut run, &mut preload]);
        let middle = |samples: &[Sample], of: fn(&Sample) -> f64| median(samples.iter().map(of));
        let (base, base_wall) =
            (middle(&untraced, |sample| sample.cpu), middle(&untraced, |sample| sample.wall));
        println!("launch ({}): untraced {base:.0} ns of CPU", stack.label(&run[0].backend));
        for (name, samples) in [("run", run), ("preload", preload)] {
            let added = added_cpu(&samples, &untraced);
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
