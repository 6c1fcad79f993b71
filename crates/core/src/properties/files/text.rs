//! A settings file's text and its limits, whatever its form.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use encoding_rs::Encoding;
use quick_xml::events::Event;

pub(super) const MAX_FILE_BYTES: usize = 16 << 20;
/// Of tables, arrays or elements. In TOML, each dot of a key without quotes opens a table.
const MAX_DEPTH: usize = 32;

pub(super) type Settings = Vec<(String, String)>;

/// The keys that earlier files have marked `<final>`. A later file cannot change them, but `-D` can.
pub type Finals = BTreeSet<String>;

pub(super) fn read_text(file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "it is over {MAX_FILE_BYTES} bytes long");
    let (text, encoding, is_damaged) = declared_encoding(&bytes).unwrap_or(encoding_rs::UTF_8).decode(&bytes);
    ensure!(!is_damaged, "it is not valid {}\nhint: save it as UTF-8", encoding.name());
    Ok(text.into())
}

pub(super) fn check_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        "it nests over {MAX_DEPTH} levels deep\nhint: write each property by its full name"
    );
    Ok(())
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_reader(bytes).read_event() else {
        return None;
    };
    // A declaration that reads as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(&declaration.encoding()?.ok()?).map(Encoding::output_encoding)
}
