//! Which user each job runs as: the NM's own, that of `--run-as`, or with `--run-as-range` one of its own.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use mr_core::allocation::UserIds;
use mr_core::ids::JobId;

use crate::task_user::TaskUser;

/// Lower ids are the system's.
const MIN_ID: u32 = 1000;
const MAX_ID: u32 = i32::MAX as u32;

pub struct TaskUsers {
    shared: Option<TaskUser>,
    pub ids: Option<UserIds>,
    /// The job on this node that has each of those ids.
    holders: HashMap<u32, JobId>,
}

pub fn parse_range(typed: &str) -> Result<UserIds> {
    let id = |text: &str| text.trim().parse::<u32>().ok().filter(|id| (MIN_ID..=MAX_ID).contains(id));
    let range = typed.split_once('-').and_then(|(first, last)| id(first).zip(id(last)));
    let (first, last) = range.filter(|(first, last)| first < last).with_context(|| {
        format!("write two ids from {MIN_ID} to {MAX_ID}, the lower one first, such as 20000-29999")
    })?;
    Ok(UserIds { first, count: last - first + 1 })
}

impl TaskUsers {
    pub fn find(name: Option<&str>, ids: Option<UserIds>) -> Result<Self> {
        let flag = if name.is_some() { "--run-as" } else { "--run-as-range" };
        ensure!(
            name.is_none() && ids.is_none() || rustix::process::geteuid().is_root(),
            "{flag} works only for an mr-nm that starts as root"
        );
        ids.map_or(Ok(()), check_unused)?;
        Ok(Self { shared: name.map(TaskUser::find).transpose()?, ids, holders: HashMap::new() })
    }

    /// Gives the job its id, or else tells why it would not be closed off here, whatever the RM believes.
    pub fn claim(&mut self, job: JobId, user_number: u32, is_restricted: bool) -> Option<String> {
        let Some(ids) = self.ids else {
            return is_restricted
                .then(|| "the node has no --run-as-range, which a named user's job needs".into());
        };
        let holder = *self.holders.entry(ids.of_job(user_number)).or_insert(job);
        (holder != job).then(|| {
            format!("{holder} has the same user id on this node\nhint: give mr-nm a larger --run-as-range")
        })
    }

    pub fn release(&mut self, job: JobId) {
        self.holders.retain(|_, holder| *holder != job);
    }

    pub fn of_job(&self, user_number: u32) -> Option<TaskUser> {
        self.with_id(|ids| ids.of_job(user_number))
    }

    /// One with the rights that every job has.
    pub fn typical(&self) -> Option<TaskUser> {
        self.with_id(UserIds::last)
    }

    fn with_id(&self, pick: impl FnOnce(UserIds) -> u32) -> Option<TaskUser> {
        self.ids.map(|ids| TaskUser::of_job(pick(ids), self.shared.as_ref())).or_else(|| self.shared.clone())
    }
}

/// A job would have the rights of that user or group. Those of a directory service are not listed, and so not checked.
fn check_unused(ids: UserIds) -> Result<()> {
    for file in ["/etc/passwd", "/etc/group"] {
        for line in String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).lines() {
            let [name, _, id, ..] = line.split(':').collect::<Vec<_>>()[..] else { continue };
            ensure!(
                !id.parse().is_ok_and(|id| (ids.first..=ids.last()).contains(&id)),
                "--run-as-range {ids} has the id {id}, which is that of {name:?} in {file}\nhint: choose a range that nothing uses"
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_one_jobs_until_that_leaves_the_node() {
        let [first, second] = [1, 2].map(|number| JobId { cluster: 1, number });
        let mut users = TaskUsers { shared: None, ids: None, holders: HashMap::new() };
        assert_eq!(users.claim(first, 0, false), None);
        assert!(users.claim(first, 0, true).unwrap().contains("no --run-as-range"));

        users.ids = parse_range("20000-20002").ok();
        assert_eq!([users.claim(first, 0, true), users.claim(first, 0, true)], [None, None]);
        assert!(users.claim(second, 2, true).unwrap().contains("has the same user id"));
        users.release(first);
        assert_eq!(users.claim(second, 2, true), None);
    }

    #[test]
    fn a_range_has_two_ids_or_more_and_none_of_the_system() {
        let ids = parse_range(" 20000 - 20002").unwrap();
        assert_eq!(
            ([0, 1, 2].map(|number| ids.of_job(number)), ids.last()),
            ([20_000, 20_001, 20_000], 20_002)
        );
        for typed in ["0-2000", "20000", "20000-20000", "30000-20000", "20000-4294967295", "a-b"] {
            assert!(parse_range(typed).is_err(), "{typed}");
        }
    }
}
