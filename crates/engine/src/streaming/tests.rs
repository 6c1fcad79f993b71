//! The parsers of streaming against plain references, and on input that is no good.

use memchr::memmem::Finder;
use mr_core::properties::classes::Protocol;
use mr_core::properties::{MAP_SELECTION, Properties};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::key_spec::KeySpec;
use super::protocol::{Cutter, Cutting, Joining};
use super::records::Type;
use super::*;
use crate::fuzzing::{damaged, in_little_memory, seeded};

type Record = (Vec<u8>, Vec<u8>);

fn text_of(pieces: &'static [&str]) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..12).prop_map(|pieces| pieces.concat())
}

/// Text of `pieces`, whole or damaged.
fn rough_text_of(pieces: &'static [&str]) -> impl Strategy<Value = String> {
    let bytes = damaged(text_of(pieces).prop_map(String::into_bytes));
    prop_oneof![3 => text_of(pieces), 1 => bytes.prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned())]
}

/// A `typedbytes` item, and its text.
fn typed() -> impl Strategy<Value = (Vec<u8>, String)> {
    let counted =
        |code: u8, count: usize, rest: &[u8]| [&[code][..], &(count as u32).to_be_bytes(), rest].concat();
    let leaf = prop_oneof![
        any::<bool>().prop_map(|flag| (vec![2, flag.into()], flag.to_string())),
        any::<i32>().prop_map(|int| ([&[3][..], &int.to_be_bytes()].concat(), int.to_string())),
        any::<i64>().prop_map(|long| ([&[4][..], &long.to_be_bytes()].concat(), long.to_string())),
        any::<u16>().prop_map(move |raw| (counted(0, 2, &raw.to_be_bytes()), format!("{raw:04x}"))),
        text_of(&["a", "é", "\n"]).prop_map(move |text| (counted(7, text.len(), text.as_bytes()), text)),
    ];
    leaf.prop_recursive(3, 8, 3, move |item| {
        (vec(item, 0..4), 8..=10u8).prop_map(move |(items, code)| {
            let (bytes, texts): (Vec<_>, Vec<_>) = items.into_iter().unzip();
            let (list, pairs) = (format!("[{}]", texts.join(", ")), texts.len() / 2);
            let entries: Vec<_> = texts.chunks_exact(2).map(|pair| pair.join("=")).collect();
            match code {
                8 => (counted(8, bytes.len(), &bytes.concat()), list),
                9 => ([vec![9], bytes.concat(), vec![255]].concat(), list),
                _ => {
                    (counted(10, pairs, &bytes[..2 * pairs].concat()), format!("{{{}}}", entries.join(", ")))
                }
            }
        })
    })
}

/// Items of `typedbytes` serve as raw bytes too.
fn records() -> impl Strategy<Value = Vec<Record>> {
    vec((typed(), typed()).prop_map(|(key, value)| (key.0, value.0)), 0..3)
}

fn cutting(protocol: Protocol) -> Cutting {
    Cutting { protocol, separator: Vec::new(), key_fields: 1, pads_bare_key: false }
}

fn join(protocol: Protocol, records: &[Record]) -> Vec<u8> {
    let (joining, mut bytes) = (Joining { protocol, separator: Vec::new() }, Vec::new());
    records
        .iter()
        .for_each(|(key, value)| joining.append(cutting(protocol).shape(), key, Some(value), &mut bytes));
    bytes
}

fn cut(protocol: Protocol, bytes: &[u8], chunk: usize) -> Result<Vec<Record>> {
    let (cutting, mut records) = (cutting(protocol), Vec::new());
    let mut keep = |key: &[u8], value: Option<&[u8]>| {
        cutting.shape().key.print(key, &mut Vec::new());
        records.push((key.to_vec(), value.unwrap().to_vec()));
        Ok(())
    };
    let mut cutter = Cutter::new(&cutting, "mapper", 1 << 30, &mut keep);
    in_little_memory(|| {
        bytes.chunks(chunk).try_for_each(|block| cutter.take(block)).and_then(|()| cutter.finish())
    })?;
    Ok(records)
}

/// What is accepted must be all of the bytes, and nothing else.
fn assert_refused_or_kept(protocol: Protocol, bytes: &[u8], chunk: usize) {
    match cut(protocol, bytes, chunk) {
        Ok(records) => assert_eq!(join(protocol, &records), bytes),
        Err(error) => assert!(error.to_string().starts_with("what the mapper wrote is not"), "{error}"),
    }
}

