//! The format of a dataset: its [`tables`], how they are [encoded](encode) and laid out in a [`dataset`] of Parquet
//! files and [journals](journal), the [`snapshot`] that finds each row once, and the [`reader`].
//!
//! There is no vendor code here and no option. Its only text for people is that of its errors.

pub mod batch;
pub mod bulk;
pub mod clock;
mod columns;
pub mod counter_totals;
pub mod dataset;
pub mod definitions;
mod deltas;
mod dictionary;
pub mod encode;
pub mod error;
pub mod file_name;
pub mod files;
pub mod fragment;
pub mod index;
pub mod journal;
pub mod kernel_class;
pub mod loss;
pub mod members;
pub mod merge;
pub mod names;
mod pages;
pub mod process;
pub mod reader;
pub mod region;
pub mod schema;
pub mod secrets;
pub mod shaped;
pub mod snapshot;
pub mod splice;
pub mod step_range;
pub mod tables;
pub mod text;
pub mod version;

pub use gprofcollect_pool as pool;
