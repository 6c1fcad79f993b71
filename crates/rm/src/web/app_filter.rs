//! The query parameters by which YARN's REST API picks applications.

use anyhow::{Context, Result, bail};
use mr_proto::JobReport;
use mr_proto::yarn::{APPLICATION_STATES, APPLICATION_TYPE};

const FINAL_STATUSES: [&str; 4] = ["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED"];

/// A key may repeat.
pub type Parameters = Vec<(String, String)>;

fn values<'a>(parameters: &'a Parameters, key: &str) -> impl Iterator<Item = &'a String> {
    parameters.iter().filter(move |(own, value)| own == key && !value.is_empty()).map(|(_, value)| value)
}

/// A list with commas, in upper case. An empty one allows everything.
pub struct AllowedValues(pub Vec<String>);

impl AllowedValues {
    pub fn of(parameters: &Parameters, key: &str) -> Self {
        let words = values(parameters, key).flat_map(|list| list.split(','));
        Self(words.map(|word| word.trim().to_uppercase()).filter(|word| !word.is_empty()).collect())
    }

    pub fn among(parameters: &Parameters, key: &str, known: &[&str]) -> Result<Self> {
        let words = Self::of(parameters, key);
        if let Some(word) = words.0.iter().find(|word| !known.contains(&word.as_str())) {
            bail!("{key} cannot be {word:?}\nhint: choose from {}", known.join(", "));
        }
        Ok(words)
    }

    pub fn allow(&self, word: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|allowed| allowed == word)
    }
}

/// The test that a job must pass, and the most jobs to list.
pub fn parse(parameters: &Parameters) -> Result<(impl Fn(&JobReport) -> bool, usize)> {
    let number = |key: &str, default| {
        let Some(text) = values(parameters, key).next() else { return Ok(default) };
        text.parse().ok().with_context(|| format!("{key} cannot be {text:?}: it must be a whole number"))
    };
    let range = |name| {
        anyhow::Ok(number(&format!("{name}TimeBegin"), 0)?..=number(&format!("{name}TimeEnd"), u64::MAX)?)
    };
    let mut states = AllowedValues::among(parameters, "states", &APPLICATION_STATES)?;
    states.0.extend(AllowedValues::among(parameters, "state", &APPLICATION_STATES)?.0);
    let final_statuses = AllowedValues::among(parameters, "finalStatus", &FINAL_STATUSES)?;
    let (started, finished) = (range("started")?, range("finished")?);
    // Jobs have one type.
    let admits_any = AllowedValues::of(parameters, "applicationTypes").allow(APPLICATION_TYPE);
    let tags = AllowedValues::of(parameters, "applicationTags");
    let passes = move |job: &JobReport| {
        let is = |key, value: &String| values(parameters, key).all(|wanted| wanted == value);
        admits_any
            && job.has_any_tag(&tags.0)
            && states.allow(job.yarn_state())
            && final_statuses.allow(job.final_status())
            && is("user", &job.user)
            && is("queue", &job.queue)
            && is("name", &job.name)
            && started.contains(&job.submitted_ms)
            && finished.contains(&job.finished_ms)
    };
    Ok((passes, number("limit", u64::MAX)?.try_into().unwrap_or(usize::MAX)))
}

#[cfg(test)]
mod tests {
    use mr_proto::JobState;

    use super::*;

    fn passes(query: &str) -> Result<bool> {
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let parameters = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        let (state, user) = (JobState::Failed.into(), "ann".into());
        let job = JobReport { state, user, submitted_ms: 5, finished_ms: 9, ..JobReport::default() };
        Ok(parse(&parameters)?.0(&job))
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
