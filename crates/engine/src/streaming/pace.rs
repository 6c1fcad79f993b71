//! Most scripts read and write 4 or 8 KiB at a time. To be woken for each costs them and us a switch of
//! processes, so their pipes are left to fill for a moment instead.

use std::time::Duration;

/// Too short for all but the fastest commands to fill or empty a wide pipe.
const PAUSE: Duration = Duration::from_micros(700);
/// A wake that moves less than this was not worth it.
const WORTHWHILE_BYTES: usize = 32 << 10;
/// A command that has moved less than this in all is never kept waiting.
const WARM_UP_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Pace {
    pub has_wide_pipes: bool,
    earlier_bytes: usize,
    latest_bytes: usize,
}

impl Pace {
    pub fn count(&mut self, bytes: usize) {
        self.latest_bytes += bytes;
    }

    /// To be asked before each wait for the pipes.
    pub fn pause(&mut self) -> Option<Duration> {
        let latest = std::mem::take(&mut self.latest_bytes);
        self.earlier_bytes += latest;
        let is_trickle = (1..WORTHWHILE_BYTES).contains(&latest) && self.earlier_bytes >= WARM_UP_BYTES;
        (self.has_wide_pipes && is_trickle).then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trickle_through_wide_pipes_is_paused_and_only_after_a_while() {
        let pauses = |has_wide_pipes| {
            let mut pace = Pace { has_wide_pipes, ..Pace::default() };
            [4096, WARM_UP_BYTES, 4096, 0, WORTHWHILE_BYTES].map(|bytes| {
                pace.count(bytes);
                pace.pause().is_some()
            })
        };
        assert_eq!([pauses(true), pauses(false)], [[false, false, true, false, false], [false; 5]]);
    }
}
