//! Checks that the committed bindings are what bindgen makes of the pinned headers.

use std::io::Write;
use std::path::Path;
use std::{env, fs, io};

const INPUT: &str = "
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_api_trace.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <newer.h>
";

/// Whatever these refer to comes along.
const TYPES: &[&str] = &[
    "HsaApiTable",
    "NewerAmdExtTable",
    "amd_signal_(t|kind_t)",
    "hsa_(kernel_dispatch|barrier_and|barrier_or)_packet_t",
    "hsa_(packet_type|packet_header|packet_header_width|fence_scope)_t",
    "hsa_kernel_dispatch_packet_setup(_width)?_t",
    "hsa_(queue_type|extension|device_type|symbol_kind|region_segment|region_global_flag)_t",
    "hsa_amd_(agent|region)_info_t",
    "hsa_amd_(barrier_value_packet|ext_kernel_dispatch_packet|packet_type)_t",
    "hsa_amd_(segment|signal_attribute)_t",
    "hsa_amd_memory_pool_(flag|global_flag|location|access)_t",
    "hsa_ven_amd_loader_1_01_pfn_t",
    "hsa_ven_amd_loader_(code_object_storage_type|loaded_code_object_kind)_t",
];

const CONSTANTS: &[&str] = &[
    "HSA_(CORE_|AMD_EXT_)?API_TABLE_(MAJOR|STEP)_VERSION",
    "HSA_AMD_(QUEUE_CREATE|QUEUE_ENGINE|MEMORY_COPY_OP|PACKET_TYPE)_.*",
    "AMD_AQL_FORMAT_INTERCEPT_MARKER",
];

/// Only pointed to, and large.
const OPAQUE: &str = "(FinalizerExt|ImageExt|ToolsApi|PcSamplingExt)Table|amd_queue_s";

fn generate(crate_dir: &Path, include: &Path) -> String {
    bindgen::builder()
        .header_contents("input.hpp", INPUT)
        // Without AMD_INTERNAL_BUILD the headers look for each other in a folder that is not installed.
        .clang_args(["-xc++", "-std=c++17", "-DAMD_INTERNAL_BUILD", "-DLITTLEENDIAN_CPU"])
        .clang_args([crate_dir, include].map(|dir| format!("-I{}", dir.display())))
        .allowlist_type(TYPES.join("|"))
        .allowlist_var(CONSTANTS.join("|"))
        .opaque_type(OPAQUE)
        .with_codegen_config(bindgen::CodegenConfig::TYPES | bindgen::CodegenConfig::VARS)
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .use_core()
        .rust_target(bindgen::RustTarget::stable(85, 0).expect("a known Rust version"))
        .rust_edition(bindgen::RustEdition::Edition2024)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()
        .expect("bindgen reads the headers")
        .to_string()
}

#[test]
fn committed_bindings_match_the_pinned_headers() {
    let crate_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    let include = crate_dir.join("../../target/rig/conda/6.3.3/include");
    let regenerate = env::var_os("HSA_SYS_REGENERATE").is_some();

    if !include.join("hsa/hsa_api_trace.h").exists() {
        let reason = format!("no ROCr 6.3.3 headers in {}: run scripts/setup", include.display());
        assert!(!regenerate && !env::var("CI").is_ok_and(|ci| ci == "true"), "{reason}");
        // The harness would swallow eprintln.
        writeln!(io::stderr(), "skipped: {reason}").unwrap();
        return;
    }

    let path = crate_dir.join("src/bindings.rs");
    let fresh = generate(crate_dir, &include);
    if regenerate {
        fs::write(&path, &fresh).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == fresh,
        "src/bindings.rs is out of date: run HSA_SYS_REGENERATE=1 cargo test -p hsa-sys"
    );
}
