//! A file as the library reads it. That asks for each page and each page's header by itself, so every column gets a window
//! onto its chunk, and storage sees few and large reads of only the wanted columns.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use bytes::Bytes;
use mr_core::diagnostic::DiagnosticKind;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

const MAX_WINDOW_BYTES: u64 = 4 << 20;

type Fetch = dyn Fn(Range<u64>) -> Result<Bytes> + Send + Sync;

#[derive(Clone)]
pub(super) struct Ranges {
    len: u64,
    /// For one read, and for all windows together.
    max_bytes: u64,
    fetch: Arc<Fetch>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// In the order of the file.
    chunks: Vec<Chunk>,
    /// The library would turn it into text, and it would pass for damage.
    failure: Option<anyhow::Error>,
    bytes_read: u64,
}

struct Chunk {
    range: Range<u64>,
    window_start: u64,
    window: Bytes,
}

impl Ranges {
    pub fn new(len: u64, max_bytes: usize, fetch: Arc<Fetch>) -> Self {
        Self { len, max_bytes: max_bytes as u64, fetch, state: Arc::default() }
    }

    /// Takes the chunks that will be read next.
    pub fn expect(&self, mut chunks: Vec<Range<u64>>) {
        chunks.sort_by_key(|range| range.start);
        self.state().chunks =
            chunks.into_iter().map(|range| Chunk { range, window_start: 0, window: Bytes::new() }).collect();
    }

    pub fn take_failure(&self) -> Option<anyhow::Error> {
        self.state().failure.take()
    }

    pub fn take_bytes_read(&self) -> u64 {
        std::mem::take(&mut self.state().bytes_read)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self, start: u64, len: u64) -> io::Result<Bytes> {
        let end =
            start.checked_add(len).filter(|end| *end <= self.len).ok_or(io::ErrorKind::UnexpectedEof)?;
        let State { chunks, failure, bytes_read } = &mut *self.state();
        let mut fetch = |range: Range<u64>| {
            let fetched = if len <= self.max_bytes {
                *bytes_read += range.end - range.start;
                (self.fetch)(range)
            } else {
                Err(DiagnosticKind::Permanent.error(format!(
                    "a page or footer of Parquet has {len} bytes, and the limit is {}\nhint: raise mapreduce.map.memory.mb",
                    self.max_bytes
                )))
            };
            fetched
                .map_err(|error| *failure = Some(error))
                .map_err(|()| io::Error::other("it cannot be read"))
        };
        let window_bytes = (self.max_bytes / chunks.len().max(1) as u64).min(MAX_WINDOW_BYTES);
        let place = chunks.partition_point(|chunk| chunk.range.end <= start);
        let Some(chunk) = chunks.get_mut(place).filter(|chunk| chunk.range.start <= start) else {
            return fetch(start..end);
        };
        if start < chunk.window_start || end > chunk.window_start + chunk.window.len() as u64 {
            let ahead = (start + window_bytes).min(chunk.range.end).min(self.len);
            (chunk.window_start, chunk.window) = (start, fetch(start..end.max(ahead))?);
        }
        Ok(chunk.window.slice((start - chunk.window_start) as usize..(end - chunk.window_start) as usize))
    }
}

impl Length for Ranges {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Ranges {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor, ParquetError> {
        Ok(Cursor(self.clone(), start))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        Ok(self.read(start, len as u64)?)
    }
}

pub(super) struct Cursor(Ranges, u64);

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(ranges, at) = self;
        let len = ranges.len.saturating_sub(*at).min(buffer.len() as u64);
        buffer[..len as usize].copy_from_slice(&ranges.read(*at, len)?);
        *at += len;
        Ok(len as usize)
    }
}
