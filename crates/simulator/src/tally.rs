//! How often the interesting things happened.

use std::fmt::{self, Display, Formatter};
use std::ops::{AddAssign, Index};

macro_rules! seen {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Seen { $($name),* }

        impl Seen {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

seen! {
    Runs, Steps, SettledComparisons,
    JobsSucceeded, JobsFailed, JobsKilled, JobsRefused, UberJobs, AmsQueuedAgain,
    Attempts, SlotsReused, SlotsAskedBack, RampUps, RampDowns, Preemptions, Speculations, Blacklistings,
    NodesAvoided, LocalMaps,
    TaskFailures, TaskHangs, ToleratedFailures, MapOutputsLost, FinishedReducesRunAgain,
    NodesLost, NodesLeft, Breaks, MessagesDropped, MessagesRepeated,
    AmCrashes, AmPartitions, RmCrashes, RmCrashesBetweenActions, Blackouts, AimedFaults,
    NodeFreezes, AmFreezes, RmFreezes, FreezesPastExpiry, NodesUnhealthy, NodesWellAgain, Drains, Undrains,
    JournalTailsLost, TasksRecovered, FoldersTakenOver, CommitsResumed, CleanUpsResumed,
    PublishersFenced, PublishingFailures, AmsDismissed, AttemptsOutlivingTheRm,
    PreemptionsForQueues, NodesResting, Takeovers, LeadersStandingDown, RmsCutFromDatabase, DatabaseRestarts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally([u64; Seen::ALL.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; Seen::ALL.len()])
    }
}

impl Tally {
    pub(crate) fn count(&mut self, seen: Seen) {
        self.0[seen as usize] += 1;
    }
}

impl Index<Seen> for Tally {
    type Output = u64;

    fn index(&self, seen: Seen) -> &u64 {
        &self.0[seen as usize]
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Seen::ALL.iter().try_for_each(|seen| writeln!(f, "{:>12}  {seen:?}", self[*seen]))
    }
}
