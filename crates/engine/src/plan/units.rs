//! Maps that are known by their line or their file: for `--each-line`, `--name-by-input` and `--resume`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use aws_lc_rs::digest::{self, SHA256};
use mr_core::job::{JobSpec, MAX_MAPS};
use mr_core::location::Location;
use mr_core::properties::classes::{InputFormat, OutputFormat};
use mr_core::properties::{INPUT_FORMAT, INPUT_NAMES, NAME_BY_INPUT, OUTPUT_FORMAT, Properties};
use mr_core::resume::{Line, MAX_LINE_BYTES, MAX_LINES_BYTES, Unit};
use mr_core::task::{InputFile, Plan, Split};
use mr_storage::Origin;

use crate::input::split_of;
use crate::logic::layout_of;
use crate::{ALL_RECORDS, Control, Input, Logic, codec};

/// With the extensions, it is still a name that every disk takes.
const MAX_NAME_BYTES: usize = 230;

/// Of pieces, which cannot run into one another.
pub fn digest_of<P: AsRef<[u8]>>(pieces: impl IntoIterator<Item = P>) -> String {
    let mut hasher = digest::Context::new(&SHA256);
    for piece in pieces {
        hasher.update(&(piece.as_ref().len() as u64).to_le_bytes());
        hasher.update(piece.as_ref());
    }
    hex::encode(&hasher.finish().as_ref()[..16])
}

/// One for each record that is not blank, in their order.
pub(super) fn cut_by_line(logic: &dyn Logic, spec: &JobSpec, files: &[InputFile]) -> Result<Vec<Split>> {
    let (control, scratch) = (&Control::default(), tempfile::tempdir()?);
    let (mut splits, mut bytes, mut layout) = (Vec::new(), 0, layout_of(logic, spec, Some(scratch.path())));
    // No map would set them aside.
    layout.bad_records.limit = 0;
    for file in files {
        let whole = split_of(file, 0, file.len);
        let mut input = Input::open(&whole, ALL_RECORDS, &layout, control)?;
        while input.advance(false)? {
            for (number, text) in input.records().filter(|(_, text)| !text.trim_ascii().is_empty()) {
                let place = input.place(number)?;
                bytes += text.len();
                ensure!(
                    text.len() <= MAX_LINE_BYTES,
                    "{place} is over {MAX_LINE_BYTES} bytes long, which is too much for --each-line\nhint: put the data in a file, and its name on the line"
                );
                ensure!(
                    splits.len() < MAX_MAPS && bytes <= MAX_LINES_BYTES,
                    "--each-line takes at most {MAX_MAPS} lines, of {MAX_LINES_BYTES} bytes in all\nhint: leave it out, and one command gets many lines"
                );
                let line = Some(Line { number: place.number, text: text.into() }.into());
                splits.push(Split {
                    order: splits.len() as u32,
                    line,
                    ..split_of(file, 0, text.len() as u64)
                });
            }
        }
    }
    Ok(splits)
}

/// Gives each map of a job with no reducers its unit. Another job is known only by all that it reads.
pub(super) fn identify(plan: &mut Plan, files: &[InputFile], spec: &JobSpec) -> Result<()> {
    let settings = &spec.properties;
    let (origins, mappers) = (mr_storage::origins(files, spec)?, settings.get(&INPUT_NAMES));
    let mappers: Vec<_> = mappers.split(',').collect();
    // The pieces come in the order of the files, and a file that is selected twice has the same origin twice.
    let mut ahead = files.iter().zip(&origins).peekable();
    let mut origin_of = |piece: &InputFile| {
        while ahead
            .next_if(|(file, _)| file.input != piece.input || file.location != piece.location)
            .is_some()
        {}
        ahead.peek().expect("splits are cut from the files").1
    };
    let by_input = settings.get(&NAME_BY_INPUT).then(|| Extensions::of(settings));
    let mut units = Vec::with_capacity(plan.splits.len());
    for split in &plan.splits {
        let mapper = split.file.as_ref().and_then(|file| mappers.get(file.input as usize)).unwrap_or(&"");
        let (mut unit, mut pieces) = (Unit::default(), Vec::new());
        for (file, range) in split.pieces().filter(|_| split.line.is_none()) {
            let (location, origin) = origin_of(file);
            let path = location.to_bytes();
            if pieces.is_empty() {
                unit.input = location.to_text();
                unit.name = by_input
                    .as_ref()
                    .map(|rule| rule.name(location, origin))
                    .transpose()?
                    .unwrap_or_default();
            }
            pieces.extend([path, format!("{} {} {range:?}", file.len, origin.version).into_bytes()]);
        }
        pieces.extend(split.line.as_ref().map(|line| line.text.clone()));
        pieces.extend(split.file.is_none().then(|| format!("{} {}", split.start, split.len).into_bytes()));
        units.push(Unit {
            identity: digest_of(pieces.iter().map(Vec::as_slice).chain([mapper.as_bytes()])),
            ..unit
        });
    }
    if spec.reduces() > 0 {
        // A built-in job cuts its files by the cores at hand, which changes no byte.
        let files = files.iter().zip(&origins).flat_map(|(file, (location, origin))| {
            let mapper = mappers.get(file.input as usize).unwrap_or(&"");
            [location.to_bytes(), format!("{} {} {mapper}", file.len, origin.version).into_bytes()]
        });
        let is_of_files = plan.splits.iter().all(|split| split.file.is_some() && split.line.is_none());
        plan.resumption.inputs =
            if is_of_files { digest_of(files) } else { digest_of(units.iter().map(|unit| &unit.identity)) };
        return Ok(());
    }
    if by_input.is_some() {
        check_names(&units)?;
    }
    plan.splits.iter_mut().zip(units).for_each(|(split, unit)| split.unit = Some(unit.into()));
    Ok(())
}

