//! Serving the cluster's store to clients.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use mr_proto::put_piece::Piece as WirePiece;
use mr_proto::{self as wire, Empty, EntryKind, EntryPage, FileChunk, PutPiece, StorePath};
use mr_rpc::sharing::{decode_path, encode_path};
use mr_storage::store::{self, Entry, Kind, Piece, Root};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Status, Streaming};

use crate::links::{self, Replies, Reply};

/// Reads and puts at once, each on a thread.
const MAX_TRANSFERS: usize = 64;
const PAGE_ENTRIES: usize = 500;

/// Any caller that passes the gate may use it.
pub struct StoreService {
    root: Root,
    transfers: Arc<Semaphore>,
}

impl StoreService {
    pub fn new(root: Root) -> Self {
        Self { root, transfers: Arc::new(Semaphore::new(MAX_TRANSFERS)) }
    }

    fn turn(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.transfers.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "the RM is busy with {MAX_TRANSFERS} transfers, its limit\nhint: try again when some have ended"
            ))
        })
    }

    fn open(&self, request: Request<StorePath>) -> (Arc<dyn store::Store>, PathBuf) {
        (self.root.store.clone(), decode_path(&request.get_ref().path).into())
    }
}

pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T, Status> {
    let done =
        tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))?;
    done.map_err(|error| Status::failed_precondition(format!("{error:#}")))
}

fn page(entries: &[Entry]) -> EntryPage {
    let encode = |entry: &Entry| {
        let kind = match entry.kind {
            Kind::File => EntryKind::File,
            Kind::Folder => EntryKind::Folder,
            Kind::Other => EntryKind::Other,
        };
        let Entry { len, modified_ms, mode, .. } = *entry;
        wire::StoreEntry { path: encode_path(&entry.path), kind: kind.into(), len, modified_ms, mode }
    };
    EntryPage { entries: entries.iter().map(encode).collect() }
}

#[tonic::async_trait]
impl wire::store_server::Store for StoreService {
    type ListStream = Replies<EntryPage>;
    type ReadStream = Replies<FileChunk>;

    async fn stat(&self, request: Request<StorePath>) -> Reply<EntryPage> {
        let (store, path) = self.open(request);
        Ok(Response::new(page(on_thread(move || store.stat(&path)).await?.as_slice())))
    }

    async fn list(&self, request: Request<StorePath>) -> Reply<Self::ListStream> {
        let (store, path) = self.open(request);
        let children = on_thread(move || store.children(&path)).await?;
        Ok(links::stream(|out| async move {
            for entries in children.chunks(PAGE_ENTRIES) {
                out.send(page(entries)).await?;
            }
            Ok(())
        }))
    }

    async fn read(&self, request: Request<wire::StoreRead>) -> Reply<Self::ReadStream> {
        let wire::StoreRead { path, offset } = request.into_inner();
        let (store, turn, runtime) = (self.root.store.clone(), self.turn()?, Handle::current());
        Ok(links::stream(|out| {
            on_thread(move || {
                let _turn = turn;
                store
                    .read_from(decode_path(&path), offset)?
                    .try_for_each(|data| Ok(runtime.block_on(out.send(FileChunk { data: data? }))?))
            })
        }))
    }

    async fn put(&self, request: Request<Streaming<PutPiece>>) -> Reply<Empty> {
        let (mut stream, turn, runtime) = (request.into_inner(), self.turn()?, Handle::current());
        let Some(WirePiece::Target(target)) = stream.message().await?.and_then(|first| first.piece) else {
            return Err(Status::invalid_argument("a put must start with its target"));
        };
        let mut pieces = std::iter::from_fn(move || {
            Some(match runtime.block_on(stream.message()).ok().flatten().and_then(|next| next.piece) {
                Some(WirePiece::Folder(new)) => Ok(Piece::Folder(decode_path(&new.path).into(), new.mode)),
                Some(WirePiece::File(new)) => Ok(Piece::File(decode_path(&new.path).into(), new.mode)),
                Some(WirePiece::Data(data)) => Ok(Piece::Data(data)),
                Some(WirePiece::End(_)) => return None,
                Some(WirePiece::Target(_)) | None => Err(anyhow!("the upload was cut off")),
            })
        });
        let store = self.root.store.clone();
        on_thread(move || {
            let _turn = turn;
            store.put(decode_path(&target.path), target.replace, &mut pieces)
        })
        .await?;
        Ok(Response::new(Empty {}))
    }

    async fn remove(&self, request: Request<StorePath>) -> Reply<Empty> {
        let (store, path) = self.open(request);
        on_thread(move || store.remove(&path)).await?;
        Ok(Response::new(Empty {}))
    }

    async fn remove_empty(&self, request: Request<StorePath>) -> Reply<Empty> {
        let (store, path) = self.open(request);
        on_thread(move || store.remove_empty(&path)).await?;
        Ok(Response::new(Empty {}))
    }

    async fn rename(&self, request: Request<wire::StoreRename>) -> Reply<Empty> {
        let (store, wire::StoreRename { from, to }) = (self.root.store.clone(), request.into_inner());
        // On S3 it is a copy.
        let turn = self.turn()?;
        on_thread(move || {
            let _turn = turn;
            store.rename(decode_path(&from), decode_path(&to))
        })
        .await?;
        Ok(Response::new(Empty {}))
    }

    async fn set_mode(&self, request: Request<wire::StoreMode>) -> Reply<Empty> {
        let (store, wire::StoreMode { path, mode }) = (self.root.store.clone(), request.into_inner());
        on_thread(move || store.set_mode(decode_path(&path), mode)).await?;
        Ok(Response::new(Empty {}))
    }
}
