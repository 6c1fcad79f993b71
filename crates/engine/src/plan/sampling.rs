//! Cutting a job's keys into ranges, by mapping a sample of its input.

use std::path::Path;

use anyhow::Result;
use mr_core::ids::{JobId, TaskId};
use mr_core::job::JobSpec;
use mr_core::layout::JobDir;
use mr_core::task::{InputFile, Piece, Split};

use crate::input::{Cuts, Layout, Source, cuts_of, split_of};
use crate::logic::layout_of;
use crate::{ALL_RECORDS, Context, Control, Input, Logic, Task};

/// The most bytes in all of a job's boundaries, and in one.
const MAX_BOUNDARIES_BYTES: usize = 2_000_000;
const MAX_BOUNDARY_BYTES: usize = 4096;
/// The sample is taken at evenly spaced places: some for each reducer, within these bounds.
const PLACES_PER_REDUCER: u64 = 20;
const MIN_PLACES: u64 = 200;
const MAX_PLACES: u64 = 4000;
const MIN_BYTES_BETWEEN_PLACES: u64 = 256;
const RECORDS_PER_PLACE: u64 = 64;

pub(super) fn boundaries(
    logic: &dyn Logic,
    spec: &JobSpec,
    readings: &[(usize, &[InputFile])],
    job: JobId,
    folder: &Path,
) -> Result<Vec<Vec<u8>>> {
    let reducers = spec.reduces() as usize;
    let key_bytes = (MAX_BOUNDARIES_BYTES / reducers).min(MAX_BOUNDARY_BYTES);
    let (control, scratch, files_dir) =
        (&Control::default(), tempfile::tempdir()?, &JobDir(folder.into()).files());
    let total: u64 = readings.iter().flat_map(|(_, files)| *files).map(|file| file.len).sum();
    let places = (reducers as u64 * PLACES_PER_REDUCER).clamp(MIN_PLACES, MAX_PLACES);
    let (stride, mut samples, mut keys) =
        ((total / places).max(MIN_BYTES_BETWEEN_PLACES), Vec::new(), Vec::<Vec<u8>>::new());
    for (reading, files) in readings {
        samples.extend(sample_places(
            files,
            &layout_of(logic, &*spec.for_reading(*reading)?, Some(scratch.path())),
            stride,
        )?);
    }
    for (number, (split, places)) in samples.into_iter().enumerate() {
        let own = spec.for_reading(spec.reading_of(&split))?;
        let mut layout = layout_of(logic, &own, Some(scratch.path()));
        // Those past the limit are left to the maps.
        layout.bad_records.limit = if layout.bad_records.limit > 0 { u64::MAX } else { 0 };
        let (scratch_dir, log) = (&scratch.path().join(number.to_string()), &scratch.path().join("log"));
        let attempt = TaskId::map(0).attempt(0);
        let task = Task {
            job,
            attempt,
            spec,
            maps: 1,
            files_dir,
            scratch_dir,
            log,
            staging: None,
            schema: "",
            control,
        };
        let mut input = Input::open(&split, ALL_RECORDS, &layout, control)?;
        input.per_piece = RECORDS_PER_PLACE * places.div_ceil(1 + split.more.len() as u64);
        // Of a mapper that gives many keys for a record, ever fewer are kept, from all over the sample.
        let (mut kept, mut step, mut seen) = (Vec::new(), 1, 0u64);
        logic.sample(&Context::new(&task), &mut input, &mut |key: &[u8], _: &[u8]| {
            if seen.is_multiple_of(step) {
                kept.push(key[..key.len().min(key_bytes)].into());
            }
            if kept.len() as u64 == 2 * RECORDS_PER_PLACE * places {
                (kept, step) = (kept.drain(..).step_by(2).collect(), 2 * step);
            }
            seen += 1;
            Ok(())
        })?;
        keys.extend(kept);
    }
    keys.sort_unstable();
    Ok((1..reducers).filter_map(|reducer| keys.get(keys.len() * reducer / reducers).cloned()).collect())
}

/// For some files, the pieces to sample the start of, and the number of places that those stand for. A compressed file is one piece.
fn sample_places(files: &[InputFile], layout: &Layout, stride: u64) -> Result<Vec<(Split, u64)>> {
    let (mut samples, mut before, control) = (Vec::new(), 0u64, &Control::default());
    for file in files {
        let count = (before + file.len).div_ceil(stride) - before.div_ceil(stride);
        before += file.len;
        let (file, starts) = match count {
            0 => continue,
            1 => (file.clone(), Vec::new()),
            _ => match cuts_of(Source::new(file, layout, control), stride)? {
                // Each place costs a block of nearly a megabyte.
                Cuts::Anywhere(cut) if cut.is_bzip2 => {
                    (cut, (1..count).step_by(10).map(|n| n * (file.len / count)).collect())
                }
                Cuts::Anywhere(cut) => (cut, (1..count).map(|n| n * (file.len / count)).collect()),
                Cuts::At(cut, starts) => (cut, starts),
                Cuts::Nowhere => (file.clone(), Vec::new()),
            },
        };
        let ends = starts.iter().skip(1).chain([&file.len]);
        let more = starts
            .iter()
            .zip(ends)
            .map(|(start, end)| Piece { file: file.clone(), start: *start, len: end - start })
            .collect();
        samples
            .push((Split { more, ..split_of(&file, 0, starts.first().copied().unwrap_or(file.len)) }, count));
    }
    Ok(samples)
}
