//! What is done with traces afterwards: [`import`] makes datasets of other profilers' files, [`report`] answers
//! questions about any dataset, [`export`] writes other tools' files, and [`views`] prepares DuckDB. None of it is in
//! the preload library.

pub mod export;
pub mod health;
pub mod import;
pub mod report;
mod scan;
pub mod scope;
pub mod views;
