//! `-chown` and `-chgrp`. The store and S3 have no owners, so there they only check that the paths exist.

use std::ffi::OsString;

use anyhow::{Context, Result};

use super::change::changed_entries;
use super::shell::Shell;

pub fn chown(shell: &Shell, operands: &[OsString]) -> Result<()> {
    let typed = operands[0].to_string_lossy();
    let (user, group) = typed.split_once(':').unwrap_or((&typed, ""));
    change(shell, user, group, &operands[1..])
}

pub fn chgrp(shell: &Shell, operands: &[OsString]) -> Result<()> {
    change(shell, "", &operands[0].to_string_lossy(), &operands[1..])
}

/// An empty name changes nothing.
fn change(shell: &Shell, user: &str, group: &str, paths: &[OsString]) -> Result<()> {
    let id = |name: &str, kind: &str, found: Option<u32>| {
        let id =
            || found.or(name.parse().ok()).with_context(|| format!("This machine has no {kind} {name:?}"));
        (!name.is_empty()).then(id).transpose()
    };
    shell.each(paths, |item| {
        if item.entry.details.is_some() {
            let [user, group] = [user, group].map(|name| Some(name).filter(|name| !name.is_empty()));
            return changed_entries(shell, item)?
                .iter()
                .try_for_each(|entry| item.place.fs.set_owner(&entry.path, user, group));
        } else if item.entry.group.is_none() {
            return Ok(());
        }
        shell.check_meant(&item.place)?;
        let user = id(user, "user", uzers::get_user_by_name(user).map(|user| user.uid()))?;
        let group = id(group, "group", uzers::get_group_by_name(group).map(|group| group.gid()))?;
        changed_entries(shell, item)?
            .iter()
            .try_for_each(|entry| Ok(std::os::unix::fs::chown(&entry.path, user, group)?))
    })
}
