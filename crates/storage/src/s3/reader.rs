//! Reading an object in ranges. Each is fetched whole, so a slow reader holds no request open.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use mr_core::diagnostic::into_io;
use mr_core::location::Location;
use tokio::task::JoinHandle;

use super::client::{Client, Request, unless_status};
use crate::file_system::{Entry, changed};
use crate::runtime::{RUNTIME, block_on};

/// Ranges start small, for those who want only a few lines, and grow.
const FIRST_RANGE_BYTES: u64 = 256 << 10;
const MAX_RANGE_BYTES: u64 = 4 << 20;
const RANGES_AHEAD: usize = 3;

pub(super) struct Reader {
    client: Arc<Client>,
    key: String,
    file: Entry,
    shown: Location,
    /// From the first byte not yet asked for, to where reading ahead stops.
    wanted: Range<u64>,
    range_bytes: u64,
    /// None for a range of an object that has changed.
    coming: VecDeque<JoinHandle<Result<Option<Bytes>>>>,
    at_hand: Bytes,
    /// The range that failed is gone, so a further read would skip it.
    has_failed: bool,
}

impl Reader {
    pub fn new(client: Arc<Client>, key: String, file: Entry, shown: Location, wanted: Range<u64>) -> Self {
        let (wanted, range_bytes) = (wanted.start..wanted.end.min(file.len), FIRST_RANGE_BYTES);
        Self {
            client,
            key,
            file,
            shown,
            wanted,
            range_bytes,
            coming: VecDeque::new(),
            at_hand: Bytes::new(),
            has_failed: false,
        }
    }

    fn ask(&mut self) {
        let limit = if self.wanted.is_empty() { self.file.len } else { self.wanted.end };
        let Range { start, end } = self.wanted.start..limit.min(self.wanted.start + self.range_bytes);
        self.wanted.start = end;
        // What lies past the wanted bytes is mostly the rest of one line.
        self.range_bytes = if end == self.wanted.end {
            FIRST_RANGE_BYTES
        } else {
            MAX_RANGE_BYTES.min(self.range_bytes * 2)
        };
        let mut headers = vec![("range", format!("bytes={start}-{}", end - 1))];
        headers.extend(Some(("if-match", self.file.version.clone())).filter(|(_, etag)| !etag.is_empty()));
        let (client, key) = (self.client.clone(), self.key.clone());
        self.coming.push_back(RUNTIME.spawn(async move {
            let answer = unless_status(
                &[404, 412, 416],
                client.send(Request { key: &key, headers, ..Request::default() }).await,
            )?;
            Ok(answer.map(|answer| answer.body).filter(|body| body.len() as u64 == end - start))
        }));
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_failed {
            return Err(io::Error::other(format!("cannot read on in {}", self.shown)));
        }
        if self.at_hand.is_empty() {
            if self.coming.is_empty() && self.wanted.start < self.file.len {
                self.ask();
            }
            let Some(next) = self.coming.pop_front() else { return Ok(0) };
            while self.range_bytes == MAX_RANGE_BYTES
                && !self.wanted.is_empty()
                && self.coming.len() < RANGES_AHEAD
            {
                self.ask();
            }
            let range = block_on(next)?.with_context(|| format!("cannot read {}", self.shown));
            let range = range.and_then(|range| range.ok_or_else(|| changed(&self.shown, false)));
            self.has_failed = range.is_err();
            self.at_hand = range.map_err(into_io)?;
        }
        (&mut self.at_hand).reader().read(buffer)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.coming.iter().for_each(JoinHandle::abort);
    }
}
