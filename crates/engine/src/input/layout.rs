//! What a job's code and its properties together say of its input files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mr_core::ids::TaskKind;
use mr_core::location::Location;
use mr_core::properties::classes::{Compression, InputFormat};
use mr_core::properties::*;
use mr_core::task::InputFile;
use typed_arena::Arena;

use crate::bad_records::BadRecords;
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

/// What makes a record of several lines.
#[derive(Clone, PartialEq)]
pub(super) enum Framing {
    Lines(u64),
    Start(Vec<u8>),
    Csv,
    Fastq,
    Warc,
}

/// A file of an archive: as users know it, and as it lies unpacked.
pub(super) struct Member {
    pub shown: InputFile,
    pub copy: InputFile,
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
    /// With it, the delimiter ends a stretch of XML, and this begins one.
    pub xml_begin: Option<Vec<u8>>,
    /// The job takes each line with its offset in the file.
    pub reads_offsets: bool,
    /// The job's commands take a FASTQ or other file that is known by its name in whole records, and not in lines.
    pub groups_by_name: bool,
    /// Where uploaded files came from.
    pub copied_from: &'a [Option<Location>],
    /// Where archives are unpacked. With none, they are refused.
    pub scratch: Option<PathBuf>,
    pub(super) members: Arena<Vec<Member>>,
    pub bad_records: BadRecords,
}

impl<'a> Layout<'a> {
    pub fn new(records: Format, settings: &'a Properties) -> Self {
        let record_len = if let Format::Fixed(len) = records { Some(len.get()) } else { None };
        let format = if record_len.is_some() { InputFormat::Text } else { settings.get(&INPUT_FORMAT) };
        // As in Hadoop, the other formats pay no heed to it.
        let is_delimited = record_len.is_none() && matches!(format, InputFormat::Text | InputFormat::Combine);
        let separator = settings.get(&INPUT_KEY_SEPARATOR);
        let xml = |text: &Property<kinds::Optional<kinds::Text>>| {
            settings.get(text).filter(|_| settings.is_set(&XML_READER))
        };
        let delimiter = xml(&XML_END).or_else(|| settings.get(&RECORD_DELIMITER));
        Self {
            xml_begin: xml(&XML_BEGIN).map(String::into_bytes),
            reads_offsets: false,
            groups_by_name: false,
            copied_from: &[],
            scratch: None,
            members: Arena::with_capacity(1),
            bad_records: BadRecords { limit: settings.get(&MAX_ERRORS).into(), count: 0.into(), file: None },
            settings,
            limits: Limits::new(settings, TaskKind::Map),
            format,
            record_len,
            delimiter: delimiter.filter(|_| is_delimited).map(String::into_bytes),
            header_lines: if record_len.is_some() { 0 } else { settings.get(&SKIP_LINES).into() },
            key_separator: String::from_utf8_lossy(&separator).chars().take(1).collect::<String>().into(),
            lines_per_map: settings.get(&LINES_PER_MAP).into(),
        }
    }

    /// Refuses the settings that this format has no use for.
    pub fn check(&self) -> Result<()> {
        use InputFormat::*;
        let (settings, format) = (self.settings, self.format);
        let is = |formats: &[InputFormat]| self.record_len.is_none() && formats.contains(&format);
        let has_lines = is(&[Text, KeyValue, NLine, Combine, Csv]);
        let may_have_rows = is(&[Csv, Parquet]) || is(&[Text]) && self.finds_parquet();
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
        let cuts = [
            ("--record-lines", settings.get(&RECORD_LINES).is_some()),
            ("--record-start", settings.get(&RECORD_START).is_some()),
            ("-inputreader", settings.get(&XML_READER).is_some()),
        ];
        let of_text = cuts.map(|(flag, is_set)| (flag, is_set, is(&[Text, Combine]), "text"));
        for (flag, is_set, is_obeyed, needed) in of_text.into_iter().chain([
            ("--encoding", settings.get(&ENCODING).is_some(), has_lines, "text or csv"),
            ("--csv-separator", settings.get(&CSV_SEPARATOR).is_some(), is(&[Csv]), "csv"),
            ("--csv-header", settings.get(&CSV_HEADER).is_some(), is(&[Csv]), "csv"),
            ("--columns", settings.get(&COLUMNS).is_some(), may_have_rows, "csv or parquet"),
            ("--input-schema", settings.get(&INPUT_SCHEMA).is_some(), may_have_rows, "csv or parquet"),
            (
                "--with-filename",
                settings.get(&WITH_FILE_NAME),
                may_have_rows || is(&[Text, NLine, Combine]),
                "text, csv or parquet",
            ),
        ]) {
            ensure!(
                !is_set || is_obeyed,
                "{flag} does not apply to this job's input format\nhint: leave it out, or pass --input-format {needed}"
            );
        }
        ensure!(
            cuts.iter().filter(|(_, is_set)| *is_set).count()
                + usize::from(settings.get(&RECORD_DELIMITER).is_some())
                < 2,
            "--record-lines, --record-start, -inputreader and {} each say what a record is\nhint: keep one of them",
            RECORD_DELIMITER.key()
        );
        ensure!(
            !cuts[2].1 || self.xml_begin.is_some() && settings.get(&XML_END).is_some(),
            "StreamXmlRecordReader needs a begin and an end\nhint: write -inputreader 'StreamXmlRecordReader,begin=<page>,end=</page>'"
        );
        ensure!(
            !settings.get(&GROWING_INPUT) || !is(&[Parquet, WholeFile]),
            "{} is set, and this job reads no lines\nhint: leave it out",
            GROWING_INPUT.key()
        );
        Ok(())
    }

    /// Whether a Parquet file is read as rows, although the format is text.
    pub fn finds_parquet(&self) -> bool {
        !self.settings.is_set(&INPUT_FORMAT) && self.delimiter.is_none() && self.given_framing().is_none()
    }

    pub(super) fn given_framing(&self) -> Option<Framing> {
        let start = || self.settings.get(&RECORD_START).map(|text| Framing::Start(text.into()));
        self.settings.get(&RECORD_LINES).map(|lines| Framing::Lines(lines.into())).or_else(start)
    }

    /// As a flag or else the file's name tells.
    pub(super) fn framing(&self, file: &InputFile) -> Option<Framing> {
        let mut name = Path::new(file.location.file_name());
        if codec::by_extension(&file.location).is_some() {
            name = name.file_stem()?.as_ref();
        }
        let has_lines = self.record_len.is_none() && self.delimiter.is_none();
        let may_be_named = has_lines && matches!(self.format, InputFormat::Text | InputFormat::Combine);
        self.given_framing().or_else(|| {
            match name.extension().filter(|_| may_be_named)?.to_ascii_lowercase().to_str()? {
                "csv" => Some(Framing::Csv),
                "fastq" | "fq" => Some(Framing::Fastq),
                "fasta" | "fa" | "fna" | "faa" => Some(Framing::Start(b">".into())),
                "warc" | "wet" | "wat" => Some(Framing::Warc),
                _ => None,
            }
        })
    }

    /// If not, a record's key is its offset in the file.
    pub fn has_text_keys(&self) -> bool {
        matches!(self.format, InputFormat::KeyValue | InputFormat::SequenceFile)
    }

    /// The name of a SequenceFile says nothing.
    pub fn codec_by_name(&self, file: &InputFile) -> Option<Compression> {
        let is_raw = self.format == InputFormat::SequenceFile || self.settings.get(&RAW_INPUT);
        if is_raw { None } else { codec::by_extension(&file.location) }
    }
}
