//! Serving the cluster's store to clients.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use mr_proto::put_piece::Piece;
use mr_proto::{self as wire, Empty, EntryPage, FileChunk, PutPiece, StorePath, decode_path, refusal};
use mr_rpc::entries::{decode, encode};
use mr_rpc::replies::{self, Replies, Reply, on_thread};
use mr_storage::FileSystem;
use mr_storage::store::Root;
use mr_storage::uploads::Zone;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Status, Streaming};

use crate::access::Permit;
use crate::uploads::close_uploads;

/// Reads and puts at once, each on a thread.
const MAX_TRANSFERS: usize = 64;
const PAGE_ENTRIES: usize = 500;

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

    async fn at<T: Send + 'static>(
        &self,
        permit: &Permit,
        path: Vec<u8>,
        work: impl FnOnce(&dyn FileSystem, &Path) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        permit.check_path(decode_path(&path))?;
        let fs = self.root.fs.clone();
        on_thread(move || work(&*fs, decode_path(&path))).await.map(Response::new)
    }
}

fn opened<T>(request: Request<T>) -> Result<(Permit, T), Status> {
    Ok((Permit::of(&request)?, request.into_inner()))
}

/// Everyone may see the folder of uploads, and in it their own.
fn check_look(permit: &Permit, path: &[u8]) -> Result<(), Status> {
    if Zone::of(decode_path(path)) == Zone::Uploads { Ok(()) } else { permit.check_path(decode_path(path)) }
}

#[tonic::async_trait]
impl wire::store_server::Store for StoreService {
    type ListStream = Replies<EntryPage>;
    type ReadStream = Replies<FileChunk>;

    async fn stat(&self, request: Request<StorePath>) -> Reply<EntryPage> {
        let ((permit, StorePath { path }), fs) = (opened(request)?, self.root.fs.clone());
        check_look(&permit, &path)?;
        let entry = on_thread(move || fs.stat(decode_path(&path))).await?;
        Ok(Response::new(EntryPage { entries: Vec::from_iter(entry.map(encode)) }))
    }

    async fn list(&self, request: Request<StorePath>) -> Reply<Self::ListStream> {
        let ((permit, StorePath { path }), fs) = (opened(request)?, self.root.fs.clone());
        check_look(&permit, &path)?;
        let mut children = on_thread(move || fs.list(decode_path(&path), &|_| true)).await?;
        children.retain(|child| Zone::of(&child.path) == Zone::Uploads || permit.may_use(&child.path));
        Ok(replies::stream(|out| async move {
            for page in children.chunks(PAGE_ENTRIES) {
                out.send(EntryPage { entries: page.iter().cloned().map(encode).collect() }).await?;
            }
            Ok(())
        }))
    }

    async fn read(&self, request: Request<wire::StoreRead>) -> Reply<Self::ReadStream> {
        let (permit, wire::StoreRead { file, offset }) = opened(request)?;
        let (fs, turn, file) =
            (self.root.fs.clone(), self.turn()?, decode(file.unwrap_or_default()).map_err(refusal)?);
        permit.check_path(&file.path)?;
        Ok(replies::stream(|out| {
            on_thread(move || {
                let _turn = turn;
                Ok(out.send_chunks(fs.read(&file, offset..u64::MAX)?, |_| ())?)
            })
        }))
    }

    async fn put(&self, request: Request<Streaming<PutPiece>>) -> Reply<Empty> {
        let ((permit, mut stream), root, turn, runtime) =
            (opened(request)?, self.root.clone(), self.turn()?, Handle::current());
        let Some(Piece::Target(target)) = stream.message().await?.and_then(|first| first.piece) else {
            return Err(Status::invalid_argument("a put must start with its target"));
        };
        let top = decode(target.top.unwrap_or_default()).map_err(refusal)?;
        permit.check_path(&top.path)?;
        let mut next = move || runtime.block_on(stream.message()).ok().flatten().and_then(|next| next.piece);
        on_thread(move || {
            let _turn = turn;
            close_uploads(&root, &top.path)?;
            let mut writer = root.fs.create(&top.path, top.kind, top.mode, target.replace)?;
            loop {
                match next() {
                    Some(Piece::Entry(entry)) => {
                        decode(entry).and_then(|entry| writer.add(&entry.path, entry.kind, entry.mode))?
                    }
                    Some(Piece::Data(data)) => writer.append(&data)?,
                    Some(Piece::End(end)) => return writer.finish().map(|()| Response::new(end)),
                    Some(Piece::Target(_)) | None => bail!("the upload was cut off"),
                }
            }
        })
        .await
    }

    async fn remove(&self, request: Request<StorePath>) -> Reply<Empty> {
        let (permit, StorePath { path }) = opened(request)?;
        self.at(&permit, path, |fs, path| fs.remove(path).map(|()| Empty {})).await
    }

    async fn remove_empty(&self, request: Request<StorePath>) -> Reply<Empty> {
        let (permit, StorePath { path }) = opened(request)?;
        self.at(&permit, path, |fs, path| fs.remove_empty(path).map(|()| Empty {})).await
    }

    async fn rename(&self, request: Request<wire::StoreRename>) -> Reply<Empty> {
        // On S3 it is a copy.
        let (_turn, (permit, wire::StoreRename { from, to })) = (self.turn()?, opened(request)?);
        permit.check_path(decode_path(&to))?;
        let root = self.root.clone();
        self.at(&permit, from, move |fs, from| {
            close_uploads(&root, decode_path(&to))?;
            fs.rename(from, decode_path(&to)).map(|()| Empty {})
        })
        .await
    }

    async fn set_modified(&self, request: Request<wire::StoreEntry>) -> Reply<Empty> {
        let (permit, wire::StoreEntry { path, modified_ms, .. }) = opened(request)?;
        self.at(&permit, path, move |fs, path| fs.set_modified(path, modified_ms).map(|()| Empty {})).await
    }

    async fn space(&self, request: Request<StorePath>) -> Reply<wire::StoreSpace> {
        let encode = |space: mr_os::files::Space| wire::StoreSpace { used: space.used, free: space.free };
        let (permit, StorePath { path }) = opened(request)?;
        self.at(&permit, path, move |fs, path| Ok(fs.space(path)?.map(encode).unwrap_or_default())).await
    }

    async fn set_mode(&self, request: Request<wire::StoreMode>) -> Reply<Empty> {
        let (permit, wire::StoreMode { path, mode }) = opened(request)?;
        self.at(&permit, path, move |fs, path| fs.set_mode(path, mode).map(|()| Empty {})).await
    }
}