/// Which extension of an input, before that of its codec, does not suit its output.
enum Extensions {
    /// The output has one of its own.
    Any,
    Among(&'static [&'static str]),
}

impl Extensions {
    fn of(settings: &Properties) -> Self {
        match (settings.get(&INPUT_FORMAT), settings.get(&OUTPUT_FORMAT)) {
            (InputFormat::Csv | InputFormat::SequenceFile, _) => Self::Any,
            (_, OutputFormat::Text | OutputFormat::Null) => Self::Among(&["parquet", "zip", "tar", "tgz"]),
            _ => Self::Any,
        }
    }

    fn name(&self, file: &Location, origin: &Origin) -> Result<String> {
        let mut path = origin.below_input(file.path());
        if codec::by_extension(file).is_some() {
            path.set_extension("");
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let is_dropped = match self {
            // That of `shard.001` is none.
            Self::Any => extension.starts_with(|c: char| c.is_ascii_alphabetic()),
            Self::Among(extensions) => extensions.contains(&&*extension),
        };
        if is_dropped {
            path.set_extension("");
        }
        match path.to_str().filter(|name| !name.contains(char::is_control)) {
            None => {
                bail!("--name-by-input needs names that are printable UTF-8, unlike {file}\nhint: rename it")
            }
            Some(name) if name.starts_with(['_', '.']) => {
                bail!(
                    "the output of {file} would be {name:?}, which readers skip\nhint: name its folder as the input"
                )
            }
            Some(_) if path.file_name().unwrap_or_default().len() > MAX_NAME_BYTES => {
                bail!(
                    "--name-by-input takes names of up to {MAX_NAME_BYTES} bytes, unlike {file}\nhint: rename it"
                )
            }
            Some(name) => Ok(name.into()),
        }
    }
}

fn check_names(units: &[Unit]) -> Result<()> {
    let names: BTreeMap<_, _> = units.iter().map(|unit| (unit.name.as_str(), unit)).collect();
    for unit in units {
        let paths = Path::new(&unit.name).ancestors().filter_map(|path| names.get_key_value(path.to_str()?));
        if let Some((name, other)) = paths.into_iter().find(|(_, other)| !std::ptr::eq(**other, unit)) {
            ensure!(
                unit.input != other.input,
                "the input {:?} is named twice\nhint: name it once",
                unit.input
            );
            bail!(
                "the inputs {:?} and {:?} would both have the name {name:?} in the output\n\
                 hint: a name is the path below -i, so name a folder above both or quote a glob; or rename one",
                unit.input,
                other.input
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(input: &str, file: &str, output_format: &str) -> String {
        let [input, file] = [input, file].map(|path| Location::File(path.into()));
        let origin = Origin::of(&InputFile::new(file.clone(), 0, String::new()), &input);
        let settings = Properties::new([(OUTPUT_FORMAT.key(), output_format)]).unwrap();
        Extensions::of(&settings).name(&file, &origin).unwrap_or_else(|_| "refused".into())
    }

    #[test]
    fn a_name_is_the_path_below_the_input_less_the_extensions_that_no_longer_hold() {
        for (input, file, format, expected) in [
            ("/in", "/in/a/shard-001", "text", "a/shard-001"),
            ("/in/x.jsonl.gz", "/in/x.jsonl.gz", "text", "x.jsonl"),
            ("/in/*/x.*", "/in/2024/x.PARQUET", "text", "2024/x"),
            ("/in", "/in/x.v2.jsonl.zst", "parquet", "x.v2"),
            ("/in", "/in/shard.001", "csv", "shard.001"),
            ("/in/*/*", "/in/_errors/x", "text", "refused"),
            ("/in", "/in/a\nb", "text", "refused"),
        ] {
            assert_eq!(name(input, file, format), expected, "{file}");
        }
    }

    #[test]
    fn no_name_is_another_or_its_folder() {
        let check =
            |names: [&str; 2]| check_names(&names.map(|name| Unit { name: name.into(), ..Unit::default() }));
        assert_eq!(
            [["a/b", "a/c"], ["a", "a"], ["a/b", "a"]].map(|names| check(names).is_ok()),
            [true, false, false]
        );
    }
}
