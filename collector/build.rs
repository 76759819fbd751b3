//! Link options of the preload library.

fn main() {
    // Its threads and exit handler outlive any `dlclose`, such as ROCr's at `hsa_shut_down`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
