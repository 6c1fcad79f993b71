//! Reaching a store from a client: a cluster's through its RM, or the user's own.

use std::fs::DirBuilder;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use mr_core::diagnostic::into_io;
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_os::files::Space;
use mr_os::modes;
use mr_proto::put_piece::Piece;
use mr_proto::store_client::StoreClient;
use mr_proto::{
    Empty, FileChunk, PutPiece, PutTarget, StoreEntry, StoreMode, StorePath, StoreRead, StoreRename,
    StoreSpace, encode_path,
};
use mr_rpc::channel::Connection;
use mr_rpc::entries::{decode, encode};
use mr_storage::store::{Root, uri};
use mr_storage::{Entry, FileSystem, Keep, Kind, Writer};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

use crate::cluster::{Cluster, Outage};
use crate::rm::Rm;

/// After this the RM is left to remove a temporary folder.
pub(crate) const REMOVE_LIMIT: Duration = Duration::from_secs(5);

/// Its calls block, so make them on a thread that may.
pub async fn open(rm: Option<&Rm>) -> Result<Arc<dyn FileSystem>> {
    Ok(match rm {
        Some(rm) => Remote::of(&Cluster::connect(rm).await?),
        None => of_user()?.fs,
    })
}

/// The file system of any location. Its calls block too.
pub async fn mount(
    location: &Location,
    rm: Option<&Rm>,
    settings: &Properties,
) -> Result<Arc<dyn FileSystem>> {
    if let Location::Store(_) = location { open(rm).await } else { mr_storage::mount(location, settings) }
}

/// For a folder from `Rm::temporary_folder`. It soon gives up, since the RM removes what is left.
pub async fn remove_temporary(rm: &Rm, folder: PathBuf) -> Result<()> {
    let removal = async {
        let store = open(Some(rm)).await?;
        tokio::task::spawn_blocking(move || store.remove(&folder)).await?
    };
    tokio::time::timeout(REMOVE_LIMIT, removal).await?
}

/// The store of local jobs.
pub fn user_folder() -> Option<PathBuf> {
    dirs::data_dir().map(|data| data.join("mr/store"))
}

pub fn of_user() -> Result<Root> {
    let folder =
        user_folder().context("there is no home folder for your store\nhint: set HOME, or pass --rm")?;
    // No tasks of another user share it. `open` tells why it could not be made.
    let _ = DirBuilder::new().recursive(true).mode(modes::OWNER).create(&folder);
    let folder = Location::File(folder);
    Root::open(folder.clone(), &Properties::default())
        .with_context(|| format!("cannot use your store, {folder}"))
}

/// The store behind an RM's port.
#[derive(Clone)]
pub struct Remote {
    cluster: Cluster,
    runtime: Handle,
}

impl Remote {
    pub fn of(cluster: &Cluster) -> Arc<dyn FileSystem> {
        Arc::new(Self { cluster: cluster.clone(), runtime: Handle::current() })
    }

    fn client(&self) -> StoreClient<Connection> {
        mr_rpc::client!(StoreClient, self.cluster.connection.clone())
    }

    /// For a call that is safe to repeat.
    fn ask<T>(&self, call: impl AsyncFn() -> Result<Response<T>, Status>) -> Result<T> {
        let mut outage = None;
        loop {
            match self.runtime.block_on(call()) {
                Ok(answer) => return Ok(answer.into_inner()),
                Err(status) => self.wait_to_retry(&mut outage, &status)?,
            }
        }
    }

    fn wait_to_retry(&self, outage: &mut Option<Outage>, status: &Status) -> Result<()> {
        self.runtime.block_on(self.cluster.wait_to_retry(outage, status, None))?;
        mr_storage::report_delay(&format!("lost the connection to the RM at {}", self.cluster.rm().address));
        Ok(())
    }

    fn open(&self, file: &Entry, offset: u64) -> Result<Streaming<FileChunk>> {
        self.ask(async || self.client().read(StoreRead { file: Some(encode(file.clone())), offset }).await)
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T> {
        self.runtime.block_on(call).map_err(|status| self.cluster.explain(&status))
    }
}

fn request(path: &Path) -> StorePath {
    StorePath { path: encode_path(path) }
}

impl FileSystem for Remote {
    fn location(&self, path: &Path) -> Location {
        uri(path)
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        self.ask(async || self.client().stat(request(path)).await)?.entries.pop().map(decode).transpose()
    }

    fn list(&self, folder: &Path, keep: Keep) -> Result<Vec<Entry>> {
        let (mut pages, mut children) =
            (self.ask(async || self.client().list(request(folder)).await)?, Vec::new());
        while let Some(page) = self.wait(pages.message())? {
            children.extend(page.entries.into_iter().map(decode).collect::<Result<Vec<_>>>()?);
        }
        children.retain(|child| keep(child.name()));
        Ok(children)
    }

