//! Files, wherever they live. Every call here may block. Internal: only `mr-sdk` is a public API.
//!
//! A [`FileSystem`] knows a few operations. Globs, walks, copies, a job's input and its output are written once, on those.

mod commit;
mod delays;
mod file_system;
mod gathering;
mod glob;
mod hdfs;
mod homes;
mod input;
mod input_file;
mod local;
mod manifest;
mod mount;
mod occupant;
mod origins;
mod output;
mod renaming;
mod runtime;
mod s3;
mod staging;
pub mod store;
mod store_folder;
mod tree;
mod update;
pub mod uploads;

pub use commit::{Commit, FAILURES};
pub use delays::{report_delay, report_delays_to, take_delay};
pub use file_system::{
    Block, Details, Entry, FileSystem, Keep, Kind, MAX_DEPTH, Quota, Writer, is_hidden, join,
};
pub use gathering::Gathering;
pub use glob::{Glob, glob};
pub use hdfs::hdfs_user;
pub use homes::homes_of;
pub use input::{Listing, list};
pub use input_file::{as_input, check_unchanged, open};
pub use local::Local;
pub use manifest::{MANIFEST, Manifest, UnitRecord};
pub use mount::mount;
pub use occupant::{contents_of, read_manifest};
pub use origins::{ORIGINS, Origin, describe_origins, origins};
pub use output::{Contents, SUCCESS, may_replace, replace_only_before};
pub use staging::{
    StagedFile, Staging, check_output, holds_only_output, look_at_output, replace_only_current,
};
pub use tree::{copy, make_folder, walk};
