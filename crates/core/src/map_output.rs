//! The file that a map leaves for the reducers.
//!
//! It holds one segment for each reducer, back to back, and then an index. What is inside a segment
//! is the engine's business: the NM only serves byte ranges.
//!
//! The index has, for each segment, its start, its end (8 bytes each) and a CRC-32 of those two.
//! After it come the number of segments and the format's tag (4 bytes each). All are little-endian.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const TAG: [u8; 4] = *b"MRO1";
const ENTRY_BYTES: u64 = 20;
const TRAILER_BYTES: u64 = 8;

/// The bytes that follow the segments, given where each lies.
pub fn encode_index(segments: &[Range<u64>]) -> Vec<u8> {
    let mut index = Vec::new();
    for segment in segments {
        let bounds = [segment.start.to_le_bytes(), segment.end.to_le_bytes()];
        index.extend(bounds.as_flattened());
        index.extend(checksum_of(bounds.as_flattened()));
    }
    index.extend((segments.len() as u32).to_le_bytes());
    index.extend(TAG);
    index
}

/// Where the segment of reducer `partition`, one of `partitions`, lies in the file.
pub fn find_segment(file: &File, partition: u32, partitions: u32) -> io::Result<Range<u64>> {
    find_segment_before(file, file.metadata()?.len(), partition, partitions)
}

/// As `find_segment`, by the index that ends at `end`.
pub fn find_segment_before(file: &File, end: u64, partition: u32, partitions: u32) -> io::Result<Range<u64>> {
    locate(|buffer, offset| file.read_exact_at(buffer, offset), end, partition, partitions)
}

/// Every segment of an output that is in memory.
pub fn segments_in(output: &[u8], partitions: u32) -> impl Iterator<Item = io::Result<&[u8]>> {
    let read = |buffer: &mut [u8], offset| {
        buffer.copy_from_slice(&output[offset as usize..][..buffer.len()]);
        Ok(())
    };
    (0..partitions).map(move |partition| {
        let range = locate(read, output.len() as u64, partition, partitions)?;
        Ok(&output[range.start as usize..range.end as usize])
    })
}

fn locate(
    read: impl Fn(&mut [u8], u64) -> io::Result<()>,
    len: u64,
    partition: u32,
    partitions: u32,
) -> io::Result<Range<u64>> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the index of the map output is damaged");
    let index_len = u64::from(partitions) * ENTRY_BYTES + TRAILER_BYTES;
    let index_start = len.checked_sub(index_len).filter(|_| partition < partitions).ok_or_else(damaged)?;

    let mut trailer = [[0; 4]; 2];
    read(trailer.as_flattened_mut(), len - TRAILER_BYTES)?;
    let mut entry = [0; ENTRY_BYTES as usize];
    read(&mut entry, index_start + u64::from(partition) * ENTRY_BYTES)?;
    let (bounds, checksum) = entry.as_chunks::<8>();
    let (start, end) = (u64::from_le_bytes(bounds[0]), u64::from_le_bytes(bounds[1]));
    let is_whole = trailer == [partitions.to_le_bytes(), TAG]
        && checksum == checksum_of(bounds.as_flattened())
        && start <= end
        && end <= index_start;
    if is_whole { Ok(start..end) } else { Err(damaged()) }
}

fn checksum_of(bounds: &[u8]) -> [u8; 4] {
    crc32fast::hash(bounds).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn segments_of(bytes: &[u8]) -> io::Result<Vec<Range<u64>>> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        (0..3).map(|partition| find_segment(&file, partition, 3)).collect()
    }

    #[test]
    fn the_index_reads_back_and_any_damage_to_it_shows() {
        let segments = [0..4, 4..4, 4..6];
        let whole = [b"aaaabb".as_slice(), &encode_index(&segments)].concat();
        assert_eq!(segments_of(&whole).unwrap(), segments);
        for at in 6..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert!(segments_of(&flipped).is_err(), "flipped byte {at}");
            assert!(segments_of(&whole[..at]).is_err(), "cut at {at}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_segment_is_found_only_where_it_was_put_and_within_the_data(
            data in vec(any::<u8>(), 0..60),
            bounds in vec((0..30u64, prop_oneof![0..60u64, any::<u64>()]), 0..4),
            claimed in prop_oneof![4 => Just(None), 1 => (0..5u32).prop_map(Some), 1 => Just(Some(u32::MAX))],
            cut in prop_oneof![4 => Just(0), 1 => 1..=8usize],
        ) {
            let segments: Vec<_> = bounds.into_iter().map(|(start, end)| start..end).collect();
            let (index, mut file) = (encode_index(&segments), tempfile::tempfile().unwrap());
            file.write_all(&[&data, &index[..index.len() - cut]].concat()).unwrap();
            let count = claimed.unwrap_or(segments.len() as u32);
            for partition in [0, 1, 2, 3, u32::MAX] {
                let expected = segments.get(partition as usize).filter(|range| {
                    cut == 0 && count as usize == segments.len() && (range.start..=data.len() as u64).contains(&range.end)
                });
                prop_assert_eq!(find_segment(&file, partition, count).ok(), expected.cloned());
            }
        }
    }
}
