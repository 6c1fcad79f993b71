//! Cutting files into splits, by the rule of each input format.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use mr_core::job::MAX_MAPS;
use mr_core::location::Location;
use mr_core::properties::classes::InputFormat;
use mr_core::properties::*;
use mr_core::task::{InputFile, Piece, Split};
use mr_core::text;

use crate::Control;
use crate::input::{Cuts, Layout, Scanner, Source, cuts_of, split_of, to_cut};

/// A file's last split may be this many times the size of the others.
const LAST_SPLIT_SLACK: f64 = 1.1;
/// A compressed file of this many splits' size earns a warning.
const LARGE_UNSPLIT: u64 = 4;

/// A smaller split is done before another container has started.
const MIN_PICKED_SPLIT: u64 = 4 << 20;
/// How far apart Hadoop puts the sync marks of a SequenceFile.
const MIN_SEQUENCE_SPLIT: u64 = 100 << 10;
/// A split travels in one message, so its list of pieces may take only so much: each its names and some numbers.
const MAX_PIECES_BYTES: usize = 1 << 20;
const NUMBERS_BYTES: usize = 48;
/// A job with no more files keeps a map for each file, as in Hadoop.
const MAX_UNPACKED_FILES: usize = 100;
/// Packing leaves at least about this many maps, so that the work can still be shared out.
const MIN_PACKED_MAPS: u64 = 8;
/// Files are small if they average less than this.
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// So many of them earn a warning, if they are not packed.
const MANY_FILES: u64 = 1000;

#[derive(Default)]
pub(super) struct Splitter {
    pub splits: Vec<Split>,
    pub warnings: Vec<String>,
    has_warned_of_one_map: bool,
}

impl Splitter {
    /// `best` is the job's `best_split_bytes`, and `blocks` has the block size of each file on HDFS.
    pub(super) fn cut(
        &mut self,
        files: &[InputFile],
        layout: &Layout,
        best: Option<u64>,
        blocks: &BTreeMap<Location, u64>,
    ) -> Result<()> {
        let settings = layout.settings;
        let least = if layout.format == InputFormat::SequenceFile { MIN_SEQUENCE_SPLIT } else { 1 };
        let size = split_size(files.iter().map(|file| file.len).sum(), settings, best).max(least);
        match layout.format {
            InputFormat::Combine => self.combine(files, layout),
            InputFormat::NLine => files.iter().try_for_each(|file| self.cut_by_lines(file, layout)),
            InputFormat::WholeFile => {
                files.iter().try_for_each(|file| self.add(file, 0, file.len, "--split-size"))
            }
            _ => {
                for file in files {
                    let own = match blocks.get(&file.location).filter(|_| !is_size_chosen(settings)) {
                        // A job that picks its size gets the nearest that gives a whole number of splits from each block.
                        Some(block) if best.is_some() => {
                            block.div_ceil((block.saturating_add(size / 2) / size).max(1))
                        }
                        block => block.copied().unwrap_or(size),
                    };
                    self.cut_by_size(file, layout, own.max(least))?;
                }
                let may_pack = layout.record_len.is_none() && settings.get(&REDUCES) > 0;
                if may_pack && files.len() > MAX_UNPACKED_FILES {
                    self.deal_with_small_files(files, size, settings);
                }
                Ok(())
            }
        }
    }

    fn deal_with_small_files(&mut self, files: &[InputFile], size: u64, settings: &Properties) {
        let (count, total) = (files.len() as u64, files.iter().map(|file| file.len).sum::<u64>());
        if total / count >= SMALL_FILE_BYTES {
            return;
        }
        if settings.get(&PACK_FILES) {
            self.pack(size.min(total / MIN_PACKED_MAPS));
        } else if !settings.is_set(&PACK_FILES) && count >= MANY_FILES {
            self.warnings.push(format!(
                "{count} files of {} on average get a map each\n\
                 hint: -D {}=true is much faster, if the mapper does not need its file's name",
                text::bytes(total / count),
                PACK_FILES.key()
            ));
        }
    }

    /// Joins neighbouring splits of the same input, up to `max` bytes. So records keep their order.
    fn pack(&mut self, max: u64) {
        let (mut size, mut described) = (0, 0);
        for split in std::mem::take(&mut self.splits) {
            let Some(file) = &split.file else { continue };
            (size, described) = (size + split.len, described + description_bytes(file));
            let has_same_input =
                |last: &Split| last.file.as_ref().is_some_and(|first| first.input == file.input);
            match self.splits.last_mut() {
                Some(last) if has_same_input(last) && size <= max && described <= MAX_PIECES_BYTES => {
                    last.more.push(Piece { file: file.clone(), start: split.start, len: split.len });
                }
                _ => {
                    (size, described) = (split.len, description_bytes(file));
                    self.splits.push(Split { order: self.splits.len() as u32, ..split });
                }
            }
        }
    }

