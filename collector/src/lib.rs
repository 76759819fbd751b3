//! `libgprofcollect.so`: the part of gprofcollect that lives inside the traced program.
//!
//! It exports ROCr's tool entry points and roctx's functions, and nothing else. Until one of them is
//! called, it has made no thread and no file.

mod guard;
mod host;
mod hsa;
mod latest;
mod lifecycle;
mod local;
mod markers;
mod roctx;
mod session;
mod settings;
