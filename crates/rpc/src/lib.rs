//! What every `mr` process needs in order to talk to the others. Internal: only `mr-sdk` is a public API.

pub mod address;
pub mod auth;
pub mod channel;
pub mod entries;
pub mod flags;
pub mod health;
pub mod heartbeat;
mod incoming;
pub mod link;
mod liveness;
pub mod logging;
mod peers;
pub mod program;
pub mod replies;
pub mod server;
pub mod sharing;
mod status;
pub mod tls;
pub mod token;
pub mod tunnel;

use std::time::Duration;

/// Ticks every `period`, the first time after one. It makes up for none that it missed.
pub fn ticks(period: Duration) -> tokio::time::Interval {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks
}

/// The largest message that any process accepts.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How much of a file, log or segment goes in one message.
pub const CHUNK_BYTES: usize = 256 << 10;
/// How often NMs and AMs tell the RM that they live.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// Streams' own windows bound the memory. This one only sets how many small frames the HTTP/2 library lets wait for a
/// slow reader before it drops the connection, which 3,000 tiny files or logs would otherwise reach.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// HTTP/2's default of 16 KiB makes the shuffle pay for a system call every few records.
const FRAME_BYTES: u32 = 1 << 20;
