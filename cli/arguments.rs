//! The command line. The options of `run` come from the table that the preload library reads too.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use gprofcollect_format::options::{
    self, CAPTURE_RANGE, CUPTI, GPU_METRICS, LIST, PMC, SAMPLE_COUNTERS, SECTIONS, Setting, TRACE,
};

use crate::doctor::{self, probe};
use crate::{check, counters, devices, export, import, monitor, profile, report, sql, steer};

/// rocprofv3's flags, and what each adds to `--trace`.
const TRACE_FLAGS: [(&str, &str); 9] = [
    ("kernel-trace", "kernels"),
    ("memory-copy-trace", "copies"),
    ("marker-trace", "ranges"),
    ("memory-allocation-trace", "allocations"),
    ("hip-trace", "api"),
    ("hip-runtime-trace", "api"),
    ("hsa-trace", "driver"),
    ("runtime-trace", "api,allocations"),
    ("sys-trace", "all"),
];

const EXAMPLES: &str = "\
Examples:
  gprofcollect run -o trace -- ./app --its-own-flag
  gprofcollect run --trace +allocations -- python train.py
  LD_PRELOAD=$(gprofcollect lib) GPROFCOLLECT_OUTPUT=trace ./app

Then:
  gprofcollect report trace
  duckdb -c \"SELECT name, sum(duration_ns) FROM 'trace/kernels/*.parquet' GROUP BY ALL\"
  python -c \"import pandas; print(pandas.read_parquet('trace/kernels'))\"";

const LIB_EXAMPLES: &str = "\
Examples:
  LD_PRELOAD=$(gprofcollect lib) GPROFCOLLECT_OUTPUT=trace ./app
  LD_PRELOAD=$LD_PRELOAD:$(gprofcollect lib) GPROFCOLLECT_TRACE=all ./app

Each option of `run` has a variable: see `gprofcollect run --help`.";

const COUNTERS_EXAMPLES: &str = "\
Examples:
  gprofcollect counters --search 'l2 hit'
  gprofcollect counters --check SQ_WAVES,TCC_HIT_sum
  gprofcollect counters --chip GH100 --check default

NVIDIA's counters are listed with one suffix, and take others, such as .avg, .max and .sum.per_second.";

const RECOVER_NOTES: &str = "\
Writers that are alive are left alone, and it can be run any number of times. Run it on the job's own host if you
can: elsewhere it gets all but the last two seconds.";

const DOCTOR_NOTES: &str = "\
Exits with 1 if it finds an error, such as no GPU, and else with 0.
It goes by this environment, so run it where and as you would run the program.";

const CHECK_NOTES: &str = "\
It needs a GPU and nvcc or hipcc, uses PyTorch if `python3` has it, and takes under 8 minutes.
Exits with 1 if a check fails or there is no GPU.";

pub enum Action {
    Run(Request),
    Lib { header: bool },
    Steer(steer::Request),
    Counters(counters::Request),
    Export(ArgMatches),
    Sql(ArgMatches),
    Completions(Shell),
    Import(import::Request),
    Report(ArgMatches),
    Diff(ArgMatches),
    Recover { directory: PathBuf, only_check: bool },
    Devices(devices::Request),
    Profile(profile::Request),
    Monitor,
    Doctor { json: bool, timeout: Duration },
    Check { output: Option<PathBuf>, only: Vec<String> },
    Probe { question: OsString, about: Vec<OsString> },
}

pub struct Request {
    /// The options that were given, by their variables.
    pub settings: HashMap<&'static str, OsString>,
    /// The program and its arguments. Never empty.
    pub command: Vec<OsString>,
}

fn argument(setting: &Setting) -> Arg {
    let argument = Arg::new(setting.flag)
        .long(setting.flag)
        .short(setting.short.first().copied())
        .visible_short_aliases(setting.short.iter().skip(1).copied())
        .help(format!("{} [env: {}]", setting.help, setting.variable));
    match setting.value {
        Some(name) => {
            argument.value_name(name).value_parser(value_parser!(OsString)).action(ArgAction::Append)
        }
        None => argument.action(ArgAction::SetTrue),
    }
}

fn recover_command() -> Command {
    let directory =
        Arg::new("directory").value_name("DIR").required(true).value_parser(value_parser!(PathBuf));
    let check = Arg::new("check")
        .long("check")
        .action(ArgAction::SetTrue)
        .help("Change nothing, and exit with 1 if recovery is needed");
    Command::new("recover")
        .about("Finish the dataset of a run that was killed")
        .args([directory.help("The dataset"), check])
        .after_help(RECOVER_NOTES)
}

