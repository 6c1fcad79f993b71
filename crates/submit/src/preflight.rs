//! What can be told about a job's commands before a task starts.

use std::env;
use std::path::Path;

use anyhow::{Result, bail};
use mr_core::job::{JobSpec, Program};
use mr_core::properties::EXIT_IS_FAILURE;
use mr_core::text::{one_line, shell_word};
use mr_engine::{CommandLine, Script, is_below};

use crate::job::Job;
use crate::observer::Observer;

/// Programs whose first argument is a script, without their versions.
const INTERPRETERS: [&str; 9] = ["python", "pypy", "sh", "bash", "perl", "ruby", "node", "php", "Rscript"];

struct Finding {
    /// The cause, a semicolon, and the fix.
    text: String,
    /// The command cannot work.
    is_fatal: bool,
}

/// Refuses a job that must fail, and warns of what may make one fail.
pub(crate) fn check(job: &Job, observer: &dyn Observer) -> Result<()> {
    let mut warnings = Vec::new();
    for (line, must_succeed) in lines(&job.spec) {
        let is_program =
            |name: &str| is_installed(name) || job.files.contains_key(name.trim_start_matches("./"));
        if let Some((name, _)) =
            line.dropped_programs().iter().find(|(name, is_doubtful)| !is_doubtful || is_program(name))
        {
            let advice = line.lacks_shell().unwrap_or_else(|| "no shell runs it; start it with sh -c".into());
            bail!(
                "{} would never run {name}: {}; to pass the sign as it is, quote it",
                line.title(),
                advice.replacen("; for a shell", "\nhint: for a shell", 1)
            );
        }
        let files = line.file_names().into_iter();
        let files = files.filter_map(|name| damaged(job, line, name).or_else(|| unshipped(job, line, name)));
        let syntax = line.lacks_shell().map(|text| Finding { text, is_fatal: false });
        for Finding { text, is_fatal } in syntax.into_iter().chain(files) {
            if is_fatal && must_succeed {
                bail!("{} cannot run: {}", line.title(), text.replacen("; ", "\nhint: ", 1));
            }
            if !warnings.contains(&text) {
                warnings.push(text);
            }
        }
    }
    warnings.iter().for_each(|warning| observer.warn(warning));
    Ok(())
}

/// Each command that may run, and whether the job cannot succeed without it.
pub(crate) fn lines(spec: &JobSpec) -> Vec<(CommandLine<'_>, bool)> {
    let Program::Streaming(commands) = &spec.program else { return Vec::new() };
    let is_strict = spec.properties.get(&EXIT_IS_FAILURE);
    let roles = [
        ("mapper", &commands.mappers[..]),
        ("combiner", commands.combiner.as_slice()),
        ("reducer", commands.reducer.as_slice()),
        ("mapper after the reducer", &commands.after_reduce[..]),
    ];
    let used = roles.into_iter().take(if spec.reduces() == 0 { 1 } else { usize::MAX });
    used.flat_map(|(role, texts)| {
        texts.iter().map(move |text| CommandLine::new(role, text, &spec.properties))
    })
    .map(|line| (line, is_strict && line.role != "combiner"))
    .collect()
}

/// The words of its first program, if nothing can pass over that program's failure.
fn decisive_words<'a>(line: CommandLine<'a>) -> Vec<&'a str> {
    let has_logic =
        line.uses_shell && (line.text.contains([';', '&', '\n', '=']) || line.text.contains("||"));
    line.stages().into_iter().next().filter(|_| !has_logic).unwrap_or_default()
}

fn is_program(line: CommandLine, name: &str) -> bool {
    line.stages().iter().any(|words| words[0] == name)
}

fn is_installed(name: &str) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).any(|folder| folder.is_absolute() && folder.join(name).is_file())
}

fn is_interpreter(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// Whether a task has it with no flag, as the engine arranges.
pub(crate) fn sees_callers_file(job: &Job, line: CommandLine, name: &str) -> bool {
    job.rm.is_none() && !line.uses_shell && is_below(name)
}

/// A script that is run by its `#!` line, which an editor has spoiled.
fn damaged(job: &Job, line: CommandLine, name: &str) -> Option<Finding> {
    let path = match job.files.get(name.trim_start_matches("./")) {
        Some(source) => Some(source.path.as_path()).filter(|_| !source.unpack),
        None => Some(Path::new(name))
            .filter(|path| sees_callers_file(job, line, name) || (job.rm.is_none() && path.is_absolute())),
    };
    let path = path?;
    let is_interpreted = matches!(decisive_words(line)[..], [program, script, ..] if script == name && is_interpreter(program));
    let script = Script::read(path)
        .filter(|script| is_program(line, name) || (is_interpreted && script.has_lone_cr()))?;
    // All but Python take a file with lone CRs for one line, often a comment, and then succeed at nothing.
    let is_python = line.text.contains("python") && is_interpreted;
    let is_misread = (script.has_lone_cr() && !is_python) || script.hides_interpreter();
    let is_fatal = is_misread || (script.cannot_start() && decisive_words(line).first() == Some(&name));
    Some(Finding { text: script.flaw(&path.to_string_lossy())?, is_fatal })
}

/// A file that the caller has and a node would not.
fn unshipped(job: &Job, line: CommandLine, name: &str) -> Option<Finding> {
    let path = Path::new(name);
    let in_task = Path::new(name.trim_start_matches("./"));
    let is_shipped = in_task.ancestors().filter_map(Path::to_str).any(|name| job.files.contains_key(name));
    let is_file_name = name.contains(['.', '/']) || (is_program(line, name) && !is_installed(name));
    if is_shipped || !is_file_name || !path.is_file() {
        return None;
    }
    let is_own = || env::current_dir().is_ok_and(|here| here.parent().is_some() && path.starts_with(here));
    if sees_callers_file(job, line, name) || (job.rm.is_none() && is_own()) {
        let text = format!(
            "{} is not shipped, and is found only because the job runs locally; for a cluster, add {}{}",
            one_line(&shell_word(name)),
            line.ship_flag(name),
            if in_task.components().count() > 1 { " and call it by its base name" } else { "" }
        );
        return Some(Finding { text, is_fatal: false });
    }
    let is_fatal = match decisive_words(line)[..] {
        // A bare name may be on a node's PATH.
        [program, ..] if program == name => name.contains('/') || job.rm.is_none(),
        [program, script, ..] if script == name => is_interpreter(program),
        _ => false,
    };
    let has_own_path = job.spec.env.iter().any(|(name, _)| name == "PATH");
    let may_be_on_path =
        !name.contains('/') && is_program(line, name) && (has_own_path || is_installed(name));
    (path.is_relative() && !may_be_on_path).then(|| Finding { text: line.not_shipped(name), is_fatal })
}
