//! What a job's code and its properties together say of its input files.

use anyhow::{Result, ensure};
use mr_core::ids::TaskKind;
use mr_core::properties::classes::{Compression, InputFormat};
use mr_core::properties::*;
use mr_core::task::InputFile;

use crate::codec;
use crate::limits::Limits;

/// What a job's input is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Lines of text, which end in LF or CRLF, or in CR if the file has no LF.
    Lines,
    /// Records of this many bytes each.
    Fixed(std::num::NonZeroUsize),
    /// No files: the numbers below `rows`, shared out evenly among `maps` maps.
    Rows { rows: u64, maps: u32 },
}

pub(crate) struct Layout<'a> {
    pub settings: &'a Properties,
    /// Those of a map.
    pub limits: Limits,
    pub format: InputFormat,
    /// For records of one length, to which nothing below applies.
    pub record_len: Option<usize>,
    /// What ends a record, if not the end of a line. Never empty.
    pub delimiter: Option<Vec<u8>>,
    /// The records to drop at the start of each text file.
    pub header_lines: u64,
    pub key_separator: Vec<u8>,
    pub lines_per_map: u64,
}

impl<'a> Layout<'a> {
    pub fn new(records: Format, settings: &'a Properties) -> Self {
        let record_len = if let Format::Fixed(len) = records { Some(len.get()) } else { None };
        let format = if record_len.is_some() { InputFormat::Text } else { settings.get(&INPUT_FORMAT) };
        // As in Hadoop, the other formats pay no heed to it.
        let is_delimited = record_len.is_none() && matches!(format, InputFormat::Text | InputFormat::Combine);
        let separator = settings.get(&INPUT_KEY_SEPARATOR);
        Self {
            settings,
            limits: Limits::new(settings, TaskKind::Map),
            format,
            record_len,
            delimiter: settings.get(&RECORD_DELIMITER).filter(|_| is_delimited).map(String::into_bytes),
            header_lines: if record_len.is_some() { 0 } else { settings.get(&SKIP_LINES).into() },
            key_separator: String::from_utf8_lossy(&separator).chars().take(1).collect::<String>().into(),
            lines_per_map: settings.get(&LINES_PER_MAP).into(),
        }
    }

    /// Refuses the settings that this format has no use for.
    pub fn check(&self) -> Result<()> {
        let has_lines = self.record_len.is_none() && self.format != InputFormat::SequenceFile;
        let is_ignored = self.delimiter.is_none() && self.settings.get(&RECORD_DELIMITER).is_some();
        for (key, is_ignored) in [
            (RECORD_DELIMITER.key(), is_ignored),
            (SKIP_LINES.key(), !has_lines && self.settings.get(&SKIP_LINES) > 0),
        ] {
            ensure!(
                !is_ignored,
                "{key} is set, and this job's input format cannot obey it\nhint: leave it out, or use TextInputFormat"
            );
        }
        Ok(())
    }

    /// If not, a record's key is its offset in the file.
    pub fn has_text_keys(&self) -> bool {
        matches!(self.format, InputFormat::KeyValue | InputFormat::SequenceFile)
    }

    /// The name of a SequenceFile says nothing.
    pub fn codec_by_name(&self, file: &InputFile) -> Result<Option<Compression>> {
        let is_raw = self.format == InputFormat::SequenceFile || self.settings.get(&RAW_INPUT);
        if is_raw { Ok(None) } else { codec::by_extension(&file.location) }
    }
}
