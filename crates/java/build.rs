//! Lists the bridge's files, so that the client can embed them.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn files_below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_below(&path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=bridge");
    let root = env::current_dir()?.join("bridge");
    let entry =
        |path: &PathBuf| format!("({:?}, include_str!({path:?})),", path.strip_prefix(&root).unwrap_or(path));
    let entries: String = files_below(&root)?.iter().map(entry).collect();
    fs::write(
        Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("bridge.rs"),
        format!("&[{entries}]"),
    )
}
