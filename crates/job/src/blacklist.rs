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
    all: u32,
    /// Of a task that had failed there before. On a node that can run other tasks, these are the task's own fault.
    repeats: u32,
    tasks: BTreeSet<TaskId>,
}

impl Blacklist {
    /// `task` is None for a failure that cannot be a task's own.
    pub fn count_failure(&mut self, node: &NodeId, task: Option<TaskId>) {
        let failures = self.nodes.entry(node.clone()).or_default();
        failures.all += 1;
        failures.repeats += u32::from(task.is_some_and(|task| !failures.tasks.insert(task)));
    }

    pub fn count_success(&mut self, node: &NodeId) {
        self.proven.insert(node.clone());
    }

    /// When many nodes are listed, the fault is more likely the job's, so none is avoided. Unlike in
    /// Hadoop, one node is never many, unless it is the only one.
    pub fn avoided(&self, rules: Rules, nodes: u32) -> Vec<NodeId> {
        let count = |node, failures: &Failures| {
            failures.all - if self.proven.contains(node) { failures.repeats } else { 0 }
        };
        let listed =
            self.nodes.iter().filter(|(node, failures)| count(*node, failures) >= rules.max_failures);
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
            (0..*count).for_each(|_| list.count_failure(&NodeId::new(&number.to_string()), None));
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
    fn one_tasks_retries_list_only_a_node_on_which_nothing_has_succeeded() {
        let (rules, node, mut list) =
            (Rules::new(&Properties::default()).unwrap(), NodeId::new("a"), Blacklist::default());
        (0..5).for_each(|_| list.count_failure(&node, Some(TaskId::map(0))));
        assert_eq!(list.avoided(rules, 2).len(), 1);
        list.count_success(&node);
        list.count_failure(&node, Some(TaskId::map(1)));
        assert_eq!(list.avoided(rules, 2), []);
        list.count_failure(&node, None);
        assert_eq!(list.avoided(rules, 2), [node]);
    }
}
