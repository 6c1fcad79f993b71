//! Whichever way a segment is served, it is the bytes that its map wrote.

use std::fs;
use std::os::unix::fs::FileExt;

use mr_core::map_output::encode_index;

use super::*;

struct Job {
    outputs: MapOutputs,
    /// By map, and then by reduce.
    segments: Vec<Vec<Vec<u8>>>,
    _folder: tempfile::TempDir,
}

impl Job {
    fn new(maps: u32, reduces: u32, mut len: impl FnMut(u32) -> usize) -> Self {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let job_dir = JobDir(folder.path().into());
        fs::create_dir(job_dir.maps()).unwrap();
        let mut write = |map| {
            let mut segments: Vec<_> = (0..reduces).map(|_| vec![0; len(map)]).collect();
            segments.iter_mut().for_each(|segment| random.fill(segment));

            let ranges: Vec<_> = segments
                .iter()
                .scan(0, |end, segment| Some(std::mem::replace(end, *end + segment.len() as u64)..*end))
                .collect();
            let path = job_dir.map_output(TaskId::map(map).attempt(7));
            fs::write(path, [segments.concat(), encode_index(&ranges)].concat()).unwrap();
            segments
        };
        let segments = (0..maps).map(&mut write).collect();
        Self { outputs: MapOutputs::new(job_dir), segments, _folder: folder }
    }

    fn path(&self, map: u32) -> std::path::PathBuf {
        self.outputs.job_dir.map_output(TaskId::map(map).attempt(7))
    }

    fn chunks(&self, maps: &[u32], partition: u32, is_on_node: bool) -> Vec<FetchChunk> {
        let (partitions, attempts) = (self.segments[0].len() as u32, vec![7; maps.len()]);
        let request = FetchRequest {
            maps: maps.into(),
            attempts,
            partition,
            partitions,
            is_on_node,
            job: String::new(),
        };
        let mut chunks = Vec::new();
        let keep = |chunk| {
            chunks.push(chunk);
            Ok(())
        };
        self.outputs.serve(&request, keep).unwrap();
        chunks
    }

    /// Gives the maps that were said to be unreadable. All other segments must be right.
    fn fetch(&self, maps: &[u32], partition: u32, is_on_node: bool) -> Vec<u32> {
        let chunks = self.chunks(maps, partition, is_on_node);
        let data: Vec<u8> = chunks.iter().flat_map(|chunk| chunk.data.to_vec()).collect();
        let (mut data, mut maps, mut unreadable) = (&data[..], maps.iter().copied(), Vec::new());
        for chunk in &chunks {
            if !chunk.error.is_empty() {
                unreadable.push(maps.next().unwrap());
            }
            for len in chunk.lens.iter().map(|len| *len as usize) {
                let map = maps.next().unwrap();
                let segment = match chunk.offset {
                    Some(offset) => fs::read(self.path(map)).unwrap()[offset as usize..][..len].to_vec(),
                    None => data.split_off(..len).unwrap().to_vec(),
                };
                assert!(segment == self.segments[map as usize][partition as usize], "map {map}");
            }
        }
        assert_eq!((maps.len(), data.len()), (0, 0));
        unreadable
    }
}

#[test]
fn any_maps_in_any_order_give_their_own_segments() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (maps, reduces) = (random.u32(1..80), random.u32(1..14));
        let job = Job::new(maps, reduces, |map| match (map % 23, random.u8(0..4)) {
            (5, 0) => CHUNK_BYTES + random.usize(0..9),
            (_, 0) => 0,
            _ => random.usize(0..300),
        });
        for _ in 0..12 {
            let mut some: Vec<_> = (random.u32(0..maps)..maps).filter(|_| random.u8(0..9) > 0).collect();
            if random.bool() {
                random.shuffle(&mut some);
            }
            assert_eq!(job.fetch(&some, random.u32(0..reduces), random.bool()), [0; 0], "seed {seed}");
        }
    }
}

#[test]
fn after_the_first_reduce_small_outputs_cost_no_file_and_one_chunk() {
    let (job, maps) = (Job::new(500, 8, |_| 50), Vec::from_iter(0..500));
    job.fetch(&maps, 0, false);
    fs::remove_dir_all(job.outputs.job_dir.maps()).unwrap();
    for partition in 1..8 {
        assert_eq!(
            (job.fetch(&maps, partition, false).len(), job.chunks(&maps, partition, true).len()),
            (0, 1)
        );
    }
}

#[test]
fn a_damaged_bundle_gives_way_to_the_maps_own_files() {
    let (job, maps) = (Job::new(8, 8, |map| map as usize), Vec::from_iter(0..8));
    job.fetch(&maps, 0, false);
    let file = job.outputs.bundles.file().unwrap();
    for at in 0..file.metadata().unwrap().len() {
        let mut byte = [0];
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ 1], at).unwrap();
        assert!((0..8).all(|partition| job.fetch(&maps, partition, false).is_empty()), "byte {at}");
        file.write_all_at(&byte, at).unwrap();
    }
}

#[test]
fn only_the_maps_whose_files_are_missing_cut_or_linked_are_blamed() {
    let (job, maps) = (Job::new(40, 8, |_| 50), Vec::from_iter(0..40));
    for map in [3, 20] {
        fs::remove_file(job.path(map)).unwrap();
    }
    std::os::unix::fs::symlink(job.path(4), job.path(20)).unwrap();
    fs::write(job.path(39), "cut").unwrap();
    assert!((0..8).all(|partition| job.fetch(&maps, partition, false) == [3, 20, 39]));
}
