//! The entries of a zip or tar archive, in one form.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::{Local, TimeZone};
use tar::EntryType;
use zip::{CompressionMethod, ExtraField};

use crate::members;

pub const MAX_UNPACKED_BYTES: u64 = 32 << 30;
/// What Linux takes for a path or the target of a link.
pub const MAX_PATH_BYTES: usize = 4095;
/// For what precedes the content of a tar entry. The library holds all of it in memory.
const MAX_HEADER_BYTES: u64 = 4 << 20;
/// Twice what `xz -9` needs.
const XZ_BYTES: u64 = 128 << 20;
const UNREADABLE: &str = "it is damaged, or is no zip or tar archive (plain, gzip, bzip2, xz or zstd)";

pub enum Entry<'a> {
    Folder,
    /// With the time of its last change, by which Python tells whether a `.pyc` file is current.
    File(&'a mut dyn Read, Option<SystemTime>),
    Link(PathBuf),
    HardLink(PathBuf),
}

type Visitor<'a> = &'a mut dyn FnMut(&Path, Entry) -> Result<()>;

/// The format goes by the first bytes, since a shipped archive may have any name.
pub fn for_each(archive: &Path, visit: Visitor) -> Result<()> {
    let mut file = BufReader::new(File::open(archive)?);
    match file.fill_buf()? {
        [] => bail!("it is empty"),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => of_zip(file, visit),
        [0x1f, 0x8b, ..] => of_tar(&mut members::gzip(file), visit),
        [b'B', b'Z', b'h', ..] => of_tar(&mut members::bzip2(file), visit),
        // `pzstd` begins with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut stream = BufReader::new(zstd::Decoder::with_buffer(file)?);
            stream.fill_buf().map_err(|error| {
                anyhow!("zstd says \"{error}\"\nhint: pack it again, with no --long above 27")
            })?;
            of_tar(&mut stream, visit)
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => of_tar(&mut members::xz(file, XZ_BYTES), visit),
        _ => of_tar(&mut file, visit),
    }
}

fn of_zip(file: BufReader<File>, visit: Visitor) -> Result<()> {
    let mut archive = zip::ZipArchive::new(file).context(UNREADABLE)?;
    for index in 0..archive.len() {
        let raw = archive.by_index_raw(index).context(UNREADABLE)?;
        ensure!(
            matches!(raw.compression(), CompressionMethod::Stored | CompressionMethod::Deflated)
                && !raw.encrypted(),
            "it has a password, or another compression than deflate\nhint: pack it again with `zip -r` or `tar -czf`"
        );
        drop(raw);
        let mut entry = archive.by_index(index).context(UNREADABLE)?;
        // Windows PowerShell parts names by backslashes.
        let is_dos = entry.system() != zip::System::Unix;
        let name = entry.name_raw().iter().map(|byte| if is_dos && *byte == b'\\' { b'/' } else { *byte });
        let name = PathBuf::from(OsString::from_vec(name.collect()));
        if entry.is_dir() {
            visit(&name, Entry::Folder)?;
        } else if entry.is_symlink() {
            let mut target = Vec::new();
            entry.take(MAX_PATH_BYTES as u64 + 1).read_to_end(&mut target)?;
            visit(&name, Entry::Link(OsString::from_vec(target).into()))?;
        } else {
            let exact = entry.extra_data_fields().find_map(|field| match field {
                ExtraField::ExtendedTimestamp(times) => times.mod_time().map(|seconds| at(seconds.into())),
                _ => None,
            });
            let modified = exact.unwrap_or_else(|| local_time(entry.last_modified()?));
            visit(&name, Entry::File(&mut entry, modified))?;
        }
    }
    Ok(())
}

fn at(seconds: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}

/// A zip's basic time has no zone. As `unzip` does, we take it for this machine's.
fn local_time(time: zip::DateTime) -> Option<SystemTime> {
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(u32::from);
    Local.with_ymd_and_hms(time.year().into(), month, day, hour, minute, second).earliest().map(Into::into)
}

/// Like `Take`, with a limit that can be changed while the library has the reader.
struct LimitedReader<'a> {
    stream: &'a mut dyn Read,
    left: &'a Cell<u64>,
}

impl Read for LimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.stream.read(buffer)?;
        self.left.update(|left| left.saturating_sub(len as u64));
        if self.left.get() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(len) }
    }
}

fn of_tar(stream: &mut dyn Read, visit: Visitor) -> Result<()> {
    let left = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(LimitedReader { stream, left: &left });
    for entry in archive.entries()? {
        ensure!(left.replace(u64::MAX) > 0, "the header of an entry is over {MAX_HEADER_BYTES} bytes long");
        // The library's own message quotes the bytes that it took for a header.
        let mut entry = entry.ok().context(UNREADABLE)?;
        let name = entry.path()?.into_owned();
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let (kind, modified) = (entry.header().entry_type(), entry.header().mtime().ok().and_then(at));
        if kind == EntryType::Regular {
            let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
            ensure!(
                !extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")),
                "its entry {name:?} has holes, in a form that mr cannot read\nhint: pack it again without -S, or on macOS with --no-read-sparse"
            );
        }
        match kind {
            EntryType::Directory => visit(&name, Entry::Folder)?,
            // Old versions of tar mark a folder only by its slash.
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => visit(&name, Entry::Folder)?,
            EntryType::Symlink => visit(&name, Entry::Link(target))?,
            EntryType::Link => visit(&name, Entry::HardLink(target))?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                visit(&name, Entry::File(&mut entry, modified))?
            }
            // `git archive` begins with one.
            EntryType::XGlobalHeader => {}
            _ => bail!("its entry {name:?} is a device or pipe"),
        }
        left.set(MAX_HEADER_BYTES);
    }
    // A compressed stream's checksum comes after the last entry.
    let rest = io::copy(&mut archive.into_inner().stream.take(MAX_UNPACKED_BYTES), &mut io::sink())
        .context(UNREADABLE)?;
    ensure!(rest < MAX_UNPACKED_BYTES, UNREADABLE);
    Ok(())
}
