//! `hadoop`, `mapred`, `yarn` and `hdfs`. They only translate arguments and print.

mod fs;
mod generic;
pub mod home;
mod jar;
mod jar_log;
mod jar_options;
mod java;
mod jobs;
mod mapred_job;
mod path;
mod yarn;
mod yarn_logs;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use mr_core::properties::kinds::{Bytes, Kind};
use mr_os::output::print;
use mr_os::process::{block_on, fail};
use mr_proto::yarn::HADOOP_VERSION;

use self::generic::Generic;

pub const NAMES: [&str; 4] = ["hadoop", "hdfs", "mapred", "yarn"];

/// None unless the program was started under one of the names, or has one as its first word.
pub fn run_if_named(words: &[OsString]) -> Option<ExitCode> {
    let program = Path::new(words.first()?).file_name()?;
    let named = |word: &std::ffi::OsStr| NAMES.into_iter().find(|name| word == *name);
    let (name, rest) = match named(program) {
        Some(name) => (name, &words[1..]),
        None => (named(words.get(1)?)?, &words[2..]),
    };
    Some(block_on(run(name, rest)).unwrap_or_else(|error| fail(&error, 1)))
}

async fn run(name: &str, mut words: &[OsString]) -> Result<ExitCode> {
    let mut config_dir = std::env::var_os("HADOOP_CONF_DIR").filter(|folder| !folder.is_empty());
    while let [flag, value, rest @ ..] = words
        && (flag == "--config" || flag == "--loglevel")
    {
        config_dir = (flag == "--config").then(|| value.clone()).or(config_dir);
        words = rest;
    }
    let generic = Generic::new(config_dir.as_deref().map(Path::new))?;
    let typed = words;
    let (command, words) = words.split_first().map_or((None, words), |(first, rest)| (first.to_str(), rest));
    let job_failure = |error| fail(&error, jobs::FAILURE);
    Ok(match (name, command.unwrap_or_default()) {
        (_, "version") => {
            print(format!("Hadoop {HADOOP_VERSION}\nProvided by mr {}", mr_core::VERSION))?;
            ExitCode::SUCCESS
        }
        ("hadoop" | "yarn", "jar") => {
            // An unset variable may have left the jar out.
            let jar = words.first().filter(|word| !word.as_encoded_bytes().starts_with(b"-")).map(Path::new);
            let words = &words[usize::from(jar.is_some())..];
            if jar.map_or(Ok(false), |jar| java::is_meant(jar, words))? {
                return java::run(&generic, jar, words);
            }
            jar::run(generic, jar, words).await
        }
        ("mapred", "streaming") => jar::run(generic, None, words).await,
        (_, "classpath") => java::print_class_path()?,
        ("hadoop" | "yarn", class) if java::is_class(class) => java::run(&generic, None, typed)?,
        ("hadoop", "fs" | "dfs") | ("hdfs", "dfs") => fs::run(generic, words).await,
        ("hdfs", "dfsadmin") if matches!(words, [flag, verb] if flag == "-safemode" && (verb == "wait" || verb == "get")) => {
            tell_safe_mode(generic, words[1] == "wait").await?
        }
        ("hdfs", "getconf") => print_setting(generic, words)?,
        ("hadoop" | "mapred", "job") => mapred_job::run(generic, words).await.unwrap_or_else(job_failure),
        ("yarn", command @ ("application" | "app" | "node" | "logs")) => {
            yarn::run(generic, command, words).await.unwrap_or_else(job_failure)
        }
        (_, other) => {
            let commands = match name {
                "hadoop" => "jar, classpath, fs, job and version",
                "hdfs" => "dfs, getconf and version",
                "mapred" => "streaming, job and version",
                _ => "jar, application, node, logs and version",
            };
            let known = format!("this {name} is mr's, and has the commands {commands}");
            match other {
                "-h" | "-help" | "--help" => print(known).map(|()| ExitCode::SUCCESS)?,
                "" => bail!("{name} needs a command\nhint: {known}"),
                _ => bail!("{name} has no command {other:?}\nhint: {known}"),
            }
        }
    })
}

/// Scripts begin with this. Only a real HDFS has a safe mode.
async fn tell_safe_mode(generic: Generic, waits: bool) -> Result<ExitCode> {
    let settings = generic.flags.settings()?;
    let ask = move || {
        let Some(root) = mr_core::location::Location::default_hdfs(&settings) else { return Ok(false) };
        let hdfs = mr_storage::mount(&root, &settings)?;
        while waits && hdfs.is_in_safe_mode()? {
            mr_storage::report_delay(&format!("{root} is in safe mode"));
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        hdfs.is_in_safe_mode()
    };
    jobs::answer(if tokio::task::spawn_blocking(ask).await?? {
        "Safe mode is ON"
    } else {
        "Safe mode is OFF"
    })
}

fn print_setting(mut generic: Generic, words: &[OsString]) -> Result<ExitCode> {
    let key = match generic.take_leading(words)? {
        [flag, key] if flag.eq_ignore_ascii_case("-confKey") => key.to_string_lossy(),
        _ => {
            bail!("hdfs getconf has only -confKey\nhint: write it as in `hdfs getconf -confKey fs.defaultFS`")
        }
    };
    let (settings, row) = (generic.flags.settings()?, mr_core::properties::definition(&key));
    // Scripts do sums with a size, which Hadoop's defaults give in bytes.
    let in_bytes =
        |default: &str| Bytes::<0>::parse(default).map_or(default.into(), |bytes| bytes.to_string());
    let value = settings
        .text(row.map_or(&*key, |row| row.key))
        .map(String::from)
        .or(row.map(|row| in_bytes(row.default)));
    match value {
        Some(value) => jobs::answer(value),
        None => Ok(fail(&anyhow::anyhow!("Configuration {key:?} is missing."), jobs::FAILURE)),
    }
}
