//! A new file on HDFS.
//!
//! `hdfs-native` gives up if a block's pipeline has a dead DataNode, which the NameNode goes on offering for ten minutes, or if
//! the NameNode is away between two blocks. So a file's first megabytes are kept, and it is started again with them.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};

use super::errors::{Trouble, words_of};
use super::name_node::NameNode;
use crate::file_system::Writer;
use crate::runtime::block_on;

const KEPT_BYTES: usize = 4 << 20;
/// The most replicas that each start asks for, and how many starts do. In a small cluster, every full pipeline has the dead node.
const STARTS: [(u32, usize); 3] = [(u32::MAX, 3), (2, 20), (1, 20)];

pub(super) struct NewFile {
    node: Arc<NameNode>,
    path: String,
    mode: u32,
    file: FileWriter,
    /// All that was written, until that is too much.
    kept: Option<Vec<u8>>,
    restarts: usize,
    /// What it is to have in the end. It is looked up at the first restart.
    replicas: Option<u32>,
}

impl NewFile {
    pub fn create(node: Arc<NameNode>, path: String, mode: u32) -> Result<Self> {
        let options = WriteOptions::default().permission(mode).create_parent(false);
        let file = node.try_call(async |client, may_be_done| {
            client.create(&path, options.clone().overwrite(may_be_done)).await
        });
        let file = file.map_err(|error| node.explain(&error))?;
        Ok(Self { node, path, mode, file, kept: Some(Vec::new()), restarts: 0, replicas: None })
    }

    fn persist(&mut self, step: impl AsyncFn(&mut FileWriter) -> Result<(), HdfsError>) -> Result<()> {
        let mut result = block_on(step(&mut self.file));
        while let Err(error) = result {
            let most = STARTS
                .into_iter()
                .flat_map(|(most, starts)| std::iter::repeat_n(most, starts))
                .nth(self.restarts);
            let may_pass = Trouble::of(&error).may_pass() || matches!(error, HdfsError::DataTransferError(_));
            let (Some(most), Some(kept), true) = (most, self.kept.clone(), may_pass) else {
                return Err(self.explain(&error));
            };
            self.restart(most)?;
            result = block_on(async {
                self.file.write_bytes(kept.into()).await?;
                step(&mut self.file).await
            });
        }
        Ok(())
    }

    fn restart(&mut self, most_replicas: u32) -> Result<()> {
        let Self { node, path, .. } = &*self;
        let look = || {
            anyhow::Ok(node.call(async |client| client.get_file_info(path).await)?.replication.unwrap_or(1))
        };
        let replicas = self.replicas.map_or_else(look, Ok)?;
        let options = WriteOptions::default().permission(self.mode).create_parent(false).overwrite(true);
        let options = options.replication(replicas.clamp(1, most_replicas));
        self.file = node.call(async |client| client.create(path, &options).await)?;
        (self.replicas, self.restarts) = (Some(replicas), self.restarts + 1);
        Ok(())
    }

    /// The crate does not tell whether it was the NameNode or a DataNode.
    fn explain(&self, error: &HdfsError) -> Error {
        match Trouble::of(error) {
            Trouble::Unreachable | Trouble::NoAnswer => anyhow!(
                "a DataNode or the NameNode of hdfs://{} failed under a write: {}\nhint: this machine must reach all of them",
                self.node.service,
                words_of(error)
            ),
            _ => self.node.explain(error),
        }
    }
}

impl Writer for NewFile {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let shared = Bytes::copy_from_slice(bytes);
        self.persist(async |file| file.write_bytes(shared.clone()).await.map(drop))?;
        self.kept.take_if(|kept| kept.len() + bytes.len() > KEPT_BYTES);
        self.kept.iter_mut().for_each(|kept| kept.extend_from_slice(bytes));
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.persist(async |file| file.close().await)?;
        let Some(replicas) = self.replicas else { return Ok(()) };
        self.node.call(async |client| client.set_replication(&self.path, replicas).await).map(drop)
    }
}
