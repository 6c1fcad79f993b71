//! One task: read, map, combine, sort, spill, merge, reduce, write. Internal: only `mr-sdk` is a public API.
//!
//! A job's driver calls [`plan`], [`run_map`] and [`run_reduce`]. They call back into the job's [`Logic`].

mod bad_records;
mod block_codec;
mod child;
mod codec;
mod collect;
mod combine;
mod context;
mod control;
mod errors;
mod fold;
#[cfg(test)]
mod fuzzing;
mod hadoop_blocks;
mod input;
mod java;
mod key_ranges;
mod limits;
mod load;
mod logic;
mod memory;
mod merge;
mod output;
mod part;
mod plan;
mod record;
mod repeats;
pub mod scan;
mod segment;
mod silence;
mod sort;
mod standalone;
mod stderr;
mod streaming;
mod survey;
mod task;
mod variables;
mod worker;
mod writable;

pub use bad_records::Place;
pub use combine::Combining;
pub use context::{Context, Task};
pub use control::Control;
pub use errors::{catch_panic, is_failure_to_write, permanent};
pub use fold::FoldTable;
pub use input::{ALL_RECORDS, Block, Format, Input, decompress};
pub use java::{FileService, Jvms, keep_jvms_in};
pub use logic::{CommitStep, Logic, MapOutput, Resolve, WholeTasks, hash_partition, is_in_total_order};
pub use memory::{free_spare_buffers, huge_vec};
pub use merge::Groups;
pub use output::Form;
pub use part::Part;
pub use plan::{check_formats, digest_of, plan};
pub use record::Sink;
pub use scan::lines;
pub use segment::SegmentData;
pub use sort::Sorted;
pub use standalone::Standalone;
pub use streaming::{CommandLine, Keys, Script, Streaming, is_below, refuse_key_fields};
pub use survey::Survey;
pub use task::{Segment, run_committer, run_map, run_reduce};
pub use variables::set_by_properties;
pub use worker::Workers;
