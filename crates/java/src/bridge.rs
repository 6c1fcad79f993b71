//! Compiling the bridge, and making the archives of classes that shorten a JVM's start.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use zip::write::SimpleFileOptions;

use crate::jars::is_one_of;
use crate::options::{COMMON, class_path};

/// Each with its path in the jar.
pub(crate) const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/bridge.rs"));
pub(crate) const JAR: &str = "bridge.jar";
pub(crate) const CLASS_ARCHIVE: &str = "classes.jsa";
const CLASS_LIST: &str = "classes.txt";
const SLF4J_2_ONLY: &str = "LogProvider";

/// Leaves `JAR` in the folder, and the list of the classes that a job loads.
pub(crate) fn compile(java: &Path, core: &[PathBuf], folder: &Path) -> Result<()> {
    let work = tempfile::tempdir_in(folder)?;
    let (classes, mut compile) = (work.path().join("classes"), Command::new(java));
    // Java 8 keeps its compiler in this jar, and later ones need none.
    let tools = java.ancestors().skip(2).take(2).map(|home| home.join("lib/tools.jar"));
    compile
        .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"])
        .arg(class_path(tools)?)
        .arg("com.sun.tools.javac.Main");
    compile
        .args(["-source", "8", "-target", "8", "-proc:none", "-nowarn", "-cp"])
        .arg(class_path(core)?)
        .arg("-d")
        .arg(&classes);
    fs::create_dir(&classes)?;
    let has_slf4j_1 = core.iter().any(|jar| is_one_of(jar, &["slf4j-api-1"]));
    for (name, text) in SOURCES.iter().filter(|(name, _)| !(has_slf4j_1 && name.contains(SLF4J_2_ONLY))) {
        let path = if name.ends_with(".java") { work.path() } else { &classes }.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&classes)).and_then(|()| fs::write(&path, text))?;
        compile.args(name.ends_with(".java").then_some(path));
    }
    let compiled = compile.stdin(Stdio::null()).output().with_context(|| format!("cannot run {java:?}"))?;
    let said = String::from_utf8_lossy(&compiled.stderr);
    if !compiled.status.success() {
        bail!(
            "cannot compile mr's bridge to Hadoop with {java:?}: {}\n\
             hint: the first Java job needs a JDK, 8 or later, and the jars of Hadoop 2.7 or later that suit it; on Debian, `apt install default-jdk-headless`",
            mr_core::text::abridged(said.trim(), 2000)
        );
    }
    let names = pack(&classes, &folder.join(JAR))?;
    let own = names.iter().filter_map(|name| Some(name.strip_suffix(".class")?.replace('/', ".")));
    let mut train = Command::new(java);
    train.args(COMMON).args([
        "-Xshare:off",
        "-XX:TieredStopAtLevel=1",
        &format!("-XX:DumpLoadedClassList={CLASS_LIST}"),
        "-cp",
    ]);
    train
        .arg(class_path([folder.join(JAR)].iter().chain(core))?)
        .arg("mr.Training")
        .arg(work.path())
        .args(own);
    quietly(train.current_dir(folder));
    Ok(())
}

/// Gives the names in it.
fn pack(classes: &Path, jar: &Path) -> Result<Vec<String>> {
    let (mut writer, mut names, mut ahead) =
        (zip::ZipWriter::new(File::create(jar)?), Vec::new(), vec![classes.to_owned()]);
    while let Some(path) = ahead.pop() {
        if path.is_dir() {
            ahead.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
            continue;
        }
        let name = path.strip_prefix(classes)?.to_string_lossy().into_owned();
        writer.start_file(
            &name,
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
        )?;
        writer.write_all(&fs::read(&path)?)?;
        names.push(name);
    }
    Ok(writer.finish()?.sync_all().map(|()| names)?)
}

/// `folder` is that of `compile`. A JVM uses the archive only with this very class path, and starts well enough without.
pub(crate) fn archive_classes(
    java: &Path,
    folder: &Path,
    class_path: &str,
    within: &Path,
    archive: &Path,
) -> Result<()> {
    let mut dump = Command::new(java);
    dump.args(["-Xshare:dump", "-XX:+UseSerialGC", "-cp", class_path]).current_dir(within);
    dump.arg(format!("-XX:SharedClassListFile={}", folder.join(CLASS_LIST).display()));
    if quietly(dump.arg(format!("-XX:SharedArchiveFile={}", archive.display()))) {
        return Ok(File::open(archive)?.sync_all()?);
    }
    Ok(mr_os::removal::remove_tree(archive)?)
}

fn quietly(command: &mut Command) -> bool {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}