fn doctor_commands() -> [Command; 2] {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON");
    let default = doctor::DEFAULT_TIMEOUT.as_secs();
    let timeout = Arg::new("timeout")
        .long("timeout")
        .value_name("SECONDS")
        .value_parser(value_parser!(u64).range(1..=3600))
        .help(format!("How long to wait for each answer of a driver [default: {default}]"));
    let doctor = Command::new("doctor")
        .about("Show the drivers, libraries and rights found here, and how to mend what is wrong")
        .args([json, timeout])
        .after_help(DOCTOR_NOTES);
    let words = Arg::new("words").required(true).num_args(1..).value_parser(value_parser!(OsString));
    [doctor, Command::new(probe::SUBCOMMAND).hide(true).arg(words)]
}

fn check_command() -> Command {
    let output = Arg::new("output")
        .long("output")
        .short('o')
        .value_name("DIR")
        .value_parser(value_parser!(PathBuf))
        .help("A new directory for the results, logs and traces [default: gprof-check-<time and pid>]");
    let only = Arg::new("only")
        .long("only")
        .value_name("LIST")
        .value_delimiter(',')
        .action(ArgAction::Append)
        .value_parser(PossibleValuesParser::new(check::names()))
        .help("Run only these checks");
    Command::new("check")
        .about("Trace known programs on this machine's GPUs, and say whether the traces are right")
        .args([output, only])
        .after_help(CHECK_NOTES)
}

fn counters_command() -> Command {
    let switch = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
    };
    let text = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let check = text("check", LIST, "Show the passes that these counters take").conflicts_with("search");
    Command::new("counters")
        .about("List the hardware counters of this machine's GPUs, or plan some")
        .args([
            text(
                "search",
                "TEXT",
                "List only those that have all these words in their name, description, expression or block",
            ),
            check.value_parser(value_parser!(OsString)).num_args(1..).action(ArgAction::Append),
            text("chip", "CHIP", "An NVIDIA chip, such as GH100, for which no GPU is needed"),
            switch("sampled", "Those of --sample-counters, and not those of --pmc"),
            switch("json", "Print JSON"),
            argument(&CUPTI),
        ])
        .after_help(COUNTERS_EXAMPLES)
}

fn command(has_separator: bool) -> Command {
    let trace_flags = TRACE_FLAGS.map(|(flag, name)| {
        let argument =
            Arg::new(flag).long(flag).action(ArgAction::SetTrue).help(format!("Add {name} to --trace"));
        argument.help_heading("As in rocprofv3")
    });
    let program = Arg::new("program").value_name("APP").help("The program to trace, and its arguments");
    let run = Command::new("run")
        .about("Trace a program and its children, and exit as it does")
        .override_usage("gprofcollect run [OPTIONS] -- APP [ARGS]...")
        .args(SECTIONS.iter().flat_map(|(heading, settings)| {
            settings.iter().map(move |setting| argument(setting).help_heading(heading))
        }))
        .mut_arg("pc-sampling", |sampling| sampling.alias("pc-sampling-beta-enabled"))
        .mut_arg("att", |att| att.alias("advanced-thread-trace"))
        // Only a `--` tells the last of several names from the program.
        .mut_args(|argument| {
            match [PMC.flag, SAMPLE_COUNTERS.flag, GPU_METRICS.flag, "kernel-iteration-range"]
                .contains(&argument.get_id().as_str())
            {
                true if has_separator => argument.num_args(1..),
                _ => argument,
            }
        })
        .mut_arg("output", |output| output.alias("output-directory"))
        .args(trace_flags)
        .arg(
            Arg::new("selected-regions")
                .long("selected-regions")
                .action(ArgAction::SetTrue)
                .help("--capture-range profiler-api")
                .help_heading("As in rocprofv3"),
        )
        .arg(
            program.required(true).num_args(1..).trailing_var_arg(true).value_parser(value_parser!(OsString)),
        )
        .args_override_self(true)
        .next_line_help(true)
        .after_help(EXAMPLES);
    let lib = Command::new("lib")
        .about("Print the path of the preload library")
        .arg(
            Arg::new("header")
                .long("header")
                .action(ArgAction::SetTrue)
                .help("Print the C header of its functions instead"),
        )
        .after_help(LIB_EXAMPLES);
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell));
    Command::new("gprofcollect")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Traces the kernels, copies and markers of a HIP or CUDA program into Parquet")
        .subcommands([run, lib])
        .subcommands(report::commands())
        .subcommands([
            import::command(),
            recover_command(),
            counters_command(),
            export::command(),
            sql::command(),
        ])
        .subcommands([devices::command(), profile::command(), Command::new(monitor::SUBCOMMAND).hide(true)])
        .subcommands(steer::commands())
        .subcommands(doctor_commands())
        .subcommand(check_command())
        .subcommand(Command::new("completions").about("Print a shell's completions").arg(shell))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .after_help(EXAMPLES)
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(true), "gprofcollect", &mut script);
    String::from_utf8_lossy(&script).into()
}

