//! The *arms* of a comparison: the ways in which one program is run.

use std::process::Command;

use gprofcollect_format::tables::kernels;

use crate::options::OPTIONS;
use crate::rig;
use crate::trial::{Mode, Platform, Trial, baseline};

pub const UNTRACED: &str = "untraced";
/// It differs from [`UNTRACED`] in nothing, and so shows the noise.
pub const UNTRACED_AGAIN: &str = "untraced again";
pub const FLOOR: &str = "the floor";
pub const OURS: &str = "`run`";
pub const PAUSED: &str = "paused";
pub const BASELINE: &str = "the baseline";

const START_PAUSED: &str = "GPROFCOLLECT_START_PAUSED";

#[derive(Clone)]
pub struct Arm {
    pub name: String,
    mode: Mode,
    variables: Vec<(&'static str, String)>,
    /// Another tool's command line, if any.
    tool: Vec<String>,
}

impl Arm {
    pub fn new(name: &str, mode: Mode) -> Self {
        Self { name: name.into(), mode, variables: Vec::new(), tool: Vec::new() }
    }

    pub fn with(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.variables.push((variable, value.to_string()));
        self
    }

    pub fn paused() -> Self {
        Self::new(PAUSED, Mode::Run).with(START_PAUSED, 1)
    }

    /// The least that any tool does which times kernels in the same way.
    pub fn floor(platform: &Platform) -> Self {
        let (variable, library) = match platform {
            Platform::Amd(_) => ("HSA_TOOLS_LIB", "host/libsignals.so"),
            Platform::SdkStandIn => ("ROCP_TOOL_LIBRARIES", "sdk-standin/1.0/libdiscard_sdk.so"),
            Platform::Nvidia | Platform::Host => {
                ("CUDA_INJECTION64_PATH", "cuda-standin/13.0/lib/libdiscard_cupti.so")
            }
        };
        Self::new(FLOOR, Mode::Untraced).with(variable, rig().join(library).display())
    }

    /// Two untraced arms, the floor, ours, and the tools that the user has named.
    pub fn usual(platform: &Platform) -> Vec<Self> {
        let mut arms = vec![
            Self::new(UNTRACED, Mode::Untraced),
            Self::new(UNTRACED_AGAIN, Mode::Untraced),
            Self::floor(platform),
            Self::new(OURS, Mode::Run),
        ];
        let is_cuda = matches!(platform, Platform::Nvidia | Platform::Host);
        for tool in if is_cuda { &OPTIONS.cuda_tool } else { &OPTIONS.hip_tool } {
            arms.push(Self { tool: tool.words.clone(), ..Self::new(&tool.name, Mode::Untraced) });
        }
        arms
    }

    /// The release that `BENCH_BASELINE` names.
    pub fn baseline() -> Option<Self> {
        baseline().map(|_| Self::new(BASELINE, Mode::Baseline))
    }

    /// Whether a row shows it beside our own figure.
    pub fn is_beside_ours(&self) -> bool {
        self.name != UNTRACED && self.mode != Mode::Run
    }

    /// A new dataset, and the command that runs a program into it.
    pub fn command(&self, platform: &Platform, program: &str) -> (Trial, Command) {
        let trial = Trial::new(self.mode);
        let mut command = trial.command(platform, program);
        if let [tool, words @ ..] = &self.tool[..] {
            let folder = trial.dataset().display().to_string();
            let mut wrapped = Command::new(tool);
            wrapped.args(words.iter().map(|word| word.replace("{}", &folder))).arg(command.get_program());
            wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
            command = wrapped;
        }
        // A dropped record would be cheap for the wrong reason, whereas a wait shows in the time.
        command.env("GPROFCOLLECT_ON_FULL", "block").env("GPROFCOLLECT_QUIET", "1");
        command.envs(self.variables.clone());
        (trial, command)
    }

    /// Fails unless the arm did its work in a run that launched at least so many kernels, and printed `output`.
    pub fn verify(&self, trial: &Trial, launched: u64, output: &str) {
        let has = |name: &str| self.variables.iter().any(|(variable, _)| *variable == name);
        if has(START_PAUSED) {
            assert!(trial.rows(kernels::TABLE) == 0, "it was not paused");
            assert!(!trial.backend().is_empty(), "it was not attached");
        } else if has("HSA_TOOLS_LIB") {
            let seen = output.lines().find_map(|line| line.strip_prefix("fact floor_kernels ")?.parse().ok());
            // HIP gives a few kernels signals of its own.
            assert!(seen >= Some(launched / 10 * 9), "the floor has timed {seen:?} of {launched} kernels");
        } else {
            trial.assert_has(kernels::TABLE, launched);
        }
    }
}
