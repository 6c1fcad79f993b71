//! Reading a file on HDFS, from whichever DataNodes still have its blocks.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hdfs_native::HdfsError;
use hdfs_native::file::FileReader;
use mr_core::diagnostic::DiagnosticKind::Permanent;
use mr_core::diagnostic::into_io;
use mr_core::location::Location;

use super::errors::words_of;
use super::name_node::NameNode;
use super::rpc;
use crate::file_system::changed;
use crate::runtime::block_on;

/// Past what was wanted, a reader mostly needs the rest of one line. Each further request is twice as long.
const FIRST_EXTRA_BYTES: usize = 64 << 10;
/// The size of a block is a multiple of this.
const BLOCK_UNIT: usize = 512;
/// Before each time that the NameNode is asked again where a block is.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(3)];

pub(super) struct Reader {
    node: Arc<NameNode>,
    path: String,
    shown: Location,
    file: FileReader,
    /// Of the next byte that a stream gives, and of the end of the latest stream.
    position: usize,
    end: usize,
    extra: usize,
    stream: Option<BoxStream<'static, Result<Bytes, HdfsError>>>,
    unread: Bytes,
}

impl Reader {
    pub fn open(node: Arc<NameNode>, path: String, shown: Location, wanted: Range<u64>) -> Result<Self> {
        let file = node
            .call(async |client| client.read(&path).await)
            .with_context(|| format!("cannot read {shown}"))?;
        // Of an open file, the crate gives only the full blocks, so no other length needs the question.
        if file.file_length().is_multiple_of(BLOCK_UNIT) && !rpc::is_closed(&node, &path)? {
            return Err(Permanent.error(format!(
                "{shown} is still being written\n\
                 hint: leave it out with a glob, or wait; if its writer has died, Hadoop's `hdfs debug recoverLease` closes it"
            )));
        }
        let [position, end] =
            [wanted.start, wanted.end].map(|offset| offset.min(file.file_length() as u64) as usize);
        Ok(Self {
            node,
            path,
            shown,
            file,
            position,
            end,
            extra: FIRST_EXTRA_BYTES,
            stream: None,
            unread: Bytes::new(),
        })
    }

    fn next_packet(&mut self) -> Result<Bytes, HdfsError> {
        if self.position >= self.end {
            self.end = self.file.file_length().min(self.position.saturating_add(self.extra));
            (self.extra, self.stream) = (self.extra.saturating_mul(2), None);
        }
        let len = self.end - self.position;
        block_on(async {
            let stream =
                self.stream.get_or_insert_with(|| self.file.read_range_stream(self.position, len).boxed());
            stream.next().await.unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()))
        })
    }

    fn fill(&mut self) -> Result<()> {
        let mut pauses = PAUSES.into_iter();
        while self.unread.is_empty() && self.position < self.file.file_length() {
            match self.next_packet() {
                Ok(packet) => (self.position, self.unread) = (self.position + packet.len(), packet),
                Err(error) => {
                    std::thread::sleep(pauses.next().ok_or_else(|| self.explain(&error))?);
                    let again = self.node.call(async |client| client.read(&self.path).await)?;
                    if again.file_length() < self.file.file_length() {
                        return Err(changed(&self.shown, false));
                    }
                    (self.file, self.stream) = (again, None);
                }
            }
        }
        Ok(())
    }

    fn explain(&self, error: &HdfsError) -> anyhow::Error {
        // The crate follows this with all that it knows of each DataNode.
        let said = words_of(error);
        let cause = if said.starts_with("All DataNodes failed") { "no DataNode gives it" } else { &said };
        anyhow!(
            "the block at byte {} of {} is missing or damaged: {cause}\n\
             hint: Hadoop's `hdfs fsck` tells which DataNodes should have it; this machine must reach them",
            self.position,
            self.shown
        )
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill().map_err(into_io)?;
        let len = buffer.len().min(self.unread.len());
        buffer[..len].copy_from_slice(&self.unread.split_to(len));
        Ok(len)
    }
}