fn request(matches: &ArgMatches) -> Request {
    let values =
        |id: &str| -> Vec<OsString> { matches.get_many(id).into_iter().flatten().cloned().collect() };
    let mut settings = HashMap::new();
    for setting in options::settings() {
        let value = match setting.value {
            // Lists add up, where other options take their last value.
            Some(LIST) => Some(values(setting.flag))
                .filter(|lists| !lists.is_empty())
                .map(|lists| lists.join(",".as_ref())),
            Some(_) => values(setting.flag).pop(),
            None => matches.get_flag(setting.flag).then(|| "1".into()),
        };
        settings.extend(value.map(|value| (setting.variable, value)));
    }

    if matches.get_flag("selected-regions") {
        settings.entry(CAPTURE_RANGE.variable).or_insert("profiler-api".into());
    }
    let mut lists = values(TRACE.flag);
    let added = TRACE_FLAGS
        .iter()
        .filter(|(flag, _)| matches.get_flag(flag))
        .map(|(_, name)| format!("+{name}").into());
    let added: Vec<OsString> = added.collect();
    if lists.is_empty() && !added.is_empty() {
        lists.extend(std::env::var_os(TRACE.variable).filter(|list| !list.is_empty()));
    }
    lists.extend(added);
    if !lists.is_empty() {
        settings.insert(TRACE.variable, lists.join(",".as_ref()));
    }
    Request { settings, command: values("program") }
}

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Action, clap::Error> {
    let arguments: Vec<_> = arguments.into_iter().collect();
    Ok(
        match command(arguments.iter().any(|word| word == "--")).try_get_matches_from(arguments)?.subcommand()
        {
            Some(("counters", matches)) => Action::Counters(counters::Request {
                search: matches.get_one("search").cloned(),
                json: matches.get_flag("json"),
                check: matches
                    .get_many("check")
                    .map(|lists| lists.cloned().collect::<Vec<OsString>>().join(",".as_ref())),
                chip: matches.get_one("chip").cloned(),
                is_sampled: matches.get_flag("sampled"),
                cupti: matches.get_many(CUPTI.flag).and_then(Iterator::last).cloned(),
            }),
            Some(("export", matches)) => Action::Export(matches.clone()),
            Some(("sql", matches)) => Action::Sql(matches.clone()),
            Some(("completions", matches)) => {
                Action::Completions(matches.get_one("shell").copied().unwrap_or(Shell::Bash))
            }
            Some(("import", matches)) => Action::Import(matches.into()),
            Some(("report", matches)) => Action::Report(matches.clone()),
            Some(("diff", matches)) => Action::Diff(matches.clone()),
            Some(("run", matches)) => Action::Run(request(matches)),
            Some(("recover", matches)) => Action::Recover {
                directory: matches.get_one("directory").cloned().unwrap_or_default(),
                only_check: matches.get_flag("check"),
            },
            Some(("devices", matches)) => Action::Devices(matches.into()),
            Some(("profile", matches)) => Action::Profile(matches.into()),
            Some((monitor::SUBCOMMAND, _)) => Action::Monitor,
            Some(("doctor", matches)) => Action::Doctor {
                json: matches.get_flag("json"),
                timeout: matches
                    .get_one("timeout")
                    .copied()
                    .map_or(doctor::DEFAULT_TIMEOUT, Duration::from_secs),
            },
            Some(("check", matches)) => Action::Check {
                output: matches.get_one("output").cloned(),
                only: matches.get_many("only").into_iter().flatten().cloned().collect(),
            },
            Some((probe::SUBCOMMAND, matches)) => {
                let mut words = matches.get_many("words").into_iter().flatten().cloned();
                Action::Probe { question: words.next().unwrap_or_default(), about: words.collect() }
            }
            Some(("lib", matches)) => Action::Lib { header: matches.get_flag("header") },
            other => other
                .and_then(|(name, matches)| steer::request(name, matches))
                .map_or(Action::Lib { header: false }, Action::Steer),
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(line: &str) -> Result<Request, clap::Error> {
        match parse(format!("gprofcollect run {line}").split(' ').map(Into::into))? {
            Action::Run(request) => Ok(request),
            _ => panic!("not run"),
        }
    }

    #[test]
    fn what_follows_the_program_is_the_programs() {
        for line in
            ["-d t -- app -o x --help", "--output-directory t app -o x --help", "-o s -o t app -o x --help"]
        {
            let request = run(line).unwrap();
            assert_eq!(request.command, ["app", "-o", "x", "--help"]);
            assert_eq!(request.settings, [("GPROFCOLLECT_OUTPUT", "t".into())].into());
        }
    }

    #[test]
    fn trace_flags_add_up() {
        let trace = |line| run(line).unwrap().settings[TRACE.variable].clone();
        assert_eq!(trace("--memory-allocation-trace app"), "+allocations");
        assert_eq!(trace("--marker-trace --trace kernels --trace copies app"), "kernels,copies,+ranges");
    }

    #[test]
    fn a_mistyped_option_is_not_taken_for_the_program() {
        assert!(run("--outptu t -- app").is_err() && run("-o t").is_err());
    }
}
