//! One Java with one set of jars, and what is built for them in the user's cache.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::BufWriter;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_lc_rs::digest;
use mr_os::removal::remove_tree;
use serde::{Deserialize, Serialize};

use crate::bridge::{self, CLASS_ARCHIVE, JAR, SOURCES};
use crate::jars::{Jars, jars_in};
use crate::options::{self, COMMON, FOR_TASKS, class_path};

/// Tells the driver's `mr-client drive` which folder of the cache it is.
const VARIABLE: &str = "MR_JAVA_RUNTIME";
/// Written last, so a folder that has it is whole.
const DESCRIPTION: &str = "runtime.json";
const UNUSED_LIMIT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub struct Runtime {
    java: PathBuf,
    jars: Jars,
    folder: PathBuf,
}

impl Runtime {
    /// The name under which `for_nodes` is shipped.
    pub const SHIPPED: &str = ".mr-java";

    /// `on_build` is called before the few seconds that the first use takes.
    pub fn prepare(on_build: impl FnOnce()) -> Result<Self> {
        let (java, jars) = (find_java()?, Jars::find()?);
        let cache = dirs::cache_dir()
            .context("there is no folder for a cache\nhint: set HOME or XDG_CACHE_HOME")?
            .join("mr/java");
        let this = Self { folder: cache.join(identify(&java, &jars)?), java, jars };
        let description = this.folder.join(DESCRIPTION);
        if let Ok(file) = File::open(&description) {
            // In a cache that is read-only, nothing is removed either.
            let _ = file.set_modified(SystemTime::now());
            return Ok(this);
        }
        let _lock = this.lock()?;
        if !description.exists() {
            on_build();
            remove_unused(&cache);
            bridge::compile(&this.java, &this.jars.core, &this.folder)?;
            let archive = this.folder.join(CLASS_ARCHIVE);
            bridge::archive_classes(
                &this.java,
                &this.folder,
                &class_path(this.core())?,
                &this.folder,
                &archive,
            )?;
            let draft = description.with_extension("new");
            fs::write(&draft, serde_json::to_vec(&this)?).and_then(|()| File::open(&draft)?.sync_all())?;
            fs::rename(draft, description)?;
        }
        Ok(this)
    }

    /// In a child of the driver.
    pub fn of_driver() -> Result<Self> {
        let folder = env::var_os(VARIABLE).context("a Java driver must be started by mr's `hadoop jar`")?;
        Ok(serde_json::from_slice(&fs::read(Path::new(&folder).join(DESCRIPTION))?)?)
    }

