//! Reading a command's text: exactly where Hadoop's rules cut it, and roughly where a shell does.

use std::path::{Component, Path};

use mr_core::properties::{Properties, USE_SHELL};
use mr_core::text::{one_line, shell_word};

/// A message shows no more of a command.
const MAX_SHOWN_CHARS: usize = 300;
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];

#[derive(Clone, Copy, Debug)]
pub struct CommandLine<'a> {
    pub role: &'static str,
    pub text: &'a str,
    pub uses_shell: bool,
}

impl<'a> CommandLine<'a> {
    pub fn new(role: &'static str, text: &'a str, settings: &Properties) -> Self {
        Self { role, text, uses_shell: settings.get(&USE_SHELL) }
    }

    /// As in "the mapper `cat`".
    pub fn title(self) -> String {
        format!("the {} `{}`", self.role, shorten(self.text))
    }

    /// What is run when no shell is used.
    pub fn words(self) -> Vec<&'a str> {
        cut(self.text, &[' ']).map(|(word, _)| word).collect()
    }

    /// A guess at each program that it runs, with its arguments. None is empty.
    pub fn stages(self) -> Vec<Vec<&'a str>> {
        let mut stages = if self.uses_shell { shell_stages(self.text) } else { vec![self.words()] };
        stages.retain(|words| !words.is_empty());
        let inner = stages.iter().filter(|words| SHELLS.contains(&base_name(words[0]))).filter_map(|words| {
            words.windows(2).find(|pair| pair[0].starts_with('-') && pair[0].ends_with('c'))
        });
        let inner: Vec<_> = inner.flat_map(|pair| shell_stages(pair[1])).collect();
        [stages, inner].concat()
    }

    pub fn ends_in_head(self) -> bool {
        let stages = self.stages();
        // The rest of `2>&1`, and the end of a group, are no programs.
        let mut programs =
            stages.iter().map(|words| words[0]).filter(|name| name.contains(char::is_alphabetic));
        programs.next_back().map(base_name) == Some("head")
    }

    /// False if each program after a `|` is one that reads to the end, and so cuts nothing off.
    pub fn may_cut_off(self) -> bool {
        const READERS: [&str; 10] = ["cat", "cut", "gzip", "nl", "sort", "tac", "tee", "tr", "uniq", "wc"];
        let mut programs = self.text.split('|').skip(1).filter_map(|rest| rest.split_whitespace().next());
        programs.any(|program| !READERS.contains(&base_name(program)))
    }

    /// With no shell, each word that may name a program which was meant to run after a `|`, `&&` or `;`. With
    /// it comes whether that sign may rather be an argument, as in `awk -F | NF`.
    pub fn dropped_programs(self) -> Vec<(&'a str, bool)> {
        const SIGNS: [&str; 4] = ["||", "|", "&&", ";"];
        let words: Vec<_> = cut(self.text, &[' ']).filter(|_| !self.uses_shell).collect();
        let is_name = |word: &str| {
            word.starts_with(|c: char| c.is_alphabetic() || "./".contains(c))
                && word.chars().all(|c| c.is_alphanumeric() || "_./+-".contains(c))
        };
        let after_sign = |at: usize| {
            let word = Some(words[at].0).filter(|_| !words[at].1 && !is_data(&words, at))?;
            let attached = SIGNS
                .iter()
                .find_map(|sign| word.strip_prefix(sign).or(word.ends_with(sign).then_some("")))?;
            let later = words[at + 1..].iter().map(|(word, _)| *word);
            let name =
                [attached].into_iter().chain(later).find(|word| !word.is_empty() && !word.contains('='))?;
            is_name(name).then_some((name, is_short_flag(words[at - 1].0) || !SIGNS.contains(&word)))
        };
        (1..words.len()).filter_map(after_sign).collect()
    }

    /// The words that may name a file that it needs.
    pub fn file_names(self) -> Vec<&'a str> {
        let mut names = Vec::new();
        for words in self.stages() {
            names.push(words[0]);
            let arguments = words.windows(2).filter(|pair| !pair.iter().any(|word| word.contains('>')));
            let values = arguments.filter_map(|pair| pair[1].rsplit(['=', '<']).next());
            names.extend(values.filter(|word| word.contains(char::is_alphabetic)));
        }
        names
    }

    /// The flag that ships a file, in the front end that runs commands in this way.
    pub fn ship_flag(self, path: &str) -> String {
        let flag = if self.uses_shell { "--file" } else { "-files" };
        format!("{flag} {}", one_line(&shell_word(path.trim_start_matches("./"))))
    }

    /// Why a file is not there, and what to do.
    pub fn not_shipped(self, path: &str) -> String {
        let path = path.trim_start_matches("./");
        let name = one_line(&shell_word(path));
        let rename = match base_name(path) {
            base if base == path => String::new(),
            base => format!(", and call it {} in the command", one_line(&shell_word(base))),
        };
        format!(
            "{name} was not shipped, and a task starts in a folder of its own; add {}{rename}",
            self.ship_flag(path)
        )
    }

    /// What to say if it is written for a shell and gets none.
    pub fn lacks_shell(self) -> Option<String> {
        let is_operator = |word: &str| {
            ["|", "||", "&&", ";", "<"].contains(&word)
                || word.trim_start_matches(['1', '2', '&']).starts_with('>')
        };
        let words: Vec<_> = cut(self.text, &[' ']).collect();
        let mut bare = words
            .iter()
            .copied()
            .enumerate()
            .filter(|(at, (_, is_quoted))| !is_quoted && !is_data(&words, *at));
        let found = bare.find(|(at, (word, _))| is_operator(word) || (*at == 0 && word.contains(['|', ';'])));
        let escape = || [r"'\''", r#"'"'"'"#].into_iter().find(|escape| self.text.contains(escape));
        let sign = found.map(|(_, (word, _))| word).or_else(escape).filter(|_| !self.uses_shell)?;
        let fix = match ['"', '\''].into_iter().find(|quote| !self.text.contains(*quote)) {
            Some(quote) if self.text.len() <= MAX_SHOWN_CHARS => {
                format!(
                    "write it as {}",
                    one_line(&shell_word(&format!("sh -c {quote}{}{quote}", self.text)))
                )
            }
            _ => format!("pass -D {}=true", USE_SHELL.key()),
        };
        Some(format!(
            "no shell runs the {}, so `{}` has no special meaning and its words are {}; for a shell, {fix}",
            self.role,
            shorten(sign),
            shorten(&format!("{:?}", self.words()))
        ))
    }
}

