//! Moving a shipped file between the RM's folder and the table `files`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Result;

use crate::files::folder_in;
use crate::recovery_log::Survives;
use crate::tables::{Sql, values};

const PIECE_BYTES: u64 = 1 << 20;

pub fn put(sql: &impl Sql, state_dir: &Path, digest: &str) -> Result<()> {
    let mut file = File::open(folder_in(state_dir).join(digest))?;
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
