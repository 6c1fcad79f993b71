//! Which nodes have lately answered alike about the same folders. They have the same mounts, so a few can speak for all,
//! and a submission need not call every node of a large cluster.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use mr_core::Millis;
use mr_core::ids::NodeId;
use mr_proto::{Findings, ProbeRequest, decode_path};

/// How many of each group are asked. A cluster with no more nodes than this is always asked whole.
const ASKED: usize = 8;
const LIFETIME: Millis = 300_000;
const MAX_QUESTIONS: usize = 100;

#[derive(Default)]
pub struct AlikeNodes {
    /// The oldest comes first.
    questions: VecDeque<Question>,
    /// Moves on with each probe, so that every node has its turn.
    turn: usize,
}

struct Question {
    folders: u64,
    asked: Millis,
    /// What each node answered.
    groups: BTreeMap<NodeId, Group>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    id: u64,
    /// Its answer, if that had a "no". One node may have said so of a file's rights and another of a missing mount, so such a
    /// group speaks for all of its nodes only while it gives the same answer.
    refusal: Option<u64>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Files of one folder and device count as one, since a mount is what a node may lack.
fn folders_of(request: &ProbeRequest) -> u64 {
    let inputs =
        request.inputs.iter().map(|input| (&input.machine, input.device, decode_path(&input.path).parent()));
    let output = [&request.output, &request.marker].map(|path| decode_path(path).parent());
    hash((inputs.collect::<BTreeSet<_>>(), output))
}

fn group_of(found: &Findings) -> Group {
    let owners: Vec<_> = found.owners.iter().map(|owner| (owner.user, owner.group)).collect();
    let home = found.output_home.as_ref().map(|home| &home.path);
    let id = hash((&found.reads_input, found.sees_marker, found.writes_output, home, owners));
    let says_no = found.reads_input.contains(&false) || !found.sees_marker || !found.writes_output;
    Group { id, refusal: says_no.then_some(id) }
}

impl AlikeNodes {
    fn place(&mut self, request: &ProbeRequest, now: Millis) -> Option<usize> {
        self.questions.retain(|question| now - question.asked < LIFETIME);
        let folders = folders_of(request);
        self.questions.iter().position(|question| question.folders == folders)
    }

    /// Those of `nodes` that must be asked.
    pub fn pick(&mut self, request: &ProbeRequest, nodes: &[NodeId], now: Millis) -> Vec<NodeId> {
        let Some(place) = self.place(request, now) else { return nodes.into() };
        self.turn += ASKED;
        let (groups, mut picked) = (&self.questions[place].groups, BTreeMap::new());
        let in_turn = nodes.iter().cycle().skip(self.turn % nodes.len().max(1)).take(nodes.len());
        let is_needed = |node: &&NodeId| {
            groups.get(*node).is_none_or(|group| {
                *picked.entry(group).and_modify(|count| *count += 1).or_insert(1) <= ASKED
            })
        };
        in_turn.filter(is_needed).cloned().collect()
    }

    /// Takes what the picked nodes said, and tells whether that speaks for the others. If not, none will be left out next time.
    pub fn learn(&mut self, request: &ProbeRequest, answers: &[(NodeId, Findings)], now: Millis) -> bool {
        let answers = answers.iter().map(|(node, found)| (node.clone(), group_of(found)));
        let Some(place) = self.place(request, now) else {
            self.questions.drain(..(self.questions.len() + 1).saturating_sub(MAX_QUESTIONS));
            self.questions.push_back(Question {
                folders: folders_of(request),
                asked: now,
                groups: answers.collect(),
            });
            return true;
        };
        let groups = &mut self.questions[place].groups;
        let (known, new): (Vec<_>, Vec<_>) = answers.partition(|(node, _)| groups.contains_key(node));
        // The answers themselves may differ from the last, as other files are asked about.
        let changes: BTreeSet<_> = known.iter().map(|(node, answer)| (groups[node], *answer)).collect();
        let still_alike = changes.len()
            == changes.iter().map(|(group, _)| group).collect::<BTreeSet<_>>().len()
            && changes.iter().all(|(group, answer)| group.refusal.is_none_or(|earlier| earlier == answer.id));
        for (node, answer) in new {
            let alike = changes.iter().find(|(_, theirs)| *theirs == answer);
            let id = alike.map_or(hash((answer.id, now)), |(group, _)| group.id);
            groups.insert(node, Group { id, ..answer });
        }
        if !still_alike {
            self.questions.remove(place);
        }
        still_alike
    }

    /// For a node that has connected anew, and may have other mounts.
    pub fn forget(&mut self, node: &NodeId) {
        for question in &mut self.questions {
            question.groups.remove(node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(number: usize) -> NodeId {
        NodeId::new(&format!("node{number:03}:1"))
    }

    /// Probes 100 nodes, of which those in `odd` lack the folder. Gives how many were asked, and whether that was enough.
    fn probe(
        alike: &mut AlikeNodes,
        output: &str,
        odd: std::ops::Range<usize>,
        now: Millis,
    ) -> (usize, bool) {
        let (request, odd) = (
            ProbeRequest { output: output.into(), ..ProbeRequest::default() },
            Vec::from_iter(odd.map(node)),
        );
        let picked = alike.pick(&request, &Vec::from_iter((0..100).map(node)), now);
        let answer = |node: &NodeId| {
            (
                node.clone(),
                Findings { sees_marker: !odd.contains(node), writes_output: true, ..Findings::default() },
            )
        };
        (picked.len(), alike.learn(&request, &Vec::from_iter(picked.iter().map(answer)), now))
    }

    #[test]
    fn a_few_of_each_group_speak_for_it_and_an_odd_node_is_always_asked() {
        let alike = &mut AlikeNodes::default();
        assert_eq!(["/a/1", "/a/2", "/b/1"].map(|output| probe(alike, output, 50..51, 0).0), [100, 9, 100]);
        alike.forget(&node(99));
        assert_eq!([1, 2, LIFETIME].map(|now| probe(alike, "/a/3", 50..51, now).0), [10, 9, 100]);
    }

    #[test]
    fn nodes_that_all_said_no_are_not_taken_to_be_alike_when_some_say_yes() {
        let alike = &mut AlikeNodes::default();
        let probes = [0..100, 0..100, 99..100, 99..100].map(|odd| probe(alike, "/a/1", odd, 0));
        assert_eq!(probes, [(100, true), (8, true), (8, false), (100, true)]);
    }

    #[test]
    fn a_group_that_no_longer_agrees_is_asked_whole() {
        let alike = &mut AlikeNodes::default();
        let probes = [0..0, 0..12, 0..12, 0..12].map(|odd| probe(alike, "/a/1", odd, 0));
        assert_eq!(probes, [(100, true), (8, false), (100, true), (16, true)]);
    }
}
