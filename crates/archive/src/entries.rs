//! The entries of a zip or tar archive, in one form.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

pub const MAX_UNPACKED_BYTES: u64 = 32 << 30;
/// What Linux takes for a path or the target of a link.
pub const MAX_PATH_BYTES: usize = 4095;
/// For what precedes the content of a tar entry. The library holds all of it in memory.
const MAX_HEADER_BYTES: u64 = 4 << 20;
const UNREADABLE: &str = "it is damaged, or is no zip or tar archive (plain, gzip, bzip2 or zstd)";

pub enum Entry<'a> {
    Folder,
    File(&'a mut dyn Read),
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
        [0x1f, 0x8b, ..] => of_tar(&mut flate2::bufread::MultiGzDecoder::new(file), visit),
        [b'B', b'Z', b'h', ..] => of_tar(&mut bzip2::bufread::MultiBzDecoder::new(file), visit),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => of_tar(&mut zstd::Decoder::with_buffer(file)?, visit),
        _ => of_tar(&mut file, visit),
    }
}

fn of_zip(file: BufReader<File>, visit: Visitor) -> Result<()> {
    let mut archive = zip::ZipArchive::new(file).context(UNREADABLE)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).context(UNREADABLE)?;
        let name = PathBuf::from(OsString::from_vec(entry.name_raw().into()));
        if entry.is_dir() {
            visit(&name, Entry::Folder)?;
        } else if entry.is_symlink() {
            let mut target = Vec::new();
            entry.take(MAX_PATH_BYTES as u64 + 1).read_to_end(&mut target)?;
            visit(&name, Entry::Link(OsString::from_vec(target).into()))?;
        } else {
            visit(&name, Entry::File(&mut entry))?;
        }
    }
    Ok(())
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
        match entry.header().entry_type() {
            EntryType::Directory => visit(&name, Entry::Folder)?,
            EntryType::Symlink => visit(&name, Entry::Link(target))?,
            EntryType::Link => visit(&name, Entry::HardLink(target))?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                visit(&name, Entry::File(&mut entry))?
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
