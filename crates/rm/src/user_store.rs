//! Serving the cluster's store to clients.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use mr_proto::put_piece::Piece;
use mr_proto::{self as wire, Empty, EntryPage, FileChunk, PutPiece, StorePath, decode_path, refusal};
use mr_rpc::entries::{decode, encode};
use mr_rpc::replies::{self, Replies, Reply, on_thread};
use mr_storage::FileSystem;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Status, Streaming};

/// Reads and puts at once, each on a thread.
const MAX_TRANSFERS: usize = 64;
const PAGE_ENTRIES: usize = 500;

/// Any caller that passes the gate may use it.
pub struct StoreService {
    fs: Arc<dyn FileSystem>,
    transfers: Arc<Semaphore>,
}

impl StoreService {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { fs, transfers: Arc::new(Semaphore::new(MAX_TRANSFERS)) }
    }

    fn permit(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.transfers.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "the RM is busy with {MAX_TRANSFERS} transfers, its limit\nhint: try again when some have ended"
            ))
        })
    }

    async fn at<T: Send + 'static>(
        &self,
        path: Vec<u8>,
        work: impl FnOnce(&dyn FileSystem, &Path) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let fs = self.fs.clone();
        on_thread(move || work(&*fs, decode_path(&path))).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl wire::store_server::Store for StoreService {
    type ListStream = Replies<EntryPage>;
    type ReadStream = Replies<FileChunk>;

    async fn stat(&self, request: Request<StorePath>) -> Reply<EntryPage> {
        self.at(request.into_inner().path, |fs, path| {
            Ok(EntryPage { entries: Vec::from_iter(fs.stat(path)?.map(encode)) })
        })
        .await
    }

    async fn list(&self, request: Request<StorePath>) -> Reply<Self::ListStream> {
        let children = self.at(request.into_inner().path, |fs, path| fs.list(path, &|_| true)).await?;
        Ok(replies::stream(|out| async move {
            for page in children.into_inner().chunks(PAGE_ENTRIES) {
                out.send(EntryPage { entries: page.iter().cloned().map(encode).collect() }).await?;
            }
            Ok(())
        }))
    }

    async fn read(&self, request: Request<wire::StoreRead>) -> Reply<Self::ReadStream> {
        let wire::StoreRead { file, offset } = request.into_inner();
        let (fs, permit, file) =
            (self.fs.clone(), self.permit()?, decode(file.unwrap_or_default()).map_err(refusal)?);
        Ok(replies::stream(|out| {
            on_thread(move || {
                let _permit = permit;
                Ok(out.send_chunks(fs.read(&file, offset..u64::MAX)?, |_| ())?)
            })
        }))
    }

    async fn put(&self, request: Request<Streaming<PutPiece>>) -> Reply<Empty> {
        let (mut stream, fs, permit, runtime) =
            (request.into_inner(), self.fs.clone(), self.permit()?, Handle::current());
        let mut next = move || runtime.block_on(stream.message()).ok().flatten().and_then(|next| next.piece);
        on_thread(move || {
            let (_permit, Some(Piece::Target(target))) = (permit, next()) else {
                bail!("a put must start with its target")
            };
            let top = decode(target.top.unwrap_or_default())?;
            let mut writer = fs.create(&top.path, top.kind, top.mode, target.replace)?;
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
        self.at(request.into_inner().path, |fs, path| fs.remove(path).map(|()| Empty {})).await
    }

    async fn remove_empty(&self, request: Request<StorePath>) -> Reply<Empty> {
        self.at(request.into_inner().path, |fs, path| fs.remove_empty(path).map(|()| Empty {})).await
    }

    async fn rename(&self, request: Request<wire::StoreRename>) -> Reply<Empty> {
        // On S3 it is a copy.
        let (_permit, wire::StoreRename { from, to }) = (self.permit()?, request.into_inner());
        self.at(from, move |fs, from| fs.rename(from, decode_path(&to)).map(|()| Empty {})).await
    }

    async fn set_modified(&self, request: Request<wire::StoreEntry>) -> Reply<Empty> {
        let wire::StoreEntry { path, modified_ms, .. } = request.into_inner();
        self.at(path, move |fs, path| fs.set_modified(path, modified_ms).map(|()| Empty {})).await
    }

    async fn space(&self, request: Request<StorePath>) -> Reply<wire::StoreSpace> {
        let encode = |space: mr_os::files::Space| wire::StoreSpace { used: space.used, free: space.free };
        self.at(request.into_inner().path, move |fs, path| {
            Ok(fs.space(path)?.map(encode).unwrap_or_default())
        })
        .await
    }

    async fn set_mode(&self, request: Request<wire::StoreMode>) -> Reply<Empty> {
        let wire::StoreMode { path, mode } = request.into_inner();
        self.at(path, move |fs, path| fs.set_mode(path, mode).map(|()| Empty {})).await
    }
}
