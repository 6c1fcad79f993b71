//! The vocabulary that every other `mr` crate shares. Internal: only `mr-sdk` is a public API.

pub mod allocation;
pub mod client_view;
pub mod container_env;
pub mod counters;
pub mod diagnostic;
pub mod events;
pub mod ids;
pub mod job;
pub mod layout;
pub mod location;
pub mod map_output;
pub mod properties;
pub mod resources;
pub mod resume;
pub mod schema;
pub mod task;
pub mod text;

/// Milliseconds since the Unix epoch. State machines take it as an argument and never read a clock.
pub type Millis = u64;

/// The release that all four binaries must share.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
