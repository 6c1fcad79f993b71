//! What every database must do.

use mr_core::ids::{JobId, NodeId};
use mr_core::resources::Resources;
use mr_proto::{Account, Event, JobReport, LogChunk, Submission};
use mr_scheduler::{FinalState, Outcome, Stored, StoredJob, StoredNode};

use super::Sql;
use crate::history::History;
use crate::recovery_log::{EntryCount, Recovered, RecoveryLog, Survives, Write};

pub fn job(number: u32) -> JobId {
    JobId { cluster: 1, number }
}

pub fn report(number: u32) -> JobReport {
    JobReport { id: job(number).to_string(), ..Default::default() }
}

pub fn submitted(number: u32) -> Write {
    Write::Submitted(
        job(number),
        Submission { nonce: number.to_string(), ..Default::default() }.into(),
        report(number),
    )
}

pub fn event(number: u32, position: u64) -> Write {
    Write::Event(job(number), position, Event::of_job(position, "word", "x".repeat(1000)))
}

pub fn commit(database: &mut impl Sql, writes: impl IntoIterator<Item = Write>) {
    database.commit(writes.into_iter().collect(), Survives::Process).unwrap();
}

/// `open` begins a run on the state of this name, which keeps so many ended jobs.
pub fn check_contract<S: Sql>(open: &dyn Fn(&str, u32) -> (S, Recovered)) {
    the_next_run_finds_what_the_last_stored(&|kept| open("runs", kept));
    the_jobs_that_ended_first_are_forgotten_and_live_ones_never(&|kept| open("ends", kept));
    pages_hold_each_event_once(&|kept| open("pages", kept));
    logs_are_whole_only_with_every_piece(open("logs", 1).0);
    a_commit_that_fails_leaves_nothing(open("failure", 1).0);
}

fn the_next_run_finds_what_the_last_stored<S: Sql>(open: &dyn Fn(u32) -> (S, Recovered)) {
    let (mut database, first) = open(2);
    let (node, gone) = (NodeId::new("a:1"), NodeId::new("b:1"));
    let stored_node = StoredNode {
        incarnation: u64::MAX,
        capacity: Resources::new(5, 6),
        user_ids: Some(mr_core::allocation::UserIds { first: 1, count: 2 }),
    };
    let verdict = Some(Outcome::new(FinalState::Killed, "why"));
    let stored =
        StoredJob { masters_launched: 3, master_node: Some(node.clone()), master_failures: 1, verdict };
    let count = EntryCount { master_attempt: 3, entries: 2 };
    commit(&mut database, [submitted(1), event(1, 0), Write::Entries(job(1), vec![vec![7]], count)]);
    let changes = [
        Stored::Node(node.clone(), stored_node),
        Stored::Node(gone.clone(), stored_node),
        Stored::Drain(gone.clone(), true),
        Stored::Drain(gone.clone(), false),
        Stored::Drain(node.clone(), true),
        Stored::NodeGone(gone),
        Stored::Job(job(1), stored.clone()),
        Stored::JobNode(job(1), node.clone()),
    ];
    commit(&mut database, changes.map(Write::Scheduler));
    let account = Account { name: "ana".into(), ..Account::default() };
    let accounts = [("ana", Some(account.clone())), ("ben", Some(account.clone())), ("ben", None)];
    commit(&mut database, accounts.map(|(name, account)| Write::Account(name.into(), account)));
    drop(database);

    let (database, second) = open(2);
    assert!(second.cluster > first.cluster, "even if the clock has stood still");
    assert_eq!((&second.drained[..], &second.accounts[..]), (&[node.clone()][..], &[account][..]));
    assert_eq!(second.nodes, [(node.clone(), stored_node)]);
    let [live] = &second.jobs[..] else { panic!("one job is live") };
    assert_eq!((live.id, &live.stored, live.entries, &*live.submission.nonce), (job(1), &stored, count, "1"));
    assert_eq!(live.record, crate::history::Record { report: report(1), events: 1, nodes: [node].into() });
    assert_eq!(database.journal(job(1), 0).unwrap().items, [[7]]);
}

fn the_jobs_that_ended_first_are_forgotten_and_live_ones_never<S: Sql>(open: &dyn Fn(u32) -> (S, Recovered)) {
    let (mut database, _) = open(2);
    let entries = |number| Write::Entries(job(number), vec![vec![1]], EntryCount::default());
    commit(&mut database, (0..4).flat_map(|number| [submitted(number), event(number, 0), entries(number)]));
    commit(&mut database, [3, 1, 2].map(|number| Write::Ended(job(number), report(number))));
    assert_eq!(database.reports(0).unwrap().items, [0, 1, 2].map(report));
    assert_eq!([0, 1, 3].map(|number| database.events(job(number), 0).unwrap().items.len()), [1, 1, 0]);
    assert_eq!([0, 1, 3].map(|number| database.journal(job(number), 0).unwrap().items.len()), [1, 0, 0]);
    assert_eq!(["1", "3"].map(|nonce| database.find_nonce(nonce).unwrap()), [Some(job(1)), None]);
    drop(database);
    let (database, _) = open(1);
    assert_eq!(database.reports(0).unwrap().items, [0, 2].map(report));
}

fn pages_hold_each_event_once<S: Sql>(open: &dyn Fn(u32) -> (S, Recovered)) {
    let (mut database, _) = open(2);
    let total = mr_rpc::CHUNK_BYTES as u64 / 700;
    commit(&mut database, (0..total).map(|position| event(1, position)));
    let first = database.events(job(1), 3).unwrap();
    let second = database.events(job(1), first.next).unwrap();
    assert!(!second.items.is_empty());
    assert!(first.items.iter().chain(&second.items).map(|event| event.time_ms).eq(3..total));
}

fn logs_are_whole_only_with_every_piece(mut database: impl Sql) {
    let node = NodeId::new("a:1");
    let piece = |position| {
        Write::Log(
            job(1),
            position,
            LogChunk { name: "l".into(), node: "a:1".into(), data: vec![0, 1], log_len: 0 },
        )
    };
    commit(&mut database, [submitted(1), piece(2), Write::WholeLogs(job(1), node.clone(), 4)]);
    assert!(!database.kept_logs(job(1), &node).unwrap().is_whole);
    commit(&mut database, [piece(0)]);
    let kept = database.kept_logs(job(1), &node).unwrap();
    assert!(kept.is_whole && kept.pieces[1].bytes == (2..4));
    assert_eq!(database.log_piece(job(1), kept.pieces[0].serial).unwrap(), Some(vec![0, 1]));
    commit(
        &mut database,
        [submitted(2), Write::Ended(job(1), report(1)), Write::Ended(job(2), report(2)), piece(4)],
    );
    assert!(database.kept_logs(job(1), &node).unwrap().pieces.is_empty(), "they go with their job");
}

fn a_commit_that_fails_leaves_nothing(mut database: impl Sql) {
    assert!(database.commit(vec![submitted(1), event(1, 0), event(1, 0)], Survives::Machine).is_err());
    assert_eq!(database.record(job(1)).unwrap(), None);
}
