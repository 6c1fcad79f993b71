//! The commands that do by hand what an upload does, for hints.

use std::path::PathBuf;

use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::properties::{INPUT_NAMES, current_key, is_secret, looks_secret};
use mr_core::text::shell_word;
use mr_os::process::now;
use mr_storage::store::uri;

use crate::download::unused_target;
use crate::job::Job;
use crate::rm::Rm;
use crate::sharing::Unshared;

/// One for each input, or none.
pub(crate) fn input_names(spec: &JobSpec) -> Vec<String> {
    let list = spec.properties.text(INPUT_NAMES.key()).filter(|list| !list.is_empty());
    list.map_or_else(Vec::new, |list| list.split(',').map(Into::into).collect())
}

fn word(location: &Location) -> String {
    shell_word(&location.to_string())
}

/// Each is on a line of its own.
pub(crate) fn commands(Job { spec, command_line, .. }: &Job, unshared: &Unshared, rm: &Rm) -> String {
    let (rm, place) = (rm.flags(), PathBuf::from(format!("job-{}", now())));
    let (mut lines, mut paths, mut fetch) = (String::new(), String::new(), String::new());
    let names = input_names(spec);
    for (number, (input, is_unshared)) in spec.inputs.iter().zip(&unshared.inputs).enumerate() {
        let mut path = word(input);
        if *is_unshared {
            let folder = place.join(format!("in{number}"));
            lines += &format!("\n  mr-client fs put {rm} {path} {}/", uri(&folder));
            path = word(&uri(&folder.join("*")));
        }
        let name = names.get(number).map(|name| shell_word(name) + "=").unwrap_or_default();
        paths += &format!(" -i {name}{path}");
    }
    if let Some(output) = &spec.output {
        let written = if unshared.output { uri(&place.join("out")) } else { output.clone() };
        paths += &format!(" -o {}", word(&written));
        if unshared.output {
            fetch = format!("\n  mr-client fs get {rm} {written} {}", unused_target(output));
        }
    }
    let typed = command_line.iter().skip(1).cloned();
    let words = without_secrets(without_paths(typed), spec);
    let (flags, rest) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let quoted =
        |words: &[String]| words.iter().map(|word| format!(" {}", shell_word(word))).collect::<String>();
    // It may be `hadoop`, which takes -i and -o too.
    let program = PathBuf::from(command_line.first().cloned().unwrap_or_default());
    let program = match crate::program::own() {
        Some(_) => crate::program::command(),
        None => shell_word(&program.file_name().unwrap_or_default().to_string_lossy()),
    };
    format!("{lines}\n  {program}{}{paths}{}{fetch}", quoted(flags), quoted(rest))
}

/// For a job whose command line only its own driver understands.
pub(crate) fn put_commands(spec: &JobSpec, unshared: &Unshared, rm: &Rm) -> String {
    let place = PathBuf::from(format!("job-{}", now()));
    let inputs = spec.inputs.iter().zip(&unshared.inputs).filter(|(_, is_unshared)| **is_unshared);
    let put = |(number, (input, _))| {
        let folder = uri(&place.join(format!("in{number}")));
        format!(
            "\n  mr-client fs put {} {} {folder}/   # and then read {}",
            rm.flags(),
            word(input),
            word(&folder.join("*"))
        )
    };
    inputs.enumerate().map(put).collect()
}

/// The hint may end in a log that others read. Like the web UI, it shows no variable's value.
fn without_secrets(mut words: Vec<String>, spec: &JobSpec) -> Vec<String> {
    let variables = spec.env.iter().map(|(name, _)| name.as_str());
    let keys = spec.properties.iter().map(|(key, _)| key);
    let secrets = keys.filter(|key| is_secret(key, |key| spec.properties.text(key)));
    let names: Vec<_> = variables.chain(secrets).collect();
    for word in &mut words {
        let setting = ["--env=", "-D=", "-D"].iter().find_map(|flag| word.strip_prefix(flag)).unwrap_or(word);
        if let Some((name, value)) = setting.split_once('=')
            && (names.contains(&current_key(name)) || looks_secret(name.trim(), value))
        {
            *word = format!("{}...", &word[..word.len() - value.len()]);
        }
    }
    words
}

/// A command line without its inputs, its output, `--upload`, and `--detach`, after which there would be nothing to get.
fn without_paths(words: impl Iterator<Item = String>) -> Vec<String> {
    let (mut words, mut kept) = (words.peekable(), Vec::new());
    while let Some(word) = words.next_if(|word| word != "--") {
        match word.as_str() {
            "-i" | "--input" | "-input" => while words.next_if(|word| !word.starts_with('-')).is_some() {},
            "-o" | "--output" | "-output" => drop(words.next()),
            // Options of `hadoop jar`, which only look like `-iPATH` and `-oPATH`.
            "-inputformat" | "-inputreader" | "-outputformat" | "-overwrite" | "-io" => kept.push(word),
            "--upload" | "--detach" => {}
            joined if ["-i", "-o", "--input=", "--output="].iter().any(|flag| joined.starts_with(flag)) => {}
            _ => kept.push(word),
        }
    }
    kept.extend(words);
    kept
}

#[cfg(test)]
mod tests {
    use mr_core::properties::Properties;

    use super::*;

    #[test]
    fn a_suggested_command_loses_only_its_paths() {
        let kept = |line: &str| without_paths(line.split(' ').map(Into::into)).join(" ");
        assert_eq!(kept("submit sort -i a b -oout --upload -r 2 -- -i"), "submit sort -r 2 -- -i");
        assert_eq!(kept("-input a -inputreader R -output b -overwrite"), "-inputreader R -overwrite");
    }

    #[test]
    fn a_suggested_command_has_no_secret() {
        let spec = JobSpec {
            program: mr_core::job::Program::Streaming(Default::default()),
            inputs: Vec::new(),
            output: None,
            env: vec![("A".into(), "hush".into())],
            properties: Properties::new([("mapreduce.job.redacted-properties", "b"), ("b", "hush")]).unwrap(),
            client: Default::default(),
        };
        let typed = [
            "-Dfs.s3a.secret.key=a=b",
            "my.token=c",
            "A=hush",
            "--env=A=hush",
            "-Db=hush",
            "mapreduce.job.name=d",
        ];
        assert_eq!(
            without_secrets(typed.map(Into::into).into(), &spec),
            ["-Dfs.s3a.secret.key=...", "my.token=...", "A=...", "--env=A=...", "-Db=...", typed[5]]
        );
    }
}
