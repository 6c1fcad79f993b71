//! `hadoop jar` for a jar of Java jobs, `hadoop CLASS` and `hadoop classpath`. This process becomes the driver's JVM.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use mr_core::properties::classes::class_name;
use mr_java::{Jars, MainClass, Runtime};
use mr_os::output::{say, stream};
use mr_submit::JobFolder;

use super::generic::Generic;

pub const STREAMING_MAINS: [&str; 3] = ["HadoopStreaming", "StreamJob", "streamjob"];

/// Whether `hadoop jar JAR WORDS` means Java. For a streaming job, the jar need not even exist.
pub fn is_meant(jar: &Path, words: &[OsString]) -> Result<bool> {
    let first = words.first().map(|word| word.to_string_lossy());
    let names_streaming =
        first.as_ref().map(|word| word.starts_with('-') || STREAMING_MAINS.contains(&class_name(word)));
    match (MainClass::of(jar), names_streaming) {
        (Ok(MainClass::Other), _) | (Ok(MainClass::None), Some(false)) => Ok(true),
        (Ok(MainClass::None), None) => bail!(
            "{jar:?} has no Main-Class\nhint: name the class after the jar, as in `hadoop jar app.jar com.example.Main`"
        ),
        (Err(error), Some(false)) => bail!(
            "cannot open the jar {jar:?}: {error}\nhint: give the path of a jar that holds {}",
            first.unwrap_or_default()
        ),
        _ => Ok(false),
    }
}

/// As Hadoop does, for a word that is no command.
pub fn is_class(word: &str) -> bool {
    word.chars().all(|c| c.is_alphanumeric() || "._$".contains(c)) && word.contains(char::is_uppercase)
}

/// Returns only if the JVM cannot start.
pub fn run(generic: &Generic, jar: Option<&Path>, words: &[OsString]) -> Result<ExitCode> {
    let runtime = Runtime::prepare(|| {
        say("preparing to run Java jobs with these jars, which takes a few seconds once")
    })?;
    let user = mr_storage::hdfs_user(&Default::default());
    let workspace = JobFolder::in_temp_dir()?;
    workspace.remove_stale_siblings(None, &Default::default());
    workspace.keep_locked_after_exec()?;
    let mut driver = runtime.driver(jar, generic.site.as_deref(), &user, workspace.path(), words)?;
    Err(driver.exec()).with_context(|| format!("cannot run {:?}", driver.get_program()))
}

/// For a streaming job that names `class`. Hadoop's own streaming code then runs it, as any Java job.
pub fn run_streaming(
    generic: &Generic,
    jar: Option<&Path>,
    class: &str,
    words: &[OsString],
) -> Result<ExitCode> {
    let given = jar.filter(|jar| MainClass::of(jar).is_ok_and(|main| main == MainClass::Streaming));
    let jar = given.map(PathBuf::from).or_else(|| Jars::find().ok()?.streaming).ok_or_else(|| {
        anyhow!(
            "{class:?} is a Java class, so this job needs Hadoop's own streaming jar\n\
             hint: get hadoop-streaming-3.4.1.jar from Maven Central or from share/hadoop/tools/lib of a Hadoop, and name it \
             after `hadoop jar`; add the class's own jar with -libjars"
        )
    })?;
    run(generic, Some(&jar), words)
}

pub fn print_class_path() -> Result<ExitCode> {
    let own = std::env::var_os("HADOOP_CLASSPATH").filter(|own| !own.is_empty());
    let jars = Jars::find()?;
    let entries = Vec::from_iter(jars.all().map(|jar| jar.as_os_str()).chain(own.as_deref()));
    stream([entries.join(OsStr::new(":")).as_bytes(), b"\n"].concat()).map(|_| ExitCode::SUCCESS)
}
