//! The paths and the number of reducers that a job can run with.

use std::ops::RangeInclusive;

use mr::{Result, ensure};
use mr_core::job::JobSpec;
use mr_core::properties::{AUTO_REDUCES, REDUCES};

pub(crate) struct Needs {
    pub input: bool,
    pub output: bool,
    pub reducers: RangeInclusive<u32>,
}

impl Needs {
    /// Refuses what the user has set against them. A default number of reducers that does not fit becomes the fewest that do.
    pub fn enforce(&self, name: &str, spec: &mut JobSpec) -> Result<()> {
        spec.check_paths(name, self.input, self.output)?;
        let (reducers, fewest) = (spec.reduces(), *self.reducers.start());
        if !self.reducers.contains(&reducers) {
            ensure!(
                !spec.properties.is_set(&REDUCES),
                "{name} cannot run with {}\nhint: leave out -r, or pass -r {fewest}",
                mr_core::text::count(reducers.into(), "reducer")
            );
            spec.properties.set(REDUCES.key(), fewest.to_string())?;
        }
        ensure!(
            !spec.properties.get(&AUTO_REDUCES) || *self.reducers.end() > 1,
            "{name} has a set number of reducers\nhint: leave out -r"
        );
        Ok(())
    }
}
