//! The records from which a job's next AM goes on: the plan, and each completion.

use anyhow::{Result, ensure};
use mr_core::ids::{AttemptId, NodeId};
use mr_core::task::{Completion, Plan, Split};
use mr_proto::journal_record::Record;
use mr_proto::{AttemptUsage, JournalRecord, PlanStart, SplitPage};
use prost::Message;

use super::usage::UsageTotals;

const FORMAT: u32 = 1;
/// A page of splits holds this much, or one larger split.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Journal {
    plan: Option<(PlanStart, Vec<Split>)>,
    completions: Vec<Completion>,
    /// Of those completions.
    pub(super) usage: UsageTotals,
}

impl Journal {
    pub fn read(&mut self, record: &[u8]) -> Result<()> {
        let JournalRecord { format, record } = JournalRecord::decode(record)?;
        ensure!(format == FORMAT, "another release of mr began this job\nhint: submit it again");
        match (record, &mut self.plan) {
            (Some(Record::Plan(start)), _) => {
                *self = Self { plan: Some((start, Vec::new())), ..Self::default() }
            }
            (Some(Record::Splits(page)), Some((_, splits))) => {
                for split in page.splits {
                    splits.push(split.try_into()?);
                }
            }
            (Some(Record::Completion(mr_proto::Completion { attempt, node, output, failure, usage })), _) => {
                let attempt = AttemptId::from(attempt.unwrap_or_default());
                self.usage.add(attempt.task.kind, usage.unwrap_or_default());
                let success = output.map(|output| (NodeId::new(&node), output.into()));
                let failure = failure.map(TryInto::try_into).transpose()?.map(Box::new);
                self.completions.push(Completion { attempt, success, failure });
            }
            (None | Some(Record::Splits(_)), _) => {}
        }
        Ok(())
    }

    /// `None` if no AM has stored a whole plan. A job is never planned twice, as its input may have changed.
    pub fn into_parts(self) -> Option<(Plan, Vec<Completion>)> {
        let (PlanStart { maps, boundaries, warnings, settings, resumption }, splits) = self.plan?;
        let (settings, resumption) = (settings.into_iter().collect(), resumption.unwrap_or_default().into());
        (splits.len() == maps as usize).then_some((
            Plan { splits, boundaries, warnings, settings, resumption, ..Plan::default() },
            self.completions,
        ))
    }
}

pub fn plan_records(plan: &Plan) -> impl Iterator<Item = Vec<u8>> {
    let (boundaries, warnings) = (plan.boundaries.clone(), plan.warnings.clone());
    let (settings, resumption) =
        (plan.settings.clone().into_iter().collect(), Some(plan.resumption.clone().into()));
    let start = Record::Plan(PlanStart {
        maps: plan.splits.len() as u32,
        boundaries,
        warnings,
        settings,
        resumption,
    });
    let mut left = plan.splits.iter().map(mr_proto::Split::from).peekable();
    let pages = std::iter::from_fn(move || {
        let mut splits = vec![left.next()?];
        let mut bytes = splits[0].encoded_len();
        while let Some(split) = left.next_if(|split| bytes + split.encoded_len() <= PAGE_BYTES) {
            bytes += split.encoded_len();
            splits.push(split);
        }
        Some(Record::Splits(SplitPage { splits }))
    });
    std::iter::once(start).chain(pages).map(encode)
}

pub fn completion_record(
    Completion { attempt, success, failure }: Completion,
    usage: Option<AttemptUsage>,
) -> Vec<u8> {
    let (node, output) = success.map(|(node, output)| (node.to_string(), output.into())).unzip();
    encode(Record::Completion(mr_proto::Completion {
        attempt: Some(attempt.into()),
        node: node.unwrap_or_default(),
        output,
        failure: failure.map(|failure| (*failure).into()),
        usage,
    }))
}

fn encode(record: Record) -> Vec<u8> {
    JournalRecord { format: FORMAT, record: Some(record) }.encode_to_vec()
}

#[cfg(test)]
mod tests {
    use mr_core::ids::TaskId;
    use mr_core::location::Location;
    use mr_core::task::{InputFile, Piece, TaskOutput};

    use super::*;

    fn read(records: &[Vec<u8>]) -> Option<(Plan, Vec<Completion>)> {
        let mut journal = Journal::default();
        records.iter().for_each(|record| journal.read(record).unwrap());
        journal.into_parts()
    }

    #[test]
    fn a_plan_counts_only_when_it_is_whole() {
        let file = InputFile {
            cr_ends_line: true,
            is_parquet: true,
            is_bzip2: false,
            location: Location::File("/a".repeat(1000).into()),
            len: 9,
            version: "1".into(),
            input: 1,
        };
        let more = vec![Piece { file: file.clone(), start: 2, len: 3 }; 200];
        let split = |order| Split {
            order,
            file: Some(file.clone()),
            start: 0,
            len: 1,
            more: more.clone(),
            ..Split::default()
        };
        let splits: Vec<_> = (0..5).map(split).collect();
        let plan = Plan { splits: splits.clone(), boundaries: vec![b"m".into()], ..Plan::default() };
        let records: Vec<_> = plan_records(&plan).collect();
        assert_eq!(records.len(), 4);
        assert!((0..records.len()).all(|len| read(&records[..len]).is_none()));

        let success = Some((NodeId::new("a:1"), TaskOutput { digest: 7, ..TaskOutput::default() }));
        let completions = [success, None].map(|success| Completion {
            attempt: TaskId::map(1).attempt(2),
            success,
            failure: None,
        });
        let after_a_torn_one = [
            &records[..2],
            &records,
            &completions.clone().map(|completion| completion_record(completion, None)),
        ]
        .concat();
        let (recovered, completed) = read(&after_a_torn_one).unwrap();
        assert_eq!(
            (recovered.splits, recovered.boundaries, completed),
            (splits, plan.boundaries, completions.into())
        );
    }
}
