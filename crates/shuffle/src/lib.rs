//! Answering a reduce's fetch from the output of one job's maps on one machine. An NM does so for other processes, and
//! a slot for itself. Internal: only `mr-sdk` is a public API.

mod bundles;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::ops::Range;

use mr_core::ids::{AttemptId, TaskId};
use mr_core::layout::JobDir;
use mr_core::map_output::find_segment;
use mr_os::files::{open_written_by_task, read_front};
use mr_proto::{FetchChunk, FetchRequest};

use crate::bundles::Bundles;
pub use crate::bundles::may_bundle;

const CHUNK_BYTES: usize = 256 << 10;
/// Segments up to this size share a chunk.
const SMALL_SEGMENT_BYTES: u64 = 16 << 10;

pub struct MapOutputs {
    job_dir: JobDir,
    bundles: Bundles,
}

enum Found<'a> {
    InBundle(&'a [u8]),
    Small(Vec<u8>),
    Large(File, Range<u64>),
}

impl MapOutputs {
    pub fn new(job_dir: JobDir) -> Self {
        Self { bundles: Bundles::new(job_dir.clone()), job_dir }
    }

    /// It blocks. Output that cannot be read is told of in a chunk, and is no error.
    pub fn serve(
        &self,
        request: &FetchRequest,
        send: impl FnMut(FetchChunk) -> io::Result<()>,
    ) -> io::Result<()> {
        let maps = request.maps.iter().zip(&request.attempts);
        let maps: Vec<_> = maps.map(|(map, number)| TaskId::map(*map).attempt(*number)).collect();
        let mut bundled = self.bundles.reader(&maps, request.partition, request.partitions);
        let mut answer = Answer { send, lens: Vec::new(), data: Vec::new() };
        for (place, map) in maps.iter().enumerate() {
            let found =
                bundled.segment(place).map_or_else(|| self.find(*map, request), |it| Ok(Found::InBundle(it)));
            match found.and_then(|found| answer.add(found, request.is_on_node)) {
                // The reduce tries again. An error in a chunk would have the map run again.
                Err(error) if mr_os::limits::is_shortage(&error) => return Err(error),
                Err(error) => {
                    let error = format!("cannot read the output of {map}: {error}");
                    answer.send(FetchChunk { error, ..FetchChunk::default() })?
                }
                Ok(()) => {}
            }
        }
        answer.flush()
    }

    fn find(&self, map: AttemptId, request: &FetchRequest) -> io::Result<Found<'static>> {
        let file = open_written_by_task(&self.job_dir.map_output(map))?;
        let mut range = find_segment(&file, request.partition, request.partitions)?;
        if range.end - range.start > SMALL_SEGMENT_BYTES {
            return Ok(Found::Large(file, range));
        }
        read_front(&file, &mut range, usize::MAX).map(Found::Small)
    }
}

/// With the small segments that wait for more to share their chunk.
struct Answer<F> {
    send: F,
    lens: Vec<u64>,
    data: Vec<u8>,
}

impl<F: FnMut(FetchChunk) -> io::Result<()>> Answer<F> {
    fn add(&mut self, found: Found, is_on_node: bool) -> io::Result<()> {
        let (file, mut rest) = match found {
            Found::InBundle(bytes) => return self.add_small(bytes),
            Found::Small(bytes) => return self.add_small(&bytes),
            Found::Large(file, range) => (file, range),
        };
        let mut lens = vec![rest.end - rest.start];
        if is_on_node {
            return self.send(FetchChunk { lens, offset: Some(rest.start), ..FetchChunk::default() });
        }
        while !rest.is_empty() {
            let (lens, data) = (std::mem::take(&mut lens), read_front(&file, &mut rest, CHUNK_BYTES)?.into());
            self.send(FetchChunk { lens, data, ..FetchChunk::default() })?;
        }
        Ok(())
    }

    fn add_small(&mut self, segment: &[u8]) -> io::Result<()> {
        self.lens.push(segment.len() as u64);
        self.data.extend_from_slice(segment);
        if self.data.len() + self.lens.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn send(&mut self, chunk: FetchChunk) -> io::Result<()> {
        self.flush()?;
        (self.send)(chunk)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.lens.is_empty() {
            return Ok(());
        }
        let (lens, data) = (std::mem::take(&mut self.lens), std::mem::take(&mut self.data).into());
        (self.send)(FetchChunk { lens, data, ..FetchChunk::default() })
    }
}
