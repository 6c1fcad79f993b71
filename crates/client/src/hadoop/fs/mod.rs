//! `hadoop fs`: its commands, their options and its exit statuses.

mod change;
mod copy;
mod find;
mod list;
mod mode;
mod owner;
mod place;
mod read;
mod shell;
mod sizes;
mod task;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use mr_os::output::{print, say};

use self::shell::{Options, Shell, Usage};
use super::generic::Generic;

const BAD_USAGE: u8 = 255;
const MANY: usize = usize::MAX;

struct Command {
    names: &'static [&'static str],
    /// One with a second word takes a value.
    options: &'static [&'static str],
    operands: &'static str,
    /// The fewest and the most operands.
    count: (usize, usize),
    run: Action,
}

type Action = fn(&Shell, &[OsString]) -> Result<()>;

const fn command(
    names: &'static [&'static str],
    options: &'static [&'static str],
    operands: &'static str,
    count: (usize, usize),
    run: Action,
) -> Command {
    Command { names, options, operands, count, run }
}

const COPYING: &[&str] = &["f", "p", "d", "l", "crc", "ignoreCrc", "t N", "q N"];
const COMMANDS: &[Command] = &[
    command(&["appendToFile"], &["n"], "LOCAL...|- FILE", (2, MANY), copy::append),
    command(&["cat"], &["ignoreCrc"], "PATH...", (1, MANY), read::cat),
    command(&["chgrp"], &["R"], "GROUP PATH...", (2, MANY), owner::chgrp),
    command(&["chmod"], &["R"], "MODE PATH...", (2, MANY), change::chmod),
    command(&["chown"], &["R"], "[OWNER][:GROUP] PATH...", (2, MANY), owner::chown),
    command(&["count"], &["h", "q", "u", "v", "x"], "[PATH...]", (0, MANY), sizes::count),
    command(&["cp"], COPYING, "SOURCE... TARGET", (2, MANY), copy::cp),
    command(&["df"], &["h"], "[PATH...]", (0, MANY), sizes::df),
    command(&["du", "dus"], &["s", "h", "v", "x"], "[PATH...]", (0, MANY), sizes::du),
    command(&["expunge"], &["immediate"], "", (0, 0), |_, _| Ok(())),
    command(&["find"], &[], "[PATH...] [-name|-iname GLOB] [-print|-print0]", (0, MANY), find::find),
    command(&["get", "copyToLocal"], COPYING, "SOURCE... [LOCAL]", (1, MANY), copy::get),
    command(&["getmerge"], &["nl", "skip-empty-file"], "SOURCE... LOCAL", (2, MANY), copy::getmerge),
    command(&["head"], &[], "FILE", (1, 1), read::head),
    command(&["ls", "lsr"], &["C", "d", "h", "q", "R", "t", "S", "r", "u"], "[PATH...]", (0, MANY), list::ls),
    command(&["mkdir"], &["p"], "PATH...", (1, MANY), change::mkdir),
    command(&["moveFromLocal"], COPYING, "LOCAL... TARGET", (2, MANY), copy::move_from_local),
    command(&["mv"], &[], "SOURCE... TARGET", (2, MANY), copy::mv),
    command(&["put", "copyFromLocal"], COPYING, "LOCAL...|- [TARGET]", (1, MANY), copy::put),
    command(&["rm", "rmr"], &["f", "r", "R", "skipTrash", "safely"], "PATH...", (1, MANY), change::rm),
    command(&["rmdir"], &["-ignore-fail-on-non-empty"], "PATH...", (1, MANY), change::rmdir),
    command(&["setrep"], &["R", "w"], "COPIES PATH...", (2, MANY), change::setrep),
    command(&["stat"], &[], "[FORMAT] PATH...", (1, MANY), list::stat),
    command(&["tail"], &["f", "s MS"], "FILE", (1, 1), read::tail),
    command(&["test"], &["e", "d", "f", "s", "z", "r", "w"], "PATH", (1, 1), list::test),
    command(&["text"], &["ignoreCrc"], "PATH...", (1, MANY), read::text),
    command(&["touch"], &["a", "m", "c", "t yyyyMMdd:HHmmss"], "PATH...", (1, MANY), change::touch),
    command(&["touchz"], &[], "PATH...", (1, MANY), change::touchz),
];
/// Old spellings, and the option that each stands for.
const IMPLIED: [(&str, &str); 3] = [("lsr", "R"), ("rmr", "r"), ("dus", "s")];