    fn lock(&self) -> Result<File> {
        let lock = fs::create_dir_all(&self.folder).and_then(|()| File::create(self.folder.join("lock")));
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock));
        lock.map_err(|error| {
            anyhow::anyhow!(
                "cannot write in {:?}: {error}\nhint: set XDG_CACHE_HOME to a folder with room",
                self.folder
            )
        })
    }

    fn core(&self) -> impl Iterator<Item = PathBuf> {
        [self.folder.join(JAR)].into_iter().chain(self.jars.core.iter().cloned())
    }

    /// With no jar, the first word is a class of `HADOOP_CLASSPATH`.
    pub fn driver(
        &self,
        jar: Option<&Path>,
        site: Option<&Path>,
        user: &str,
        workspace: &Path,
        words: &[OsString],
    ) -> Result<Command> {
        let own = self.users_class_path();
        let mut command = Command::new(&self.java);
        // A driver does little but start, and compiling that well would cost more than it saves.
        command.args(COMMON).arg("-XX:TieredStopAtLevel=1").args(archive_option(&self.folder));
        let typed = ["HADOOP_OPTS", "HADOOP_CLIENT_OPTS"].map(|name| env::var(name).unwrap_or_default());
        let jar = jar.map(std::path::absolute).transpose()?;
        let properties = [
            ("java.io.tmpdir", class_path([std::path::absolute(env::temp_dir())?])?),
            ("mr.client", class_path([env::current_exe()?])?),
            ("mr.user", user.into()),
            ("mr.workspace", class_path([std::path::absolute(workspace)?])?),
            ("mr.jar", class_path(jar)?),
            ("mr.class.path", class_path(&own)?),
            ("mr.libraries", class_path(&self.jars.libraries)?),
        ];
        command.args(properties.map(|(name, value)| format!("-D{name}={value}")));
        command.args(env::var("HADOOP_ROOT_LOGGER").map(|level| format!("-Dhadoop.root.logger={level}")));
        command.args(options::parse("HADOOP_OPTS or HADOOP_CLIENT_OPTS", &typed.join(" "))?);
        command.arg("-cp").arg(class_path(self.core().chain(site.map(Into::into)).chain(own))?);
        command
            .arg("mr.driver.Launch")
            .args(words)
            .env(VARIABLE, &self.folder)
            .envs(site.map(|site| ("HADOOP_CONF_DIR", site)));
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
            .into_iter()
            .find_map(|name| env::var(name).ok().filter(|it| !it.is_empty()));
        // In any other, a JVM garbles the arguments and file names that are not ASCII.
        if !locale.is_some_and(|locale| locale.to_ascii_lowercase().replace('-', "").contains("utf8")) {
            command.env("LC_ALL", "C.UTF-8");
        }
        Ok(command)
    }

    /// `HADOOP_CLASSPATH`, with its wildcards spelt out, and without what mr adds anyway.
    fn users_class_path(&self) -> Vec<PathBuf> {
        let typed = env::var_os("HADOOP_CLASSPATH").unwrap_or_default();
        let entries =
            env::split_paths(&typed).flat_map(std::path::absolute).flat_map(|entry| match entry.parent() {
                Some(folder) if entry.ends_with("*") => jars_in(folder),
                _ => vec![entry],
            });
        let known: Vec<_> = self.jars.all().flat_map(fs::canonicalize).collect();
        entries.filter(|entry| entry.canonicalize().is_ok_and(|real| !known.contains(&real))).collect()
    }

    /// `class_path` has more entries. On a node, all paths start at the JVM's working folder.
    pub fn task_command(&self, is_local: bool, options: &[String], more: &[PathBuf]) -> Result<Vec<String>> {
        let place = |jar: &Path| if is_local { jar.into() } else { on_node(jar) };
        let java = if is_local { class_path([&self.java])? } else { "java".into() };
        let archive = if is_local {
            archive_option(&self.folder)
        } else {
            Some(shared_archive(&on_node(CLASS_ARCHIVE.as_ref())))
        };
        let own = [
            format!("-Dmr.libraries={}", class_path(self.jars.libraries.iter().map(|jar| place(jar)))?),
            "-cp".into(),
            class_path(self.core().map(|jar| place(&jar)).chain(more.iter().cloned()))?,
        ];
        let fixed = COMMON.into_iter().chain(FOR_TASKS).map(String::from);
        let words = [java].into_iter().chain(fixed).chain(archive).chain(own);
        Ok(words.chain(options.iter().cloned()).chain(["mr.task.Worker".into()]).collect())
    }

    /// One archive of all that a node needs beside Java, which it unpacks once. The first call makes it.
    pub fn for_nodes(&self) -> Result<PathBuf> {
        let archive = self.folder.join("for-nodes.tar");
        let _lock = (!archive.exists()).then(|| self.lock()).transpose()?;
        if archive.exists() {
            return Ok(archive);
        }
        let work = tempfile::tempdir_in(&self.folder)?;
        fs::create_dir(work.path().join(Self::SHIPPED))?;
        for jar in self.core().chain(self.jars.libraries.iter().cloned()) {
            symlink(&jar, work.path().join(on_node(&jar)))?;
        }
        let (core, classes) = (
            class_path(self.core().map(|jar| on_node(&jar)))?,
            work.path().join(on_node(CLASS_ARCHIVE.as_ref())),
        );
        bridge::archive_classes(&self.java, &self.folder, &core, work.path(), &classes)?;
        // A tar keeps the jars' times, which the JVM compares with those in its archive of classes.
        let mut tar = tar::Builder::new(BufWriter::new(File::create(work.path().join("draft"))?));
        tar.append_dir_all("", work.path().join(Self::SHIPPED))?;
        tar.into_inner()?.into_inner()?.sync_all()?;
        fs::rename(work.path().join("draft"), &archive)?;
        Ok(archive)
    }
}

fn on_node(file: &Path) -> PathBuf {
    Path::new(Runtime::SHIPPED).join(file.file_name().unwrap_or_default())
}

fn shared_archive(path: &Path) -> String {
    format!("-XX:SharedArchiveFile={}", path.display())
}

fn archive_option(folder: &Path) -> Option<String> {
    Some(folder.join(CLASS_ARCHIVE)).filter(|path| path.exists()).map(|path| shared_archive(&path))
}

fn find_java() -> Result<PathBuf> {
    let hint = "hint: install a JDK, as with `apt install default-jdk-headless`, and put it on the PATH or in JAVA_HOME";
    if let Some(home) = env::var_os("JAVA_HOME").filter(|home| !home.is_empty()) {
        let java = Path::new(&home).join("bin/java").canonicalize().ok();
        return java.with_context(|| format!("JAVA_HOME is {home:?}, which has no bin/java\n{hint}"));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let java = env::split_paths(&path).find_map(|folder| folder.join("java").canonicalize().ok());
    java.with_context(|| format!("a Java job needs Java, and there is none here\n{hint}"))
}

/// Changes with the bridge, and with an upgrade of Java or of any jar.
fn identify(java: &PathBuf, jars: &Jars) -> Result<String> {
    let mut hasher = digest::Context::new(&digest::SHA256);
    SOURCES.iter().for_each(|(_, text)| hasher.update(text.as_bytes()));
    for path in jars.all().chain([java]) {
        let file = path.metadata().with_context(|| format!("cannot read {path:?}"))?;
        hasher.update(format!("{path:?} {} {}\n", file.len(), file.mtime()).as_bytes());
    }
    Ok(hex::encode(&hasher.finish().as_ref()[..16]))
}

fn remove_unused(cache: &Path) {
    for folder in fs::read_dir(cache).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let used = folder.join(DESCRIPTION).metadata().and_then(|file| file.modified());
        if used.is_ok_and(|used| used.elapsed().is_ok_and(|since| since > UNUSED_LIMIT)) {
            let _ = remove_tree(&folder);
        }
    }
}
