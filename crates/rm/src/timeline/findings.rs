//! Saying in words what made a job slow.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mr_core::Millis;
use mr_core::ids::{AttemptId, JobId, TaskKind};
use mr_core::properties::{MAP_MEMORY_MB, REDUCE_MEMORY_MB};
use mr_core::text::{bytes, count, duration};
use mr_proto::{Finding, JobDetails, Phase};

use super::model::{Attempt, Outcome, PHASES, Timeline};
use crate::job_log::clip;

const LISTED_PER_TOPIC: u64 = 4;
const MAX_NAMED_STRAGGLERS: usize = 1000;
const SLOW_RATIO: u64 = 2;
const SKEW_RATIO: f64 = 3.0;
/// Smaller differences are not worth an operator's time.
const MIN_LAG: Millis = 2000;
const MIN_EXCESS_RECORDS: f64 = 1000.0;
const MIN_EXCESS_MB: u64 = 2048;
const MEMORY_RATIO: u64 = 4;
/// Fewer maps say nothing about a node.
const MIN_MAPS_OF_NODE: usize = 3;
const MIN_MAPS_FOR_START_UP: usize = 8;
/// A longer map that is slow to give a record is at work, and not starting.
const SHORT_MAP: Millis = 10_000;

/// The fields that a timeline can tell. `asked_mb` is for a map and for a reduce.
pub fn explain(timeline: &Timeline, job: JobId, asked_mb: [u64; 2], now: Millis) -> JobDetails {
    let phases = PHASES.into_iter().zip(timeline.phases(now)).filter(|(_, ms)| *ms > 0);
    let details = JobDetails {
        phases: phases.map(|(name, ms)| Phase { name: name.into(), ms }).collect(),
        ..JobDetails::default()
    };
    let mut findings =
        Findings { timeline, job, now: timeline.known_until(now), details, totals: BTreeMap::new() };
    findings.stragglers();
    findings.slow_nodes();
    findings.skew();
    findings.start_up();
    TaskKind::BOTH.into_iter().for_each(|kind| findings.memory(kind, asked_mb[kind as usize]));
    findings.setbacks();
    if timeline.is_cut_short {
        findings.add("Cut short", None, || {
            format!("all this is from the job's first {}.", count(timeline.events, "event"))
        });
    }
    findings.details
}

struct Findings<'a> {
    timeline: &'a Timeline,
    job: JobId,
    now: Millis,
    details: JobDetails,
    totals: BTreeMap<&'static str, u64>,
}

type Named<'a> = (AttemptId, &'a Attempt);

fn median(mut values: Vec<Millis>) -> Option<Millis> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

fn because(attempt: &Attempt) -> String {
    if attempt.reason.is_empty() { ".".into() } else { format!(": {}", clip(&attempt.reason)) }
}

fn lasted(attempt: &Attempt) -> String {
    format!("after {} on {}", duration(attempt.end.unwrap_or(attempt.start) - attempt.start), attempt.node)
}

impl<'a> Findings<'a> {
    fn add(
        &mut self,
        topic: &'static str,
        about: Option<Named>,
        text: impl FnOnce() -> String,
    ) -> Option<&mut Finding> {
        if *self.totals.entry(topic).and_modify(|total| *total += 1).or_insert(1) > LISTED_PER_TOPIC {
            *self.details.unlisted.entry(topic.into()).or_default() += 1;
            return None;
        }
        let mut finding = Finding { topic: topic.into(), text: text(), ..Finding::default() };
        if let Some((id, attempt)) = about {
            let retry = if id.number == 0 { String::new() } else { format!(", attempt {}", id.number) };
            finding.label = format!("{} {}{retry}", id.task.kind, id.task.index);
            (finding.log, finding.node) = (id.name(self.job), attempt.node.clone());
        }
        self.details.findings.push(finding);
        self.details.findings.last_mut()
    }

