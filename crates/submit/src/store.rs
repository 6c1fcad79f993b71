//! Reaching a store from a client: a cluster's through its RM, or the user's own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mr_core::location::Location;
use mr_core::properties::kinds::Framework;
use mr_core::properties::{FRAMEWORK, Properties};
use mr_proto::put_piece::Piece as WirePiece;
use mr_proto::store_client::StoreClient;
use mr_proto::{
    Empty, EntryKind, PutPiece, PutTarget, StoreEntry, StoreMode, StorePath, StoreRead, StoreRename,
};
use mr_rpc::channel::Connection;
use mr_rpc::process::StopSignals;
use mr_rpc::sharing::{decode_path, encode_path};
use mr_storage::store::{Chunks, Entry, Kind, Piece, Pieces, Root, Store};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::cluster::Cluster;
use crate::target::{Rm, RmFlags, rm_from_environment};

/// How long a transfer that was told to stop may take to clean up.
const STOP_LIMIT: Duration = Duration::from_secs(2);

impl RmFlags {
    /// The RM that a job would go to. None if it would run locally.
    pub fn cluster(&self) -> Result<Option<Rm>> {
        let variable = rm_from_environment();
        let properties = self.properties(variable.as_deref(), Vec::new())?;
        (properties.get(&FRAMEWORK) == Framework::Yarn)
            .then(|| self.rm(&properties, variable.as_deref()))
            .transpose()
    }
}

/// Its calls block, so make them inside `transfer`.
pub async fn open(rm: Option<&Rm>) -> Result<Arc<dyn Store>> {
    Ok(match rm {
        Some(rm) => Remote::of(&Cluster::connect(rm).await?),
        None => of_user()?.store,
    })
}

/// The store of local jobs.
pub fn user_folder() -> Option<PathBuf> {
    dirs::data_dir().map(|data| data.join("mr/store"))
}

pub(crate) fn of_user() -> Result<Root> {
    let folder =
        user_folder().context("there is no home folder for your store\nhint: set HOME, or pass --rm")?;
    let folder = Location::File(folder);
    Root::open(folder.clone(), &Properties::default())
        .with_context(|| format!("cannot use your store, {folder}"))
}

/// Tells a transfer that a signal has come.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.0.load(Relaxed), "stopped");
        Ok(())
    }

    /// Also checks after the last piece, so that a transfer that was stopped is never published.
    pub fn guard(&self, pieces: impl Iterator<Item = Result<Piece>>) -> impl Iterator<Item = Result<Piece>> {
        let at_end = std::iter::once_with(|| self.check().err()).flatten().map(Err);
        pieces.map(|piece| self.check().and(piece)).chain(at_end)
    }
}

/// Runs blocking work. A signal to stop gives it a moment to clean up, and is then the error.
pub async fn transfer<T: Send + 'static>(work: impl FnOnce(Stop) -> Result<T> + Send + 'static) -> Result<T> {
    transfer_until(&mut StopSignals::catch_all_but_hang_up()?, work).await?
}

/// The outer error is the signal, and the inner the work's.
pub(crate) async fn transfer_until<T: Send + 'static>(
    signals: &mut StopSignals,
    work: impl FnOnce(Stop) -> Result<T> + Send + 'static,
) -> Result<Result<T>> {
    let stop = Stop::default();
    let told = stop.clone();
    let mut thread = tokio::task::spawn_blocking(move || work(told));
    let signal = tokio::select! {
        done = &mut thread => return Ok(done?),
        signal = signals.next() => signal,
    };
    stop.0.store(true, Relaxed);
    match tokio::time::timeout(STOP_LIMIT, thread).await {
        Ok(Ok(Ok(done))) => Ok(Ok(done)),
        _ => bail!("stopped by {signal}"),
    }
}

#[derive(Clone)]
pub(crate) struct Remote {
    cluster: Cluster,
    runtime: Handle,
}

impl Remote {
    pub fn of(cluster: &Cluster) -> Arc<dyn Store> {
        Arc::new(Self { cluster: cluster.clone(), runtime: Handle::current() })
    }

    fn client(&self) -> StoreClient<Connection> {
        mr_rpc::client!(StoreClient, self.cluster.connection.clone())
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T> {
        self.runtime.block_on(call).map_err(|status| self.cluster.explain(&status))
    }
}

fn request(path: &Path) -> StorePath {
    StorePath { path: encode_path(path) }
}

fn decode(entry: StoreEntry) -> Entry {
    let kind = match entry.kind() {
        EntryKind::File => Kind::File,
        EntryKind::Folder => Kind::Folder,
        EntryKind::Other => Kind::Other,
    };
    Entry {
        path: decode_path(&entry.path).into(),
        kind,
        len: entry.len,
        modified_ms: entry.modified_ms,
        mode: entry.mode,
    }
}

impl Store for Remote {
    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        Ok(self.wait(self.client().stat(request(path)))?.into_inner().entries.pop().map(decode))
    }

    fn children(&self, folder: &Path) -> Result<Vec<Entry>> {
        let (mut pages, mut children) =
            (self.wait(self.client().list(request(folder)))?.into_inner(), Vec::new());
        while let Some(page) = self.wait(pages.message())? {
            children.extend(page.entries.into_iter().map(decode));
        }
        Ok(children)
    }

    fn read_from(&self, file: &Path, offset: u64) -> Result<Chunks> {
        let request = StoreRead { path: encode_path(file), offset };
        let (mut chunks, remote) = (self.wait(self.client().read(request))?.into_inner(), self.clone());
        let next = move || Some(remote.wait(chunks.message()).transpose()?.map(|chunk| chunk.data));
        Ok(Box::new(std::iter::from_fn(next)))
    }

    fn put(&self, path: &Path, replace: bool, pieces: Pieces) -> Result<()> {
        let ((sender, receiver), mut client) = (mpsc::channel(2), self.client());
        let call = self.runtime.spawn(async move { client.put(ReceiverStream::new(receiver)).await });
        let encode = |piece| match piece {
            Piece::Folder(path) => WirePiece::Folder(encode_path(&path)),
            Piece::File(path) => WirePiece::File(encode_path(&path)),
            Piece::Data(data) => WirePiece::Data(data),
        };
        let all = std::iter::once(Ok(WirePiece::Target(PutTarget { path: encode_path(path), replace })))
            .chain(pieces.map(|piece| piece.map(encode)))
            .chain([Ok(WirePiece::End(Empty {}))]);
        let send = move || {
            for piece in all {
                // If the RM stops reading, the call has the reason.
                if sender.blocking_send(PutPiece { piece: Some(piece?) }).is_err() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let sent = send();
        // Also after an error here: once the RM has answered, it has removed what it got.
        let answer = self.runtime.block_on(call)?;
        sent?;
        answer.map(drop).map_err(|status| self.cluster.explain(&status))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.wait(self.client().remove(request(path))).map(drop)
    }

    fn remove_empty(&self, folder: &Path) -> Result<()> {
        self.wait(self.client().remove_empty(request(folder))).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.wait(self.client().rename(StoreRename { from: encode_path(from), to: encode_path(to) }))
            .map(drop)
    }

    fn set_mode(&self, path: &Path, mode: u32) -> Result<()> {
        self.wait(self.client().set_mode(StoreMode { path: encode_path(path), mode })).map(drop)
    }
}
