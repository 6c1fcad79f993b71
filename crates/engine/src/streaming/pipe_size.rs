//! How wide a command's pipes are made. All pipes of a user share a quota of 64 MiB, and past it every new
//! one, in any program, gets 8 KiB.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) const MAX_PIPE_BYTES: usize = 512 << 10;
const USUAL_PIPE_BYTES: usize = 64 << 10;
/// For the input of all commands, and as much for their output.
const SHARED_BYTES: usize = 8 << 20;

static COMMANDS: AtomicUsize = AtomicUsize::new(0);
/// A node runs about as many containers, which cannot count each other.
static CORES: LazyLock<usize> = LazyLock::new(mr_os::process::cores);

/// One running command's part of the quota. None leaves its pipes as they are.
pub(super) struct PipeSize(pub Option<usize>);

impl PipeSize {
    pub fn claim() -> Self {
        Self(among((COMMANDS.fetch_add(1, Relaxed) + 1).max(*CORES)))
    }
}

impl Drop for PipeSize {
    fn drop(&mut self) {
        COMMANDS.fetch_sub(1, Relaxed);
    }
}

fn among(commands: usize) -> Option<usize> {
    Some(MAX_PIPE_BYTES.min(SHARED_BYTES / commands.next_power_of_two()))
        .filter(|bytes| *bytes > USUAL_PIPE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_many_commands_run_they_widen_their_pipes_to_half_the_quota_at_most() {
        assert_eq!([16, 17, 65].map(among), [Some(512 << 10), Some(256 << 10), None]);
        assert_eq!(2 * (1..4096).filter_map(among).sum::<usize>(), 32 << 20);
    }
}
