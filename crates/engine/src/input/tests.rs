//! However a file is cut into pieces, they hold the records of an unsplit read.

use std::io::Read;

use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::properties::classes::Compression;
use mr_core::properties::kinds::Kind;
use mr_core::properties::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::content::BOM;
use super::*;
use crate::codec::Encoder;
use crate::fuzzing::{LARGE_NUMBERS, damaged, in_little_memory, seeded};

type Record = (Vec<u8>, Vec<u8>);

/// Reads the pieces between `cuts` by records, and again by blocks.
fn read(bytes: &[u8], cuts: &[Index], settings: &[(&str, &str)]) -> Result<(Vec<Record>, Vec<u8>)> {
    let folder = tempfile::tempdir()?;
    let (path, settings) = (folder.path().join("in"), Properties::new(settings.iter().copied())?);
    std::fs::write(&path, bytes)?;
    let file = mr_storage::list(&[Location::File(path)], None, &settings)?.files.remove(0);
    let layout = Layout { reads_offsets: true, ..Layout::new(Format::Lines, &settings) };
    let plain = Layout::new(Format::Lines, &settings);
    let cut = to_cut(&file, &layout)?;
    let (cuts, file) = (if cut.is_some() { cuts } else { &[] }, cut.or(Some(file)));
    let mut cuts: Vec<_> =
        cuts.iter().map(|cut| cut.index(bytes.len() + 1) as u64).filter(|cut| *cut > 0).collect();
    cuts.push(bytes.len() as u64);
    cuts.sort_unstable();
    cuts.dedup();
    let control = Control::default();
    let (mut records, mut blocks, mut start) = (Vec::new(), Vec::new(), 0);
    for end in cuts {
        let split = Split { file: file.clone(), start, len: end - start, ..Split::default() };
        let open = |layout| Input::open(&split, ALL_RECORDS, layout, &control);
        let (mut by_record, mut by_block) = (open(&layout)?, open(&plain)?);
        by_record.for_each_record(&mut |key: &[u8], value: &[u8]| {
            records.push((key.to_vec(), value.to_vec()));
            Ok(())
        })?;
        while let Some(block) = by_block.next_block()? {
            blocks.extend_from_slice(block.bytes);
        }
        assert_eq!(by_record.records, by_block.records, "from {start} to {end}");
        start = end;
    }
    Ok((records, blocks))
}

#[test]
fn a_window_gives_the_same_records_by_blocks_as_one_by_one() -> Result<()> {
    let (folder, settings, control) = (tempfile::tempdir()?, Properties::default(), Control::default());
    let (path, line) = (folder.path().join("in"), |number: u64| format!("{number:07}\n"));
    std::fs::write(&path, String::from_iter((0..5000).map(line)))?;
    let file = mr_storage::list(&[Location::File(path)], None, &settings)?.files.remove(0);
    let (whole, rows) = (split_of(&file, 0, file.len), Split { start: 7, len: 5000, ..Split::default() });
    for window in [0..0, 0..1, 9..9, 3..4000, 1024..2048, 4999..6000, 5000..6000, ALL_RECORDS] {
        let wanted = window.start..window.end.min(5000);
        let text = String::from_iter(wanted.clone().map(line)).into_bytes();
        for (split, format, first, expected) in [
            (&whole, Format::Lines, 0, &text[..]),
            (&whole, Format::Fixed(8.try_into()?), 0, &text),
            (&rows, Format::Rows { rows: 5007, maps: 1 }, 7, b""),
        ] {
            let layout = Layout::new(format, &settings);
            let mut input = Input::open(split, window.clone(), &layout, &control)?;
            let (mut bytes, mut numbers) = (Vec::new(), Vec::new());
            while let Some(block) = input.next_block()? {
                bytes.extend_from_slice(block.bytes);
                numbers.extend(block.numbers.map(|number| number - first));
            }
            assert!(bytes == expected && numbers.into_iter().eq(wanted.clone()), "{format:?} {window:?}");
        }
        let (layout, mut bytes) = (Layout::new(Format::Lines, &settings), Vec::new());
        Input::open(&whole, window.clone(), &layout, &control)?.for_each_record(
            &mut |_: &[u8], line: &[u8]| {
                bytes.extend([line, b"\n"].concat());
                Ok(())
            },
        )?;
        assert!(bytes == text, "{window:?}");
    }
    Ok(())
}

