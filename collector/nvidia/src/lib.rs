//! What the collector and the command line both know of NVIDIA's libraries: where they are, which releases
//! are faulty, and what their errors mean. Nothing here loads one.

pub mod errors;
pub mod release;
pub mod search;
