//! Moving a shipped file between the RM's folder and the table `files`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::mpsc::Receiver;

use anyhow::Result;

use crate::files::{Mirror, folder_in};
use crate::recovery_log::Survives;
use crate::tables::{Sql, values};

const PIECE_BYTES: u64 = 1 << 20;

/// Does what the RM's index of files asks, in order, until that is dropped. It starts by removing all but the `live` files.
pub fn mirror(
    sql: &impl Sql,
    state_dir: &Path,
    live: &BTreeSet<String>,
    requests: Receiver<Mirror>,
) -> Result<()> {
    let remove = |digest: &str| {
        sql.transaction(Survives::Process, || sql.run("DELETE FROM files WHERE digest = ?1", values![digest]))
    };
    for row in sql.rows("SELECT DISTINCT digest FROM files", &[])? {
        if !live.contains(row.text(0)?) {
            remove(row.text(0)?)?;
        }
    }
    requests.into_iter().try_for_each(|request| match request {
        Mirror::Put(digest, file) => put(sql, &digest, file),
        Mirror::Remove(digest) => remove(&digest),
        Mirror::Fetch(digest) if folder_in(state_dir).join(&digest).exists() => Ok(()),
        Mirror::Fetch(digest) => get(sql, state_dir, &digest),
        Mirror::Confirm(done) => {
            let _ = done.send(());
            Ok(())
        }
    })
}

pub fn put(sql: &impl Sql, digest: &str, mut file: File) -> Result<()> {
    for position in 0u64.. {
        let mut piece = Vec::new();
        if (&mut file).take(PIECE_BYTES).read_to_end(&mut piece)? == 0 {
            break;
        }
        let statement = "INSERT INTO files VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        sql.transaction(Survives::Process, || sql.run(statement, values![digest, position, piece.clone()]))?;
    }
    Ok(())
}

/// Whoever sends the file on checks its digest.
pub fn get(sql: &impl Sql, state_dir: &Path, digest: &str) -> Result<()> {
    let folder = folder_in(state_dir);
    fs::create_dir_all(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(&folder)?;
    for position in 0u64.. {
        let rows = sql
            .rows("SELECT data FROM files WHERE digest = ?1 AND position = ?2", values![digest, position])?;
        let Some(piece) = rows.first() else { break };
        file.write_all(piece.blob(0)?)?;
    }
    file.persist(folder.join(digest))?.sync_all()?;
    Ok(mr_os::files::sync_folder(File::open(folder)?)?)
}