fn unsplit(bytes: &[u8], ends: &[&str]) -> Vec<Record> {
    let (mut records, mut offset) = (Vec::new(), 0);
    let mut start = if bytes.starts_with(BOM) { BOM.len() } else { 0 };
    while start < bytes.len() {
        let end_at =
            |at: usize| Some((at, ends.iter().find(|end| bytes[at..].starts_with(end.as_bytes()))?.len()));
        let (end, len) = (start..bytes.len()).find_map(end_at).unwrap_or((bytes.len(), 0));
        records.push((u64::to_be_bytes(offset).to_vec(), bytes[start..end].to_vec()));
        (start, offset) = (end + len, (end + len) as u64);
    }
    records
}

fn text() -> impl Strategy<Value = String> {
    let run = (
        select(&["a", "b", "ab", "\n", "\r", "\r\n", "\u{feff}"][..]),
        prop_oneof![30 => 1..4usize, 1 => 4000..9000usize],
    );
    vec(run.prop_map(|(piece, times)| piece.repeat(times)), 0..12).prop_map(|runs| runs.concat())
}

const SEQUENCE: [(&str, &str); 1] = [("mapred.input.format.class", "SequenceFileAsTextInputFormat")];

fn sized(bytes: &[u8]) -> Vec<u8> {
    match bytes.len() {
        len @ ..128 => [&[len as u8][..], bytes].concat(),
        len => [&[0x8e, (len >> 8) as u8, len as u8][..], bytes].concat(),
    }
}

