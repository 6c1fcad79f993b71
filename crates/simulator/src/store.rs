//! What the RM keeps on disk, which is all that it has after a restart.

use std::collections::{BTreeMap, BTreeSet};

use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_job::master::Journal;
use mr_proto::{EntryBatch, entry};
use mr_scheduler::{FinalState, RestoredJob, Stored, StoredNode};

#[derive(Default)]
pub struct Store {
    pub nodes: BTreeMap<NodeId, StoredNode>,
    pub drained: BTreeSet<NodeId>,
    /// Those that have not ended.
    pub jobs: BTreeMap<JobId, RestoredJob>,
    /// Every AM's entries as they came, of which only the records are kept. A crash may lose any tail past `synced`.
    entries: Vec<(ContainerId, Option<Vec<u8>>)>,
    counts: BTreeMap<ContainerId, u64>,
    synced: usize,
}

impl Store {
    pub fn apply(&mut self, stored: Stored) {
        match stored {
            Stored::Node(id, node) => _ = self.nodes.insert(id, node),
            Stored::NodeGone(id) => _ = self.nodes.remove(&id),
            Stored::Drain(id, true) => _ = self.drained.insert(id),
            Stored::Drain(id, false) => _ = self.drained.remove(&id),
            Stored::JobNode(job, node) => self.job(job).nodes.push(node),
            Stored::Job(job, stored) => {
                let old = std::mem::replace(&mut self.job(job).stored, stored.clone());
                if (old.masters_launched, old.verdict) != (stored.masters_launched, stored.verdict) {
                    self.sync();
                }
            }
        }
    }

    fn job(&mut self, job: JobId) -> &mut RestoredJob {
        self.jobs.get_mut(&job).expect("nothing is stored of a job that has ended")
    }

    /// Whether the job has ended, or has given this AM up.
    pub fn has_replaced(&self, master: ContainerId) -> bool {
        self.jobs.get(&master.job).is_none_or(|RestoredJob { stored, .. }| {
            stored.masters_launched != master.master_attempt || stored.master_node.is_none()
        })
    }

    pub fn has_verdict(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_none_or(|job| job.stored.verdict.is_some())
    }

    pub fn verdict(&self, job: JobId) -> Option<FinalState> {
        Some(self.jobs.get(&job)?.stored.verdict.as_ref()?.state)
    }

    pub fn entries_of(&self, master: ContainerId) -> u64 {
        self.counts.get(&master).copied().unwrap_or(0)
    }

    pub fn append(&mut self, master: ContainerId, EntryBatch { first, entries }: EntryBatch) {
        let known = self.entries_of(master).checked_sub(first).expect("an AM's entries have no gap");
        for entry in entries.into_iter().skip(known as usize) {
            self.entries.push((
                master,
                if let Some(entry::Entry::Record(bytes)) = entry.entry { Some(bytes) } else { None },
            ));
            *self.counts.entry(master).or_default() += 1;
        }
    }

    pub fn journal(&self, job: JobId) -> Journal {
        let (records, mut journal) =
            (self.entries.iter().filter(|(author, _)| author.job == job), Journal::default());
        records
            .flat_map(|(_, record)| record)
            .for_each(|record| journal.read(record).expect("an AM wrote it"));
        journal
    }

    pub fn sync(&mut self) {
        self.synced = self.entries.len();
    }

    /// True if an entry was lost.
    pub fn crash(&mut self, rng: &mut fastrand::Rng) -> bool {
        let before = self.entries.len();
        for (author, _) in self.entries.drain(rng.usize(self.synced..=before)..) {
            self.counts.entry(author).and_modify(|count| *count -= 1);
        }
        self.sync();
        self.synced < before
    }
}
