//! The `gprofcollect` command.

mod arguments;
mod bounded;
mod check;
mod choice;
mod counters;
mod devices;
mod doctor;
mod export;
mod import;
mod launch;
mod library;
mod monitor;
mod profile;
mod program;
mod recover;
mod report;
mod signals;
mod sql;
mod steer;
mod writers;

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::ExitCode;

use gprofcollect_format::names::printable;

use crate::arguments::Action;

/// Why a command cannot go on: one line with the cause and the fix, and an exit status.
#[derive(Debug)]
struct Failure {
    message: String,
    status: u8,
}

impl From<String> for Failure {
    /// The status is clap's for a bad command line.
    fn from(message: String) -> Self {
        Self { message, status: 2 }
    }
}

/// Prints one line. A closed stderr is no reason to fail.
fn say(message: &str) {
    io::stderr().write_all(format!("gprofcollect: {}\n", printable(message)).as_bytes()).ok();
}

/// Writes a command's answer. A reader that has had enough, as `head` soon has, is no failure.
fn print(text: &(impl AsRef<[u8]> + ?Sized)) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print: {error}").into())
        }
        _ => Ok(()),
    }
}

/// This executable, for starting it again.
fn own_path() -> PathBuf {
    let path = std::env::current_exe().ok().or_else(|| Some(std::env::args_os().next()?.into()));
    path.unwrap_or_else(|| "gprofcollect".into())
}

fn print_library() -> Result<ExitCode, Failure> {
    let mut line = library::unpack(None)?.into_os_string().into_vec();
    line.push(b'\n');
    print(&line)?;
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let result = match arguments::parse(std::env::args_os()).unwrap_or_else(|error| error.exit()) {
        Action::Run(request) => launch::run(&request),
        Action::Lib { header: false } => print_library(),
        Action::Lib { header: true } => {
            print(include_str!("../include/gprofcollect.h")).map(|()| ExitCode::SUCCESS)
        }
        Action::Steer(request) => steer::run(&request),
        Action::Recover { directory, only_check } => recover::run(&directory, only_check),
        Action::Counters(request) => counters::run(&request),
        Action::Export(matches) => export::run(&matches),
        Action::Sql(matches) => sql::run(&matches),
        Action::Completions(shell) => print(&arguments::completions(shell)).map(|()| ExitCode::SUCCESS),
        Action::Import(request) => import::run(&request),
        Action::Report(matches) => report::report(&matches),
        Action::Diff(matches) => report::diff(&matches),
        Action::Devices(request) => devices::run(&request),
        Action::Profile(request) => profile::run(&request),
        Action::Monitor => monitor::serve(),
        Action::Doctor { json, timeout } => doctor::run(json, timeout),
        Action::Check { output, only } => check::run(output.as_deref(), &only),
        Action::Probe { question, about } => doctor::probe::answer(&question, &about),
    };
    result.unwrap_or_else(|failure| {
        say(&failure.message);
        failure.status.into()
    })
}
