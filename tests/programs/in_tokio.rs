//! A user's program for the tests, which has a runtime of its own, and starts a child while its local job runs.

use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Mutex;

use mr::{Job, Output};

static CHILD: Mutex<Option<Child>> = Mutex::new(None);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let is_client = std::env::args().len() > 1;
    let job = Job::new("copy").map(move |line: &str, out: &mut Output<str, u64>| {
        if is_client {
            *CHILD.lock().unwrap() = Some(Command::new("cat").stdin(Stdio::piped()).spawn()?);
        }
        out.emit(line, &1)
    });
    let status = job.run();
    assert!(CHILD.lock().unwrap().take().is_none_or(|mut child| child.wait().unwrap().success()));
    status
}
