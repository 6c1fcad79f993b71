//! The variables that `mapreduce.map.env` and its like give to commands and JVMs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::process::Command;

use mr_core::ids::TaskKind;
use mr_core::properties::{CHILD_ENV, MAP_ENV, Properties, REDUCE_ENV};

/// In order, and with `$NAME` yet to be expanded.
pub fn set_by_properties(settings: &Properties, kind: TaskKind) -> Vec<(String, String)> {
    let own = if kind == TaskKind::Map { &MAP_ENV } else { &REDUCE_ENV };
    let mut variables = settings.get(if settings.is_set(own) { own } else { &CHILD_ENV });
    let prefix = format!("{}.", own.key());
    variables.extend(
        settings.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), value.into()))),
    );
    variables
}

/// As in Hadoop, a name that is not set gives nothing.
pub(crate) fn expand(value: &str, look_up: impl Fn(&str) -> Option<OsString>) -> OsString {
    let mut pieces = value.split('$');
    let mut expanded = OsString::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (name, rest) =
            piece.strip_prefix('{').and_then(|piece| piece.split_once('}')).unwrap_or_else(|| {
                piece.split_at(
                    piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()),
                )
            });
        if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            expanded.extend([look_up(name).unwrap_or_default(), rest.into()]);
        } else {
            expanded.extend(["$", piece].map(OsStr::new));
        }
    }
    expanded
}

/// The value that the command would start with.
pub(crate) fn value_in(command: &Command, name: &str) -> Option<OsString> {
    let given = command.get_envs().find(|(given, _)| *given == name);
    given.map_or_else(|| env::var_os(name), |(_, value)| value.map(Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_expand_and_other_dollars_stay() {
        assert_eq!(expand("$A:${A}b $B. $1 $", |name| (name == "A").then(|| "a".into())), "a:ab . $1 $");
    }

    #[test]
    fn the_old_list_stands_in_for_one_that_is_unset() {
        let settings =
            [("mapred.child.env", "A=1"), ("mapreduce.map.env", "B=2"), ("mapreduce.reduce.env.C", "3,4")];
        let of = |kind| format!("{:?}", set_by_properties(&Properties::new(settings).unwrap(), kind));
        assert_eq!(TaskKind::BOTH.map(of), [r#"[("B", "2")]"#, r#"[("A", "1"), ("C", "3,4")]"#]);
    }
}
