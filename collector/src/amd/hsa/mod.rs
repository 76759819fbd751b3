//! The HSA backend: a tool that ROCr loads, which times each kernel by giving its packet a signal, in the program's
//! own queue.
//!
//! `attach` makes the `tracer` and installs the `hooks`, which are the C entry points. A packet goes through its queue's
//! `submitter`, and is ended by `queue` or, if it has a signal of its own, by `watch`.

pub mod attach;
pub mod backend;
mod barriers;
mod code;
mod copies;
mod hooks;
mod image;
mod memory;
mod queue;
mod signal_ring;
mod submitter;
pub mod tracer;
mod watch;