fn is_short_flag(word: &str) -> bool {
    word.starts_with('-') && word.len() == 2
}

/// Whether that word is an argument even if it is a sign, as in `cut -d | -f1` and `tr ; w`.
fn is_data(words: &[(&str, bool)], at: usize) -> bool {
    matches!(
        (base_name(words[0].0), &words[..at]),
        ("tr", [_] | [_, _]) | ("cut" | "paste", [.., ("-d", _)]) | ("sort" | "join", [.., ("-t", _)])
    )
}

pub(super) fn base_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}

/// Whether a path stays below the folder that it starts in.
pub fn is_below(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

fn shorten(text: &str) -> String {
    let start: String = text.chars().take(MAX_SHOWN_CHARS).collect();
    one_line(&start) + if start.len() < text.len() { "..." } else { "" }
}

/// Each word, and whether it was in quotes. Either quote ends a word, and empty words vanish.
fn cut<'a>(mut rest: &'a str, blanks: &'static [char]) -> impl Iterator<Item = (&'a str, bool)> {
    const QUOTES: [char; 2] = ['\'', '"'];
    let words = std::iter::from_fn(move || {
        rest = rest.trim_start_matches(blanks);
        let (first, word) = (rest.chars().next()?, rest);
        let is_quoted = QUOTES.contains(&first);
        let (word, after) = if is_quoted {
            word[1..].split_once(first).unwrap_or((&word[1..], ""))
        } else {
            word.split_at(word.find(|c| blanks.contains(&c) || QUOTES.contains(&c)).unwrap_or(word.len()))
        };
        rest = after;
        Some((word, is_quoted))
    });
    words.filter(|(word, _)| !word.is_empty())
}

