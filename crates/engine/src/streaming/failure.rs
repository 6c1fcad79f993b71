//! Telling a user why a command failed: the likely cause, and its fix.

use std::collections::BTreeSet;
use std::{env, fs};

use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::properties::EXIT_IS_FAILURE;
use mr_core::task::Split;
use mr_core::text::{count, one_line, shell_word};

use super::command_line::base_name;
use super::environment::{Environment, is_executable};
use super::{CommandLine, Script};
use crate::child::{CANNOT_RUN, NOT_FOUND};

const BROKEN_PIPE: i32 = 141;
const MAX_NEAR_MATCHES: usize = 5;
const GREPS: [&str; 5] = ["grep", "egrep", "fgrep", "zgrep", "rg"];
const MISSING: [&str; 5] = ["no such file", "not found", "cannot open", "can't open", "cannot find"];

pub(super) struct Failure<'a> {
    pub env: &'a Environment<'a>,
    pub line: CommandLine<'a>,
    /// None if it was killed. For one that did not start, what a shell would give.
    pub code: Option<i32>,
    /// None if it did not start.
    pub stderr: Option<&'a str>,
}

impl Failure<'_> {
    pub fn into_error(self, message: String) -> anyhow::Error {
        let kind = if self.never_ran() { DiagnosticKind::Permanent } else { DiagnosticKind::Failed };
        let (hint, stderr) = (self.hint().unwrap_or_default(), self.stderr.unwrap_or_default().into());
        Diagnostic { kind, message, hint, stderr, exit_status: self.stderr.and(self.code), record: None }
            .into()
    }

    fn hint(&self) -> Option<String> {
        let stages = self.line.stages();
        let programs = || stages.iter().map(|words| words[0]);
        (self.line.lacks_shell())
            .or_else(|| programs().find_map(|name| self.about_program(name)))
            .or_else(|| self.line.file_names().into_iter().find_map(|name| self.about_argument(name)))
            .or_else(|| self.stderr?.lines().rev().find_map(|said| self.about_complaint(said)))
            .or_else(|| programs().find_map(|name| self.about_grep(name)))
            .or_else(|| {
                let fix =
                    "a program died of writing to a closed pipe; if that is meant, write `(PROGRAM || true)`";
                (self.code == Some(BROKEN_PIPE)).then(|| fix.into())
            })
    }

    fn never_ran(&self) -> bool {
        matches!(self.code, Some(CANNOT_RUN | NOT_FOUND))
    }

    fn mentions(&self, name: &str) -> bool {
        self.stderr.is_none_or(|stderr| stderr.contains(name))
    }

    /// Whether it said that there is no such file.
    fn misses(&self, name: &str) -> bool {
        let name = name.trim_start_matches("./").to_ascii_lowercase();
        self.stderr.is_none_or(|stderr| {
            let stderr = stderr.to_ascii_lowercase();
            stderr.lines().any(|said| said.contains(&name) && MISSING.iter().any(|text| said.contains(text)))
        })
    }

    fn about_program(&self, name: &str) -> Option<String> {
        let Some(path) = self.env.find_program(name) else {
            return self.misses(name).then(|| self.about_missing_program(name));
        };
        let shown = one_line(&shell_word(name));
        if mr_os::files::is_on_noexec_disk(&path) && self.mentions(name) {
            return Some(format!(
                "{shown} lies on a disk that is mounted noexec; put its interpreter before it, or choose another disk with TMPDIR, or on a cluster with the --work-dir of mr-nm"
            ));
        }
        if !is_executable(&path) {
            return self.mentions(name).then(|| match name.starts_with('/') {
                true => format!(
                    "{shown} is not executable; run chmod +x {shown}, or add {} and call it by its base name",
                    self.line.ship_flag(name)
                ),
                false => format!("{shown} is not executable; run chmod +x on it"),
            });
        }
        let script = Script::read(&path)?;
        let Some(interpreter) = script.interpreter() else {
            let fix = match name.ends_with(".py") {
                true => format!("start it with #!/usr/bin/env python3, or write `python3 {shown}`"),
                false => {
                    "if it is no shell script, start it with one, or put its interpreter before it".into()
                }
            };
            // A shell names the script in its errors.
            return self.mentions(&format!("{}: ", base_name(name))).then(|| {
                script
                    .flaw(name)
                    .unwrap_or_else(|| format!("{shown} has no #! line, so a shell ran it; {fix}"))
            });
        };
        if !self.never_ran() {
            return None;
        }
        script.flaw(name).or_else(|| {
            self.env
                .find_program(interpreter)
                .is_none()
                .then(|| self.not_installed(interpreter, &format!(", or change the #! line of {shown}")))
        })
    }

    fn shipped_name_cut_at(&self, word: &str) -> Option<String> {
        let start = format!("{} ", word.trim_start_matches("./"));
        let files = fs::read_dir(self.env.context.task.files_dir).ok()?.flatten();
        files
            .filter_map(|file| file.file_name().into_string().ok())
            .filter(|name| name.starts_with(&start))
            .min()
    }

    fn about_missing_program(&self, name: &str) -> String {
        if self.line.uses_shell && self.line.role == "reducer" && name == "NONE" {
            "for a job with no reducer, pass -r 0 instead of --reducer NONE".into()
        } else if let Some(whole) = self.shipped_name_cut_at(name) {
            one_line(&format!(
                "a space ends the program's name; inside the command, write it as {}",
                shell_word(&whole)
            ))
        } else if is_relative_file(name) && (name.contains('/') || !name.ends_with(char::is_numeric)) {
            self.line.not_shipped(name)
        } else {
            self.not_installed(name, &format!(", or ship it with {}", self.line.ship_flag(name)))
        }
    }

    fn not_installed(&self, name: &str, other_fix: &str) -> String {
        let folders = self.env.search_path();
        let task = self.env.context.task;
        let installed = folders
            .iter()
            .filter(|folder| !folder.starts_with(task.files_dir) && !folder.starts_with(&self.env.work_dir));
        let path = env::join_paths(installed).unwrap_or_default();
        let files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let names = files.filter_map(|file| file.file_name().into_string().ok());
        let near: BTreeSet<_> = names
            .filter_map(|other| Some((distance(base_name(name), &other)?, other.len(), other)))
            .collect();
        let near: Vec<_> = near.into_iter().take(MAX_NEAR_MATCHES).map(|(.., name)| name).collect();
        let near = if near.is_empty() { String::new() } else { format!(", but it has {}", near.join(", ")) };
        one_line(&format!(
            "there is no {} on {} (PATH={}){near}; install it on every node{other_fix}",
            shell_word(name),
            rustix::system::uname().nodename().to_string_lossy(),
            path.to_string_lossy()
        ))
    }

    fn about_argument(&self, name: &str) -> Option<String> {
        let (path, stderr) = (self.env.work_dir.join(name), self.stderr?);
        if !path.exists() {
            return (is_relative_file(name) && self.misses(name)).then(|| self.line.not_shipped(name));
        }
        let shows_cr = stderr.contains("\\r") || stderr.contains("^M");
        Script::read(&path).filter(|script| shows_cr && script.has_crlf())?.flaw(name)
    }

    /// From a line of stderr about something that the command's text does not name.
    fn about_complaint(&self, said: &str) -> Option<String> {
        let quoted_after = |text: &str| said.split_once(text)?.1.split('\'').next();
        if let Some(module) = quoted_after("No module named '") {
            return Some(format!(
                "install the package that has {} on every node, or ship it as docs/hadoop.md shows; if the module is your own, add {}",
                one_line(module.split('.').next()?),
                self.line.ship_flag("ITS_FILE")
            ));
        }
        if let Some(name) = quoted_after("No such file or directory: '") {
            return is_relative_file(name).then(|| self.line.not_shipped(name));
        }
        if said.contains("BrokenPipeError") {
            return Some(
                "a later stage, such as head, stopped reading; make that read on, as in `(head; cat >/dev/null)`"
                    .into(),
            );
        }
        let before = said.strip_suffix(": command not found").or_else(|| said.strip_suffix(": not found"))?;
        let name = before.rsplit(": ").next()?;
        self.never_ran().then(|| self.about_missing_program(name))
    }

    fn about_grep(&self, name: &str) -> Option<String> {
        // `sh -x` begins its lines with a plus.
        let is_silent = self.stderr?.lines().all(|said| said.starts_with('+'));
        let for_one = if self.line.uses_shell { "write `grep ... || [ $? = 1 ]`, or " } else { "" };
        (self.code == Some(1) && is_silent && GREPS.contains(&base_name(name))).then(|| {
            format!(
                "status 1 is how grep says \"no match\"; to allow that, {for_one}pass -D {}=false",
                EXIT_IS_FAILURE.key()
            )
        })
    }
}

/// Where a command's input came from, to end a sentence with.
pub(super) fn place(split: Option<&Split>) -> String {
    let Some(Split { file: Some(file), start, more, line: None, .. }) = split else { return String::new() };
    match (more.len() as u64, start) {
        (0, 0) => format!(" from {}", file.location),
        (0, _) => format!(" from {}, past byte {start}", file.location),
        (more, _) => format!(" from {} and {}", file.location, count(more, "more piece")),
    }
}

fn is_relative_file(word: &str) -> bool {
    word.contains(['.', '/']) && !word.starts_with(['/', '-', '$', '~'])
}

/// 0 for another version of a program, 1 for a slip of the finger.
fn distance(name: &str, other: &str) -> Option<usize> {
    let [stem, other_stem] =
        [name, other].map(|name| name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    Some(strsim::osa_distance(stem, other_stem)).filter(|distance| *distance <= usize::from(stem.len() > 3))
}
