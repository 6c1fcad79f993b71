use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tar::EntryType::{self, Directory, GNULongName, Link, Regular, Symlink};

use super::*;

/// Each entry is a type, a name, and the content or target. Names go in unchecked.
fn tar_of(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        let has_content = matches!(kind, Regular | GNULongName);
        let content = if has_content { text } else { "" };
        header.set_size(content.len() as u64);
        if !has_content {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// Unpacks into `in` beside a file `victim`, which must stay as it was. A dry run must agree.
fn unpacked(bytes: &[u8]) -> Result<tempfile::TempDir> {
    let root = tempfile::tempdir().unwrap();
    let [archive, victim] = ["archive", "victim"].map(|name| root.path().join(name));
    fs::write(&archive, bytes).unwrap();
    fs::write(&victim, "safe").unwrap();
    let result = unpack(&archive, &root.path().join("in"));
    assert_eq!(check(&archive).is_ok(), result.is_ok());
    assert_eq!(
        (fs::read_to_string(victim).unwrap().as_str(), root.path().read_dir().unwrap().count()),
        ("safe", 3)
    );
    result.map(|()| root)
}

#[test]
fn every_format_keeps_files_and_links() {
    let tar = tar_of(&[
        (Regular, "./a/b", "old"),
        (Regular, "a/b", "text"),
        (Symlink, "c", "a/b"),
        (Link, "d", "a/b"),
    ]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&tar).unwrap();
    let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    for name in ["a/b", "d"] {
        zip.start_file(name, options).unwrap();
        zip.write_all(b"text").unwrap();
    }
    zip.add_symlink("c", "a/b", options).unwrap();
    let zstd = zstd::encode_all(&tar[..], 0).unwrap();
    for bytes in [tar, gzip.finish().unwrap(), zstd, zip.finish().unwrap().into_inner()] {
        let root = unpacked(&bytes).unwrap();
        assert_eq!(
            ["a/b", "c", "d"].map(|name| fs::read(root.path().join("in").join(name)).unwrap()),
            [b"text"; 3]
        );
        assert_eq!(root.path().join("in/c").read_link().unwrap(), Path::new("a/b"));
    }
}

#[test]
fn nothing_is_written_outside_or_through_a_link() {
    for entries in [
        &[(Regular, "../victim", "x")][..],
        &[(Regular, "a/../../victim", "x")],
        &[(Symlink, "up", ".."), (Regular, "up/victim", "x")],
        &[(Symlink, "up", ".."), (Symlink, "up/new", "x")],
        &[(Regular, "up/a", "x"), (Symlink, "up", "..")],
        &[(Link, "same", "../victim")],
        &[(Symlink, "up", ".."), (Link, "same", "up/victim")],
    ] {
        assert!(unpacked(&tar_of(entries)).is_err(), "{entries:?}");
    }
    unpacked(&tar_of(&[(Symlink, "a", "../victim"), (Regular, "a", "x")])).unwrap();
    assert!(within(Path::new("/absolute")).is_err());
}

#[test]
fn what_is_no_whole_archive_is_refused() {
    let tar = tar_of(&[(Regular, "a", &"x".repeat(2000))]);
    for bytes in [&b""[..], b"text\n", b"PK\x03\x04", b"\x1f\x8b\x08", &tar[..1000]] {
        assert!(unpacked(bytes).is_err(), "{bytes:?}");
    }
}

#[test]
fn names_and_headers_have_limits_but_content_may_be_longer() {
    let long = "x".repeat(5 << 20);
    for (name, cause) in [
        (&long[..256], "over 255 bytes"),
        (&long[..5000], "over 4095 bytes"),
        (&long, "the header of an entry"),
        ("a\0b", "zero byte"),
    ] {
        let error = unpacked(&tar_of(&[(GNULongName, "n", name), (Regular, "a", "")])).unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{cause}");
    }
    unpacked(&tar_of(&[(Regular, "a", &long), (Regular, "b", "")])).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(60)
    })]

    #[test]
    fn any_archive_stays_in_its_folder_and_a_dry_run_agrees(
        entries in vec(
            (
                select(&[Regular, Directory, Symlink, Link][..]),
                select(&["a", "a/b", "b", "./b", "b/victim", "c", ".", "../victim"][..]),
                select(&["a", "b", "..", "../victim", ""][..]),
            ),
            1..4,
        ),
        (place, flipped) in (any::<Index>(), 1..=255u8),
    ) {
        let mut tar = tar_of(&entries);
        let is_good = unpacked(&tar).is_ok();
        prop_assert!(!is_good || entries.iter().all(|(_, name, _)| !name.contains("..")));
        let at = place.index(tar.len());
        tar[at] ^= flipped;
        for bytes in [&tar, &tar[..at]] {
            let _ = unpacked(bytes);
        }
    }
}

#[test]
fn what_common_tools_write_is_read_with_its_times() {
    let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(4);
    header.set_mtime(1_700_000_001);
    builder.append_data(&mut header, "pkg/mod.py", &b"text"[..]).unwrap();
    let tar = builder.into_inner().unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&tar).and(bzip2.write_all(&tar)).unwrap();
    let padded = |packed: Vec<u8>| [packed, vec![0; 5000]].concat();
    let skippable = b"\x50\x2a\x4d\x18\x04\0\0\0size".to_vec();
    for archive in [
        padded(gzip.finish().unwrap()),
        padded(bzip2.finish().unwrap()),
        [skippable, zstd::encode_all(&tar[..], 0).unwrap()].concat(),
    ] {
        let modified =
            unpacked(&archive).unwrap().path().join("in/pkg/mod.py").metadata().unwrap().modified().unwrap();
        assert_eq!(modified.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs(), 1_700_000_001);
    }

    let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    zip.start_file(r"pkg\mod.py", zip::write::SimpleFileOptions::default().system(zip::System::Dos)).unwrap();
    let root = unpacked(&zip.finish().unwrap().into_inner()).unwrap();
    let modified = root.path().join("in/pkg/mod.py").metadata().unwrap().modified().unwrap();
    assert_eq!(
        chrono::DateTime::<chrono::Local>::from(modified).format("%F %T").to_string(),
        "1980-01-01 00:00:00"
    );
}

#[test]
fn a_sound_archive_that_cannot_be_read_is_not_called_damaged() {
    let mut sparse = tar::Builder::new(Vec::new());
    sparse.append_pax_extensions([("GNU.sparse.major", &b"1"[..])]).unwrap();
    sparse.get_mut().extend(tar_of(&[(Regular, "a", "map")]));
    let mut long = zstd::Encoder::new(Vec::new(), 0).unwrap();
    long.window_log(30).and_then(|()| long.write_all(&tar_of(&[]))).unwrap();
    let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    zip.start_file("a", zip::write::SimpleFileOptions::default()).unwrap();
    let mut zip = zip.finish().unwrap().into_inner();
    let directory = zip.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    // The number of bzip2.
    (zip[8], zip[directory + 10]) = (12, 12);
    for archive in [sparse.into_inner().unwrap(), long.finish().unwrap(), zip] {
        let error = format!("{:#}", unpacked(&archive).unwrap_err());
        assert!(error.contains("hint: pack it again") && !error.contains("damaged"), "{error}");
    }
}
