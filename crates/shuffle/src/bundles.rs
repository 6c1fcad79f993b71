//! Small map outputs, copied together so that a reduce reads its share of thousands of maps at once.
//!
//! A bundle is made by the first fetch that names its maps. It is laid out like a map's output, with one section for
//! each reducer and then an index. A section has the end of each map's segment, the segments, and a CRC-32 of both.
//! Bundles are only copies: where one cannot be written or read, the maps' own files serve.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use foldhash::HashMap;
use mr_core::ids::AttemptId;
use mr_core::layout::JobDir;
use mr_core::map_output::{encode_index, find_segment_before, segments_in};
use mr_os::files::{open_written_by_task, read_front};

/// With fewer maps or reduces than this, the copy costs more than it saves.
const FEW: usize = 8;
const MAX_MAPS: usize = 4096;
const MAX_BUNDLE_BYTES: usize = 16 << 20;
const MAX_OUTPUT_BYTES: u64 = (MAX_BUNDLE_BYTES / FEW) as u64;
/// To open a map's file takes about as long as to merge this much of it.
const MAX_MEAN_SEGMENT_BYTES: u64 = 4 << 10;
const WORD_BYTES: usize = size_of::<u32>();

/// A bundle is made in memory, so a process makes one at a time, whatever the number of its jobs.
static MAKING: Mutex<()> = Mutex::new(());

pub fn may_bundle(maps: u32, reduces: u32) -> bool {
    maps.min(reduces) as usize >= FEW
}

pub struct Bundles {
    job_dir: JobDir,
    /// All bundles, back to back. It has no name, so no task can change it, and it goes with its last user.
    file: OnceLock<File>,
    /// `None` for an output that is too large.
    members: Mutex<HashMap<AttemptId, Option<Member>>>,
}

#[derive(Clone, Copy)]
struct Member {
    /// Where its bundle ends in the file.
    bundle: u64,
    /// Its place among the bundle's maps, and their number.
    place: u32,
    maps: u32,
}

/// Serves one fetch. All reduces name the maps in the order in which they finished, so one section at a time is enough.
pub struct Reader<'a> {
    bundles: &'a Bundles,
    maps: &'a [AttemptId],
    partition: u32,
    partitions: u32,
    /// The maps before this place have had their chance to join a bundle.
    tried: usize,
    /// With its bundle. `None` inside if it is damaged.
    section: Option<(u64, Option<Vec<u8>>)>,
}

impl Reader<'_> {
    /// Of the map at this place, if a bundle has it or can be made for it.
    pub fn segment(&mut self, place: usize) -> Option<&[u8]> {
        let Self { bundles, maps, partition, partitions, .. } = *self;
        let look_up = || bundles.members().get(&maps[place]).copied();
        let mut known = look_up();
        if known.is_none() && place >= self.tried && may_bundle((maps.len() - place) as u32, partitions) {
            self.tried = place + bundles.make(&maps[place..], partitions);
            known = look_up();
        }
        let member = known??;
        if self.section.as_ref().is_none_or(|(bundle, _)| *bundle != member.bundle) {
            self.section = Some((member.bundle, bundles.read_section(member.bundle, partition, partitions)));
        }
        let (ends, segments) =
            self.section.as_ref()?.1.as_ref()?.split_at_checked(member.maps as usize * WORD_BYTES)?;
        let end = |place: u32| u32::from_le_bytes(ends.as_chunks().0[place as usize]) as usize;
        segments.get(member.place.checked_sub(1).map_or(0, end)..end(member.place))
    }
}

impl Bundles {
    pub fn new(job_dir: JobDir) -> Self {
        Self { job_dir, file: OnceLock::new(), members: Mutex::default() }
    }

    pub fn reader<'a>(&'a self, maps: &'a [AttemptId], partition: u32, partitions: u32) -> Reader<'a> {
        Reader { bundles: self, maps, partition, partitions, tried: 0, section: None }
    }

