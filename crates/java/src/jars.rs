//! Finding Hadoop's jars, which are the user's.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const VARIABLE: &str = "MR_HADOOP_JARS";
const HOW_TO_GET: &str = "run `pip install pyspark`, which brings them; or set MR_HADOOP_JARS to a folder with \
    hadoop-client-api, hadoop-client-runtime and slf4j-api; or put a real Hadoop on the PATH, after this one";
/// How the names start of those that Hadoop's shaded client loads by itself.
const CORE: [&str; 8] = [
    "hadoop-client-api",
    "hadoop-client-runtime",
    "slf4j-api",
    "jcl-over-slf4j",
    "commons-logging",
    "htrace-core",
    "snappy-java",
    "lz4-java",
];
/// Of Spark's 280 jars, those that jobs expect from a real Hadoop, and the usual file formats.
const LIBRARIES_IN_SPARK: [&str; 23] = [
    "avro-",
    "commons-cli",
    "commons-codec",
    "commons-collections",
    "commons-compress",
    "commons-io",
    "commons-lang",
    "commons-math3",
    "commons-text",
    "failureaccess",
    "gson",
    "guava",
    "httpc",
    "jackson-annotations",
    "jackson-core",
    "jackson-databind",
    "jackson-mapper",
    "jsr305",
    "log4j-1.2-api",
    "log4j-api",
    "paranamer",
    "parquet-",
    "aircompressor",
];
/// They would compete with the bridge's own log, or are Spark's.
const LEFT_OUT: [&str; 9] = [
    "slf4j-log4j",
    "slf4j-reload4j",
    "slf4j-simple",
    "slf4j-nop",
    "log4j-slf4j",
    "logback-",
    "spark-",
    "scala-",
    "hive-",
];
const FOLDERS_OF_HADOOP: [&str; 7] =
    ["common", "common/lib", "hdfs", "hdfs/lib", "mapreduce", "mapreduce/lib", "yarn"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Jars {
    /// They come before the job's own.
    pub core: Vec<PathBuf>,
    /// They come after the job's own.
    pub libraries: Vec<PathBuf>,
    pub streaming: Option<PathBuf>,
}

impl Jars {
    /// From `MR_HADOOP_JARS`, or else a real Hadoop, or else an installed pyspark.
    pub fn find() -> Result<Self> {
        if let Some(folder) = env::var_os(VARIABLE).filter(|folder| !folder.is_empty()) {
            let folder = std::path::absolute(folder)?;
            return Self::among(jars_in(&folder)).or_else(|| Self::of_hadoop(&folder)).with_context(|| {
                format!("{VARIABLE} is {folder:?}, which lacks Hadoop's jars\nhint: it needs hadoop-client-api, hadoop-client-runtime and slf4j-api, or must be the home of a real Hadoop")
            });
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path)
            .filter_map(|folder| Some(folder.join("hadoop").canonicalize().ok()?.parent()?.parent()?.into()));
        let named =
            ["HADOOP_HOME", "HADOOP_MAPRED_HOME", "HADOOP_COMMON_HOME"].into_iter().filter_map(env::var_os);
        let mut homes = named.filter(|home| !home.is_empty()).flat_map(std::path::absolute).chain(on_path);
        homes
            .find_map(|home| Self::of_hadoop(&home))
            .or_else(|| Self::among(jars_in(&pyspark()?.join("jars"))))
            .with_context(|| {
                format!("a Java job needs Hadoop's jars, and there are none here\nhint: {HOW_TO_GET}")
            })
    }

    fn of_hadoop(home: &Path) -> Option<Self> {
        let share = home.join("share/hadoop");
        let tools =
            jars_in(&share.join("tools/lib")).into_iter().filter(|jar| is_one_of(jar, &["hadoop-streaming"]));
        Self::among(
            FOLDERS_OF_HADOOP.iter().flat_map(|folder| jars_in(&share.join(folder))).chain(tools).collect(),
        )
    }

    fn among(mut all: Vec<PathBuf>) -> Option<Self> {
        let has = |start| all.iter().any(|jar| is_one_of(jar, &[start]));
        let (is_shaded, is_spark) =
            (has("hadoop-client-api") && has("hadoop-client-runtime"), has("spark-core"));
        if !(has("slf4j-api") && (is_shaded || has("hadoop-common") && has("hadoop-mapreduce-client-core"))) {
            return None;
        }
        let streaming = all.iter().find(|jar| is_one_of(jar, &["hadoop-streaming"])).cloned();
        let mut names = std::collections::HashSet::new();
        all.retain(|jar| {
            let name = jar.file_name().unwrap_or_default().to_string_lossy().into_owned();
            !is_one_of(jar, &LEFT_OUT)
                && !name.ends_with("-tests.jar")
                && !name.contains("-examples")
                && names.insert(name)
        });
        let (core, mut libraries): (_, Vec<_>) =
            all.into_iter().partition(|jar| !is_shaded || is_one_of(jar, &CORE));
        libraries.retain(|jar| !is_spark || is_one_of(jar, &LIBRARIES_IN_SPARK));
        Some(Self { core, libraries, streaming })
    }

    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.core.iter().chain(&self.libraries)
    }
}

pub(crate) fn is_one_of(jar: &Path, starts: &[&str]) -> bool {
    starts.iter().any(|start| jar.file_name().unwrap_or_default().as_bytes().starts_with(start.as_bytes()))
}

/// In name order. The empty streaming jar of `hadoop-home` is none.
pub(crate) fn jars_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_jar = |path: &PathBuf| {
        path.extension().is_some_and(|it| it.eq_ignore_ascii_case("jar"))
            && path.metadata().is_ok_and(|it| it.len() > 0)
    };
    let mut jars: Vec<_> = paths.filter(is_jar).collect();
    jars.sort();
    jars
}

/// The Python beside this program is that of the wheel's environment.
fn pyspark() -> Option<PathBuf> {
    let script =
        "import importlib.util as u; print(u.find_spec('pyspark').submodule_search_locations[0], end='')";
    let beside = env::current_exe().ok().map(|own| own.with_file_name("python3"));
    beside.into_iter().chain(["python3".into()]).find_map(|python| {
        let asked = Command::new(python).args(["-c", script]).current_dir("/").output().ok()?;
        asked.status.success().then(|| OsStr::from_bytes(&asked.stdout).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted(names: &str) -> Option<[String; 2]> {
        let jars = Jars::among(names.split(' ').map(PathBuf::from).collect())?;
        let names = |jars: &[PathBuf]| Vec::from_iter(jars.iter().map(|jar| jar.to_string_lossy())).join(" ");
        Some([names(&jars.core), names(&jars.libraries)])
    }

    #[test]
    fn all_of_a_folder_is_used_but_only_a_few_of_sparks() {
        let core = "hadoop-client-api-3 hadoop-client-runtime-3 slf4j-api-2";
        assert_eq!(sorted(&format!("guava-1 {core} mine slf4j-simple")).unwrap(), [core, "guava-1 mine"]);
        assert_eq!(sorted(&format!("guava-1 {core} netty spark-core")).unwrap(), [core, "guava-1"]);
    }

    #[test]
    fn a_real_hadoop_has_each_jar_once_and_all_before_the_jobs() {
        let real = "hadoop-common-3 hadoop-mapreduce-client-core-3 slf4j-api-1 guava";
        assert_eq!(
            sorted(&format!("{real} lib/guava hadoop-common-3-tests.jar slf4j-reload4j")).unwrap(),
            [real, ""]
        );
        assert_eq!(sorted("hadoop-client-api-3 slf4j-api-2"), None);
    }
}
