//! The store's entries on the wire.

use anyhow::{Result, bail};
use mr_proto::{EntryKind, StoreEntry, decode_path, encode_path};
use mr_storage::{Entry, Kind};

pub fn encode(Entry { path, kind, len, modified_ms, mode, version, .. }: Entry) -> StoreEntry {
    let kind = match kind {
        Kind::File => EntryKind::File,
        Kind::Folder => EntryKind::Folder,
        Kind::Other => EntryKind::Other,
    };
    StoreEntry { path: encode_path(&path), kind: kind.into(), len, modified_ms, mode, version }
}

pub fn decode(entry: StoreEntry) -> Result<Entry> {
    let kind = match entry.kind() {
        EntryKind::Unspecified => bail!("an entry is of the unknown kind {}", entry.kind),
        EntryKind::File => Kind::File,
        EntryKind::Folder => Kind::Folder,
        EntryKind::Other => Kind::Other,
    };
    let StoreEntry { path, len, modified_ms, mode, version, .. } = entry;
    Ok(Entry { path: decode_path(&path).into(), kind, len, modified_ms, mode, version, ..Entry::default() })
}
