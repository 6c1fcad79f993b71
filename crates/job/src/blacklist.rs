//! The nodes on which a job's attempts keep failing.

use std::collections::{BTreeMap, BTreeSet};

use mr_core::ids::{NodeId, TaskId};
use mr_core::properties::{self as keys, Properties};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    max_failures: u32,
    ignore_percent: Option<u64>,
}

impl Rules {
    pub fn new(settings: &Properties) -> Option<Self> {
        settings.get(&keys::BLACKLISTING).then(|| Self {
            max_failures: settings.get(&keys::MAX_FAILURES_PER_NODE),
            ignore_percent: settings.get(&keys::BLACKLIST_IGNORE_PERCENT).try_into().ok(),
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Blacklist {
    nodes: BTreeMap<NodeId, Failures>,
    /// Those on which an attempt has succeeded.
    proven: BTreeSet<NodeId>,
}

#[derive(Debug, Default)]
struct Failures {
    count: u32,
    tasks: BTreeSet<TaskId>,
}

impl Blacklist {
    /// For a failure that cannot be a task's own.
    pub fn count_failure(&mut self, node: &NodeId) {
        self.nodes.entry(node.clone()).or_default().count += 1;
    }

    /// A task that fails again is itself at fault if the node has run others, or `runs_others` now.
    pub fn count_failure_of(&mut self, task: TaskId, node: &NodeId, runs_others: bool) {
        let failures = self.nodes.entry(node.clone()).or_default();
        failures.count +=
            u32::from(failures.tasks.insert(task) || !(runs_others || self.proven.contains(node)));
    }

    pub fn count_success(&mut self, node: &NodeId) {
        self.proven.insert(node.clone());
    }

    /// When many nodes are listed, the fault is more likely the job's, so none is avoided. Unlike in
    /// Hadoop, one node is never many, unless it is the only one.
    pub fn avoided(&self, rules: Rules, nodes: u32) -> Vec<NodeId> {
        let listed = self.nodes.iter().filter(|(_, failures)| failures.count >= rules.max_failures);
        let listed: Vec<_> = listed.map(|(node, _)| node.clone()).collect();
        let percent = 100 * listed.len() as u64 / u64::from(nodes.max(1));
        let are_many = listed.len() > 1 && rules.ignore_percent.is_some_and(|threshold| percent >= threshold);
        if are_many || nodes <= 1 { Vec::new() } else { listed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn avoided(failures: &[u32], nodes: u32) -> usize {
        let mut list = Blacklist::default();
        for (number, count) in failures.iter().enumerate() {
            (0..*count).for_each(|_| list.count_failure(&NodeId::new(&number.to_string())));
        }
        list.avoided(Rules::new(&Properties::default()).unwrap(), nodes).len()
    }

    #[test]
    fn a_node_is_avoided_at_its_third_failure_on_two_nodes_and_up() {
        assert_eq!([avoided(&[2], 2), avoided(&[3], 2), avoided(&[3], 1)], [0, 1, 0]);
    }

    #[test]
    fn the_list_is_ignored_once_it_holds_a_third_of_the_nodes() {
        assert_eq!([avoided(&[3, 3], 7), avoided(&[3, 3], 6)], [2, 0]);
    }

    #[test]
    fn one_tasks_retries_list_only_a_node_that_runs_nothing_else() {
        let is_listed = |tasks: [u32; 3], has_succeeded: bool, runs_others| {
            let (node, mut list) = (NodeId::new("a"), Blacklist::default());
            if has_succeeded {
                list.count_success(&node);
            }
            tasks.into_iter().for_each(|task| list.count_failure_of(TaskId::map(task), &node, runs_others));
            list.avoided(Rules::new(&Properties::default()).unwrap(), 2) == [node]
        };
        assert!(is_listed([0; 3], false, false) && is_listed([0, 1, 2], true, true));
        assert!(!is_listed([0; 3], true, false) && !is_listed([0; 3], false, true));
    }
}
