//! What is done with traces afterwards: [`import`] makes datasets of other profilers' files, and [`report`] answers
//! questions about any dataset. None of it is in the preload library.

pub mod import;
pub mod report;
