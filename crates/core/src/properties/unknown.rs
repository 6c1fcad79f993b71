//! Keys that mr does not read. The user's own, and those that only tune Hadoop, pass in silence. A typo,
//! or one of Hadoop's that would change the result, is refused.

use anyhow::{Result, bail};

use super::classes::class_name;
use super::{Properties, bucket_key, definition, definitions};

const MAX_TYPOS: usize = 2;
/// A shorter first word, such as `io`, is within two letters of too many of the user's own.
const MIN_MISSPELT_WORD: usize = 6;
/// Every key that starts so and that a job could use is in the table or in `UNSUPPORTED`.
const CLOSED_PREFIXES: [&str; 6] =
    ["mr.", "stream.map.", "stream.reduce.", "stream.num.", "mapreduce.partition.", "mapreduce.fieldsel."];
/// How the keys start that are no typos, although they are near one of the table.
const LOOKALIKES: &[&str] = &[
    "mapreduce.map.env.",
    "mapreduce.reduce.env.",
    "yarn.nodemanager.vmem-check-enabled",
    "yarn.scheduler.maximum-allocation-mb",
    "mr.test.",
    "fs.s3.",
    "fs.s3n.",
];

/// Keys, the values with which they change nothing, and what to do instead.
const UNSUPPORTED: &[(&[&str], &[&str], &str)] = &[
    (
        &[
            "mapred.mapper.class",
            "mapred.reducer.class",
            "mapred.combiner.class",
            "mapred.map.runner.class",
            "mapreduce.map.class",
            "mapreduce.reduce.class",
            "mapreduce.combine.class",
            "mapreduce.job.map.class",
            "mapreduce.job.reduce.class",
            "mapreduce.job.combine.class",
            "stream.map.streamprocessor",
            "stream.reduce.streamprocessor",
            "stream.combine.streamprocessor",
        ],
        &[],
        "give commands with --mapper, --combiner and --reducer",
    ),
    (
        &[
            "mapreduce.job.output.group.comparator.class",
            "mapred.output.value.groupfn.class",
            "mapreduce.job.combiner.group.comparator.class",
        ],
        &[],
        "a command groups its lines by itself; set mapreduce.partition.keypartitioner.options to keep a group together",
    ),
    (
        &["mapreduce.input.pathFilter.class", "mapred.input.pathFilter.class"],
        &[],
        "choose the input's files with a glob",
    ),
    (&["mapreduce.input.fileinputformat.inputdir", "mapred.input.dir"], &[], "name each input with -i"),
    (
        &[
            "mapreduce.job.cache.files",
            "mapreduce.job.cache.archives",
            "mapred.cache.files",
            "mapred.cache.archives",
            "tmpfiles",
            "tmparchives",
        ],
        &[],
        "ship them with --file and --archive",
    ),
    (
        &["mapreduce.input.linerecordreader.line.maxlength", "mapred.linerecordreader.maxlength"],
        &["2147483647"],
        "drop the long lines in the mapper",
    ),
    (
        &["mapreduce.fileoutputcommitter.marksuccessfuljobs"],
        &["true"],
        "mr knows an output by its _SUCCESS; remove that file afterwards",
    ),
    (&["stream.recordreader.slowmatch"], &["false"], "leave it out, and the texts are matched as they are"),
    (&["stream.addenvironment"], &[], "set variables with --env"),
    (&["aggregate.max.num.unique.values"], &[], "leave it out, and all values are counted"),
    (
        &["mapreduce.output.textoutputformat.ignoreseparator", "mapred.textoutputformat.ignoreseparator"],
        &["false"],
        "set mapreduce.output.textoutputformat.separator to nothing",
    ),
    (
        &["mapreduce.output.lazyoutputformat.outputformat", "mapred.lazy.output.format"],
        &[],
        "set mr.output.lazy=true",
    ),
    (
        &[
            "stream.map.input.writer.class",
            "stream.map.output.reader.class",
            "stream.reduce.input.writer.class",
            "stream.reduce.output.reader.class",
            "stream.io.identifier.resolver.class",
        ],
        &["TextInputWriter", "TextOutputReader", "IdentifierResolver"],
        "set stream.map.input and its like to text, rawbytes or typedbytes",
    ),
    (
        &["mapreduce.job.encrypted-intermediate-data"],
        &["false"],
        "put the nodes' --work-dir on an encrypted disk, and set it to false",
    ),
];

impl Properties {
    /// For a job.
    pub fn check_all_obeyed(&self) -> Result<()> {
        for (key, value) in self.iter().filter(|(_, value)| !value.trim().is_empty()) {
            let is_harmless =
                |values: &[&str]| values.iter().any(|one| class_name(value).eq_ignore_ascii_case(one));
            if let Some((_, _, fix)) =
                UNSUPPORTED.iter().find(|(keys, harmless, _)| keys.contains(&key) && !is_harmless(harmless))
            {
                bail!("{key} is set, and mr cannot obey it\nhint: {fix}");
            }
        }
        self.check_spelling()
    }

