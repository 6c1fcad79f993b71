use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, iter};

use mr_core::ids::NodeId;
use mr_core::resources::Resources;
use mr_proto::Submission;
use mr_scheduler::{Stored, StoredNode};
use rusqlite::Connection;

use super::*;
use crate::database::Database;
use crate::history::History;
use crate::recovery_log::{RecoveryLog, Write};
use crate::tables::tests::{check_contract, commit, event, job, report, submitted};

const BACK_TO_FORMAT_3: &str = "DROP TABLE drains; DROP TABLE accounts; DROP TABLE logs; DROP TABLE whole_logs; DROP TABLE files;
    ALTER TABLE nodes DROP COLUMN user_ids; ALTER TABLE nodes ADD COLUMN is_draining INTEGER NOT NULL DEFAULT 1; PRAGMA user_version = 3";

fn open(folder: &Path) -> (Sqlite, Recovered) {
    Sqlite::open(folder, 2, 1000).unwrap()
}

#[test]
fn it_keeps_the_contract_in_a_private_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).join(FILE_NAME);
    check_contract(&|name, kept_jobs| {
        fs::create_dir_all(folder.path().join(name)).unwrap();
        let (database, recovered) = Sqlite::open(&folder.path().join(name), kept_jobs, 1000).unwrap();
        assert_eq!(fs::metadata(file(name)).unwrap().permissions().mode() & 0o077, 0);
        (database, recovered)
    });
}

#[test]
fn a_newer_foreign_or_damaged_file_is_refused_and_left_alone() {
    let refusal = |spoil: &dyn Fn(&Path)| {
        let folder = tempfile::tempdir().unwrap();
        commit(&mut open(folder.path()).0, (0..50).map(submitted));
        let path = folder.path().join(FILE_NAME);
        spoil(&path);
        let before = fs::read(&path).unwrap();
        let message = Sqlite::open(folder.path(), 2, 0).err().unwrap().to_string();
        assert!(fs::read(&path).unwrap() == before, "{message}");
        message
    };
    let run = |sql| move |path: &Path| Connection::open(path).unwrap().execute_batch(sql).unwrap();
    assert!(refusal(&run("PRAGMA user_version = 99")).contains("newer release"));
    assert!(refusal(&run("PRAGMA application_id = 0; PRAGMA user_version = 0")).contains("another program"));
    assert!(refusal(&run("UPDATE jobs SET report = x'ff'")).contains("backup"));
    assert!(refusal(&|path| fs::write(path, "some text").unwrap()).contains("backup"));
    assert!(refusal(&|path| fs::write(path, &fs::read(path).unwrap()[..10_000]).unwrap()).contains("backup"));
}

#[test]
fn format_1_loses_the_secrets_that_it_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (mut database, _) = open(folder.path());
    commit(&mut database, [submitted(1), Write::Ended(job(1), report(1))]);
    let properties = [("my.token".into(), "hush-hush".into()), ("my.own".into(), "kept".into())].into();
    let spec = Some(mr_proto::JobSpec { properties, ..Default::default() });
    let recipe = Some(mr_proto::Recipe { spec, ..Default::default() });
    let old = prost::Message::encode_to_vec(&Submission { recipe, ..Default::default() });
    database.connection.execute("UPDATE submissions SET submission = ?", [old]).unwrap();
    database.connection.execute_batch(BACK_TO_FORMAT_3).unwrap();
    database.connection.execute_batch("DROP TABLE counters; PRAGMA user_version = 1").unwrap();
    drop(database);

    let (database, _) = open(folder.path());
    let recipe = database.submission(job(1)).unwrap().unwrap().recipe.unwrap();
    assert_eq!((&*recipe.withheld[0], &*recipe.spec.unwrap().properties["my.own"]), ("my.token", "kept"));
    for file in fs::read_dir(folder.path()).unwrap() {
        assert!(!String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains("hush-hush"));
    }
}

