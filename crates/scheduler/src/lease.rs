//! Which of several RMs may act. Each goes by its own steady clock, so no two clocks need agree.
//!
//! The leader counts up a beat in the database. It acts only for `VALID` after sending a beat that was confirmed, and a
//! standby takes over only if the beat has stood still for longer than that. So two never act at once.

use mr_core::Millis;

/// How often the leader beats, and a standby looks.
pub const INTERVAL: Millis = 200;
const VALID: Millis = 1000;
/// If the leader's connection has ended, it has probably exited.
const WAIT_FOR_GONE: Millis = 1200;
/// After this a leader that is only slow is replaced too, and one that cannot beat stands down.
const WAIT_FOR_SILENT: Millis = 8000;

/// The leader's side: when it sent the last beat that was confirmed.
#[derive(Clone, Copy, Debug)]
pub struct Lease(pub Millis);

impl Lease {
    pub fn may_act(self, now: Millis) -> bool {
        now < self.0 + VALID
    }

    pub fn stands_down_at(self) -> Millis {
        self.0 + WAIT_FOR_SILENT
    }
}

/// What the database knows of the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Connected,
    Gone,
    /// There has been none, or it has said that it acts no more.
    Nobody,
}

/// A standby's side. Make a new one for each connection, since a database that has crashed may count the same beats again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch(Option<(u64, Millis)>);

impl Watch {
    /// For an answer that has just come. To take over, change the beat if it is still this one.
    pub fn may_take_over(&mut self, beat: u64, holder: Holder, now: Millis) -> bool {
        let (_, since) = *self.0.insert(self.0.filter(|(last, _)| *last == beat).unwrap_or((beat, now)));
        match holder {
            Holder::Nobody => true,
            Holder::Gone => now - since >= WAIT_FOR_GONE,
            Holder::Connected => now - since >= WAIT_FOR_SILENT,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_waits_until_the_leader_may_no_longer_act() {
        for (holder, wait) in [(Holder::Gone, 1200), (Holder::Connected, 8000)] {
            let mut watch = Watch::default();
            let looks = [(1, 0), (2, 9000), (2, 8999 + wait), (2, 9000 + wait)];
            assert_eq!(
                looks.map(|(beat, now)| watch.may_take_over(beat, holder, now)),
                [false, false, false, true]
            );
            assert!(!Lease(9000).may_act(9000 + wait));
        }
    }
}
