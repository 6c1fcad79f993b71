//! Write MapReduce jobs for `mr` in Rust. One program runs on a laptop, in an uber AM and across a cluster.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     mr::Job::new("wordcount").map(words).combine(sum).reduce(sum).run()
//! }
//!
//! fn words(line: &str, out: &mut mr::Output<str, u64>) -> mr::Result<()> {
//!     line.split_whitespace().try_for_each(|word| out.emit(word, &1))
//! }
//!
//! fn sum(word: &str, counts: mr::Values<'_, u64>, out: &mut mr::Output<str, u64>) -> mr::Result<()> {
//!     out.emit(word, &counts.sum())
//! }
//! ```
//!
//! `cargo run -- -i in -o out` runs it here, and `--rm host:8032` on a cluster. Start at [`Job`].
#![deny(missing_docs)]

#[cfg(doctest)]
#[doc = include_str!("../../../docs/sdk.md")]
mod tutorial {}

mod any_job;
mod combiner;
mod command_line;
mod driver;
mod job;
mod key;
mod logic;
mod mapping;
mod output;
mod program;
mod record;
mod reducing;
mod task;
mod testing;
mod value;
mod values;
mod words;
mod writing;

pub use any_job::AnyJob;
pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use driver::{Driver, JobRun, Outcome};
pub use job::{Job, Start};
pub use key::Key;
pub use mapping::{Mapped, Mapper};
pub use mr_engine::{Block, Format, permanent};
pub use output::Output;
pub use program::Program;
pub use record::Record;
pub use reducing::{Reduced, Reducer, Stage};
pub use task::Task;
pub use testing::Test;
pub use value::{Number, Value};
pub use values::{SortedValues, Values};
pub use words::for_each_word;
