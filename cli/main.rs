//! The `gprofcollect` command.

mod arguments;
mod launch;
mod library;
mod program;
mod signals;
mod writers;

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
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

fn print_library() -> Result<ExitCode, Failure> {
    let mut line = library::unpack(None)?.into_os_string().into_vec();
    line.push(b'\n');
    io::stdout().write_all(&line).map_err(|error| format!("cannot print the path: {error}"))?;
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let result = match arguments::parse(std::env::args_os()).unwrap_or_else(|error| error.exit()) {
        Action::Run(request) => launch::run(&request),
        Action::Lib => print_library(),
    };
    result.unwrap_or_else(|failure| {
        say(&failure.message);
        failure.status.into()
    })
}
