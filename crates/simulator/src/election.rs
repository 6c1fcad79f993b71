//! Two RMs around the real rules of the lease, and the row in their database. `World::rm` is the one that has last won.

use mr_core::Millis;
use mr_scheduler::lease::{Holder, INTERVAL, Lease, Watch};

use crate::Seen;
use crate::event::{Call, Event, Fault, Process, Reply};
use crate::processes::{Candidate, Election, Role};
use crate::scenario::{chance, pick};
use crate::world::World;

const MAX_LATENCY: Millis = 20;

impl World {
    fn election(&mut self) -> &mut Election {
        self.election.as_mut().expect("there are two RMs")
    }

    fn candidate(&mut self, number: usize) -> &mut Candidate {
        &mut self.election().rms[number]
    }

    /// Makes its next call after `pause`.
    fn call_database(&mut self, number: usize, call: Call, pause: Millis) {
        let (connection, sent) = (self.candidate(number).connection, self.now + pause);
        let arrival = sent + self.rng.u64(..=MAX_LATENCY);
        self.at(arrival, Event::Call(number, connection, call, sent));
    }

    /// What is on its way on the old connection is lost.
    fn reconnect_database(&mut self, number: usize) {
        let rm = self.candidate(number);
        rm.connection += 1;
        match &mut rm.role {
            Role::Down => {}
            Role::Leader(epoch, _) => {
                let call = Call::Beat(*epoch);
                self.call_database(number, call, INTERVAL)
            }
            Role::Standby(watch) => {
                *watch = Watch::default();
                self.call_database(number, Call::Look, INTERVAL)
            }
        }
    }

    pub fn start_candidates(&mut self) {
        for number in 0..2 {
            if let Role::Down = self.candidate(number).role {
                self.stand_by(number);
            }
        }
    }

    fn stand_by(&mut self, number: usize) {
        self.candidate(number).role = Role::Standby(Watch::default());
        self.reconnect_database(number);
    }

    pub fn crash_leader(&mut self) {
        if let Some(number) = self.election().leader {
            (self.candidate(number).role, self.candidate(number).frozen_until) = (Role::Down, 0);
            self.reconnect_database(number);
        }
    }

    pub fn answer_call(&mut self, number: usize, connection: u32, call: Call, sent: Millis) {
        let now = self.now;
        let election = self.election();
        if election.rms[number].connection != connection {
            return;
        } else if now < election.rms[number].cut_until {
            // Nothing gets through, and the database does not see the connection end.
            let until = election.rms[number].cut_until;
            return self.at(until, Event::Call(number, connection, call, sent));
        } else if now < election.database_back {
            return self.reconnect_database(number);
        }
        let holder = match election.session {
            None => Holder::Nobody,
            Some((leader, connection)) if election.rms[leader].connection == connection => Holder::Connected,
            Some(_) => Holder::Gone,
        };
        let reply = match call {
            Call::Look => Reply::Saw(election.beat, holder),
            Call::TakeOver(beat) if beat == election.beat => {
                election.epoch += 1;
                Reply::Leads(election.epoch, sent)
            }
            Call::Beat(epoch) if epoch == election.epoch => Reply::Leads(epoch, sent),
            Call::TakeOver(_) | Call::Beat(_) => Reply::Refused,
        };
        if let Reply::Leads(..) = reply {
            (election.beat, election.session) = (election.beat + 1, Some((number, connection)));
        }
        self.within(MAX_LATENCY, Event::Reply(number, connection, reply));
    }

