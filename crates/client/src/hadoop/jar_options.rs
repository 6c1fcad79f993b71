//! The options of Hadoop Streaming, and the flags of `submit` that they stand for.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use mr_command::flag_settings;
use mr_command::flags::JobFlags;
use mr_core::job::{Commands, Program};
use mr_core::properties::classes::class_name;
use mr_core::properties::*;
use mr_rpc::flags::key_and_value;
use mr_submit::files::split_name;

use super::generic::Generic;
use super::java::STREAMING_MAINS;
use super::path::locate;

pub const HELP: &str = "Usage: hadoop jar JAR [CLASS] ARGUMENTS, for Java jobs
       hadoop jar STREAMING_JAR OPTIONS, or mapred streaming OPTIONS

Jobs run here, or with MR_RM set on a cluster. A streaming job's options come in any order, and its jar is
read only if they name a Java class that mr lacks.

  -input PATH...           Files, folders or globs; commas part them too (repeats)
  -output DIR              The folder to write, which must not exist
  -mapper CMD              Cut into words at spaces and quotes, and run with no shell
  -combiner CMD
  -reducer CMD             Also aggregate, or NONE for a map-only job
  -numReduceTasks N        0 is map-only [default: 1]
  -files PATH[#NAME],...   Ship files or folders to every task's working folder (repeats)
  -archives PATH[#NAME],.. Ship zip or tar archives, unpacked (repeats)
  -cmdenv KEY=VALUE        Set a variable for the commands (repeats)
  -D KEY=VALUE             Set a property (repeats)
  -conf FILE               Read properties from an XML file (repeats)
  -fs URI                  Where paths with no scheme lie
  -inputformat CLASS       TextInputFormat, KeyValueTextInputFormat, NLineInputFormat,
                           CombineTextInputFormat or SequenceFileAsTextInputFormat
  -inputreader SPEC        StreamXmlRecordReader,begin=TEXT,end=TEXT
  -outputformat CLASS      TextOutputFormat, SequenceFileOutputFormat or NullOutputFormat
  -partitioner CLASS       HashPartitioner, KeyFieldBasedPartitioner or TotalOrderPartitioner
  -io PROTOCOL             text, rawbytes or typedbytes
  -lazyOutput              Write no part that would be empty
  -file, -cacheFile, -cacheArchive, -jobconf
                           Old forms of -files, -archives and -D
  --overwrite, --upload, --rm, --token-file, --tls-ca
                           As in `mr-client submit`";

const IDENTITY_MAPPER: &str = "org.apache.hadoop.mapred.lib.IdentityMapper";

/// The names that `submit` has for options. They are taken too, so that every hint works as it is worded.
const ALIASES: [(&str, &str); 5] =
    [("i", "input"), ("o", "output"), ("r", "numReduceTasks"), ("archive", "archives"), ("env", "cmdenv")];

#[derive(Clone, Copy, PartialEq)]
enum Arity {
    Nothing,
    /// It may repeat only with the same value.
    One,
    OneEach,
    Several,
}

fn arity(option: &str) -> Option<Arity> {
    Some(match option {
        "lazyOutput" | "overwrite" | "upload" | "verbose" | "background" => Arity::Nothing,
        "output" | "mapper" | "combiner" | "reducer" | "numReduceTasks" | "inputformat" | "outputformat"
        | "partitioner" | "io" | "inputreader" | "mapdebug" | "reducedebug" => Arity::One,
        "files" | "archives" | "libjars" | "cmdenv" | "jobconf" => Arity::OneEach,
        "input" | "file" | "cacheFile" | "cacheArchive" => Arity::Several,
        _ => return None,
    })
}

pub struct Options {
    pub generic: Generic,
    /// By name, without the dash.
    values: BTreeMap<String, Vec<OsString>>,
}

impl Options {
    /// None if the help is wanted.
    pub fn parse(mut generic: Generic, mut words: &[OsString]) -> Result<Option<Self>> {
        let is_value = |word: &&OsString| !word.as_bytes().starts_with(b"-");
        if let Some(main) = words.first().filter(is_value) {
            ensure!(
                STREAMING_MAINS.contains(&class_name(&main.to_string_lossy())),
                "{main:?} is no option of a streaming job\nhint: -help lists those; a Java job is run with `hadoop jar` and its own jar"
            );
            words = &words[1..];
        }
        let mut values = BTreeMap::<_, Vec<_>>::new();
        while let [word, rest @ ..] = generic.take_leading(words)? {
            ensure!(
                !is_value(&word),
                "{word:?} belongs to no option\n\
                 hint: quote a command of several words, and join the paths after -files with commas alone"
            );
            let typed = word.to_string_lossy();
            let name = typed.trim_start_matches('-');
            if ["h", "help", "info"].contains(&name) {
                return Ok(None);
            }
            let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
            let arity = arity(name)
                .with_context(|| format!("Unrecognized option: {typed}\nhint: -help lists the options"))?;
            let count = match arity {
                Arity::Nothing => 0,
                Arity::Several => rest.iter().take_while(is_value).count(),
                _ => rest.iter().take(1).filter(|word| is_value(word) || name == "numReduceTasks").count(),
            };
            ensure!(
                count > 0 || arity == Arity::Nothing,
                "{typed} needs a value\nhint: is a variable in your command unset?"
            );
            let given = values.entry(name.to_owned()).or_default();
            ensure!(
                arity != Arity::One || given.first().is_none_or(|first| *first == rest[0]),
                "{typed} is given twice, with different values\nhint: keep one; to chain commands, write sh -c 'FIRST | SECOND'"
            );
            given.extend_from_slice(&rest[..count]);
            words = &rest[count..];
        }
        Ok(Some(Self { generic, values }))
    }

    fn has(&self, option: &str) -> bool {
        self.values.contains_key(option)
    }

    fn all(&self, option: &str) -> impl Iterator<Item = &OsStr> {
        self.values.get(option).into_iter().flatten().map(OsString::as_os_str)
    }

    fn text(&self, option: &str) -> Result<Option<String>> {
        self.all(option).next().map(|value| utf8(option, value).map(Into::into)).transpose()
    }

    fn pairs(&self, option: &str) -> Result<Vec<(String, String)>> {
        let pair = |value| {
            key_and_value(utf8(option, value)?).map_err(|advice| anyhow!("-{option} {value:?}: {advice}"))
        };
        self.all(option).map(pair).collect()
    }

    pub fn output(&self) -> Result<&OsStr> {
        self.all("output")
            .next()
            .context("the option -output is required\nhint: name a folder that does not exist yet")
    }

    /// The first class that the job names and that only a JVM has.
    pub fn java_class(&self) -> Result<Option<String>> {
        let lists = ["files", "cacheFile", "file"].into_iter().flat_map(|option| self.all(option));
        let shipped = lists.flat_map(split_at_commas).map(|file| split_name(file.as_ref()));
        let shipped: Vec<_> = shipped.filter_map(|(path, name)| name.or(path.file_name())).collect();
        for option in ["mapper", "combiner", "reducer"] {
            if let Some(class) = self
                .text(option)?
                .filter(|typed| is_foreign_class(typed) && !shipped.contains(&typed.as_ref()))
            {
                return Ok(Some(class));
            }
        }
        let mut settings = [self.generic.flags.common.defines.clone(), self.pairs("jobconf")?].concat();
        let options = [
            ("inputformat", INPUT_FORMAT.key()),
            ("outputformat", OUTPUT_FORMAT.key()),
            ("partitioner", PARTITIONER.key()),
            ("inputreader", XML_READER.key()),
        ];
        for (option, key) in options {
            settings.extend(
                self.text(option)?
                    .map(|typed| (key.into(), typed.split(',').next().unwrap_or_default().into())),
            );
        }
        let is_class = |key: &str| {
            current_key(key) == COMPARATOR.key()
                || options.iter().any(|(_, known)| current_key(key) == *known)
        };
        let is_lacking = |(key, class): &(String, String)| {
            is_class(key)
                && class.contains('.')
                && !class.contains("${")
                && Properties::default().set(key, class).is_err()
        };
        Ok(settings.into_iter().find(is_lacking).map(|(_, class)| class))
    }

    pub fn translate(&mut self) -> Result<(JobFlags, Program)> {
        ensure!(self.has("input"), "the option -input is required\nhint: -help lists the options");

        for option in ["libjars", "mapdebug", "reducedebug", "background"] {
            let warning = self.has(option).then(|| format!("-{option} has no effect in mr"));
            self.generic.warnings.extend(warning);
        }
        let mut flags = JobFlags::default();
        flags.target = self.generic.flags.clone();
        let common = &mut flags.target.common;
        let defaults = [
            (USE_SHELL.key(), "false"),
            (SEPARATE_BARE_KEY.key(), "true"),
            (HADOOP_COMPATIBLE.key(), "true"),
        ];
        common.defaults.splice(..0, defaults.map(|(key, value)| (key.into(), value.into())));
        common.defines.extend(self.pairs("jobconf")?);
        common.defines.extend(self.dedicated_settings()?);

        let settings = flags.target.settings()?;
        let place = |typed: &OsStr| anyhow::Ok(OsString::from_vec(locate(typed, &settings)?.to_bytes()));
        flags.input = self.all("input").flat_map(split_at_commas).map(place).collect::<Result<_>>()?;
        flags.output = Some(place(self.output()?)?);
        // Shipped files are local unless they have a scheme.
        let shipped = |typed: &OsStr| {
            let (path, name) = split_name(typed.as_ref());
            if !typed.as_bytes().starts_with(b"hdfs:/") {
                return Ok(PathBuf::from(typed));
            }
            let mut placed = place(path.as_ref())?;
            placed.extend(name.into_iter().flat_map(|name| ["#".as_ref(), name]));
            Ok(placed.into())
        };
        let listed = |options: [&'static str; 2]| {
            let lists = options.into_iter().flat_map(|option| self.all(option));
            lists.flat_map(split_at_commas).filter(|path| !path.is_empty())
        };
        flags.file =
            listed(["files", "cacheFile"]).chain(self.all("file")).map(shipped).collect::<Result<_>>()?;
        flags.archive = listed(["archives", "cacheArchive"]).map(shipped).collect::<Result<_>>()?;
        flags.env = self.pairs("cmdenv")?;
        (flags.overwrite, flags.upload) = (self.has("overwrite"), self.has("upload"));

        let command = |option| anyhow::Ok(self.text(option)?.map(|text| self.command(text)));
        let mut commands = Commands::default();
        commands.mappers.push(command("mapper")?.unwrap_or_else(|| IDENTITY_MAPPER.into()));
        if settings.get(&REDUCES) > 0 {
            (commands.combiner, commands.reducer) = (command("combiner")?, command("reducer")?);
        }
        Ok((flags, Program::Streaming(commands)))
    }

    fn dedicated_settings(&self) -> Result<Vec<(String, String)>> {
        let (io, no_reducer) = (self.text("io")?, self.text("reducer")?.filter(|reducer| reducer == "NONE"));
        let settings = flag_settings(&[
            ("-numReduceTasks", REDUCES.key(), &self.text("numReduceTasks")?),
            ("-reducer", REDUCES.key(), &no_reducer.map(|_| "0".into())),
            ("-inputformat", INPUT_FORMAT.key(), &self.text("inputformat")?),
            ("-outputformat", OUTPUT_FORMAT.key(), &self.text("outputformat")?),
            ("-partitioner", PARTITIONER.key(), &self.text("partitioner")?),
            ("-lazyOutput", LAZY_OUTPUT.key(), &self.has("lazyOutput").then(|| "true".into())),
            ("-io", MAP_INPUT.key(), &io),
            ("-io", MAP_OUTPUT.key(), &io),
            ("-io", REDUCE_INPUT.key(), &io),
            ("-io", REDUCE_OUTPUT.key(), &io),
        ])?;
        Ok(settings
            .into_iter()
            .map(|(key, value)| (key.into(), value))
            .chain(self.reader_settings()?)
            .collect())
    }

    /// From `-inputreader CLASS,NAME=VALUE,...`.
    fn reader_settings(&self) -> Result<Vec<(String, String)>> {
        let Some(reader) = self.text("inputreader")? else { return Ok(Vec::new()) };
        let mut items = reader.split(',');
        let class = flag_settings(&[("-inputreader", XML_READER.key(), &items.next().map(Into::into))])?;
        let options = items.map(|item| {
            let (name, value) =
                key_and_value(item).map_err(|advice| anyhow!("-inputreader {item:?}: {advice}"))?;
            Ok((format!("stream.recordreader.{name}"), value))
        });
        class.into_iter().map(|(key, value)| Ok((key.into(), value))).chain(options).collect()
    }

    /// A program that is shipped with `-file` runs from the task's folder, whatever path names it.
    fn command(&self, typed: String) -> String {
        let (program, arguments) = typed.split_at(typed.find(' ').unwrap_or(typed.len()));
        let real = |path: &OsStr| Path::new(path).canonicalize().ok();
        let program = real(program.as_ref()).filter(|_| program.contains('/'));
        let file = self.all("file").find(|file| program.is_some() && real(file) == program);
        match file.and_then(|file| Path::new(file).file_name()?.to_str()) {
            Some(name) => format!("./{name}{arguments}"),
            None => typed,
        }
    }
}

fn utf8<'a>(option: &str, value: &'a OsStr) -> Result<&'a str> {
    value
        .to_str()
        .with_context(|| format!("-{option} {value:?} is not UTF-8\nhint: put it in a shipped file"))
}

