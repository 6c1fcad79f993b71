//! The commands that add up sizes.

use std::ffi::OsString;

use anyhow::Result;
use mr_os::files::Space;
use mr_storage::{Entry, Kind, Quota};

use super::place::line;
use super::shell::Shell;

/// With `-h`, `8.7 K`, in powers of two.
pub fn size(shell: &Shell, number: u64) -> String {
    if !shell.has("h") || number < 1024 {
        return number.to_string();
    }
    let power = number.ilog2() / 10;
    let (unit, prefix) = (1u64 << (10 * power), char::from(b"KMGTPE"[power as usize - 1]));
    match number % unit {
        0 => format!("{} {prefix}", number / unit),
        _ => format!("{:.1} {prefix}", number as f64 / unit as f64),
    }
}

pub fn du(shell: &Shell, paths: &[OsString]) -> Result<()> {
    let mut rows = Vec::new();
    shell.each(paths, |item| {
        let items = if item.is_folder() && !shell.has("s") { item.children()? } else { vec![item.clone()] };
        shell.each_of(&items, |item| {
            let tree = item.tree()?;
            let stored = |entry: &Entry| {
                entry.len * entry.details.as_ref().map_or(1, |details| details.replicas.into())
            };
            let bytes = [tree.iter().map(|entry| entry.len).sum(), tree.iter().map(stored).sum()];
            rows.push((bytes.map(|bytes| size(shell, bytes)), item.place.clone()));
            Ok(())
        })
    })?;
    let titles = if shell.has("v") { ["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS"] } else { [""; 2] };
    let [first, second] =
        [0, 1].map(|at| rows.iter().map(|(sizes, _)| sizes[at].len()).fold(titles[at].len(), usize::max));
    if shell.has("v") {
        shell.attempt("".as_ref(), || {
            shell.write(format!("{:first$}  {:second$}  FULL_PATH_NAME\n", titles[0], titles[1]))
        })?;
    }
    rows.iter().try_for_each(|([size, stored], place)| {
        shell.attempt(&place.spelled, || {
            shell.write(line(&format!("{size:first$}  {stored:second$}  "), place))
        })
    })
}

pub fn count(shell: &Shell, paths: &[OsString]) -> Result<()> {
    let columns = |quotas: [&str; 4], [folders, files, bytes]: [&str; 3]| {
        let ([names, names_left, space, space_left], only_quotas) = (quotas, shell.has("u"));
        let quotas = (shell.has("q") || only_quotas)
            .then(|| format!("{names:>12} {names_left:>15} {space:>15} {space_left:>15} "));
        let counts = (!only_quotas).then(|| format!("{folders:>12} {files:>12} {bytes:>18} "));
        quotas.into_iter().chain(counts).collect::<String>()
    };
    if shell.has("v") {
        let titles = columns(
            ["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"],
            ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"],
        );
        shell.attempt("".as_ref(), || shell.write(titles + "PATHNAME\n"))?;
    }
    shell.each(paths, |item| {
        let tree = item.tree()?;
        let folders = tree.iter().filter(|entry| entry.kind == Kind::Folder).count() as u64;
        let numbers = [folders, tree.len() as u64 - folders, tree.iter().map(|entry| entry.len).sum()];
        let [folders, files, bytes] = numbers.map(|number| size(shell, number));
        let [[names, names_left], [space, space_left]] =
            item.place.fs.quotas(&item.place.path)?.map(|quota| match quota {
                Some(Quota { limit, used }) => {
                    [limit, limit.saturating_sub(used)].map(|number| size(shell, number))
                }
                None => ["none".into(), "inf".into()],
            });
        shell.write(line(
            &columns([&names, &names_left, &space, &space_left], [&folders, &files, &bytes]),
            &item.place,
        ))
    })
}

pub fn df(shell: &Shell, paths: &[OsString]) -> Result<()> {
    let (mut rows, root) =
        (vec![["Filesystem", "Size", "Used", "Available", "Use%"].map(String::from)], ["/".into()]);
    shell.each(if paths.is_empty() { &root } else { paths }, |item| {
        // Hadoop gives S3 this size.
        let Space { used, free } =
            item.place.fs.space(&item.place.path)?.unwrap_or(Space { used: 0, free: i64::MAX as u64 });
        let name = String::from_utf8_lossy(&item.place.location().with_path("").to_bytes())
            .replace("file:", "file:///");
        let share = format!("{:.0}%", 100.0 * used as f64 / (used + free).max(1) as f64);
        rows.push([name, size(shell, used + free), size(shell, used), size(shell, free), share]);
        Ok(())
    })?;
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or_default();
    let lines = rows.iter().map(|row| {
        let numbers: String =
            (1..row.len()).map(|column| format!("  {:>1$}", row[column], width(column))).collect();
        format!("{:1$}{numbers}\n", row[0], width(0))
    });
    shell.attempt("".as_ref(), || shell.write(lines.collect::<String>()))
}
