//! The first line of a file that is run as a program.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use mr_core::text::{one_line, shell_word};

use super::command_line::base_name;

const MAX_LINE_BYTES: u64 = 1024;

pub struct Script {
    first_line: String,
}

impl Script {
    /// None for what is no text file.
    pub fn read(path: &Path) -> Option<Self> {
        let mut start = Vec::new();
        path.is_file().then(|| File::open(path)?.take(MAX_LINE_BYTES).read_to_end(&mut start))?.ok()?;
        let line = start.split(|byte| *byte == b'\n').next().filter(|line| !line.contains(&0))?;
        Some(Self { first_line: String::from_utf8_lossy(line).into() })
    }

    /// The program that its `#!` line names, by itself or through `env`.
    pub(super) fn interpreter(&self) -> Option<&str> {
        let mut words =
            self.first_line.strip_prefix("#!")?.split([' ', '\t']).filter(|word| !word.is_empty());
        let first = words.next()?;
        if base_name(first) != "env" {
            return Some(first);
        }
        words.find(|word| !word.starts_with('-') && !word.contains('='))
    }

    /// A CR has become a part of the interpreter's name. Other flaws let some scripts work.
    pub fn cannot_start(&self) -> bool {
        self.interpreter().is_some_and(|name| name.contains('\r')) && !self.first_line.contains(" -S")
    }

    /// A shell would run it, as it does not see the `#!` that names another language.
    pub fn hides_interpreter(&self) -> bool {
        self.first_line
            .strip_prefix('\u{feff}')
            .is_some_and(|line| line.starts_with("#!") && !line.contains("sh"))
    }

    pub(super) fn has_crlf(&self) -> bool {
        self.first_line.ends_with('\r')
    }

    /// As a whole it is then one line, which a shell may take for a comment.
    pub fn has_lone_cr(&self) -> bool {
        self.first_line.trim_end_matches('\r').contains('\r')
    }

    /// What an editor has done to it, and the command that undoes that in the file `path`.
    pub fn flaw(&self, path: &str) -> Option<String> {
        let (what, edit) = match (self.first_line.starts_with("\u{feff}#!"), self.has_crlf()) {
            _ if self.has_lone_cr() => ("old Mac (CR) line ends", r"s/\r\n?/\n/g"),
            (false, false) => return None,
            (false, true) => ("Windows (CRLF) line ends", r"s/\r$//"),
            (true, false) => ("a byte order mark (BOM) before its #!", r"s/^\xef\xbb\xbf//"),
            (true, true) => {
                ("a byte order mark (BOM) and Windows (CRLF) line ends", r"s/^\xef\xbb\xbf//; s/\r$//")
            }
        };
        let name = one_line(&shell_word(path.trim_start_matches("./")));
        Some(format!("{name} has {what}; fix that with: perl -pi -e '{edit}' {name}"))
    }
}
