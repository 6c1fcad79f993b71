//! The AWS command line's own settings, in `~/.aws`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

/// Ways of getting keys that would run a program, or call a service.
const UNSUPPORTED: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];

type Settings = BTreeMap<String, String>;

/// Not `Debug`, as it holds secrets.
pub(super) struct Profile {
    name: String,
    /// Of `credentials`, and of `config`.
    files: [Settings; 2],
}

impl Profile {
    /// `env` gives a variable.
    pub fn read(home: Option<&Path>, env: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let chosen = env("AWS_PROFILE").or_else(|| env("AWS_DEFAULT_PROFILE"));
        let name = chosen.clone().unwrap_or_else(|| "default".into());
        let read = |variable, file: &str| {
            let typed = PathBuf::from(env(variable).unwrap_or_else(|| format!("~/.aws/{file}")));
            let path =
                home.zip(typed.strip_prefix("~").ok()).map_or(typed.clone(), |(home, rest)| home.join(rest));
            let section = match std::fs::read_to_string(&path) {
                // A task's user may have the home of its node's, and no right to it.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                    Ok(None)
                }
                text => text.map_err(Into::into).and_then(|text| section(&text, &name)),
            };
            section.map_err(|error| {
                anyhow!("cannot read {path:?}: {error}\nhint: mend it, or set {variable}=/dev/null")
            })
        };
        let files = [read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?, read("AWS_CONFIG_FILE", "config")?];
        ensure!(
            chosen.is_none() || files.iter().any(Option::is_some),
            "there is no AWS profile {name:?}\nhint: check AWS_PROFILE, and the files in ~/.aws"
        );
        Ok(Self { name, files: files.map(Option::unwrap_or_default) })
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.files.iter().find_map(|file| file.get(key)).cloned()
    }

    /// The key's id, its secret and the session's token, all from one file.
    pub fn keys(&self) -> Result<[Option<String>; 3]> {
        let file = self.files.iter().find(|file| file.contains_key("aws_access_key_id"));
        // Keys beside a role are those of the user who may assume it.
        let mut ways = UNSUPPORTED.iter().filter(|way| file.is_none() || **way == "role_arn");
        if let Some(way) = ways.find(|way| self.get(way).is_some()) {
            bail!(
                "the AWS profile {:?} gets its keys by {way}, which mr cannot\n\
                 hint: run `eval \"$(aws configure export-credentials --format env)\"` first",
                self.name
            );
        }
        let get = |key| file?.get(key).cloned();
        Ok([
            get("aws_access_key_id"),
            get("aws_secret_access_key"),
            get("aws_session_token").or(get("aws_security_token")),
        ])
    }
}

/// The settings of one profile. What is indented below a setting belongs to that, which libraries for INI files do not know.
fn section(text: &str, name: &str) -> Result<Option<Settings>> {
    let (mut found, mut is_within, mut key_indent) = (None::<Settings>, false, usize::MAX);
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if line.is_empty() || line.starts_with(['#', ';']) || indent > key_indent {
            continue;
        }
        if let Some((title, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let title =
                title.trim().strip_prefix("profile ").unwrap_or(title).trim().trim_matches(['"', '\'']);
            (is_within, key_indent) = (title == name, usize::MAX);
            found = found.or(is_within.then(Settings::new));
            continue;
        }
        // The line is not quoted, as it may hold a key.
        let (key, value) =
            line.split_once(['=', ':']).with_context(|| format!("line {number} is not NAME = VALUE"))?;
        key_indent = indent;
        if let Some(settings) = found.as_mut().filter(|_| is_within && !value.trim().is_empty()) {
            settings.insert(key.trim().to_ascii_lowercase(), value.trim().into());
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_read_from_both_files_as_editors_save_them() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        let config = "\u{feff}[default]\r\nregion=a\r\n\r\n# note\r\n[profile \"work\"] # main\r\n  # old\r\nregion = b\r\nsqs =\r\n  region = c\r\naws_session_token = old\r\n[profile sso]\r\nsso_session = s";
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
