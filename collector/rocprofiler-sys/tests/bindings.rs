//! Checks that the committed bindings are what bindgen makes of our headers.

mod support;

const INPUT: &str = "
#include <hip.h>
#include <profiling.h>
#include <register.h>
";

#[test]
fn committed_bindings_match_our_headers() {
    let fresh = bindgen::builder()
        .header_contents("input.hpp", INPUT)
        .clang_args(["-xc++", "-std=c++17", "-I", support::CRATE])
        .allowlist_file(r".*/(hip|profiling|register|sdk)\.h")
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
        .expect("bindgen reads the headers");
    support::assert_up_to_date("src/bindings.rs", &fresh.to_string());
}
