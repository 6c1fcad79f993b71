//! The query parameters by which YARN's REST API picks applications.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail};
use mr_proto::JobReport;
use mr_proto::yarn::{APPLICATION_STATES, APPLICATION_TYPE};

const FINAL_STATUSES: [&str; 4] = ["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED"];

/// A key may repeat.
pub type Parameters = Vec<(String, String)>;

fn values<'a>(asked: &'a Parameters, key: &str) -> impl Iterator<Item = &'a String> {
    asked.iter().filter(move |(own, value)| own == key && !value.is_empty()).map(|(_, value)| value)
}

/// A list with commas, in upper case. An empty one allows everything.
pub struct Words(pub Vec<String>);

impl Words {
    pub fn of(asked: &Parameters, key: &str) -> Self {
        let words = values(asked, key).flat_map(|list| list.split(','));
        Self(words.map(|word| word.trim().to_uppercase()).filter(|word| !word.is_empty()).collect())
    }

    pub fn among(asked: &Parameters, key: &str, known: &[&str]) -> Result<Self> {
        let words = Self::of(asked, key);
        if let Some(word) = words.0.iter().find(|word| !known.contains(&word.as_str())) {
            bail!("{key} cannot be {word:?}\nhint: choose from {}", known.join(", "));
        }
        Ok(words)
    }

    pub fn allow(&self, word: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|allowed| allowed == word)
    }
}

pub struct Filter<'a> {
    asked: &'a Parameters,
    states: Words,
    final_statuses: Words,
    /// Jobs have one type, and no tags.
    admits_any: bool,
    started: RangeInclusive<u64>,
    finished: RangeInclusive<u64>,
    pub limit: usize,
}

impl<'a> Filter<'a> {
    pub fn new(asked: &'a Parameters) -> Result<Self> {
        let number = |key: &str, default| match values(asked, key).next() {
            Some(text) => text
                .parse()
                .ok()
                .with_context(|| format!("{key} cannot be {text:?}: it must be a whole number")),
            None => Ok(default),
        };
        let range = |name| {
            anyhow::Ok(number(&format!("{name}TimeBegin"), 0)?..=number(&format!("{name}TimeEnd"), u64::MAX)?)
        };
        let mut states = Words::among(asked, "states", &APPLICATION_STATES)?;
        states.0.extend(Words::among(asked, "state", &APPLICATION_STATES)?.0);
        Ok(Self {
            asked,
            states,
            final_statuses: Words::among(asked, "finalStatus", &FINAL_STATUSES)?,
            admits_any: Words::of(asked, "applicationTypes").allow(APPLICATION_TYPE)
                && Words::of(asked, "applicationTags").0.is_empty(),
            started: range("started")?,
            finished: range("finished")?,
            limit: number("limit", u64::MAX)?.try_into().unwrap_or(usize::MAX),
        })
    }

    pub fn passes(&self, job: &JobReport) -> bool {
        let is = |key, value: &String| values(self.asked, key).all(|wanted| wanted == value);
        self.admits_any
            && self.states.allow(job.yarn_state())
            && self.final_statuses.allow(job.final_status())
            && is("user", &job.user)
            && is("queue", &job.queue)
            && is("name", &job.name)
            && self.started.contains(&job.submitted_ms)
            && self.finished.contains(&job.finished_ms)
    }
}

#[cfg(test)]
mod tests {
    use mr_proto::JobState;

    use super::*;

    fn passes(query: &str) -> Result<bool> {
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let asked = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        let (state, user) = (JobState::Failed.into(), "ann".into());
        let job = JobReport { state, user, submitted_ms: 5, finished_ms: 9, ..JobReport::default() };
        Ok(Filter::new(&asked)?.passes(&job))
    }

    #[test]
    fn each_parameter_narrows_the_list() {
        for query in [
            "",
            "states=FINISHED&states=KILLED",
            "states=running,Finished&user=ann",
            "finalStatus=FAILED&applicationTypes=mapreduce",
            "startedTimeBegin=5&finishedTimeEnd=9",
        ] {
            assert!(passes(query).unwrap(), "{query}");
        }
        for query in [
            "state=FAILED",
            "user=an",
            "queue=q",
            "name=n",
            "applicationTypes=SPARK",
            "applicationTags=a",
            "startedTimeEnd=4",
            "finishedTimeBegin=10",
        ] {
            assert!(!passes(query).unwrap(), "{query}");
        }
        assert!(["states=DONE", "limit=-1", "finalStatus=x"].iter().all(|query| passes(query).is_err()));
    }
}
