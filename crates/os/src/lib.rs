//! What `mr` asks of the operating system. Whatever only Linux offers is here, with what stands in for it elsewhere.
//! Internal: only `mr-sdk` is a public API.

pub mod capped_log;
pub mod files;
pub mod hints;
pub mod limits;
pub mod mark;
pub mod meter;
pub mod modes;
pub mod node_variables;
pub mod output;
pub mod process;
pub mod process_tree;
pub mod removal;
pub mod sibling;
pub mod signals;
pub mod stop;
pub mod usage;
