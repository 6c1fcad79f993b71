//! `-find`, whose expressions are names to match and ways to print.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Error, Result, ensure};
use mr_storage::{Glob, MAX_DEPTH};

use super::place::{Item, line};
use super::shell::{Shell, Usage};

enum Step {
    Name(Glob),
    NameInAnyCase(Glob),
    Print,
    PrintWithZero,
}

pub fn find(shell: &Shell, operands: &[OsString]) -> Result<()> {
    let (paths, expression) =
        operands.split_at(operands.iter().take_while(|word| !word.as_bytes().starts_with(b"-")).count());
    let steps = parse(expression)?;
    shell.each(paths, |item| visit(shell, &steps, item, 0))
}

fn parse(expression: &[OsString]) -> Result<Vec<Step>> {
    let (mut words, mut steps) = (expression.iter().map(|word| word.to_string_lossy()), Vec::new());
    while let Some(word) = words.next() {
        let mut glob = || words.next().ok_or_else(|| Error::msg(Usage(format!("{word} needs a glob"))));
        steps.push(match &*word {
            "-name" => Step::Name(Glob::new(&glob()?)?),
            "-iname" => Step::NameInAnyCase(Glob::new(&glob()?.to_lowercase())?),
            "-print" => Step::Print,
            "-print0" => Step::PrintWithZero,
            "-a" | "-and" => continue,
            _ => return Err(Error::msg(Usage(format!("Unexpected argument: {word}")))),
        });
    }
    if !steps.iter().any(|step| matches!(step, Step::Print | Step::PrintWithZero)) {
        steps.push(Step::Print);
    }
    Ok(steps)
}

fn visit(shell: &Shell, steps: &[Step], item: &Item, depth: usize) -> Result<()> {
    let name = item.entry.name().to_string_lossy();
    for step in steps {
        match step {
            Step::Name(glob) if !glob.is_match(&*name) => break,
            Step::NameInAnyCase(glob) if !glob.is_match(name.to_lowercase()) => break,
            Step::Name(_) | Step::NameInAnyCase(_) => {}
            Step::Print => shell.write(line("", &item.place))?,
            Step::PrintWithZero => shell.write([item.place.spelled.as_bytes(), b"\0"].concat())?,
        }
    }
    if !item.is_folder() || item.entry.is_link && depth > 0 {
        return Ok(());
    }
    ensure!(depth < MAX_DEPTH, "it is over {MAX_DEPTH} folders deep");
    shell.each_of(&item.children()?, |child| visit(shell, steps, child, depth + 1))
}
