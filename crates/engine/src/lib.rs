//! One task: read, map, combine, sort, spill, merge, reduce, write. Internal: only `mr-sdk` is a public API.
//!
//! A job's driver calls [`plan`], [`run_map`] and [`run_reduce`]. They call back into the job's [`Logic`].

mod collect;
mod combine;
mod control;
mod encoder;
mod fold;
#[cfg(test)]
mod fuzzing;
mod input;
mod limits;
mod logic;
mod memory;
mod merge;
mod panics;
mod part;
mod plan;
mod record;
mod repeats;
mod run;
mod scales;
pub mod scan;
mod silence;
mod sort;
mod standalone;
mod streaming;
mod task;

pub use combine::Combining;
pub use control::Control;
pub use encoder::check_output_codec;
pub use fold::FoldTable;
pub use input::window::{ALL_RECORDS, FoundRecord, Survey};
pub use input::{Block, Input, decompress, lines};
pub use logic::{Format, Logic, MapOutput, Resolve, Sink, hash_partition};
pub use memory::free_spare_buffers;
pub use merge::Groups;
pub use panics::catch_panic;
pub use part::Part;
pub use plan::plan;
pub use run::SegmentData;
pub use sort::Sorted;
pub use standalone::Standalone;
pub use streaming::{CommandLine, Keys, Script, Streaming, is_below, refuse_key_fields, set_by_properties};
pub use task::{Context, Segment, Task, permanent, run_map, run_reduce};