fn shell_stages(script: &str) -> Vec<Vec<&str>> {
    let mut open_quote = None;
    let ends_stage = move |c: char| {
        match open_quote {
            None if c == '\'' || c == '"' => open_quote = Some(c),
            Some(quote) if c == quote => open_quote = None,
            _ => {}
        }
        open_quote.is_none() && "|&;()\n".contains(c)
    };
    let is_prelude = |word: &&str| word.contains('=') || ["exec", "env", "time", "{"].contains(word);
    let stages = script.split(ends_stage).map(|stage| {
        cut(stage, &[' ', '\t']).map(|(word, _)| word).skip_while(is_prelude).collect::<Vec<_>>()
    });
    stages.filter(|words| !words.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn direct(text: &str) -> CommandLine<'_> {
        CommandLine { role: "mapper", text, uses_shell: false }
    }

    #[test]
    fn only_spaces_and_quotes_are_special() {
        for (text, words) in [
            (" a   'b c' \"it's\" ", &["a", "b c", "it's"][..]),
            ("-F',' a\"b c\"d '' é", &["-F", ",", "a", "b c", "d", "é"]),
            ("a\tb\nc $X a\\ b #", &["a\tb\nc", "$X", "a\\", "b", "#"]),
            ("a 'not closed", &["a", "not closed"]),
            (" '' \"", &[]),
        ] {
            assert_eq!(direct(text).words(), words, "{text}");
        }
    }

    #[test]
    fn programs_and_files_are_found_inside_a_shell() {
        let line = CommandLine { uses_shell: true, ..direct("A=1 ./a 'x|y' | exec b --c=d.txt > e 2>f") };
        assert_eq!(line.file_names(), ["./a", "x|y", "b", "d.txt"]);
        assert_eq!(direct("/bin/sh -ex -c 'a b | c'").stages()[1..], [vec!["a", "b"], vec!["c"]]);
    }

    #[test]
    fn a_program_after_a_bare_sign_is_found() {
        assert_eq!(
            direct("m.py | grep -v X && ./b |wc").dropped_programs(),
            [("grep", false), ("./b", false), ("wc", true)]
        );
        assert_eq!(direct("awk -F | NF").dropped_programs(), [("NF", true)]);
        for text in ["m x| grep a", "m x; grep a", "m | LC_ALL=C grep a", "tr -d a | grep a"] {
            assert_eq!(direct(text).dropped_programs()[0].0, "grep", "{text}");
        }
        assert_eq!(direct("cut -d | -f1").lacks_shell(), None);
        for text in ["tr ; w", "cut -d | -f1", "a '|' b", "grep -E a|b", r"find -exec a {} ;"] {
            assert_eq!(direct(text).dropped_programs(), [], "{text}");
        }
    }

    #[test]
    fn only_the_last_program_counts_as_head() {
        let ends = |text| CommandLine { uses_shell: true, ..direct(text) }.ends_in_head();
        assert_eq!(
            ["a | /bin/head -3 2>&1", "sh -c 'a | head'", "head -1 f; a"].map(ends),
            [true, true, false]
        );
    }

    #[test]
    fn shell_syntax_with_no_shell_gets_a_form_that_works() {
        let advice = direct("cat | sort").lacks_shell().unwrap();
        assert!(advice.contains(r#"["cat", "|", "sort"]"#) && advice.ends_with(r#"'sh -c "cat | sort"'"#));
        for text in ["cat|sort", "a >b", "a && b", "a 2>&1", r"sh -c 'grep '\''x'\'''"] {
            assert!(direct(text).lacks_shell().is_some(), "{text}");
        }
        assert!(direct("a 'b' \"c\" | d").lacks_shell().unwrap().ends_with("mr.streaming.shell=true"));
        for text in ["cut -d '|' -f1", "cut -d| -f1", "sh -c 'a | b'", "awk '$1 > 2'"] {
            assert_eq!(direct(text).lacks_shell(), None, "{text}");
        }
    }
}
