//! The part of the store that holds what clients have uploaded, and who owns each upload.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

/// Holds a folder for each `submit` that uploads, and for the data between the jobs of each pipeline. Tasks cannot list it.
pub const UPLOADS: &str = ".mr-uploads";

/// A new path in `UPLOADS`: `MILLISECONDS-RANDOM`, and `-USER` if a named user is to own it.
pub fn new_upload(user: Option<&str>) -> PathBuf {
    let owner = user.map(|name| format!("-{name}")).unwrap_or_default();
    Path::new(UPLOADS).join(format!("{}-{}{owner}", mr_os::process::now(), uuid::Uuid::new_v4().simple()))
}

/// What a path of the store has to do with uploads.
#[derive(Debug, PartialEq)]
pub enum Zone<'a> {
    Shared,
    Uploads,
    /// In or at the upload of this name.
    Upload(&'a OsStr),
}

impl<'a> Zone<'a> {
    pub fn of(path: &'a Path) -> Self {
        let mut names =
            path.components().filter(|part| matches!(part, Component::Normal(_))).map(Component::as_os_str);
        match names.next() {
            Some(first) if first == UPLOADS => names.next().map_or(Self::Uploads, Self::Upload),
            _ => Self::Shared,
        }
    }

    pub fn owner(&self) -> Option<&'a str> {
        if let Self::Upload(name) = self { name.to_str()?.splitn(3, '-').nth(2) } else { None }
    }
}

/// Whether a listing of `prefix` on S3 would tell the name of an upload by this key.
pub(crate) fn reveals_upload(prefix: &str, key: &str) -> bool {
    let mut end = 0;
    let mut names = key.split('/').map(|name| {
        end += name.len() + 1;
        (name, end - 1)
    });
    names
        .find(|(name, _)| *name == UPLOADS)
        .and(names.next())
        .is_some_and(|(name, end)| !name.is_empty() && prefix.len() < end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_names_its_owner_however_it_is_spelt() {
        let own = new_upload(Some("ana-b.c"));
        assert_eq!(Zone::of(&Path::new("./").join(&own).join("in/0")).owner(), Some("ana-b.c"));
        assert_eq!(Zone::of(&new_upload(None)).owner(), None);
        assert_eq!(
            ["/.mr-uploads//", "a/.mr-uploads"].map(|path| Zone::of(path.as_ref())),
            [Zone::Uploads, Zone::Shared]
        );
    }

    #[test]
    fn only_who_knows_an_uploads_whole_name_lists_it() {
        let reveals = |prefix| reveals_upload(prefix, "s/.mr-uploads/1-abc/in");
        assert_eq!(
            ["", "s/.mr-uploads/", "s/.mr-uploads/1-ab", "s/.mr-uploads/1-abc/"].map(reveals),
            [true, true, true, false]
        );
        assert!(!reveals_upload("s/", "s/.mr-uploads/") && !reveals_upload("s/", "s/a/b"));
    }
}
