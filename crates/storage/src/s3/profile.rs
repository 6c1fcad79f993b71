//! The AWS command line's own settings, in `~/.aws`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use ini::{Ini, ParseOption};

/// Ways of getting keys that would run a program, or call a service.
const UNSUPPORTED: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];

/// Not `Debug`, as it holds secrets.
pub(super) struct Profile {
    name: String,
    settings: BTreeMap<String, String>,
}

impl Profile {
    /// `env` gives a variable.
    pub fn read(home: Option<&Path>, env: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let chosen = env("AWS_PROFILE").or_else(|| env("AWS_DEFAULT_PROFILE"));
        let name = chosen.clone().unwrap_or_else(|| "default".into());
        let (mut settings, mut is_found) = (BTreeMap::new(), false);
        for (variable, file) in
            [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        {
            let Some(path) = env(variable).map(PathBuf::from).or_else(|| Some(home?.join(".aws").join(file)))
            else {
                continue;
            };
            let plain = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
            let sections = match Ini::load_from_file_opt(&path, plain) {
                Ok(sections) => sections,
                // A task's user may have the home of its node's, and no right to it.
                Err(ini::Error::Io(error))
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
                {
                    continue;
                }
                Err(ini::Error::Io(error)) => {
                    bail!("cannot read {path:?}: {error}\nhint: mend it, or set {variable}=/dev/null")
                }
                // The library's own words may quote a key.
                Err(ini::Error::Parse(error)) => bail!(
                    "line {} of {path:?} is no setting\nhint: write NAME = VALUE, below a [PROFILE]",
                    error.line
                ),
            };
            let is_ours = |title: &str| title.strip_prefix("profile ").unwrap_or(title).trim() == name;
            for (_, section) in sections.iter().filter(|(title, _)| title.is_some_and(is_ours)) {
                is_found = true;
                settings
                    .extend(section.iter().map(|(key, value)| (key.to_ascii_lowercase(), value.to_owned())));
            }
        }
        ensure!(
            is_found || chosen.is_none(),
            "there is no AWS profile {name:?}\nhint: check AWS_PROFILE, and the files in ~/.aws"
        );
        Ok(Self { name, settings })
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.settings.get(key).filter(|value| !value.is_empty()).cloned()
    }

    /// The key's id, its secret and the session's token.
    pub fn keys(&self) -> Result<[Option<String>; 3]> {
        if let Some(way) = UNSUPPORTED.iter().find(|way| self.get(way).is_some()) {
            bail!(
                "the AWS profile {:?} gets its keys by {way}, which mr cannot\n\
                 hint: run `eval \"$(aws configure export-credentials --format env)\"` first",
                self.name
            );
        }
        Ok(["aws_access_key_id", "aws_secret_access_key", "aws_session_token"].map(|key| self.get(key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_read_from_both_files_as_editors_save_them() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        let config = "\u{feff}[default]\r\nregion=a\r\n\r\n# note\r\n[profile work]\r\nregion = b\r\ns3 =\r\n  x = 1\r\n[profile sso]\r\nsso_session = s";
        std::fs::write(home.path().join(".aws/config"), config).unwrap();
        std::fs::write(
            home.path().join(".aws/credentials"),
            "[work]\nAWS_ACCESS_KEY_ID = id\naws_secret_access_key = a/b+=#",
        )
        .unwrap();
        let read = |name: Option<&str>| {
            Profile::read(Some(home.path()), |variable| {
                name.filter(|_| variable == "AWS_PROFILE").map(Into::into)
            })
        };
        let (default, work) = (read(None).unwrap(), read(Some("work")).unwrap());
        assert_eq!([default.get("region").unwrap(), work.get("region").unwrap()], ["a", "b"]);
        assert_eq!(default.keys().unwrap(), [None, None, None]);
        assert_eq!(work.keys().unwrap(), [Some("id".into()), Some("a/b+=#".into()), None]);
        assert!(read(Some("sso")).unwrap().keys().unwrap_err().to_string().contains("export-credentials"));
        assert!(read(Some("typo")).is_err());
    }
}
