//! `libgprofcollect.so`: the part of gprofcollect that lives inside the traced program.
//!
//! It exports the entry points that ROCr, the CUDA driver and NVTX look for in a tool, and roctx's functions.
//! Until one of them is called, it has made no thread and no file.

mod api;
mod cupti;
mod guard;
mod host;
mod hsa;
mod latest;
mod lifecycle;
mod local;
mod markers;
mod nvtx;
mod roctx;
mod session;
mod settings;