    pub fn check_spelling(&self) -> Result<()> {
        let is_hadoops = |key: &str| {
            LOOKALIKES.iter().any(|start| key.starts_with(start))
                || UNSUPPORTED.iter().any(|(keys, ..)| keys.contains(&key))
        };
        for (key, _) in self.iter().filter(|(key, _)| definition(key).is_none() && !is_hadoops(key)) {
            if let Some(meant) = nearly(key).map(String::from).or_else(|| nearly_for_bucket(key)) {
                bail!(
                    "{key:?} is not a property\nhint: did you mean {meant}? If it is your own, give it another name"
                );
            }
            if CLOSED_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) {
                bail!("{key:?} is not a property\nhint: check its spelling in docs/properties.md");
            }
        }
        Ok(())
    }
}

/// The known key that this one may be a typo of.
fn nearly(key: &str) -> Option<&'static str> {
    let typed = key.to_ascii_lowercase();
    let known = || definitions().flat_map(|row| row.old_keys.iter().chain([&row.key])).copied();
    if typed.split('.').count() > 2 {
        let ending = format!(".{typed}");
        if let Some(whole) = known().find(|known| known.ends_with(&ending)) {
            return Some(whole);
        }
    }
    // Half of the old name, and half of the new.
    let mixed =
        [("mapred.", "mapreduce."), ("mapreduce.", "mapred.")].map(|(from, to)| key.replacen(from, to, 1));
    if let Some(meant) = known().find(|known| mixed.iter().any(|mixed| mixed == known)) {
        return Some(meant);
    }
    let first_word = |key: &'static str| key.split('.').next().unwrap_or_default();
    let alike = known().filter(|known| {
        known.len().abs_diff(typed.len()) <= MAX_TYPOS
            && (first_word(known).len() >= MIN_MISSPELT_WORD
                || typed.split('.').next() == Some(first_word(known)))
    });
    let distance = |known: &str| strsim::osa_distance(&typed, &known.to_ascii_lowercase());
    let (distance, meant) = alike.map(|known| (distance(known), known)).min()?;
    (distance <= MAX_TYPOS).then_some(meant)
}

/// The same for `fs.s3a.bucket.NAME.SETTING`, in which the name may hold dots.
fn nearly_for_bucket(key: &str) -> Option<String> {
    let rest = key.strip_prefix("fs.s3a.bucket.")?;
    let readings = || rest.match_indices('.').map(|(at, _)| (&rest[..at], format!("fs.s3a{}", &rest[at..])));
    if readings().any(|(_, general)| definition(&general).is_some()) {
        return None;
    }
    readings().find_map(|(bucket, general)| Some(bucket_key(nearly(&general)?, bucket)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(key: &str, value: &str) -> Option<String> {
        Properties::new([(key, value)]).unwrap().check_all_obeyed().err().map(|error| error.to_string())
    }

    #[test]
    fn a_typo_is_refused_with_the_key_that_was_meant() {
        for (key, meant) in [
            ("mapreduce.job.reducers", "mapreduce.job.reduces"),
            ("mapredcue.job.reduces", "mapreduce.job.reduces"),
            ("stream.map.output.field.seperator", "stream.map.output.field.separator"),
            ("stream.map.input.ignorekey", "stream.map.input.ignoreKey"),
            ("num.map.output.key.fields", "stream.num.map.output.key.fields"),
            ("mapred.job.reduces", "mapreduce.job.reduces"),
            ("fs.s3a.bucket.a.b.encryption.algoritm", "fs.s3a.bucket.a.b.encryption.algorithm"),
            ("mr.input.skip.header", "docs/properties.md"),
            ("stream.map.output.delimiter", "docs/properties.md"),
        ] {
            assert!(refusal(key, "1").unwrap().contains(meant), "{key}");
        }
    }

    #[test]
    fn what_would_change_the_result_is_refused_unless_its_value_changes_nothing() {
        assert!(refusal("mapreduce.input.pathFilter.class", "a.B").unwrap().contains("glob"));
        assert!(refusal("mapreduce.job.encrypted-intermediate-data", "true").is_some());
        assert_eq!(refusal("mapreduce.job.encrypted-intermediate-data", "False"), None);
    }

    #[test]
    fn the_users_own_keys_and_those_that_tune_hadoop_pass() {
        for key in [
            "my.own",
            "my.sort.mb",
            "job.name",
            "fs.s3a.bucket.a.b.endpoint.region",
            "mapreduce.job.tags",
            "mapreduce.map.java.opts",
            "mapreduce.map.env.A",
            "yarn.scheduler.maximum-allocation-mb",
        ] {
            assert_eq!(refusal(key, "1"), None, "{key}");
        }
    }
}