impl Command {
    fn synopsis(&self, name: &str) -> String {
        let options: String = self.options.iter().map(|option| format!(" [-{option}]")).collect();
        format!("hadoop fs -{name}{options} {}", self.operands).trim_end().into()
    }

    /// The options, and the operands that follow them.
    fn parse(&self, mut words: &[OsString]) -> Result<(Options, Vec<OsString>), String> {
        let mut given = Vec::new();
        while let Some(typed) = words.first().and_then(|word| word.to_str()?.strip_prefix('-')) {
            if typed == "-" {
                words = &words[1..];
                break;
            }
            // The letters after `-p` say what to keep, of which we have only times and modes.
            let typed = if typed
                .strip_prefix('p')
                .is_some_and(|kept| kept.chars().all(|one| "topax".contains(one)))
            {
                "p"
            } else {
                typed
            };
            let known = self.options.iter().find(|option| option.split(' ').next() == Some(typed));
            match known {
                Some(option) => {
                    let value = words
                        .get(1)
                        .filter(|_| option.contains(' '))
                        .map(|value| value.to_string_lossy().into());
                    given.push((option.split(' ').next().unwrap_or(option), value));
                    words = words.get(option.split(' ').count()..).unwrap_or_default();
                }
                // A mode and an expression may start with a minus.
                None if typed.is_empty() || matches!(self.names, ["chmod" | "find"]) => break,
                None => return Err(format!("Illegal option -{typed}")),
            }
        }
        match (self.count, words.len()) {
            ((least, _), got) if got < least => {
                Err(format!("Not enough arguments: expected {least} but got {got}"))
            }
            ((_, most), got) if got > most => {
                Err(format!("Too many arguments: expected {most} but got {got}"))
            }
            _ => Ok((given, words.into())),
        }
    }
}

fn usage_of_all() -> String {
    let lines = COMMANDS.iter().map(|command| format!("\n  {}", command.synopsis(command.names[0])));
    format!(
        "Usage, with any of -D KEY=VALUE, -conf FILE and -fs URI after `fs`:{}",
        lines.collect::<String>()
    )
}

fn refuse(message: &str) -> ExitCode {
    say(message);
    ExitCode::from(BAD_USAGE)
}

pub async fn run(mut generic: Generic, words: &[OsString]) -> ExitCode {
    task::inherit_settings(&mut generic.flags);
    let (typed, words) = match generic.take_leading(words).map(<[_]>::split_first) {
        Ok(Some((typed, words))) => (typed.to_string_lossy(), words),
        Ok(None) => return refuse(&usage_of_all()),
        Err(error) => return refuse(&format!("{error:#}")),
    };
    if matches!(&*typed, "-help" | "--help" | "-h" | "-usage") {
        return ExitCode::from(u8::from(print(usage_of_all()).is_err()));
    }
    let named = |command: &'static Command| {
        Some((command, *command.names.iter().find(|name| typed.strip_prefix('-') == Some(**name))?))
    };
    let Some((command, name)) = COMMANDS.iter().find_map(named) else {
        return refuse(&format!(
            "{typed}: Unknown command, or one that is not supported\n{}",
            usage_of_all()
        ));
    };
    let misused = |problem: &str| refuse(&format!("-{name}: {problem}\nUsage: {}", command.synopsis(name)));
    let (mut options, operands) = match command.parse(words) {
        Ok(parsed) => parsed,
        Err(problem) => return misused(&problem),
    };
    options.extend(IMPLIED.iter().filter(|(old, _)| *old == name).map(|(_, option)| (*option, None)));
    let work = move |stop: &mr_os::stop::Stop| {
        let shell = Shell::new(name, options, generic.flags, stop.clone())?;
        (command.run)(&shell, &operands).map(|()| shell.has_failed())
    };
    match crate::transfer::run(work).await {
        Ok(has_failed) => ExitCode::from(u8::from(has_failed)),
        Err(error) if error.is::<Usage>() => misused(&error.to_string()),
        Err(error) => {
            say(&format!("{name}: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
