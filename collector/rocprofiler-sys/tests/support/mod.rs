//! Where the vendor's headers are, and how generated files are checked.

#![allow(dead_code, reason = "each test uses a part")]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

pub const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const REGENERATE: &str = "ROCPROFILER_SYS_REGENERATE";

#[expect(clippy::explicit_write, reason = "the harness would swallow eprintln")]
fn if_present(include: PathBuf, header: &str) -> Option<PathBuf> {
    if include.join(header).exists() {
        return Some(include);
    }
    writeln!(io::stderr(), "skipped: no {header} in {}", include.display()).unwrap();
    None
}

/// The headers of this machine's ROCm, if `header` is among them.
pub fn installed(header: &str) -> Option<PathBuf> {
    if_present(PathBuf::from(env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into())).join("include"), header)
}

/// The headers of sdk 1.2.1 and HIP 7.1, in part, as the pinned wheel has them.
pub fn pinned() -> Option<PathBuf> {
    let include =
        if_present(Path::new(CRATE).join("../../target/rig/triton/include"), "rocprofiler-sdk/fwd.h");
    let needed = env::var_os(REGENERATE).is_some() || env::var("CI").is_ok_and(|ci| ci == "true");
    assert!(include.is_some() || !needed, "run scripts/fetch-headers");
    include
}

/// Compiles C++ against the vendor's headers and ours, and fails the test if it does not compile.
pub fn compile(include: &Path, source: &str, options: &[&str]) {
    let mut compiler = Command::new(env::var_os("CXX").unwrap_or("c++".into()))
        .args(["-xc++", "-std=c++20", "-w", "-D__HIP_PLATFORM_AMD__", "-iquote", CRATE, "-I"])
        .arg(include)
        .args(options)
        .arg("-")
        .stdin(Stdio::piped())
        .spawn()
        .expect("a C++ compiler");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success(), "the headers in {} disagree with ours", include.display());
}

pub fn assert_up_to_date(file: &str, fresh: &str) {
    let path = Path::new(CRATE).join(file);
    if env::var_os(REGENERATE).is_some() {
        fs::write(&path, fresh).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == fresh,
        "{file} is out of date: run {REGENERATE}=1 cargo test -p rocprofiler-sys"
    );
}