    fn read(&self, file: &Entry, wanted: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let (chunks, file) = (self.open(file, wanted.start)?, file.clone());
        Ok(Box::new(RemoteReader {
            remote: self.clone(),
            file,
            offset: wanted.start,
            chunks,
            unread: Bytes::new(),
        }))
    }

    fn create(self: Arc<Self>, path: &Path, kind: Kind, mode: u32, replace: bool) -> Result<Box<dyn Writer>> {
        let ((pieces, receiver), mut client) = (mpsc::channel(2), self.client());
        let call = self.runtime.spawn(async move { client.put(ReceiverStream::new(receiver)).await });
        let mut put = RemoteWriter { remote: self, umask: modes::umask(), call: Some((pieces, call)) };
        put.send(Piece::Target(PutTarget { top: Some(put.new_entry(path, kind, mode)), replace }))?;
        Ok(Box::new(put))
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

    fn set_modified(&self, path: &Path, modified_ms: mr_core::Millis) -> Result<()> {
        self.wait(self.client().set_modified(encode(Entry {
            path: path.into(),
            modified_ms,
            ..Entry::default()
        })))
        .map(drop)
    }

    fn space(&self, path: &Path) -> Result<Option<Space>> {
        let StoreSpace { used, free } = self.wait(self.client().space(request(path)))?.into_inner();
        Ok((used + free > 0).then_some(Space { used, free }))
    }

    fn set_mode(&self, path: &Path, mode: u32) -> Result<()> {
        self.wait(self.client().set_mode(StoreMode { path: encode_path(path), mode })).map(drop)
    }
}

struct RemoteReader {
    remote: Remote,
    file: Entry,
    /// Of the next chunk.
    offset: u64,
    chunks: Streaming<FileChunk>,
    unread: Bytes,
}

impl RemoteReader {
    /// After a break it goes on where it was, if the file is still the same.
    fn next_chunk(&mut self) -> Result<Option<FileChunk>> {
        let (Self { remote, file, offset, chunks, .. }, mut outage) = (self, None);
        loop {
            match remote.runtime.block_on(chunks.message()) {
                Ok(chunk) => return Ok(chunk.inspect(|chunk| *offset += chunk.data.len() as u64)),
                Err(status) => remote.wait_to_retry(&mut outage, &status)?,
            }
            *chunks = remote.open(file, *offset)?;
            ensure!(
                remote
                    .stat(&file.path)?
                    .is_some_and(|now| (now.len, &now.version) == (file.len, &file.version)),
                "{} changed while the connection was lost\nhint: read it again",
                uri(&file.path)
            );
        }
    }
}

impl Read for RemoteReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty()
            && let Some(chunk) = self.next_chunk().map_err(into_io)?
        {
            self.unread = chunk.data.into();
        }
        (&mut self.unread).reader().read(buffer)
    }
}

type PutCall = JoinHandle<Result<Response<Empty>, Status>>;

struct RemoteWriter {
    remote: Arc<Remote>,
    umask: u32,
    call: Option<(mpsc::Sender<PutPiece>, PutCall)>,
}

impl RemoteWriter {
    fn new_entry(&self, path: &Path, kind: Kind, mode: u32) -> StoreEntry {
        encode(Entry { path: path.into(), kind, mode: mode & !self.umask, ..Entry::default() })
    }

    fn send(&mut self, piece: Piece) -> Result<()> {
        let is_sent = self
            .call
            .as_ref()
            .is_some_and(|(pieces, _)| pieces.blocking_send(PutPiece { piece: Some(piece) }).is_ok());
        // If the RM stops reading, its answer has the reason.
        if is_sent { Ok(()) } else { self.close() }
    }

    fn close(&mut self) -> Result<()> {
        let call = self.call.take().map(|(_, call)| call).context("the upload has failed already")?;
        self.remote.runtime.block_on(call)?.map(drop).map_err(|status| self.remote.cluster.explain(&status))
    }
}

impl Writer for RemoteWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        bytes.chunks(mr_rpc::CHUNK_BYTES).try_for_each(|chunk| self.send(Piece::Data(chunk.into())))
    }

    fn add(&mut self, below: &Path, kind: Kind, mode: u32) -> Result<()> {
        self.send(Piece::Entry(self.new_entry(below, kind, mode)))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.send(Piece::End(Empty {})).and_then(|()| self.close())
    }
}

/// Once the RM has answered a put that was cut off, it has removed what it got.
impl Drop for RemoteWriter {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