#[tokio::test]
async fn a_read_sees_each_closed_batch_and_no_open_one() {
    let folder = tempfile::tempdir().unwrap();
    let (mut store, _failure) = Database::start(Box::new(open(folder.path()).0)).unwrap();
    store.write(submitted(1), Survives::Machine);
    store.close_batch();
    store.write(submitted(2), Survives::Process);
    assert_eq!(store.read(|database| database.reports(0)).await.unwrap().items, [report(1)]);
    assert_eq!((*store.committed().borrow(), store.latest()), (1, 2));
}

#[tokio::test]
async fn a_full_disk_stops_the_store_with_nothing_confirmed_or_half_written() {
    let folder = tempfile::tempdir().unwrap();
    let (database, _) = open(folder.path());
    database.connection.pragma_update(None, "max_page_count", 1).unwrap();
    let (mut store, failure) = Database::start(Box::new(database)).unwrap();
    for write in iter::once(submitted(1)).chain((0..100).map(|position| event(1, position))) {
        store.write(write, Survives::Machine);
    }
    store.close_batch();
    assert!(store.caught_up(0).await.is_err());
    let message = failure.await.unwrap().to_string();
    assert!(message.contains("disk is full") && message.contains("hint:"), "{message}");
    assert!(open(folder.path()).1.jobs.is_empty());
}

#[test]
fn counters_are_in_a_jobs_record_and_not_in_the_list_also_after_format_2() {
    let folder = tempfile::tempdir().unwrap();
    let (mut database, _) = open(folder.path());
    let progress = mr_proto::Progress {
        counters: vec![mr_proto::Counter { value: 7, ..Default::default() }],
        ..Default::default()
    };
    let counted = |number| mr_proto::JobReport { progress: Some(progress.clone()), ..report(number) };
    commit(&mut database, [submitted(1), Write::Ended(job(1), report(1))]);
    database
        .connection
        .execute("UPDATE jobs SET report = ?", [prost::Message::encode_to_vec(&counted(1))])
        .unwrap();
    database.connection.execute_batch(BACK_TO_FORMAT_3).unwrap();
    database.connection.execute_batch("DROP TABLE counters; PRAGMA user_version = 2").unwrap();
    drop(database);

    let (mut database, _) = open(folder.path());
    commit(&mut database, [submitted(2), Write::Ended(job(2), counted(2))]);
    assert_eq!(
        [1, 2].map(|number| database.record(job(number)).unwrap().unwrap().report),
        [1, 2].map(counted)
    );
    let listed =
        database.reports(0).unwrap().items.into_iter().map(|report| report.progress.unwrap().counters.len());
    assert_eq!(listed.collect::<Vec<_>>(), [0, 0]);
}

#[test]
fn tidying_does_not_wait_for_another_programs_reading_and_is_made_up_for() {
    let folder = tempfile::tempdir().unwrap();
    let (mut database, _) = open(folder.path());
    let backup = rusqlite::Connection::open(folder.path().join(FILE_NAME)).unwrap();
    backup.execute_batch("BEGIN; SELECT * FROM jobs").unwrap();
    commit(&mut database, [submitted(1)]);
    database.has_stale_secrets.set(true);
    database.tidy().unwrap();
    assert!(database.has_stale_secrets.get());
    backup.execute_batch("ROLLBACK").unwrap();
    database.tidy().unwrap();
    assert!(!database.has_stale_secrets.get());
}

#[test]
fn after_format_3_a_drain_stays_and_each_live_job_has_a_user_id_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (mut database, _) = open(folder.path());
    let node = StoredNode { incarnation: 1, capacity: Resources::ZERO, user_ids: None };
    commit(
        &mut database,
        [submitted(1), submitted(2), Write::Scheduler(Stored::Node(NodeId::new("a:1"), node))],
    );
    database.connection.execute_batch(BACK_TO_FORMAT_3).unwrap();
    drop(database);
    let (_, Recovered { drained, nodes, jobs, .. }) = open(folder.path());
    assert_eq!((drained, nodes[0].1), (vec![NodeId::new("a:1")], node));
    assert_ne!(jobs[0].submission.user_number, jobs[1].submission.user_number);
}