/// Commas within `{}` belong to a glob.
fn split_at_commas(list: &OsStr) -> Vec<&OsStr> {
    let mut depth = 0_usize;
    let parts = list.as_bytes().split(|byte| {
        depth = (depth + usize::from(*byte == b'{')).saturating_sub(usize::from(*byte == b'}'));
        *byte == b',' && depth == 0
    });
    parts.map(OsStr::from_bytes).collect()
}

/// Such as `com.example.MyMapper`. The engine knows which of Hadoop's own it has.
fn is_foreign_class(command: &str) -> bool {
    let Some((_, class)) = command.rsplit_once('.') else { return false };
    class_name(command) == command
        && command.chars().all(|c| c.is_alphanumeric() || "._$".contains(c))
        && class.starts_with(char::is_uppercase)
        && class.contains(char::is_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> Result<(JobFlags, Commands, Properties)> {
        let words: Vec<_> = format!("{line} -input in -output out").split(' ').map(OsString::from).collect();
        let (flags, program) = Options::parse(Generic::default(), &words)?.unwrap().translate()?;
        let Program::Streaming(commands) = program else { panic!("{program:?}") };
        let settings = flags.target.settings()?;
        Ok((flags, commands, settings))
    }

    #[test]
    fn an_option_beats_jobconf_which_beats_a_define_in_any_order() {
        let reduces = |line| translated(line).unwrap().2.get(&REDUCES);
        assert_eq!(reduces("-jobconf mapred.reduce.tasks=2 -D mapreduce.job.reduces=3"), 2);
        assert_eq!(reduces("-numReduceTasks 4 -jobconf mapred.reduce.tasks=2"), 4);
        assert_eq!(reduces("-reducer NONE -numReduceTasks 4"), 0);
    }

    #[test]
    fn the_user_may_undo_hadoops_ways() {
        let settings = translated("-Dmr.streaming.shell=true").unwrap().2;
        assert_eq!([settings.get(&USE_SHELL), settings.get(&SEPARATE_BARE_KEY)], [true, true]);
    }

    #[test]
    fn a_map_only_job_keeps_only_its_mapper() {
        let commands = translated("-combiner a -reducer b -D mapred.reduce.tasks=0").unwrap().1;
        assert_eq!(commands, Commands { mappers: vec![IDENTITY_MAPPER.into()], ..Commands::default() });
    }

    #[test]
    fn lists_are_cut_at_commas_and_add_up() {
        assert_eq!(split_at_commas("a,b/{c,{d,e}},f}".as_ref()), ["a", "b/{c,{d,e}}", "f}"]);
        let flags = translated("-files a,b#c -file d,e f -fs hdfs://nn:1 -files hdfs://nn:1/g#h").unwrap().0;
        assert_eq!(flags.file, ["a", "b#c", "hdfs://nn:1/g#h", "d,e", "f"].map(PathBuf::from));
    }

    #[test]
    fn bad_usage_says_why() {
        for (line, expected) in [
            ("com.example.Main", "is no option of a streaming job"),
            ("-mapper python3 map.py", "quote a command"),
            ("-mapper", "-mapper needs a value"),
            ("-maper cat", "Unrecognized option: -maper"),
            ("-numReduceTasks -1", "-numReduceTasks cannot be"),
            ("-mapper a -mapper b", "-mapper is given twice"),
            ("-cmdenv A", "KEY=VALUE"),
        ] {
            assert!(format!("{:#}", translated(line).unwrap_err()).contains(expected), "{line}");
        }
    }

    #[test]
    fn only_a_class_that_mr_lacks_needs_java() {
        for (line, class) in [
            ("-mapper com.example.Words", Some("com.example.Words")),
            ("-inputformat a.B", Some("a.B")),
            ("-D mapred.output.key.comparator.class=a.B", Some("a.B")),
            ("-inputformat org.apache.hadoop.mapred.TextInputFormat", None),
            ("-mapper map.R -reducer Map.py", None),
            ("-files x/a.Rmd -mapper a.Rmd", None),
        ] {
            let words: Vec<_> = line.split(' ').map(OsString::from).collect();
            let options = Options::parse(Generic::default(), &words).unwrap().unwrap();
            assert_eq!(options.java_class().unwrap().as_deref(), class, "{line}");
        }
    }
}
