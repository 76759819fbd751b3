//! Checks the table of HIP's arguments against the header that lays them out.

mod support;

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use rocprofiler_sys::hip_calls::{Argument, Kind, arguments};

const HEADER: &str = "hip/amd_detail/hip_prof_str.h";

const PRELUDE: &str = r#"
#include <hip/hip_runtime_api.h>
#include <hip/hip_deprecated.h>
#include <hip/amd_detail/amd_hip_gl_interop.h>
#include <hip/amd_detail/hip_prof_str.h>
#include <stddef.h>
#include <stdio.h>
#include <type_traits>
using namespace std;
using Args = decltype(hip_api_data_t::args);
template <class T> constexpr char kind =
    is_same_v<T, hipStream_t> ? 's' : is_same_v<T, const char *> ? 't' : is_pointer_v<T> ? 'p' :
    is_floating_point_v<T> ? 'f' : is_signed_v<T> || is_enum_v<T> ? 'i' : is_unsigned_v<T> ? 'u' :
    is_same_v<T, dim3> ? 'd' : 'o';
#define SHOW(call, name) printf(" " #name ":%c:%zu:%zu", \
    kind<decltype(Args::call.name)>, offsetof(Args, call.name), sizeof(Args::call.name));
"#;

/// Has the compiler print the table for these headers.
fn table(include: &Path, program: &str) -> String {
    let header = fs::read_to_string(include.join(HEADER)).unwrap();
    let (_, rest) = header.split_once("struct hip_api_data_s").unwrap();
    let (calls, _) = rest.split_once("} args;").unwrap();

    let mut main = String::new();
    for call in calls.split("struct {").skip(1) {
        let mut names = call.split(';').filter_map(|declaration| declaration.split_whitespace().last());
        let call = names.next_back().unwrap();
        write!(main, "printf(\"{call}\");").unwrap();
        // The others are copies of what a pointer points to, which HIP leaves for a tracer to fill.
        for name in names.filter(|name| !name.ends_with("__val")) {
            write!(main, "SHOW({call}, {name})").unwrap();
        }
        main.push_str("puts(\"\");\n");
    }

    let program = format!("{}/{program}", env!("CARGO_TARGET_TMPDIR"));
    support::compile(include, &format!("{PRELUDE}int main() {{\n{main}}}\n"), &["-o", &program]);
    String::from_utf8(Command::new(program).output().unwrap().stdout).unwrap()
}

#[test]
fn table_matches_the_pinned_headers() {
    let Some(include) = support::pinned() else { return };
    support::assert_up_to_date("src/hip_calls.txt", &table(&include, "pinned-calls"));
}

#[test]
fn streams_and_texts_are_where_the_installed_hip_has_them() {
    let Some(include) = support::installed(HEADER) else { return };
    for line in table(&include, "installed-calls").lines() {
        let call = line.split(' ').next().unwrap();
        // A misplaced number is only a wrong value, but these two kinds are followed or joined on.
        for argument in arguments(call).into_iter().flatten() {
            let letter = match argument.kind {
                Kind::Stream => 's',
                Kind::Text => 't',
                _ => continue,
            };
            assert!(
                line.contains(&format!(":{letter}:{}:", argument.offset)),
                "{argument:?} is not in: {line}"
            );
        }
    }
}

#[test]
fn a_call_is_found_by_its_whole_name() {
    let last = arguments("hipLaunchKernel").unwrap().last();
    assert_eq!(last, Some(Argument { name: "stream", kind: Kind::Stream, offset: 56, bytes: 8 }));
    assert!(arguments("hipLaunchKern").is_none());
}