    fn all(&self) -> impl Iterator<Item = Named<'a>> + use<'a> {
        self.timeline.attempts.iter().map(|(id, attempt)| (*id, attempt))
    }

    fn succeeded(&self, kind: TaskKind) -> impl Iterator<Item = Named<'a>> + use<'a> {
        self.all().filter(move |(id, attempt)| id.task.kind == kind && attempt.outcome == Outcome::Succeeded)
    }

    fn work(&self, (id, attempt): Named) -> Millis {
        self.timeline.work(id, attempt, self.now)
    }

    fn stragglers(&mut self) {
        let medians =
            TaskKind::BOTH.map(|kind| median(self.succeeded(kind).map(|one| self.work(one)).collect()));
        let lag = |one @ (id, attempt): Named<'a>| {
            let (usual, work) = (medians[id.task.kind as usize]?, self.work(one));
            let is_slow = work >= (usual * SLOW_RATIO).max(usual + MIN_LAG);
            (is_slow && attempt.outcome != Outcome::Failed && !attempt.is_speculative)
                .then_some((one, work, usual))
        };
        let mut slow = Vec::from_iter(self.all().filter_map(lag));
        slow.sort_by_key(|(_, work, usual)| Reverse(work - usual));
        self.details.stragglers =
            slow.iter().take(MAX_NAMED_STRAGGLERS).map(|((id, _), ..)| id.name(self.job)).collect();
        for ((id, attempt), work, usual) in slow {
            let verb = match attempt.outcome {
                Outcome::Running => "has run for",
                Outcome::Succeeded => "took",
                _ => "ran for",
            };
            let wait = if attempt.start + work < attempt.end.unwrap_or(self.now) {
                ", not counting its wait for maps"
            } else {
                ""
            };
            self.add("Straggler", Some((id, attempt)), || {
                format!(
                    "{verb} {} on {}{wait}; the median {} took {}.",
                    duration(work),
                    attempt.node,
                    id.task.kind,
                    duration(usual)
                )
            });
        }
    }

    fn slow_nodes(&mut self) {
        let mut works = BTreeMap::<&str, Vec<Millis>>::new();
        self.succeeded(TaskKind::Map)
            .for_each(|one| works.entry(&one.1.node).or_default().push(self.work(one)));
        let medians = Vec::from_iter(
            works.into_iter().filter_map(|(node, works)| Some((node, works.len(), median(works)?))),
        );
        let Some(usual) = median(medians.iter().map(|(.., work)| *work).collect()) else { return };
        for (node, maps, work) in medians {
            if maps >= MIN_MAPS_OF_NODE
                && work >= usual * SLOW_RATIO
                && (work - usual) * maps as u64 >= MIN_LAG
            {
                self.add("Slow node", None, || {
                    format!(
                        "the median map took {} on {node}, and {} on the median node.",
                        duration(work),
                        duration(usual)
                    )
                });
            }
        }
    }

    /// Waits for every reduce, since the mean of the first to finish is too low.
    fn skew(&mut self) {
        let mut reduces = Vec::from_iter(
            self.succeeded(TaskKind::Reduce).filter(|_| self.timeline.is_done(TaskKind::Reduce)),
        );
        reduces.sort_by_key(|(_, attempt)| Reverse(attempt.records));
        let mean =
            reduces.iter().map(|(_, attempt)| attempt.records as f64).sum::<f64>() / reduces.len() as f64;
        // One of a few reduces can hardly have three times the mean.
        let least = (mean * SKEW_RATIO.min((reduces.len() + 1) as f64 / 2.0)).max(mean + MIN_EXCESS_RECORDS);
        for one @ (_, attempt) in reduces.into_iter().filter(|(_, attempt)| attempt.records as f64 >= least) {
            let times = attempt.records as f64 / mean;
            self.add("Skew", Some(one), || {
                format!("read {}, {times:.1} times the mean of {mean:.0}.", count(attempt.records, "record"))
            });
        }
    }

    fn start_up(&mut self) {
        let usages = Vec::from_iter(self.succeeded(TaskKind::Map).filter_map(|(_, attempt)| attempt.usage));
        let sum =
            |part: fn(&mr_proto::AttemptUsage) -> u64| usages.iter().map(part).fold(0, u64::saturating_add);
        let (before, whole) =
            (sum(|usage| usage.first_record_ms.unwrap_or(0)), sum(|usage| usage.elapsed_ms));
        let usual = median(usages.iter().map(|usage| usage.elapsed_ms).collect()).unwrap_or(0);
        if usages.len() >= MIN_MAPS_FOR_START_UP && usual < SHORT_MAP && before >= (whole / 2).max(MIN_LAG) {
            self.add("Start-up", None, || {
                format!(
                    "the maps spent {:.0}% of their time before their first record, and the median one took {}. \
                     A larger --split-size, or -D mr.input.pack=true, starts fewer.",
                    100.0 * before as f64 / whole.max(before) as f64,
                    duration(usual)
                )
            });
        }
    }

    fn memory(&mut self, kind: TaskKind, asked_mb: u64) {
        let peaks =
            self.all().filter(|(id, _)| id.task.kind == kind).filter_map(|(_, attempt)| attempt.usage);
        let peak = peaks
            .map(|usage| usage.peak_memory_bytes)
            .max()
            .filter(|peak| *peak > 0 && self.timeline.is_done(kind));
        if let Some(peak) =
            peak.filter(|peak| asked_mb >= ((peak >> 20) * MEMORY_RATIO).max((peak >> 20) + MIN_EXCESS_MB))
        {
            let key = if kind == TaskKind::Map { MAP_MEMORY_MB.key() } else { REDUCE_MEMORY_MB.key() };
            self.add("Memory", None, || {
                format!("each {kind} asks for {asked_mb} MB, and the largest used {}. With a lower {key}, more run at once.", bytes(peak))
            });
        }
    }

    /// Work that was done more than once.
    fn setbacks(&mut self) {
        for (number, master) in
            (1..).zip(&self.timeline.masters).filter(|(_, master)| master.outcome == Outcome::Failed)
        {
            if let Some(finding) =
                self.add("Failure", None, || format!("failed {}{}", lasted(master), because(master)))
            {
                finding.label = if number == 1 { "AM".into() } else { format!("AM {number}") };
                (finding.log, finding.node) = (master.container.clone(), master.node.clone());
            }
        }
        let mut all = Vec::from_iter(self.all());
        all.sort_by_key(|(_, attempt)| attempt.start);
        for topic in ["Failure", "Retry", "Preemption", "Speculation"] {
            for one in &all {
                if let Some(text) = self.setback(topic, *one) {
                    self.add(topic, Some(*one), || text);
                }
            }
        }
    }

    fn setback(&self, topic: &str, (id, attempt): Named) -> Option<String> {
        let is_replaced = || {
            let mut later = self.timeline.attempts.range(id..=AttemptId { number: u32::MAX, ..id }).skip(1);
            later.any(|(_, next)| Some(next.start) >= attempt.end)
        };
        Some(match (topic, attempt.outcome) {
            ("Failure", Outcome::Failed) => format!("failed {}{}", lasted(attempt), because(attempt)),
            ("Retry", Outcome::Lost) => format!("lost its output on {}{}", attempt.node, because(attempt)),
            ("Retry", Outcome::Killed) if is_replaced() => {
                format!("was killed {} and its task ran again{}", lasted(attempt), because(attempt))
            }
            ("Preemption", Outcome::Preempted) => format!("gave its room to maps {}.", lasted(attempt)),
            ("Speculation", outcome) if attempt.is_speculative => {
                let result = match outcome {
                    Outcome::Running => "is still running",
                    Outcome::Succeeded | Outcome::Lost => "won",
                    _ => "did not win",
                };
                format!("was started on {} to race a slow one, and {result}.", attempt.node)
            }
            _ => return None,
        })
    }
}
