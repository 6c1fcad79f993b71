//! The cluster token, where it is found, and the tokens of jobs and of named users.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::hmac;
use mr_core::container_env::TOKEN_VARIABLE;
use mr_core::ids::JobId;
use mr_core::text::shell_word;
use subtle::ConstantTimeEq;
use uuid::Uuid;

/// Where Compose leaves the cluster's token, below its folder. It is never shipped or uploaded.
pub const NEARBY_FILE: &str = ".mr/token";

const USER_PREFIX: &str = "mr-user.";
const MIN_CHARS: usize = 16;
pub const MAX_BYTES: usize = 4096;

/// A secret, and where it came from. Neither `Debug` nor any error shows the secret.
#[derive(Clone)]
pub struct Token {
    secret: Arc<str>,
    source: Arc<str>,
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the token from {}", self.source)
    }
}

impl Token {
    pub fn new(text: &str, source: &str) -> Result<Self> {
        let secret = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            secret.chars().count() >= MIN_CHARS
                && secret.len() <= MAX_BYTES
                && !secret.contains(char::is_control),
            "the token from {source} is not valid\nhint: it must be one line of {MIN_CHARS} to {MAX_BYTES} characters"
        );
        Ok(Self { secret: secret.into(), source: source.into() })
    }

    /// Looks in the usual places, in order. `rm` is the RM's `HOST:PORT`.
    pub fn find(file: Option<&Path>, rm: &str) -> Result<Self> {
        Self::search(file, rm)?.with_context(|| {
            format!(
                "no cluster token was found in --token-file, {TOKEN_VARIABLE} or {}\n\
                 hint: mr-rm writes that file when it first starts, and Compose writes {NEARBY_FILE} in its folder; \
                 give the content, or a token that an admin has made for you, to `mr-client login --rm {}`",
                default_path().unwrap_or_default().display(),
                shell_word(rm)
            )
        })
    }

    /// As `find`, but makes a random token if there is none.
    pub fn find_or_create(file: Option<&Path>, rm: &str) -> Result<Self> {
        if let Some(token) = Self::search(file, rm)? {
            ensure!(
                token.user().is_none(),
                "{token:?} is a user's, and a daemon needs the cluster's\nhint: pass that with --token-file"
            );
            return Ok(token);
        }
        let path =
            default_path().context("there is no home folder for the token\nhint: pass --token-file")?;
        create(&path).with_context(|| format!("cannot write a new token to {path:?}"))?;
        Self::read(&path)
    }

    fn search(file: Option<&Path>, rm: &str) -> Result<Option<Self>> {
        if let Some(file) = file {
            return Self::read(file).map(Some);
        }
        if let Some(text) = env::var(TOKEN_VARIABLE).ok().filter(|text| !text.is_empty()) {
            return Self::new(&text, TOKEN_VARIABLE).map(Some);
        }
        let nearby = crate::address::is_loopback(rm).then(own_token_nearby).flatten();
        let saved =
            || rm.split(',').map(login_path).chain([default_path()]).flatten().find(|path| path.exists());
        nearby.or_else(saved).map(|path| Self::read(&path)).transpose()
    }

    /// Makes this the token that is found for each RM of the list `rms`, and tells where it is kept.
    pub fn save_for(&self, rms: &str) -> Result<Vec<PathBuf>> {
        rms.split(',').map(|rm| self.save_for_one(rm)).collect()
    }

    fn save_for_one(&self, rm: &str) -> Result<PathBuf> {
        let path = login_path(rm).context("there is no home folder for the token\nhint: use --token-file")?;
        let saved = draft(&path, &self.secret).and_then(|file| Ok(file.persist(&path)?));
        saved.with_context(|| format!("cannot save the token in {path:?}"))?;
        Ok(path)
    }

    fn read(path: &Path) -> Result<Self> {
        let text = File::open(path).and_then(|file| io::read_to_string(file.take(2 * MAX_BYTES as u64)));
        let text = text.map_err(|error| {
            anyhow!(
                "cannot read the token file {path:?}: {error}\n\
                 hint: it must hold the RM's token, which by default is in ~/.config/mr/token on the RM's machine"
            )
        })?;
        Self::new(&text, &path.to_string_lossy())
    }

    /// The token that opens only `job` and the store: its id, a dot, and an HMAC of the id.
    pub fn for_job(&self, job: JobId) -> Self {
        let secret = format!("{job}.{}", hex::encode(self.derive(&job.to_string())));
        Self { secret: secret.into(), source: self.source.clone() }
    }

    /// A new token for a named user. It ends in the daemons' public key, by which its holder knows them.
    pub fn for_user(name: &str, public_key: &[u8]) -> Result<Self> {
        Self::new(
            &format!("{USER_PREFIX}{name}.{}.{}", Uuid::new_v4().simple(), hex::encode(public_key)),
            "the RM",
        )
    }

    /// The user that this token says it is for. Only the RM can tell whether it is.
    pub fn user(&self) -> Option<&str> {
        self.of_user().map(|(name, _)| name)
    }

    pub(crate) fn of_user(&self) -> Option<(&str, Vec<u8>)> {
        let (rest, key) = self.secret.strip_prefix(USER_PREFIX)?.rsplit_once('.')?;
        Some((rest.rsplit_once('.')?.0, hex::decode(key).ok()?))
    }

    /// The job that this token says it is for. Only a `Gate` can tell whether it is.
    pub fn job(&self) -> Option<JobId> {
        job_named_by(&self.secret)
    }

    /// A secret for one purpose, which tells nothing about this token or any other purpose's.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes()), purpose.as_bytes());
        tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    /// It takes the same time wherever the two differ.
    pub fn matches(&self, presented: &[u8]) -> bool {
        presented.ct_eq(self.secret.as_bytes()).into()
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }

    pub fn source(&self) -> &str {
        &self.source
    }
}

pub(crate) fn job_named_by(secret: &str) -> Option<JobId> {
    secret.split_once('.')?.0.parse().ok()
}

fn default_path() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("mr/token"))
}

/// `rm` is a checked `HOST:PORT`, and so one name of a file.
fn login_path(rm: &str) -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("mr/logins").join(rm.to_ascii_lowercase()))
}

/// Only the user's own file counts: anyone could leave one in `/tmp`.
fn own_token_nearby() -> Option<PathBuf> {
    let is_own =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.uid() == rustix::process::getuid().as_raw());
    env::current_dir().ok()?.ancestors().map(|folder| folder.join(NEARBY_FILE)).find(is_own)
}

/// A whole file of mode 600, ready to be renamed to `path`.
fn draft(path: &Path, secret: &str) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{secret}")?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Of two processes that race, the first wins.
fn create(path: &Path) -> io::Result<()> {
    let file = draft(path, &format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()))?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_as_editors_save_it() {
        assert_eq!(Token::new("\u{feff}0123456789abcdef\r\n", "test").unwrap().secret(), "0123456789abcdef");
    }

    #[test]
    fn a_short_token_is_refused_without_being_shown() {
        let message = Token::new("hunter2", "a file").unwrap_err().to_string();
        assert!(message.contains("a file") && !message.contains("hunter2"), "{message}");
    }
}
