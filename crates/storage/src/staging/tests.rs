//! Staging and publishing on a file system.

use std::fs::{self, File};
use std::path::Path;

use mr_core::ids::{JobId, TaskId};

use mr_core::properties::OVERWRITE;

use super::*;
use crate::output::SUCCESS;

const JOB: JobId = JobId { cluster: 1, number: 1 };

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn staged(output: &Location) -> Staging {
    let staging = Staging::create(output, ContainerId::master(JOB, 1), &Properties::default()).unwrap();
    for (number, content) in [(0, "loser"), (1, "winner")] {
        let mut file = staging.create_file(TaskId::reduce(0).attempt(number), "part-00000").unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file.finish().unwrap();
    }
    staging
}

fn take_over(output: &Location, master_attempt: u32) -> Option<Staging> {
    Staging::take_over(output, ContainerId::master(JOB, master_attempt), &Properties::default()).unwrap()
}

fn winner() -> [(AttemptId, String); 1] {
    [(TaskId::reduce(0).attempt(1), "part-00000".into())]
}

#[test]
fn only_the_winners_files_are_published() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("new/out");
    let output = Location::File(path.clone());
    let staging = staged(&output);
    staging.publish(&Commit::of(winner()), &output, &mut || ()).unwrap();
    staging.remove().unwrap();
    assert_eq!(names_in(root.path()), ["new"]);
    assert_eq!(names_in(&path), ["_SUCCESS", "part-00000"]);
    assert_eq!(fs::read_to_string(path.join("part-00000")).unwrap(), "winner");
}

#[test]
fn an_abandoned_job_leaves_nothing_and_late_attempts_cannot_write() {
    let root = tempfile::tempdir().unwrap();
    let staging = staged(&Location::File(root.path().join("new/out")));
    staging.remove().unwrap();
    assert!(staging.create_file(TaskId::reduce(0).attempt(2), "part-00000").is_err());
    assert_eq!(names_in(root.path()), [""; 0]);
}

#[test]
fn an_output_that_appeared_meanwhile_is_not_replaced() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("out");
    let output = Location::File(path.clone());
    let staging = staged(&output);
    fs::create_dir(&path).unwrap();
    assert!(
        staging
            .publish(&Commit::of(winner()), &output, &mut || ())
            .unwrap_err()
            .to_string()
            .contains("already exists")
    );
    assert_eq!(names_in(&path), [""; 0]);
}

#[test]
fn an_am_that_was_replaced_can_change_nothing() {
    let root = tempfile::tempdir().unwrap();
    let output = Location::File(root.path().join("new/out"));
    let first = staged(&output);
    let third = take_over(&output, 3).unwrap();

    assert!(take_over(&output, 2).is_none());
    assert!(first.create_file(TaskId::reduce(0).attempt(2), "part-00000").is_err());
    assert!(first.publish(&Commit::of(winner()), &output, &mut || ()).is_err());
    first.remove().unwrap();
    assert!(!root.path().join("new").exists());

    third.publish(&Commit::of(winner()), &output, &mut || ()).unwrap();
    assert_eq!(fs::read_to_string(root.path().join("new/out/part-00000")).unwrap(), "winner");
}

#[test]
fn a_folder_that_a_replaced_am_made_late_is_not_taken_for_the_real_one() {
    let root = tempfile::tempdir().unwrap();
    let output = Location::File(root.path().join("out"));
    staged(&output);
    take_over(&output, 2);
    Staging::create(&output, ContainerId::master(JOB, 1), &Properties::default()).unwrap();
    let third = take_over(&output, 3).unwrap();
    assert!(third.has_file(winner()[0].0, "part-00000"));
    assert_eq!(names_in(root.path()), [".mr-staging-job_1_0001-3"]);
}

#[test]
fn another_jobs_success_is_not_taken_for_ours() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("out");
    let output = Location::File(path.clone());
    let staging = staged(&output);
    fs::remove_dir(root.path().join(".mr-staging-job_1_0001-1/output")).unwrap();
    fs::create_dir(&path).unwrap();
    File::create(path.join("_SUCCESS")).unwrap();
    assert!(
        Staging::check_published(
            &Commit::of(winner()),
            &output,
            ContainerId::master(JOB, 1),
            &Properties::default()
        )
        .is_err()
    );
    assert!(staging.publish(&Commit::of(winner()), &output, &mut || ()).is_err());
    fs::remove_dir_all(&path).unwrap();
    staging.publish(&Commit::of(winner()), &output, &mut || ()).unwrap();
    assert_eq!(names_in(&path), ["_SUCCESS", "part-00000"]);
}

