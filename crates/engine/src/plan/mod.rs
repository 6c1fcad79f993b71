//! Cutting a job's input into splits, and its keys into ranges.

mod columns;
mod cutting;
mod growing;
mod sampling;
mod units;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use mr_core::ids::JobId;
use mr_core::job::{JobSpec, MAX_MAPS};
use mr_core::layout::JobDir;
use mr_core::properties::classes::InputFormat;
use mr_core::properties::*;
use mr_core::resume;
use mr_core::task::{InputFile, Plan, Split};
use mr_os::modes;

pub use self::units::digest_of;
use crate::input::{Layout, split_of};
use crate::logic::{is_in_total_order, layout_of};
use crate::{Format, Logic, catch_panic};

/// For `-r auto`.
const MAX_AUTO_REDUCES: u64 = 1000;

/// Fails if the job's settings for its input and output do not go together.
pub fn check_formats(records: Format, settings: &Properties) -> Result<()> {
    Layout::new(records, settings).check()?;
    let has_lines = records == Format::Lines
        && matches!(settings.get(&INPUT_FORMAT), InputFormat::Text | InputFormat::Csv | InputFormat::Parquet);
    ensure!(
        has_lines || !settings.get(&EACH_LINE),
        "--each-line does not apply to this job's input format\nhint: leave it out, or pass --input-format text, csv or parquet"
    );
    ensure!(
        !matches!(records, Format::Rows { .. }) || !settings.get(&NAME_BY_INPUT),
        "this job reads no files\nhint: leave out --name-by-input"
    );
    if let Some(column) =
        settings.get(&INPUT_SCHEMA).unwrap_or_default().0.iter().find(|column| column.kind.is_nested())
    {
        bail!(
            "CSV has no {}\nhint: leave {:?} out of --input-schema, and it is a string",
            column.kind,
            column.name
        );
    }
    crate::output::check(settings)
}

/// `folder` is the job's, with its files in place. A sample for total order runs the job's mapper.
pub fn plan(logic: &dyn Logic, spec: &JobSpec, job: JobId, folder: &Path) -> Result<Plan> {
    if let Some(whole) = logic.whole_tasks() {
        let listings = spec
            .inputs
            .iter()
            .map(|input| mr_storage::list(std::slice::from_ref(input), None, &spec.properties));
        // Whether an input can be read is for the job's own format to say.
        let umask = listings.flatten().fold(0, |umask, listing| umask | modes::OPEN & !listing.readers);
        return Ok(Plan { splits: whole.splits(&JobDir(folder.into()).files())?, umask, ..Plan::default() });
    }
    check_formats(logic.format(), &spec.properties)?;
    resume::check(&spec.properties)?;
    let mut plan = Plan::default();
    let files = if let Format::Rows { rows, maps } = logic.format() {
        ensure!(maps as usize <= MAX_MAPS, "a job cannot have {maps} maps\nhint: ask for at most {MAX_MAPS}");
        let start = |map: u32| (u128::from(rows) * u128::from(map) / u128::from(maps)) as u64;
        let len = |map: u32| start(map + 1) - start(map);
        let split = |order| Split { order, start: start(order), len: len(order), ..Split::default() };
        plan.splits = (0..maps).map(split).collect();
        Vec::new()
    } else {
        plan_files(&mut plan, logic, spec, job, folder)?
    };
    if resume::is_recorded(&spec.properties) {
        units::identify(&mut plan, &files, spec)?;
    }
    if !spec.properties.get(&EACH_LINE) && !spec.properties.get(&PARTS_IN_ORDER) {
        plan.splits.sort_by_key(|split| std::cmp::Reverse(split.size()));
    }
    for (number, unit) in plan.splits.iter_mut().filter_map(|split| split.unit.as_mut()).enumerate() {
        if unit.name.is_empty() {
            unit.name = format!("{number:05}");
        }
    }
    Ok(plan)
}

/// Lists the input, and fills in all that follows from it. Gives its files.
fn plan_files(
    plan: &mut Plan,
    logic: &dyn Logic,
    spec: &JobSpec,
    job: JobId,
    folder: &Path,
) -> Result<Vec<InputFile>> {
    let is_by_line = spec.properties.get(&EACH_LINE);
    let mut listing = mr_storage::list(&spec.inputs, spec.named_output(), &spec.properties)?;
    listing.check_not_all_skipped()?;
    plan.warnings.extend(listing.warning());
    if spec.properties.get(&GROWING_INPUT) {
        plan.warnings.extend(growing::keep_whole_records(&mut listing.files, &layout_of(logic, spec, None))?);
    }
    plan.umask = modes::OPEN & !listing.readers;
    let readings = by_reading(spec, &listing.files);
    if is_by_line {
        plan.splits = units::cut_by_line(logic, spec, &listing.files)?;
    } else if spec.properties.get(&NAME_BY_INPUT) {
        let whole = |(order, file): (u32, &InputFile)| Split { order, ..split_of(file, 0, file.len) };
        plan.splits = (0..).zip(&listing.files).map(whole).collect();
    } else {
        for (reading, files) in &readings {
            let (own, mut splitter) = (spec.for_reading(*reading)?, cutting::Splitter::default());
            splitter.cut(
                files,
                &layout_of(logic, &own, None),
                logic.best_split_bytes(),
                &listing.block_bytes,
            )?;
            let numbered = (plan.splits.len() as u32..).zip(splitter.splits);
            plan.splits.extend(numbered.map(|(order, split)| Split { order, ..split }));
            plan.warnings.extend(splitter.warnings);
        }
        ensure!(
            plan.splits.len() <= MAX_MAPS,
            "the input would make over {MAX_MAPS} maps\nhint: pass a larger --split-size"
        );
    }
    if let Some(output) = spec.named_output().filter(|_| mr_storage::may_replace(&spec.properties)) {
        ensure!(
            !(listing.files.is_empty() || is_by_line && plan.splits.is_empty()),
            "the input has no {}, so nothing is written to {output}\nhint: is a disk not mounted? For an empty output, leave out {}",
            if listing.files.is_empty() { "files" } else { "lines" },
            if resume::resumes(&spec.properties) { "--resume" } else { "--overwrite" }
        );
    }
    if spec.properties.get(&AUTO_REDUCES) {
        let reduces = listing
            .files
            .iter()
            .map(|file| file.len)
            .sum::<u64>()
            .div_ceil(spec.properties.get(&BYTES_PER_REDUCE));
        plan.settings.insert(REDUCES.key().into(), reduces.clamp(1, MAX_AUTO_REDUCES).to_string());
    }
    let found = columns::find(logic, spec, &readings)?;
    plan.settings.extend(found.map(|columns| (FOUND_COLUMNS.key().into(), columns)));
    let mut planned = spec.for_tasks();
    plan.apply_to(&mut planned.properties)?;
    if is_in_total_order(logic, &spec.properties) && planned.reduces() > 1 {
        plan.boundaries = catch_panic(|| sampling::boundaries(logic, &planned, &readings, job, folder))?;
    }
    Ok(listing.files)
}

/// Each run of files that are read alike, with the number of its reading.
fn by_reading<'f>(spec: &JobSpec, files: &'f [InputFile]) -> Vec<(usize, &'f [InputFile])> {
    let numbers = spec.reading_numbers();
    let reading = |file: &InputFile| numbers.get(file.input as usize).copied().unwrap_or(0);
    files
        .chunk_by(|one, other| reading(one) == reading(other))
        .map(|files| (reading(&files[0]), files))
        .collect()
}
