//! Compares each constant, field and function type in the bindings with the vendor's headers.

mod support;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;

const BINDINGS: &str = include_str!("../src/bindings.rs");

const HEADERS: &[&str] = &[
    "hip/hip_runtime_api.h",
    "hip/hip_deprecated.h",
    "hip/amd_detail/amd_hip_gl_interop.h",
    "hip/amd_detail/hip_prof_str.h",
    "roctracer/ext/prof_protocol.h",
    "rocprofiler-register/rocprofiler-register.h",
    "rocprofiler-sdk/rocprofiler.h",
    "rocprofiler-sdk/agent.h",
    "rocprofiler-sdk/buffer.h",
    "rocprofiler-sdk/buffer_tracing.h",
    "rocprofiler-sdk/callback_tracing.h",
    "rocprofiler-sdk/experimental/spm.h",
    "rocprofiler-sdk/experimental/thread_trace.h",
    "rocprofiler-sdk/external_correlation.h",
    "rocprofiler-sdk/internal_threading.h",
    "rocprofiler-sdk/marker/api_id.h",
    "rocprofiler-sdk/registration.h",
];

/// A line of C++ that holds if the vendor's `name` is as we state it.
struct Claim {
    name: &'static str,
    check: String,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// `abi` is `v0` or `v1`.
fn claims(abi: &str) -> Vec<Claim> {
    let mut claims = Vec::new();
    let mut claim = |name, check| claims.push(Claim { name, check });
    // The namespace and the vendor's name, unless the item is of the other ABI.
    let place = |item: &'static str| match item.split_once('_') {
        Some((prefix @ ("v0" | "v1"), name)) => (prefix == abi).then(|| (format!("ours::{abi}"), name)),
        _ => Some(("ours".to_owned(), item)),
    };
    let mut record = None;
    for line in BINDINGS.lines().filter(|line| line.trim_start().starts_with("pub ")) {
        let [first, second] = [1, 2].map(|n| words(line).nth(n).unwrap_or_default());
        if line.starts_with(' ') {
            if let Some((space, name)) =
                record.as_ref().filter(|_| !first.starts_with("unused_") && !first.starts_with("bits_"))
            {
                claim(*name, format!("FIELD({space}, {name}, {})", first.trim_end_matches('_')));
            }
            continue;
        }
        record = place(second);
        let Some((space, name)) = record.clone() else { continue };
        match (first, name.strip_suffix("_fn")) {
            ("const", _) => claim(name, format!("CONSTANT({space}, {name})")),
            (_, Some(function)) => claim(function, format!("FUNCTION({space}, {function})")),
            _ => claim(name, format!("TYPE({space}, {name})")),
        }
    }
    for (name, bytes) in [
        ("rocprofiler_callback_tracing_hip_api_data_t", "HIP_API_RETVAL_BYTES"),
        ("rocprofiler_callback_tracing_hsa_api_data_t", "HSA_API_RETVAL_BYTES"),
    ] {
        claim(name, format!("RETVAL({name}, {bytes})"));
    }
    claims
}

/// Checks the claims about whatever the headers declare, and returns the names that they do not.
fn check(include: &Path) -> BTreeSet<&'static str> {
    let present = HEADERS.iter().filter(|header| include.join(header).exists());
    let includes: String = present.map(|header| format!("#include <{header}>\n")).collect();

    let expanded = format!("{}/headers-{:?}.ii", env!("CARGO_TARGET_TMPDIR"), std::thread::current().id());
    support::compile(include, &includes, &["-E", "-P", "-o", &expanded]);
    let text = fs::read_to_string(expanded).unwrap();
    let declared: HashSet<_> = words(&text).collect();

    let abi = if declared.contains("ROCPROFILER_BUFFER_TRACING_PAGE_MIGRATION") { "v0" } else { "v1" };
    let (known, unknown): (Vec<_>, Vec<_>) =
        claims(abi).into_iter().partition(|claim| declared.contains(claim.name));
    let checks: String = known.iter().map(|claim| format!("{}\n", claim.check)).collect();
    support::compile(
        include,
        &format!("{includes}#include \"tests/layout.hpp\"\n{checks}"),
        &["-fsyntax-only"],
    );
    unknown.iter().map(|claim| claim.name).collect()
}

/// Guards against a misspelt name, which `check` would pass over.
fn assert_only_absent(absent: &BTreeSet<&str>, parts: &[&str]) {
    let unexpected: Vec<_> = absent
        .iter()
        .filter(|name| {
            name.to_lowercase().starts_with("rocprofiler_") && **name != "rocprofiler_set_api_table"
        })
        .filter(|name| !parts.iter().any(|part| name.to_lowercase().contains(part)))
        .collect();
    assert!(unexpected.is_empty(), "not in the vendor's headers: {unexpected:?}");
}

#[test]
fn bindings_match_the_installed_rocm() {
    let Some(include) = support::installed("rocprofiler-sdk/rocprofiler.h") else { return };
    let absent = check(&include);
    // Register's header is a package of its own, and the others came after 7.0 or were renamed in it.
    let mut parts = vec!["rocprofiler_register", "_spm_", "shader_data", "profile_counting"];
    if absent.contains("rocprofiler_create_counter_config") {
        parts.extend([
            "stream",
            "memory_allocation",
            "async_correlation",
            "counter",
            "counting",
            "pc_",
            "thread_trace",
        ]);
    }
    assert_only_absent(&absent, &parts);
}

#[test]
fn bindings_match_the_pinned_headers() {
    let Some(include) = support::pinned() else { return };
    let absent = check(&include);
    assert!(!absent.contains("hip_api_data_t"));
    let trimmed_away = [
        "_context",
        "_data_t",
        "_get_",
        "_operation",
        "hip_api_record",
        "memory_allocation_record",
        "memory_copy_record",
        "rocprofiler_register",
        "counter",
        "counting",
        "dimension",
        "pc_",
        "_spm_",
        "thread_trace",
    ];
    assert_only_absent(&absent, &trimmed_away);
}
