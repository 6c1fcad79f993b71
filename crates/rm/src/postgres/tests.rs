use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::election::{Contact, News, campaign};
use super::{Fence, Postgres, Server};
use crate::history::History;
use crate::leadership::Leadership;
use crate::recovery_log::{Recovered, RecoveryLog, Survives};
use crate::tables::Sql;
use crate::tables::tests::{check_contract, commit, job, submitted};

fn ask(server: &Server, statement: &str) {
    server
        .runtime
        .block_on(async { server.connect().await.unwrap().batch_execute(statement).await.unwrap() });
}

fn new_database() -> Arc<Server> {
    let (url, name) =
        (std::env::var("MR_TEST_POSTGRES").unwrap(), format!("test_{}", uuid::Uuid::new_v4().simple()));
    ask(&Server::new(&format!("{url}/postgres")).unwrap(), &format!("CREATE DATABASE {name}"));
    Server::new(&format!("{url}/{name}")).unwrap().into()
}

fn lead(server: &Arc<Server>, kept_jobs: u32) -> (Postgres, Recovered, Arc<Leadership>) {
    let own = Contact { host: String::new(), url: String::new() };
    let (leadership, _) = server
        .runtime
        .block_on(campaign(server.clone(), own, watch::Sender::new(News::NoLeader), true))
        .unwrap();
    let postgres = Postgres::new(server.clone(), leadership.clone(), Fence::Numbered, kept_jobs);
    let recovered = postgres.recover().unwrap();
    (postgres, recovered, leadership)
}

#[test]
#[ignore = "needs .ci/postgres"]
fn it_keeps_the_contract() {
    let runs = RefCell::new(HashMap::<String, (Arc<Server>, Arc<Leadership>)>::new());
    check_contract(&|name, kept_jobs| {
        let last =
            runs.borrow_mut().remove(name).inspect(|(_, leadership)| leadership.end("the test says so"));
        let server = last.map_or_else(new_database, |(server, _)| server);
        let (postgres, recovered, leadership) = lead(&server, kept_jobs);
        runs.borrow_mut().insert(name.into(), (server, leadership));
        (postgres, recovered)
    });
}

#[test]
#[ignore = "needs .ci/postgres"]
fn a_leader_writes_nothing_once_it_is_replaced_or_its_commits_are_lost() {
    for (change, reason) in
        [("cluster = cluster + 1", "another RM"), ("batch = batch - 1", "lost its latest")]
    {
        let server = new_database();
        let (mut postgres, _, leadership) = lead(&server, 1);
        ask(&server, &format!("UPDATE last_run SET {change}"));
        assert!(postgres.commit(vec![submitted(1)], Survives::Machine).is_err());
        assert!(leadership.reason_for_end().unwrap().contains(reason));
        assert!(lead(&server, 1).1.jobs.is_empty());
    }
}

#[test]
#[ignore = "needs .ci/postgres"]
fn a_commit_is_made_once_wherever_its_connection_breaks() {
    let server = new_database();
    let (mut postgres, ..) = lead(&server, 1);
    // The first connection ends before its commit, and the second just after.
    let tries = RefCell::new(vec!["COMMIT", "SELECT"]);
    let work = || {
        postgres.run("INSERT INTO drains VALUES ('a:1')", &[])?;
        postgres.run(tries.borrow_mut().pop().expect("two tries are enough"), &[])?;
        postgres.run("SELECT pg_terminate_backend(pg_backend_pid())", &[])
    };
    postgres.transaction(Survives::Machine, work).unwrap();
    commit(&mut postgres, [submitted(1)]);
    assert!(
        postgres.record(job(1)).unwrap().is_some()
            && postgres.rows("SELECT * FROM drains", &[]).unwrap().len() == 1
    );
}