    /// `option` is what makes splits larger.
    fn add(&mut self, file: &InputFile, start: u64, len: u64, option: &str) -> Result<()> {
        ensure!(
            self.splits.len() < MAX_MAPS,
            "the input would make over {MAX_MAPS} maps\nhint: pass a larger {option}"
        );
        self.splits.push(Split { order: self.splits.len() as u32, ..split_of(file, start, len) });
        Ok(())
    }

    fn warn_of_one_map(&mut self, file: &InputFile) {
        if !std::mem::replace(&mut self.has_warned_of_one_map, true) {
            let (location, size) = (&file.location, text::bytes(file.len));
            self.warnings.push(format!(
                "{location} must be unpacked from its start, so one map reads all its {size}; plain text or several files would be shared out"
            ));
        }
    }

    fn cut_by_size(&mut self, file: &InputFile, layout: &Layout, size: u64) -> Result<()> {
        let is_long = |len: u64| len as f64 / size as f64 > LAST_SPLIT_SLACK;
        let control = &Control::default();
        let cuts = if is_long(file.len) {
            cuts_of(Source::new(file, layout, control), size)?
        } else {
            Cuts::Nowhere
        };
        let (file, places): (_, Box<dyn Iterator<Item = u64>>) = match cuts {
            Cuts::Anywhere(cut) => (
                cut,
                Box::new((1..).map(|n| n * size).take_while(|place| is_long(file.len - (place - size)))),
            ),
            Cuts::At(cut, places) => (cut, Box::new(places.into_iter())),
            Cuts::Nowhere => {
                if file.len / LARGE_UNSPLIT >= layout.settings.get(&SPLIT_SIZE).max(32 << 20) {
                    self.warn_of_one_map(file);
                }
                return self.add(file, 0, file.len, "--split-size");
            }
        };
        let mut start = 0;
        for end in places.chain([file.len]) {
            self.add(&file, start, end - start, "--split-size")?;
            start = end;
        }
        Ok(())
    }

    /// Each split starts and ends one byte before a line does.
    fn cut_by_lines(&mut self, file: &InputFile, layout: &Layout) -> Result<()> {
        let Some(file) = &to_cut(file, layout)? else {
            self.warn_of_one_map(file);
            return self.add(file, 0, file.len, LINES_PER_MAP.key());
        };
        let control = &Control::default();
        let mut lines = Scanner::of_file(Source::new(file, layout, control))?;
        let (mut start, mut seen) = (None, 0u64);
        while let Some((offset, _)) = lines.next_record()? {
            if seen.is_multiple_of(layout.lines_per_map) {
                let cut = offset.saturating_sub(1);
                if let Some(start) = start.replace(cut) {
                    self.add(file, start, cut - start, LINES_PER_MAP.key())?;
                }
            }
            seen += 1;
        }
        start.map_or(Ok(()), |start| self.add(file, start, file.len - 1 - start, LINES_PER_MAP.key()))
    }

