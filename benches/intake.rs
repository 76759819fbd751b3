//! What the CUPTI backend costs per record, and whether its memory stays flat, on the stand-in for CUPTI.

use std::path::PathBuf;
use std::process::Command;

use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::tables::losses;

use crate::{GPROFCOLLECT, interleaved, median, rig, verdict};

const RECORDS: u64 = 5_000_000;
const ROUNDS: usize = 5;
const LONG_RUN: u64 = 100_000_000;

struct Sample {
    intake_ns: f64,
    launch_ns: f64,
    /// The program's peak memory in MiB, after a tenth of the records and after all.
    peaks: [f64; 2],
}

fn stand_in(path: &str) -> PathBuf {
    rig().join("cuda-standin/13.0").join(path)
}

fn sample(records: u64, traced: bool) -> Sample {
    let dataset = tempfile::tempdir().unwrap();
    let mut command = Command::new(if traced { GPROFCOLLECT.into() } else { stand_in("bin/intake") });
    if traced {
        // A dropped record would be cheap for the wrong reason. Waiting takes no CPU time.
        command.args(["run", "--on-full", "block", "-o"]).arg(dataset.path()).arg(stand_in("bin/intake"));
    } else {
        command.env("CUDA_INJECTION64_PATH", stand_in("lib/libdiscard.so"));
    }
    let output =
        command.arg(records.to_string()).env("LD_LIBRARY_PATH", stand_in("driver")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    if traced {
        let losses = Dataset::at(dataset.path()).read(losses::TABLE, None).unwrap();
        assert!(losses.iter().all(|batch| batch.num_rows() == 0), "{output:?}");
    }
    let figures: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let figure = |name: &str| figures[name].as_f64().unwrap();
    assert!(figure("delivered") >= records as f64, "{figures}");
    Sample {
        intake_ns: figure("complete_cpu_ns") / records as f64,
        launch_ns: figure("launch_cpu_ns") / records as f64,
        peaks: ["peak_rss_bytes_at_tenth", "peak_rss_bytes"].map(|name| figure(name) / f64::from(1 << 20)),
    }
}

pub fn run() {
    let [discarding, traced] =
        interleaved(ROUNDS, [&mut || sample(RECORDS, false), &mut || sample(RECORDS, true)]);
    let rate = 1e3 / median(traced.iter().map(|sample| sample.intake_ns));
    println!(
        "intake (CUPTI backend, stand-in): {rate:.1} million records a second of one core; target 5: {}",
        verdict(rate >= 5.0)
    );
    let added =
        median(traced.iter().zip(&discarding).map(|(traced, base)| traced.launch_ns - base.launch_ns));
    println!(
        "  the launching thread takes {added:.0} ns a launch more than under a tool that discards buffers"
    );
    let [early, late] = sample(LONG_RUN, true).peaks;
    println!(
        "  peak memory: {early:.1} MiB after 10 million records and {late:.1} after 100, {:.2} times; target 1.1: {}",
        late / early,
        verdict(late <= 1.1 * early)
    );
    println!("  under the tool that discards: {:.1} MiB", discarding[0].peaks[1]);
}