    fn members(&self) -> MutexGuard<'_, HashMap<AttemptId, Option<Member>>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_section(&self, bundle: u64, partition: u32, partitions: u32) -> Option<Vec<u8>> {
        let file = self.file.get()?;
        let mut range = find_segment_before(file, bundle, partition, partitions).ok()?;
        let mut section = read_front(file, &mut range, usize::MAX).ok()?;
        let checksum = section.split_off(section.len().checked_sub(WORD_BYTES)?);
        (checksum == crc32fast::hash(&section).to_le_bytes()).then_some(section)
    }

    /// Bundles the small ones among the first of these maps, and tells how many it has looked at.
    fn make(&self, maps: &[AttemptId], partitions: u32) -> usize {
        let _making = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut small, mut outputs, mut bytes, mut seen) = (Vec::new(), Vec::new(), 0, 0);
        // Another fetch may have bundled them while this one waited.
        for map in
            maps.iter().take(MAX_MAPS).take_while(|map| !matches!(self.members().get(map), Some(Some(_))))
        {
            seen += 1;
            match self.read_if_small(*map, partitions) {
                Ok(Some(output)) => {
                    bytes += output.len();
                    small.push(*map);
                    outputs.push(output);
                }
                Ok(None) => drop(self.members().insert(*map, None)),
                // The fetch goes on to the map's own file, and reports what is wrong with that.
                Err(_) => {}
            }
            if bytes >= MAX_BUNDLE_BYTES {
                break;
            }
        }
        if small.len() >= FEW {
            // After a failure, as on a full disk, each later fetch would read them all and fail again.
            let (bundle, maps) = (self.write(&outputs, partitions).ok(), small.len() as u32);
            let member = |place| bundle.map(|bundle| Member { bundle, place, maps });
            self.members().extend(small.into_iter().zip((0..).map(member)));
        }
        seen
    }

    fn read_if_small(&self, map: AttemptId, partitions: u32) -> io::Result<Option<Vec<u8>>> {
        let file = open_written_by_task(&self.job_dir.map_output(map))?;
        let len = file.metadata()?.len();
        let is_small = len <= MAX_OUTPUT_BYTES.min(u64::from(partitions) * MAX_MEAN_SEGMENT_BYTES);
        is_small.then(|| read_front(&file, &mut (0..len), usize::MAX)).transpose()
    }

    /// Gives the bundle's end.
    fn write(&self, outputs: &[Vec<u8>], partitions: u32) -> io::Result<u64> {
        let mut file = match self.file.get() {
            Some(file) => file,
            None => tempfile::tempfile_in(&self.job_dir.0).map(|new| self.file.get_or_init(|| new))?,
        };
        let start = file.seek(SeekFrom::End(0))?;
        // A disk that is nearly full needs its room for what has no other copy.
        append(file, start, outputs, partitions).inspect_err(|_| drop(file.set_len(start)))
    }

    #[cfg(test)]
    pub fn file(&self) -> Option<&File> {
        self.file.get()
    }
}

fn append(file: &File, start: u64, outputs: &[Vec<u8>], partitions: u32) -> io::Result<u64> {
    let (mut writer, mut sections, mut end) = (BufWriter::with_capacity(256 << 10, file), Vec::new(), start);
    let mut maps: Vec<_> = outputs.iter().map(|output| segments_in(output, partitions)).collect();
    let (mut section, table_len) = (Vec::new(), outputs.len() * WORD_BYTES);
    let most = outputs.iter().map(Vec::len).sum::<usize>();
    let mut copied = 0;
    for _ in 0..partitions {
        section.clear();
        section.resize(table_len, 0);
        for (place, segment) in maps.iter_mut().filter_map(Iterator::next).enumerate() {
            let segment = segment?;
            // A task writes the index, and segments that overlap would multiply its output.
            copied += segment.len();
            if copied > most {
                return Err(io::ErrorKind::InvalidData.into());
            }
            section.extend_from_slice(segment);
            let end = (section.len() - table_len) as u32;
            section.as_chunks_mut().0[place] = end.to_le_bytes();
        }
        section.extend(crc32fast::hash(&section).to_le_bytes());
        writer.write_all(&section)?;
        sections.push(end..end + section.len() as u64);
        end += section.len() as u64;
    }
    let index = encode_index(&sections);
    writer.write_all(&index)?;
    writer.flush()?;
    Ok(end + index.len() as u64)
}
