//! `gprofcollect sql`: becomes the user's DuckDB, with the views defined.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use clap::{Arg, ArgGroup, ArgMatches, Command, value_parser};
use gprofcollect_analysis::views;

use crate::choice::{self, switch};
use crate::{Failure, own_path, print};

const PROGRAM: &str = "GPROFCOLLECT_DUCKDB";

const NOTES: &str = "\
It runs the program that GPROFCOLLECT_DUCKDB names, or else the duckdb on PATH or beside gprofcollect.
Besides a view of each table, there are kernel_ranges, kernel_launches and kernel_counters.

Examples:
  gprofcollect sql trace \"SELECT range, sum(duration_ns) FROM kernel_ranges GROUP BY range\"
  gprofcollect sql trace < queries.sql";

pub fn command() -> Command {
    let query = Arg::new("query").value_name("QUERY").value_parser(value_parser!(OsString));
    Command::new("sql")
        .about("Query a dataset with DuckDB")
        .args([
            choice::dataset("directory", "DIR", "The dataset"),
            query.help("Without it, DuckDB prompts, or reads standard input"),
            switch("csv", "Print CSV"),
            switch("json", "Print JSON"),
            switch("views", "Print the statements that define the views, for any DuckDB")
                .conflicts_with("query"),
        ])
        .group(ArgGroup::new("format").args(["csv", "json", "views"]))
        .after_help(NOTES)
}

pub fn run(matches: &ArgMatches) -> Result<ExitCode, Failure> {
    let dataset = choice::open(choice::path(matches, "directory"))?;
    let script = views::script(&dataset).map_err(|error| error.to_string())?;
    choice::warn_of_journals(&dataset);
    if matches.get_flag("views") {
        return print(&script).map(|()| ExitCode::SUCCESS);
    }
    // The first statement is no comment, which would look like an option.
    let mut arguments: Vec<OsString> = vec!["-cmd".into(), script.into()];
    arguments.extend(
        ["csv", "json"]
            .into_iter()
            .filter(|mode| matches.get_flag(mode))
            .map(|mode| format!("-{mode}").into()),
    );
    arguments.extend(
        matches.get_one::<OsString>("query").into_iter().flat_map(|query| ["-c".into(), query.clone()]),
    );

    // pip puts both commands in one directory, which need not be on PATH.
    let named = std::env::var_os(PROGRAM).filter(|program| !program.is_empty()).map(PathBuf::from);
    for program in named
        .clone()
        .map_or_else(|| vec!["duckdb".into(), own_path().with_file_name("duckdb")], |named| vec![named])
    {
        let error = process::Command::new(&program).args(&arguments).exec();
        if error.kind() != io::ErrorKind::NotFound || named.is_some() {
            return Err(format!(
                "cannot run {}: {error}; set {PROGRAM} to DuckDB's program",
                program.display()
            )
            .into());
        }
    }
    Err(format!("there is no duckdb on PATH; install it with `pip install duckdb-cli`, or set {PROGRAM}")
        .into())
}
