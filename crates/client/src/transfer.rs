//! What `fs` and `hadoop fs` share: copying and printing files, until a signal stops that.

use std::io::{self, Read};
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use mr_os::output::{say, stream};
use mr_os::stop::Stop;
use mr_os::{modes, signals};
use mr_rpc::token::NEARBY_FILE;
use mr_storage::{Entry, FileSystem, Kind};

/// Ctrl-C also ends whatever feeds standard input, and that end can be seen before the signal is.
const SIGNAL_LAG: Duration = Duration::from_millis(100);

pub async fn run<T: Send + 'static>(work: impl FnOnce(&Stop) -> Result<T> + Send + 'static) -> Result<T> {
    signals::catch_all_but_hang_up()?.run_blocking(work).await
}

/// Every task can read the store, so a cluster's token is copied only if it is named outright.
pub fn is_token(entry: &Entry) -> bool {
    let is_token = entry.path.is_absolute() && entry.path.ends_with(NEARBY_FILE);
    if is_token {
        say(&format!("warning: the cluster token {:?} is left out", entry.path));
    }
    is_token
}

/// What a copy of `top` takes.
pub fn tree(from: &dyn FileSystem, top: &Entry, is_wanted: fn(&Entry) -> bool) -> Result<Vec<Entry>> {
    mr_storage::walk(from, top.clone(), |entry| is_wanted(entry) && !is_token(entry))
}

pub fn from_stdin(to: &Arc<dyn FileSystem>, target: &Path, replace: bool, stop: &Stop) -> Result<()> {
    let mut writer = to.clone().create(target, Kind::File, modes::OPEN, replace)?;
    stop.copy(io::stdin(), &mut *writer)?;
    std::thread::sleep(SIGNAL_LAG);
    stop.check().and_then(|()| writer.finish())
}

/// Breaks once nothing reads standard output.
pub fn print(mut reader: impl Read, stop: &Stop) -> Result<ControlFlow<()>> {
    let mut buffer = vec![0; mr_rpc::CHUNK_BYTES];
    loop {
        match stop.check().and(Ok(reader.read(&mut buffer)?))? {
            0 => return Ok(Continue(())),
            len if stream(&buffer[..len])?.is_break() => return Ok(Break(())),
            _ => {}
        }
    }
}