    /// Files are cut into pieces of at most `max`, and a split takes pieces until it has `max`. 0 is no limit.
    fn combine(&mut self, files: &[InputFile], layout: &Layout) -> Result<()> {
        let max = Some(layout.settings.get(&MAX_SPLIT_SIZE)).filter(|max| *max > 0).unwrap_or(u64::MAX);
        let (mut size, mut described) = (0, 0);
        for file in files {
            let cuts = if file.len > max {
                cuts_of(Source::new(file, layout, &Control::default()), max)?
            } else {
                Cuts::Nowhere
            };
            let cut = if let Cuts::Anywhere(cut) = cuts { Some(cut) } else { None };
            let (file, mut start) = (cut.as_ref().unwrap_or(file), 0);
            let description = description_bytes(file);
            loop {
                let len = match file.len - start {
                    left if cut.is_none() || left <= max => left,
                    // Two halves, rather than a whole piece and a scrap.
                    left => max.min(left / 2),
                };
                match self.splits.last_mut() {
                    Some(split) if size < max && described + description <= MAX_PIECES_BYTES => {
                        split.more.push(Piece { file: file.clone(), start, len });
                    }
                    _ => {
                        self.add(file, start, len, MAX_SPLIT_SIZE.key())?;
                        (size, described) = (0, 0);
                    }
                }
                (size, described, start) = (size + len, described + description, start + len);
                if start == file.len {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// By Hadoop's rule or, where neither the job nor its user minds, so that the maps fill the slots a whole number of times.
fn split_size(total: u64, settings: &Properties, best: Option<u64>) -> u64 {
    match best.zip(settings.get(&MAP_SLOTS)).filter(|_| !is_size_chosen(settings)) {
        Some((best, slots)) => {
            let maps = total.div_ceil(best).max(1).next_multiple_of(slots.into());
            total.div_ceil(maps).max(MIN_PICKED_SPLIT)
        }
        None => (total / u64::from(settings.get(&MAPS)))
            .min(settings.get(&SPLIT_SIZE))
            .max(settings.get(&MIN_SPLIT_SIZE)),
    }
}

fn is_size_chosen(settings: &Properties) -> bool {
    settings.is_set(&SPLIT_SIZE) || settings.is_set(&MIN_SPLIT_SIZE) || settings.is_set(&MAPS)
}

fn description_bytes(file: &InputFile) -> usize {
    file.location.to_bytes().len() + file.version.len() + NUMBERS_BYTES
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use mr_core::location::Location;

    use super::*;
    use crate::Format;

    fn combined(lens: &[u64], max: u64) -> Vec<Vec<u64>> {
        let location = Location::File("/long".repeat(20).into());
        let file = |len: &u64| InputFile::new(location.clone(), *len, String::new());
        let settings = Properties::new([(MAX_SPLIT_SIZE.key(), max.to_string())]).unwrap();
        // Records of one length are cut with no look at the file.
        let (mut plan, layout) =
            (Splitter::default(), Layout::new(Format::Fixed(NonZeroUsize::MIN), &settings));
        plan.combine(&lens.iter().map(file).collect::<Vec<_>>(), &layout).unwrap();
        plan.splits
            .iter()
            .map(|split| split.pieces().map(|(_, range)| range.end - range.start).collect())
            .collect()
    }

    #[test]
    fn many_small_files_are_packed_in_order_and_by_input_or_else_warned_of() {
        let cut = |count: u32, settings: &[(&str, &str)]| {
            let file = |n: u32| InputFile {
                input: n / 990,
                ..InputFile::new(Location::File(format!("/{n}").into()), 10, String::new())
            };
            let (files, settings) =
                (Vec::from_iter((0..count).map(file)), Properties::new(settings.iter().copied()).unwrap());
            let mut plan = Splitter::default();
            plan.cut(&files, &Layout::new(Format::Lines, &settings), None, &BTreeMap::new()).unwrap();
            assert!(plan.splits.iter().flat_map(Split::pieces).map(|(file, _)| file).eq(&files));
            assert!(plan.splits.iter().zip(0..).all(|(split, order)| split.order == order));
            (plan.splits.len(), plan.warnings.len())
        };
        let on = (PACK_FILES.key(), "true");
        assert_eq!([cut(1000, &[on]), cut(100, &[on])], [(9, 0), (100, 0)]);
        assert_eq!(cut(1000, &[on, (REDUCES.key(), "0")]), (1000, 0));
        assert_eq!([cut(1000, &[]), cut(1000, &[(PACK_FILES.key(), "false")])], [(1000, 1), (1000, 0)]);
    }

    #[test]
    fn splits_fill_the_slots_unless_the_job_or_its_user_minds() {
        let size = |total_mb: u64, slots: &str, best_mb: Option<u64>, more: &[(&str, &str)]| {
            let settings = Properties::new([&[(MAP_SLOTS.key(), slots)], more].concat()).unwrap();
            split_size(total_mb << 20, &settings, best_mb.map(|mb| mb << 20)) >> 20
        };
        assert_eq!(["2", "3", "50", "1000"].map(|slots| size(900, slots, Some(128), &[])), [112, 100, 18, 4]);
        assert_eq!([size(0, "2", Some(128), &[]), size(900, "2", None, &[])], [4, 32]);
        for key in [SPLIT_SIZE.key(), MIN_SPLIT_SIZE.key()] {
            assert_eq!(size(900, "2", Some(128), &[(key, "32M")]), 32);
        }
        assert_eq!(size(900, "2", Some(128), &[(MAPS.key(), "90")]), 10);
    }

    #[test]
    fn a_combined_split_is_closed_by_its_size_or_by_its_list_of_pieces() {
        assert_eq!(combined(&[6, 0, 8], 0), [[6, 0, 8]]);
        assert_eq!(combined(&[6, 8, 3, 23], 7), [&[6, 4][..], &[4, 3], &[7], &[7], &[4, 5]]);
        let many = combined(&vec![1; 100_000], 0);
        assert_eq!((many.len(), many.concat().len()), (15, 100_000));
    }
}
