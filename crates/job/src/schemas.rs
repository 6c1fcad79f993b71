//! Giving all parts of an output the same columns. A task knows only its own rows, and on S3 nobody can read a part
//! before the commit. So a task whose part turns out to differ runs again, and is told the columns of all.

use std::collections::BTreeSet;
use std::sync::Arc;

use mr_core::schema::{NO_COLUMNS, Schema};
use mr_core::task::PartColumns;

/// Only tasks that write other columns each time need a second round.
const MAX_ROUNDS: u32 = 3;

#[derive(Debug, Default)]
pub(crate) struct Schemas {
    /// Each is kept once, since a job may have a million parts.
    known: BTreeSet<Arc<str>>,
    pub agreed: String,
    rounds: u32,
}

impl Schemas {
    pub fn note(&mut self, PartColumns { order, schema }: &PartColumns) -> (u32, Arc<str>) {
        let shared = self.known.get(schema.as_str()).cloned().unwrap_or_else(|| schema.as_str().into());
        self.known.insert(shared.clone());
        (*order, shared)
    }

    /// Takes what `note` gave for every part, and gives the schemas that will not do.
    pub fn agree(&mut self, mut parts: Vec<(u32, Arc<str>)>) -> Result<BTreeSet<Arc<str>>, String> {
        parts.sort_unstable();
        let (mut seen, mut distinct, mut all) = (BTreeSet::new(), Vec::new(), Schema::default());
        for (_, text) in parts.into_iter().filter(|(_, text)| seen.insert(text.clone())) {
            let schema = Schema::parse(&text)
                .or(text.is_empty().then(Schema::default))
                .ok_or_else(|| format!("a task reported the columns {text:?}"))?;
            all.merge(&schema)?;
            distinct.push((text, schema.as_written()));
        }
        if all.0.is_empty() && !distinct.is_empty() {
            return Err(NO_COLUMNS.into());
        }
        let written = all.as_written();
        let odd: BTreeSet<_> =
            distinct.into_iter().filter(|(_, own)| *own != written).map(|(text, _)| text).collect();
        if !odd.is_empty() {
            (self.agreed, self.rounds) = (all.to_string(), self.rounds + 1);
        }
        if self.rounds > MAX_ROUNDS {
            return Err(
                "the tasks write other columns each time that they run\nhint: name them with --output-schema"
                    .into(),
            );
        }
        Ok(odd)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn odd(schemas: &mut Schemas, parts: &[&str]) -> Result<Vec<String>, String> {
        let parts = (0..parts.len()).rev().map(|order| (order as u32, parts[order].into()));
        Ok(schemas.agree(parts.collect())?.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn only_parts_that_would_be_read_differently_are_written_again() {
        let schemas = &mut Schemas::default();
        assert!(odd(schemas, &["a:null", "a:string"]).unwrap().is_empty() && schemas.agreed.is_empty());
        assert_eq!(
            odd(schemas, &["b:int64", "a:null,b:double", "b:double,a:null"]).unwrap(),
            ["a:null,b:double", "b:int64"]
        );
        assert_eq!(schemas.agreed, "b:double,a:null");
        assert_eq!(
            [odd(schemas, &["", "a:bool"]), odd(schemas, &[""])],
            [Ok(vec![String::new()]), Err(NO_COLUMNS.into())]
        );
        assert!(
            odd(schemas, &["a:bool,b:date", "a:int64"])
                .unwrap_err()
                .ends_with("--output-schema a:string,b:date")
        );
    }

    #[test]
    fn tasks_that_never_agree_fail_the_job() {
        let schemas = &mut Schemas::default();
        assert_eq!([(); 4].map(|()| odd(schemas, &["a:bool", "b:bool"]).is_ok()), [true, true, true, false]);
    }
}
