//! Cutting a job's input into splits, and its keys into ranges.

mod cutting;
mod growing;

use anyhow::{Result, ensure};
use mr_core::job::{JobSpec, MAX_MAPS};
use mr_core::properties::{GROWING_INPUT, OVERWRITE};
use mr_core::task::{InputFile, Plan, Split};
use mr_os::modes;

use crate::input::{Layout, split_of, to_cut};
use crate::{ALL_RECORDS, Control, Format, Input, Logic, catch_panic};

/// The most bytes in all of a job's boundaries, and in one.
const MAX_BOUNDARIES_BYTES: usize = 2_000_000;
const MAX_BOUNDARY_BYTES: usize = 4096;
/// The sample is taken at evenly spaced places: some for each reducer, within these bounds.
const PLACES_PER_REDUCER: u64 = 20;
const MIN_PLACES: u64 = 200;
const MAX_PLACES: u64 = 4000;
const MIN_BYTES_BETWEEN_PLACES: u64 = 256;
const KEYS_PER_PLACE: usize = 64;

pub fn plan(logic: &dyn Logic, spec: &JobSpec) -> Result<Plan> {
    crate::check_output_codec(&spec.properties)?;
    let (mut plan, layout) = (Plan::default(), Layout::new(logic.format(), &spec.properties));
    if let Format::Rows { rows, maps } = logic.format() {
        ensure!(maps as usize <= MAX_MAPS, "a job cannot have {maps} maps\nhint: ask for at most {MAX_MAPS}");
        let start = |map: u32| (u128::from(rows) * u128::from(map) / u128::from(maps)) as u64;
        let len = |map: u32| start(map + 1) - start(map);
        let split = |order| Split { order, start: start(order), len: len(order), ..Split::default() };
        plan.splits = (0..maps).map(split).collect();
    } else {
        layout.check()?;
        let mut listing = mr_storage::list(&spec.inputs, spec.named_output(), &spec.properties)?;
        listing.check_not_all_skipped()?;
        if let Some(output) = spec.named_output().filter(|_| spec.properties.get(&OVERWRITE)) {
            ensure!(
                !listing.files.is_empty(),
                "the input has no files, so nothing is written to {output}\nhint: is a disk not mounted? For an empty output, leave out --overwrite"
            );
        }
        plan.warnings.extend(listing.warning());
        if spec.properties.get(&GROWING_INPUT) {
            plan.warnings.extend(growing::keep_whole_records(&mut listing.files, &layout)?);
        }
        plan.umask = modes::OPEN & !listing.readers;
        let mut splitter = cutting::Splitter::default();
        splitter.cut(&listing.files, &layout, logic.best_split_bytes())?;
        plan.splits = splitter.splits;
        plan.warnings.extend(splitter.warnings);
        if logic.is_total_order() && spec.reduces() > 1 {
            plan.boundaries = catch_panic(|| boundaries(logic, spec, &layout, &listing.files))?;
        }
    }
    plan.splits.sort_by_key(|split| std::cmp::Reverse(split.size()));
    Ok(plan)
}

fn boundaries(
    logic: &dyn Logic,
    spec: &JobSpec,
    layout: &Layout,
    files: &[InputFile],
) -> Result<Vec<Vec<u8>>> {
    let reducers = spec.reduces() as usize;
    let key_bytes = (MAX_BOUNDARIES_BYTES / reducers).min(MAX_BOUNDARY_BYTES);
    let control = Control::default();
    let mut keys: Vec<Vec<u8>> = Vec::new();
    for (split, places) in sample_places(files, layout, reducers as u64)? {
        let wanted = keys.len() + places * KEYS_PER_PLACE;
        let mut input = Input::open(&split, ALL_RECORDS, layout, &control)?;
        for _ in 0..places {
            let Some(block) = input.next_block()? else { break };
            logic.sample(spec, &split, block, &mut |key: &[u8], _: &[u8]| {
                if keys.len() < wanted {
                    keys.push(key[..key.len().min(key_bytes)].into());
                }
                Ok(())
            })?;
            if keys.len() == wanted {
                break;
            }
        }
    }
    keys.sort_unstable();
    Ok((1..reducers).filter_map(|reducer| keys.get(keys.len() * reducer / reducers).cloned()).collect())
}

/// Stretches of input to sample the start of, each with the number of places that it stands for. That
/// is one, except in a compressed file, which can only be read from its start.
fn sample_places(files: &[InputFile], layout: &Layout, reducers: u64) -> Result<Vec<(Split, usize)>> {
    let places = (reducers * PLACES_PER_REDUCER).clamp(MIN_PLACES, MAX_PLACES);
    let stride = (files.iter().map(|file| file.len).sum::<u64>() / places).max(MIN_BYTES_BETWEEN_PLACES);
    let (mut stretches, mut before) = (Vec::new(), 0u64);
    for file in files {
        let count = (before + file.len).div_ceil(stride) - before.div_ceil(stride);
        before += file.len;
        let cut = if count > 1 { to_cut(file, layout)? } else { None };
        if let Some(cut) = cut {
            let len = cut.len / count;
            stretches.extend((0..count).map(|n| (split_of(&cut, n * len, len), 1)));
        } else if count > 0 {
            stretches.push((split_of(file, 0, file.len), count as usize));
        }
    }
    Ok(stretches)
}
