//! Reaching a store from a client: a cluster's through its RM, or the user's own.

mod stopping;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use mr_core::location::Location;
use mr_core::modes;
use mr_core::properties::Properties;
use mr_proto::put_piece::Piece as WirePiece;
use mr_proto::store_client::StoreClient;
use mr_proto::{
    Empty, EntryKind, NewEntry, PutPiece, PutTarget, StoreEntry, StoreMode, StorePath, StoreRead, StoreRename,
};
use mr_rpc::channel::Connection;
use mr_rpc::sharing::{decode_path, encode_path};
use mr_storage::store::{Chunks, Entry, Kind, Piece, Pieces, Root, Store};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::cluster::Cluster;
use crate::target::Rm;
pub(crate) use stopping::transfer_until;
pub use stopping::{Stop, transfer};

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
    // No tasks of another user share it. `open` tells why it could not be made.
    let _ = DirBuilder::new().recursive(true).mode(modes::OWNER).create(&folder);
    let folder = Location::File(folder);
    Root::open(folder.clone(), &Properties::default())
        .with_context(|| format!("cannot use your store, {folder}"))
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
        let umask = modes::umask();
        let new = |path: PathBuf, mode: u32| NewEntry { path: encode_path(&path), mode: mode & !umask };
        let encode = |piece| match piece {
            Piece::Folder(path, mode) => WirePiece::Folder(new(path, mode)),
            Piece::File(path, mode) => WirePiece::File(new(path, mode)),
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