fn staged_over_an_old_output(path: &Path) -> Staging {
    fs::create_dir(path).unwrap();
    for name in ["_SUCCESS", "part-00000", "part-00001"] {
        fs::write(path.join(name), "old").unwrap();
    }
    let mut settings = Properties::new([(OVERWRITE.key(), "true")]).unwrap();
    // So that the new mark has another time, however coarse the clock.
    File::open(path.join(SUCCESS)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    crate::replace_only_current(&Location::File(path.into()), &mut settings).unwrap();
    let staging =
        Staging::create(&Location::File(path.into()), ContainerId::master(JOB, 1), &settings).unwrap();
    staging.create_file(winner()[0].0, "part-00000").unwrap().write_all(b"new").unwrap();
    staging
}

#[test]
fn an_overwrite_cut_off_at_any_step_ends_in_the_new_output() {
    for last_step in 1..=4 {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("out");
        let (staging, output, mut steps) =
            (staged_over_an_old_output(&path), Location::File(path.clone()), 0);
        let mut crash = || {
            steps += 1;
            assert!(steps < last_step, "the crash");
        };
        let first =
            std::panic::AssertUnwindSafe(|| staging.publish(&Commit::of(winner()), &output, &mut crash));
        assert!(std::panic::catch_unwind(first).is_err() && path.join("_SUCCESS").exists());
        for _ in 0..2 {
            staging.publish(&Commit::of(winner()), &output, &mut || ()).unwrap();
            assert_eq!(names_in(&path), ["_SUCCESS", "part-00000"]);
            assert_eq!(fs::read_to_string(path.join("part-00000")).unwrap(), "new");
        }
        staging.remove().unwrap();
        assert_eq!(names_in(root.path()), ["out"]);
    }
}

#[test]
fn named_outputs_are_overwritten_but_a_users_own_files_are_not() {
    let settings = Properties::new([(OVERWRITE.key(), "true")]).unwrap();
    for (name, is_a_jobs) in [
        ("bad-m-00000", true),
        (".part-00000.crc", true),
        ("._SUCCESS.crc", true),
        ("_notes.txt", false),
        (".env", false),
        ("part-list.csv", false),
        ("part-00000.bak", false),
        ("a-m-r-123456.gz", true),
        ("plan-r-2024.txt", false),
        ("x-m-00000b", false),
    ] {
        let root = tempfile::tempdir().unwrap();
        for name in [SUCCESS, name] {
            File::create(root.path().join(name)).unwrap();
        }
        assert_eq!(check_output(&Location::File(root.path().into()), &settings).is_ok(), is_a_jobs, "{name}");
    }
}

#[test]
fn a_folder_that_stopped_being_an_output_is_not_overwritten() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("out");
    let staging = staged_over_an_old_output(&path);
    fs::remove_file(path.join("_SUCCESS")).unwrap();
    assert!(staging.publish(&Commit::of(winner()), &Location::File(path.clone()), &mut || ()).is_err());
    staging.remove().unwrap();
    assert_eq!(names_in(&path), ["part-00000", "part-00001"]);
}

#[test]
fn only_the_output_that_stood_there_at_submission_is_replaced() {
    let root = tempfile::tempdir().unwrap();
    let (path, output) = (root.path().join("out"), Location::File(root.path().join("out")));
    let staging = staged_over_an_old_output(&path);
    fs::write(path.join(SUCCESS), "a later job's").unwrap();
    assert!(
        staging
            .publish(&Commit::of(winner()), &output, &mut || ())
            .unwrap_err()
            .to_string()
            .contains("another job")
    );
    assert_eq!(fs::read_to_string(path.join("part-00000")).unwrap(), "old");

    for (submitted, is_replaced) in [(1_000_000, false), (u64::MAX / 2, true)] {
        let mut settings = Properties::new([(OVERWRITE.key(), "true")]).unwrap();
        crate::replace_only_before(submitted, &mut settings).unwrap();
        assert_eq!(check_output(&output, &settings).is_ok(), is_replaced);
    }
}

#[test]
fn the_old_output_is_not_taken_for_ours_when_the_staged_files_are_lost() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("out");
    let staging = staged_over_an_old_output(&path);
    staging.remove().unwrap();
    assert!(staging.publish(&Commit::of(winner()), &Location::File(path), &mut || ()).is_err());
}

#[test]
fn two_jobs_of_one_id_never_share_a_staging_folder() {
    let root = tempfile::tempdir().unwrap();
    let first = staged(&Location::File(root.path().join("a")));
    let other = Location::File(root.path().join("b"));
    assert!(Staging::create(&other, ContainerId::master(JOB, 1), &Properties::default()).is_err());
    assert!(first.has_file(winner()[0].0, "part-00000"));
}