/// Writes texts with a sync before each group. `codec` is empty for none.
fn sequence_file(groups: &[Vec<Record>], codec: &str, has_blocks: bool) -> Vec<u8> {
    let pack = |bytes: &[u8]| {
        let Some(codec) = Compression::parse(codec) else { return bytes.to_vec() };
        let mut encoder = Encoder::new(codec, None).unwrap();
        encoder.pack(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let (class, mark, has_blocks) =
        (sized(b"org.apache.hadoop.io.Text"), b"0123456789abcdef", has_blocks && !codec.is_empty());
    let mut file =
        [b"SEQ\x06", &class[..], &class, &[(!codec.is_empty()).into(), has_blocks.into()]].concat();
    if !codec.is_empty() {
        file.extend(sized(codec.as_bytes()));
    }
    file.extend([&b"\0\0\0\x01\x01k\x01v"[..], mark].concat());
    for (number, group) in groups.iter().enumerate() {
        if has_blocks || number > 0 {
            file.extend([&[0xff; 4][..], mark].concat());
        }
        let mut block: [Vec<u8>; 4] = Default::default();
        for (key, value) in group.iter().map(|(key, value)| (sized(key), sized(value))) {
            if has_blocks {
                let parts = [vec![key.len() as u8], key, vec![value.len() as u8], value];
                block.iter_mut().zip(parts).for_each(|(all, part)| all.extend(part));
            } else {
                let value = pack(&value);
                file.extend(
                    [key.len() + value.len(), key.len()].map(|len| (len as u32).to_be_bytes()).concat(),
                );
                file.extend([key, value].concat());
            }
        }
        if has_blocks {
            file.push(group.len() as u8);
            block.iter().for_each(|part| file.extend(sized(&pack(part))));
        }
    }
    file
}

fn sequence() -> impl Strategy<Value = (Vec<Record>, Vec<u8>)> {
    sequence_of(&[
        "",
        "",
        "DefaultCodec",
        "GzipCodec",
        "BZip2Codec",
        "ZStandardCodec",
        "SnappyCodec",
        "Lz4Codec",
    ])
}

fn sequence_of(codecs: &'static [&str]) -> impl Strategy<Value = (Vec<Record>, Vec<u8>)> {
    let field = || vec(select(&[b'a', b'\n', 0, 0xff][..]), 0..9);
    (vec(vec((field(), field()), 0..3), 0..4), select(codecs), any::<bool>())
        .prop_map(|(groups, codec, has_blocks)| (groups.concat(), sequence_file(&groups, codec, has_blocks)))
}

/// As a stream, whose length is not known.
fn assert_printed_or_explained(file: &[u8]) {
    let print = || {
        anyhow::Ok(
            decompress(&Location::File("/in".into()), file, &Default::default())?
                .read_to_end(&mut Vec::new())?,
        )
    };
    if let Err(error) = in_little_memory(print).map_err(|error| error.to_string()) {
        assert!(error.contains("/in ") && error.contains("\nhint: "), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn text_has_the_same_records_however_it_is_cut(
        text in text(),
        delimiter in select(&["", "", "", "a", "ab", "aa", "aba", "abab", "\n\n"][..]),
        header in prop_oneof![Just(0usize), 0..6usize],
        cuts in vec(any::<Index>(), 0..12),
        is_hadoops: bool,
    ) {
        let ends = match delimiter {
            "" if is_hadoops || !text.contains('\n') => vec!["\r\n", "\n", "\r"],
            "" => vec!["\r\n", "\n"],
            _ => vec![delimiter],
        };
        let ended = if delimiter.is_empty() && text.ends_with('\r') { text.clone() + "\n" } else { text.clone() };
        let expected: Vec<_> = unsplit(ended.as_bytes(), &ends).into_iter().skip(header).collect();
        let lines: Vec<_> = expected.iter().flat_map(|(_, line)| [&line[..], b"\n"].concat()).collect();
        let header = header.to_string();
        let is_hadoops = is_hadoops.to_string();
        let settings = [
            (RECORD_DELIMITER.key(), delimiter),
            (SKIP_LINES.key(), header.as_str()),
            (HADOOP_COMPATIBLE.key(), is_hadoops.as_str()),
        ];
        prop_assert!(read(text.as_bytes(), &cuts, &settings).unwrap() == (expected, lines));
    }

    #[test]
    fn a_sequence_file_has_the_same_records_however_it_is_cut(
        (expected, file) in sequence(),
        cuts in vec(any::<Index>(), 0..8),
    ) {
        let lines: Vec<_> = expected.iter().flat_map(|(key, value)| [&key[..], b"\t", value, b"\n"].concat()).collect();
        let mut printed = Vec::new();
        decompress(&Location::File("/in.snappy".into()), &file[..], &Default::default()).unwrap().read_to_end(&mut printed).unwrap();
        prop_assert_eq!(&printed, &lines);
        prop_assert_eq!(read(&file, &cuts, &SEQUENCE).unwrap(), (expected, lines));
    }

    #[test]
    fn any_bytes_of_a_sequence_file_are_printed_or_explained(
        rest in damaged(sequence_of(&["", "DefaultCodec"]).prop_map(|(_, file)| file[4..].to_vec())),
    ) {
        assert_printed_or_explained(&[b"SEQ\x06", &rest[..]].concat());
    }

    #[test]
    fn a_damaged_sequence_file_fails_for_good_or_loses_only_what_was_hit(
        (expected, mut file) in sequence(),
        (place, flipped, is_cut) in (any::<Index>(), 1..=255u8, any::<bool>()),
        cuts in vec(any::<Index>(), 0..3),
    ) {
        let place = place.index(file.len());
        if is_cut { file.truncate(place) } else { file[place] ^= flipped }
        match read(&file, &cuts, &SEQUENCE) {
            Ok((records, _)) if is_cut => prop_assert!(expected.starts_with(&records)),
            Ok((records, _)) => prop_assert_eq!(records.len(), expected.len()),
            Err(error) => {
                let error: Diagnostic = error.downcast().unwrap();
                prop_assert!(error.kind == DiagnosticKind::Permanent && error.message.contains("/in "), "{}", error);
            }
        }
    }
}

#[test]
fn no_length_in_a_sequence_file_is_believed() {
    let groups = [vec![(b"key".to_vec(), b"value".to_vec())]];
    for (codec, has_blocks) in [("", false), ("DefaultCodec", false), ("DefaultCodec", true)] {
        let file = sequence_file(&groups, codec, has_blocks);
        for (at, length) in (4..file.len()).flat_map(|at| LARGE_NUMBERS.map(|length| (at, length))) {
            assert_printed_or_explained(&[&file[..at], length, &file[at..]].concat());
        }
    }
}

#[test]
fn a_sequence_file_names_the_class_that_it_cannot_be_read_without() {
    let file = sequence_file(&[], "com.hadoop.compression.lzo.LzoCodec", true);
    assert!(read(&file, &[], &SEQUENCE).unwrap_err().to_string().contains("LzoCodec"));
    assert!(read(b"text\n", &[], &SEQUENCE).unwrap_err().to_string().contains("is not a SequenceFile"));
}

#[test]
fn a_sequence_file_is_read_inside_a_gzip_file_that_is_shorter_than_it() {
    let file = sequence_file(&[vec![(b"k".to_vec(), b"v".to_vec()); 1000]], "", false);
    let mut encoder = Encoder::new(Compression::Gzip, None).unwrap();
    encoder.pack(&file).unwrap();
    assert!(read(&encoder.finish().unwrap(), &[], &[]).unwrap().1 == b"k\tv\n".repeat(1000));
}

#[test]
fn a_cut_sequence_file_fails_for_good_also_as_text_input() {
    let file = sequence_file(&[vec![(b"k".to_vec(), b"v".to_vec()); 5000]], "", false);
    let error = Diagnostic::from(read(&file[..file.len() - 1], &[], &[]).unwrap_err());
    assert!(error.kind == DiagnosticKind::Permanent && error.message.contains("cut short"), "{error:?}");
}