/// Hadoop's rules, a character at a time.
fn plain_words(text: &str) -> Vec<String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for c in text.chars() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (None, ' ') => {}
            _ if quote == Some(c) => quote = None,
            _ => {
                words.last_mut().unwrap().push(c);
                continue;
            }
        }
        words.push(String::new());
    }
    words.into_iter().filter(|word| !word.is_empty()).collect()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_key_spec_selects_what_counting_selects(
        key in text_of(&["a", "b", ":"]),
        (first, from, last, to) in (1..5usize, 1..4usize, 1..5usize, 0..4usize),
    ) {
        let fields: Vec<_> = key.split(':').collect();
        let start_of = |field: usize| fields.iter().take(field - 1).map(|field| field.len() + 1).sum::<usize>();
        let start = start_of(first) + from - 1;
        let end = if to == 0 { start_of(last + 1) - 1 } else { start_of(last) + to };
        let expected = (start < key.len()).then(|| key.bytes().take(end).skip(start).collect::<Vec<_>>());
        let specs = KeySpec::parse_all("p", &format!("-k{first}.{from}n,{last}.{to}")).unwrap().specs;
        prop_assert_eq!(specs[0].select(key.as_bytes(), &Finder::new(":")), expected.as_deref());
    }

    #[test]
    fn any_key_spec_is_refused_or_keeps_the_key(
        options in rough_text_of(&[" -k1", " -k2", " -k", " -n", "0", ",2", ".1", ".4294967295", "4294967295", "n", "r"]),
        key in rough_text_of(&["\t", "-", "0", "1", ".", "\0", "é"]),
    ) {
        let settings = [
            ("mapred.output.key.comparator.class", "KeyFieldBasedComparator"),
            ("mapred.text.key.comparator.options", &options),
        ];
        match in_little_memory(|| Keys::new(Type::Text, &Properties::new(settings).unwrap())) {
            Ok(keys) => assert_eq!(keys.unpack(keys.pack(key.as_bytes(), &mut Vec::new())), key.as_bytes()),
            Err(error) => prop_assert!(error.to_string().contains("hint: write -n"), "{}", error),
        }
    }

    #[test]
    fn any_field_selection_is_refused_or_gives_only_fields(
        spec in rough_text_of(&["0,", "1,", "1", "-", "2-", ":", " ", "2147483647"]),
    ) {
        let settings = Properties::new([(MAP_SELECTION.key(), &spec)]).unwrap();
        match Selection::new(&MAP_SELECTION, &settings).map(|selection| selection.select(b"ab\tc")) {
            Ok((key, value)) => {
                let chosen = String::from_utf8([key, value].map(Option::unwrap_or_default).join(&b'\t')).unwrap();
                prop_assert!(chosen.split('\t').all(|field| ["", "ab", "c"].contains(&field)));
            }
            Err(error) => prop_assert!(error.to_string().contains("hint: write KEYS:VALUES"), "{}", error),
        }
    }

    #[test]
    fn any_command_has_hadoops_words_and_can_be_explained(
        text in rough_text_of(&["sh -c ", "a", "é", " ", " ", "\t", "'", "\"", "\\", "|", ">", "=", "(", "\n"]),
        uses_shell: bool,
    ) {
        let line = CommandLine { role: "mapper", text: &text, uses_shell };
        prop_assert_eq!(line.words(), plain_words(&text));
        prop_assert!(line.file_names().iter().all(|name| !name.is_empty() && text.contains(name)));
        prop_assert!(!(line.title() + &line.lacks_shell().unwrap_or_default()).contains('\n'));
    }

    #[test]
    fn a_typed_item_prints_as_in_java((item, expected) in typed()) {
        let mut text = Vec::new();
        Type::Typed.print(&item, &mut text);
        prop_assert_eq!(text, expected.into_bytes());
    }

    #[test]
    fn binary_records_come_back_however_the_pipe_cuts_them(mut records in records(), chunk in 1..50usize) {
        prop_assert_eq!(&cut(Protocol::TypedBytes, &join(Protocol::TypedBytes, &records), chunk).unwrap(), &records);
        records.extend([(vec![], vec![0; 300]), (b"k\n".into(), vec![])]);
        prop_assert_eq!(cut(Protocol::RawBytes, &join(Protocol::RawBytes, &records), chunk).unwrap(), records);
    }

    #[test]
    fn damaged_binary_records_are_refused_or_lose_no_byte(
        typed in damaged(records().prop_map(|records| join(Protocol::TypedBytes, &records))),
        raw in damaged(records().prop_map(|records| join(Protocol::RawBytes, &records))),
        chunk in 1..50usize,
    ) {
        assert_refused_or_kept(Protocol::TypedBytes, &typed, chunk);
        assert_refused_or_kept(Protocol::RawBytes, &raw, chunk);
    }
}

#[test]
fn every_container_has_a_limit_on_nesting() {
    for opening in [&b"\x08\x7f\xff\xff\xff"[..], b"\x09", b"\x0a\x7f\xff\xff\xff"] {
        let error = cut(Protocol::TypedBytes, &opening.repeat(100_000), usize::MAX).unwrap_err();
        assert!(error.to_string().contains("nests more than"), "{error}");
    }
}

#[test]
fn raw_bytes_print_in_little_more_memory_than_their_text() {
    let mut text = Vec::new();
    in_little_memory(|| Type::Raw.print(&[0xab; 50_000], &mut text));
    assert!(text == ["ab"; 50_000].join(" ").as_bytes());
}
