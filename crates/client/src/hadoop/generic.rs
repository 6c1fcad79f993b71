//! The options that all of Hadoop's commands take, and its site files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use mr_command::RmFlags;
use mr_core::properties::{self, DEFAULT_FS, FRAMEWORK, Properties, RM_ADDRESS};
use mr_rpc::flags::key_and_value;

const SITE_FILES: [&str; 4] = ["core-site.xml", "hdfs-site.xml", "mapred-site.xml", "yarn-site.xml"];

#[derive(Default)]
pub struct Generic {
    /// The same settings, as `mr-client` would have been given them.
    pub flags: RmFlags,
    /// About the site files. Only a job shows them, since clients read all that the other commands print.
    pub warnings: Vec<String>,
    /// Their folder.
    pub site: Option<PathBuf>,
}

impl Generic {
    pub fn new(config_dir: Option<&Path>) -> Result<Self> {
        let files = config_dir.into_iter().flat_map(|folder| SITE_FILES.map(|name| folder.join(name)));
        let (mut settings, mut finals) = (Vec::new(), properties::files::Finals::new());
        for file in files.filter(|file| file.try_exists().unwrap_or(true)) {
            settings.extend(properties::files::read(&file, &mut finals)?);
        }
        let mut generic =
            Self { site: config_dir.map(std::path::absolute).transpose()?, ..Self::of_site(settings) };
        (generic.flags.common.finals, generic.flags.common.has_site_files) = (finals, true);
        Ok(generic)
    }

    /// Site files were written for Hadoop, so a value that does not suit mr is left out, unless the result depends on it.
    fn of_site(settings: Vec<(String, String)>) -> Self {
        let mut generic = Self::default();
        let names_rm = settings.iter().any(|(key, _)| key == RM_ADDRESS.key());
        for (key, value) in settings {
            if key == FRAMEWORK.key() && !(names_rm && value.trim() == "yarn") {
                // Then MR_RM decides, and no RM is looked for at an address that nobody gave.
                continue;
            }
            match Properties::default().set(&key, &value) {
                Err(error)
                    if !value.contains("${") && !properties::shapes_result(properties::current_key(&key)) =>
                {
                    generic.warnings.push(format!("a setting of a site file is ignored: {error}"));
                }
                _ => generic.flags.common.defaults.push((key, value)),
            }
        }
        generic
    }

    /// Takes the generic options that `words` starts with, and gives the rest.
    pub fn take_leading<'a>(&mut self, mut words: &'a [OsString]) -> Result<&'a [OsString]> {
        while let Some(option) = words.first().and_then(|word| word.to_str()) {
            let value = || words.get(1).with_context(|| format!("{option} needs a value"));
            let text = || value().map(|value| value.to_string_lossy().into_owned());
            let common = &mut self.flags.common;
            let define = |text: &str| key_and_value(text).map_err(|advice| anyhow!("-D {text:?}: {advice}"));
            match option {
                "-D" => common.defines.push(define(&text()?)?),
                "-conf" | "--config" => common.config.push(value()?.into()),
                "-jt" if text()? == "local" => common.defines.push((FRAMEWORK.key().into(), "local".into())),
                "-jt" | "--rm" => self.flags.rm = Some(text()?),
                "--token-file" => common.token_file = Some(value()?.into()),
                "--tls-ca" => common.tls_ca = Some(text()?),
                "-fs" => common.defines.push((DEFAULT_FS.key().into(), text()?)),
                _ if option.starts_with("-D") => {
                    common.defines.push(define(&option[2..])?);
                    words = &words[1..];
                    continue;
                }
                _ => break,
            }
            words = &words[2..];
        }
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(settings: &[(&str, &str)]) -> Generic {
        Generic::of_site(settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect())
    }

    #[test]
    fn a_site_chooses_a_cluster_only_if_it_gives_the_address() {
        let yarn = (FRAMEWORK.key(), "yarn");
        let kept = |settings: &[_]| site(settings).flags.common.defaults.len();
        assert_eq!([kept(&[yarn]), kept(&[(FRAMEWORK.key(), "local")])], [0, 0]);
        assert_eq!(kept(&[yarn, (RM_ADDRESS.key(), "rm:1")]), 2);
    }

    #[test]
    fn a_value_that_only_hadoop_takes_is_left_out() {
        let generic = site(&[
            ("mapreduce.job.reduces", "-1"),
            ("mapreduce.job.maps", "${n}"),
            ("mapred.partitioner.class", "a.B"),
        ]);
        assert_eq!((generic.flags.common.defaults.len(), generic.warnings.len()), (2, 1));
    }
}