    pub fn hear_reply(&mut self, number: usize, connection: u32, reply: Reply) {
        let now = self.now;
        let rm = self.candidate(number);
        if rm.connection != connection {
            return;
        } else if now < rm.frozen_until {
            let until = rm.frozen_until;
            return self.at(until, Event::Reply(number, connection, reply));
        }
        match (&mut rm.role, reply) {
            (Role::Standby(watch), Reply::Saw(beat, holder)) => {
                match watch.may_take_over(beat, holder, now) {
                    true => self.call_database(number, Call::TakeOver(beat), 0),
                    false => self.call_database(number, Call::Look, INTERVAL),
                }
            }
            (role, Reply::Leads(epoch, sent)) => {
                let is_new =
                    matches!(std::mem::replace(role, Role::Leader(epoch, Lease(sent))), Role::Standby(_));
                // First, since it may die as it restores, and the call with it.
                self.call_database(number, Call::Beat(epoch), INTERVAL);
                // A standby that froze as it won may wake to find that another has won since.
                if is_new && epoch == self.election().epoch {
                    self.trace(format_args!("RM {number} leads"));
                    self.tally.count(Seen::Takeovers);
                    self.stop_rm();
                    self.election().leader = Some(number);
                    self.restore_rm();
                }
            }
            (Role::Leader(..), _) => self.stand_down(number),
            _ => self.call_database(number, Call::Look, INTERVAL),
        }
        self.follow_lease();
    }

    fn stand_down(&mut self, number: usize) {
        self.tally.count(Seen::LeadersStandingDown);
        if self.election().leader == Some(number) {
            self.stop_rm();
        }
        self.stand_by(number);
    }

    /// Called whenever time has passed. A leader that may not act is as good as frozen.
    pub fn follow_lease(&mut self) {
        let (now, mut acts) = (self.now, false);
        for number in 0..2 {
            let Some(election) = &self.election else { return };
            let Candidate { role: Role::Leader(epoch, lease), frozen_until, .. } = election.rms[number]
            else {
                continue;
            };
            assert!(
                !lease.may_act(now) || epoch == election.epoch,
                "RM {number} may act, though it has been replaced"
            );
            acts |= lease.may_act(now) && now >= frozen_until;
            if now >= lease.stands_down_at().max(frozen_until) {
                self.stand_down(number);
            }
        }
        if self.rm.is_up && !acts {
            self.frozen.insert(Process::Rm);
        } else if self.frozen.contains(&Process::Rm) {
            self.wake(&Process::Rm);
        }
    }

    pub fn disturb_election(&mut self, fault: Fault, longest: Millis) {
        let (until, number) = (self.now + self.rng.u64(..=longest), self.rng.usize(..2));
        match fault {
            Fault::FreezeRm => {
                self.tally.count(Seen::RmFreezes);
                self.candidate(number).frozen_until = until;
            }
            Fault::CutRmFromDatabase => {
                self.tally.count(Seen::RmsCutFromDatabase);
                self.candidate(number).cut_until = until;
                if self.rng.bool() {
                    self.reconnect_database(number);
                }
            }
            _ => {
                self.tally.count(Seen::DatabaseRestarts);
                let lost = pick(&mut self.rng, &[0, 0, 3]);
                let election = self.election();
                (election.database_back, election.beat) = (until, election.beat.saturating_sub(lost));
                (0..2).for_each(|number| self.reconnect_database(number));
                // A crash has lost commits, and the leader finds that out.
                if let Some(leader) = self.election().leader.filter(|_| lost > 0)
                    && chance(&mut self.rng, 50)
                {
                    self.stand_down(leader);
                }
            }
        }
    }

    pub fn heal_election(&mut self) {
        self.election().database_back = 0;
        for number in 0..2 {
            (self.candidate(number).frozen_until, self.candidate(number).cut_until) = (0, 0);
            self.reconnect_database(number);
        }
    }

    /// The first leads from the start.
    pub fn begin_election(&mut self) {
        let rm = |role| Candidate { role, connection: 0, frozen_until: 0, cut_until: 0 };
        let rms = [Role::Leader(1, Lease(0)), Role::Standby(Watch::default())].map(rm);
        self.election = Some(Election {
            rms,
            leader: Some(0),
            epoch: 1,
            beat: 0,
            session: Some((0, 1)),
            database_back: 0,
        });
        (0..2).for_each(|number| self.reconnect_database(number));
    }
}
