//! What a job's code and its properties together say of its input files.

use anyhow::{Result, ensure};
use mr_core::ids::TaskKind;
use mr_core::properties::classes::InputFormat;
use mr_core::properties::*;
use mr_core::task::InputFile;

use super::{Codec, Source, Text};
use crate::limits::Limits;
use crate::{Control, Format};

pub(crate) struct Layout {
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

impl Layout {
    pub fn new(records: Format, settings: &Properties) -> Self {
        let record_len = if let Format::Fixed(len) = records { Some(len.get()) } else { None };
        let format = if record_len.is_some() { InputFormat::Text } else { settings.get(&INPUT_FORMAT) };
        // As in Hadoop, the other formats pay no heed to it.
        let is_delimited = record_len.is_none() && matches!(format, InputFormat::Text | InputFormat::Combine);
        let separator = settings.get(&INPUT_KEY_SEPARATOR);
        Self {
            format,
            record_len,
            delimiter: settings.get(&RECORD_DELIMITER).filter(|_| is_delimited).map(String::into_bytes),
            header_lines: if record_len.is_some() { 0 } else { settings.get(&SKIP_LINES).into() },
            key_separator: String::from_utf8_lossy(&separator).chars().take(1).collect::<String>().into(),
            lines_per_map: settings.get(&LINES_PER_MAP).into(),
        }
    }

    /// Refuses the settings that this format has no use for.
    pub fn check(&self, settings: &Properties) -> Result<()> {
        let has_lines = self.record_len.is_none() && self.format != InputFormat::SequenceFile;
        let is_ignored = self.delimiter.is_none() && settings.get(&RECORD_DELIMITER).is_some();
        for (key, is_ignored) in [
            (RECORD_DELIMITER.key(), is_ignored),
            (SKIP_LINES.key(), !has_lines && settings.get(&SKIP_LINES) > 0),
        ] {
            ensure!(
                !is_ignored,
                "{key} is set, and this job's input format cannot obey it\nhint: leave it out, or use TextInputFormat"
            );
        }
        Ok(())
    }

    /// Whether its name says that the file can only be read from its start. That of a SequenceFile says nothing.
    pub fn is_named_compressed(&self, file: &InputFile, settings: &Properties) -> Result<bool> {
        Ok(self.format != InputFormat::SequenceFile
            && !settings.get(&RAW_INPUT)
            && Codec::of(&file.location)?.is_some())
    }

    /// The file as its later pieces need to know it, or None if it cannot be cut. It may read the file's start.
    pub fn to_cut(&self, file: &InputFile, settings: &Properties) -> Result<Option<InputFile>> {
        if self.is_named_compressed(file, settings)? {
            return Ok(None);
        }
        if self.format == InputFormat::SequenceFile || self.record_len.is_some() {
            return Ok(Some(file.clone()));
        }
        let (limits, control) = (Limits::new(settings, TaskKind::Map), Control::default());
        let text = Text::open(Source { file, limits, settings, control: &control }, 0..0, self)?;
        Ok((!text.is_whole).then(|| InputFile { cr_ends_line: text.cr_ends_line, ..file.clone() }))
    }
}
