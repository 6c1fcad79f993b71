//! The words of `submit` that say what to run: a built-in, shell commands, or a user's program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use mr_core::job::{Commands, Program};
use mr_core::text::shell_word;

/// A built-in with its arguments, or shell commands.
#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct ProgramFlags {
    /// A built-in job and its arguments; put one that starts with a dash after `--`
    #[arg(value_name = "BUILT-IN")]
    words: Vec<String>,
    /// Run this executable, built on mr-sdk, with the other flags and words
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// A shell command that maps lines; several make a chain
    #[arg(long, value_name = "CMD", help_heading = "Streaming")]
    mapper: Vec<String>,
    /// A shell command that shrinks each map's sorted output
    #[arg(long, value_name = "CMD", help_heading = "Streaming")]
    combiner: Option<String>,
    /// A shell command that reads the lines sorted by key, which ends at the first tab
    #[arg(long, value_name = "CMD", help_heading = "Streaming")]
    reducer: Vec<String>,
    /// A shell command that maps the reducer's lines, inside the reduce task (repeats)
    #[arg(long, value_name = "CMD", help_heading = "Streaming")]
    after_reduce: Vec<String>,
}

impl ProgramFlags {
    pub fn names_built_in(&self) -> bool {
        !self.words.is_empty()
    }

    /// `own_flags` are those that `take_program_flags` set aside. A job that `converts` between formats needs no command.
    pub fn program(&self, mut own_flags: Vec<String>, converts: bool) -> Result<Program> {
        ensure!(
            self.program.is_none(),
            "--program needs a path\nhint: write one that starts with a dash as ./-NAME"
        );
        let commands =
            || self.mapper.iter().chain(&self.combiner).chain(&self.reducer).chain(&self.after_reduce);
        if let Some((name, words)) = self.words.split_first() {
            let hint = match std::path::Path::new(name).is_file() {
                true => format!("to ship it, write --file {}; ", shell_word(name)),
                false => String::new(),
            };
            ensure!(
                commands().next().is_none(),
                "{name:?} is taken for a built-in, which cannot have a --mapper, --reducer or other command\n\
                 hint: {hint}quote a command of several words, as in --mapper 'python3 map.py'"
            );
            own_flags.extend(words.iter().any(|word| word.starts_with('-')).then(|| "--".into()));
            own_flags.extend_from_slice(words);
            return Ok(Program::Native { name: name.clone(), args: own_flags });
        }
        ensure!(
            commands().next().is_some() || converts,
            "there is nothing to run\n\
             hint: name a built-in before -i, as in `submit wordcount -i IN -o OUT`, or give --mapper CMD"
        );
        if let [first, second, ..] = &self.reducer[..] {
            bail!(
                "a job has only one --reducer, since it sorts only once\n\
                 hint: run two jobs, the second on the output of the first:\n  \
                 mr-client submit ... --reducer {} -o step1\n  \
                 mr-client submit --reducer {} -i step1 -o OUT",
                shell_word(first),
                shell_word(second)
            );
        }
        Ok(Program::Streaming(Commands {
            mappers: self.mapper.clone(),
            combiner: self.combiner.clone(),
            reducer: self.reducer.first().cloned(),
            after_reduce: self.after_reduce.clone(),
        }))
    }
}

/// Removes from `words`, and returns, the flags that are meant for the program, each with its value.
/// Those are the ones spelled more like a flag in `program_help` than like one of `command`, so
/// that a typo reaches the parser that can suggest the right flag.
pub fn take_program_flags(
    words: &mut Vec<OsString>,
    command: &clap::Command,
    program_help: &str,
) -> Vec<String> {
    let is_programs = |word: &str| {
        let Some(typed) = word.strip_prefix("--").and_then(|flag| flag.split('=').next()) else {
            return false;
        };
        let distance = |flag: &str| strsim::osa_distance(typed, flag);
        let mentioned = program_help.split(|c: char| !c.is_alphanumeric() && c != '-');
        let theirs = mentioned.filter_map(|word| word.strip_prefix("--")).filter(|flag| !flag.is_empty());
        let ours = command.get_arguments().filter_map(clap::Arg::get_long).chain(["help", "version"]);
        theirs
            .map(distance)
            .min()
            .is_some_and(|theirs| theirs <= 2 && ours.map(distance).all(|ours| theirs < ours))
    };
    let is_value = |word: &OsString| {
        word.to_str().is_some_and(|word| !word.starts_with('-') || word.parse::<f64>().is_ok())
    };
    let mut taken = Vec::new();
    let mut rest = std::mem::take(words).into_iter().peekable();
    while let Some(word) = rest.next_if(|word| word != "--") {
        match word.to_str().filter(|word| is_programs(word)) {
            Some(flag) => {
                taken.push(flag.into());
                let value = rest.next_if(|next| !flag.contains('=') && is_value(next));
                taken.extend(value.and_then(|value| value.into_string().ok()));
            }
            None => words.push(word),
        }
    }
    words.extend(rest);
    taken
}

/// Removes `--program PATH` from the words of `submit`, and returns the path.
pub fn take_program(words: &mut Vec<OsString>) -> Option<PathBuf> {
    let is_flag = |word: &OsString| word == "--program" || word.as_bytes().starts_with(b"--program=");
    let at = words.iter().take_while(|word| *word != "--").position(is_flag)?;
    let (path, last) = match words[at].as_bytes().strip_prefix(b"--program=") {
        Some(path) => (OsStr::from_bytes(path).into(), at),
        None => (words.get(at + 1).filter(|path| !path.as_bytes().starts_with(b"-"))?.into(), at + 1),
    };
    words.drain(at..=last);
    Some(path)
}
