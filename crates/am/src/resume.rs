//! What `--resume` keeps of the output that it has found, and why. It reads no file.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Result, ensure};
use mr_core::counters::{BAD_RECORDS, Counters};
use mr_core::properties::kinds::Resume;
use mr_core::properties::{
    CODE, EACH_LINE, MAX_ERRORS, NAME_BY_INPUT, OUTPUT_BASE_NAME, PARTS_IN_ORDER, Properties, REDUCES, RESUME,
};
use mr_core::resume::{Kept, Unit};
use mr_core::task::{Plan, Split};
use mr_core::text::count;
use mr_storage::{MANIFEST, Manifest, UnitRecord};

/// The part of a job's code that no flag waives: it says what the files hold, and how they are named.
const SETTINGS: &str = "settings";

/// Python's digest of the files that its whole pipeline reads. Here each file counts by itself.
const INPUTS: &str = "inputs";

/// An output that a job has made.
pub struct Found {
    pub manifest: Manifest,
    /// The size of each that is there.
    pub files: HashMap<String, u64>,
    pub is_whole: bool,
}

/// A file of the output, and the name that it is to have.
pub type FileCopy = (String, String);

/// Marks what `plan` need not run. Gives the files to copy, each with its map.
pub fn keep(plan: &mut Plan, found: &Found, settings: &Properties) -> Result<Vec<(u32, FileCopy)>> {
    let mut changed = changed_parts(&found.manifest.code, &settings.get(&CODE));
    changed.retain(|part| part != INPUTS);
    let is_waived = settings.get(&RESUME) == Resume::Anyway && !changed.contains(&SETTINGS.into());
    let (has_reducers, mut copies) = (settings.get(&REDUCES) > 0, Vec::new());
    if found.manifest.code.is_empty() {
        plan.resumption.note = "running all of it, since the output has no record of what made it".into();
    } else if !changed.is_empty() && !is_waived {
        let remedy =
            if changed.contains(&SETTINGS.into()) { "" } else { "; --resume-anyway keeps finished work" };
        plan.resumption.note =
            format!("running all of it, since its {} have changed{remedy}", changed.join(" and "));
    } else if has_reducers {
        keep_all(plan, found)?;
    } else {
        copies = keep_units(plan, found, settings, changed.is_empty())?;
    }
    let counters = plan
        .splits
        .iter()
        .filter_map(Split::kept)
        .map(|kept| &kept.counters)
        .chain([&plan.resumption.counters]);
    let (bad, limit) =
        (counters.filter_map(|counters| counters.get(BAD_RECORDS)).sum::<i64>(), settings.get(&MAX_ERRORS));
    ensure!(
        bad <= limit.into(),
        "the finished work has set {} aside, and --max-errors allows {limit}\nhint: raise it, or mend what _errors/ of the output lists",
        count(bad as u64, "bad record")
    );
    Ok(copies)
}

/// Each code is a list of `NAME=DIGEST`.
fn changed_parts(old: &str, new: &str) -> Vec<String> {
    let parts = new.split(',').filter(|part| !old.split(',').any(|old| old == *part));
    parts.map(|part| part.split('=').next().unwrap_or_default().into()).collect()
}

/// False if one of its files is gone, which is how a user asks for it to be made again.
fn is_there(unit: &UnitRecord, found: &Found) -> Result<bool> {
    let Some(bytes) = unit.files.iter().map(|name| found.files.get(name)).sum::<Option<u64>>() else {
        return Ok(false);
    };
    ensure!(
        bytes == unit.bytes,
        "the output's {:?}{} not as its {MANIFEST} says: {bytes} bytes, and not {}\n\
         hint: remove that file to have it made again, or pass --overwrite in place of --resume",
        unit.files.first().map_or("", String::as_str),
        match unit.files.len() as u64 {
            0 | 1 => " is".into(),
            files => format!(" and {} of the same work are", count(files - 1, "more file")),
        },
        unit.bytes
    );
    Ok(true)
}

fn counters_of(unit: &UnitRecord) -> Counters {
    let mut counters = Counters::default();
    unit.counters.iter().for_each(|(group, name, value)| counters.add((group, name), *value));
    counters
}

fn is_settled(found: &Found) -> bool {
    found.is_whole && found.manifest.committing.is_empty()
}

fn leave_as_it_is(plan: &mut Plan, found: &Found) {
    (plan.splits, plan.resumption.is_up_to_date) = (Vec::new(), true);
    plan.settings.insert(REDUCES.key().into(), "0".into());
    plan.resumption.note = "the output is up to date, so nothing runs".into();
    found.manifest.units.iter().for_each(|unit| plan.resumption.counters.merge(&counters_of(unit)));
}

fn keep_all(plan: &mut Plan, found: &Found) -> Result<()> {
    let cause = match &found.manifest.units[..] {
        [all] if all.identity != plan.resumption.inputs => "the input has changed, and it has reducers",
        [all] if all.failed => "some of its tasks had failed",
        [all] if is_settled(found) && is_there(all, found)? => {
            leave_as_it_is(plan, found);
            return Ok(());
        }
        _ => "the output is not whole",
    };
    plan.resumption.note = format!("running all of it, since {cause}");
    Ok(())
}

fn keep_units(
    plan: &mut Plan,
    found: &Found,
    settings: &Properties,
    is_same_code: bool,
) -> Result<Vec<(u32, FileCopy)>> {
    let (is_by_line, base) = (settings.get(&EACH_LINE), settings.get(&OUTPUT_BASE_NAME));
    let is_numbered_in_order = is_by_line || settings.get(&PARTS_IN_ORDER);
    let has_set_names = is_numbered_in_order || settings.get(&NAME_BY_INPUT);
    let mut unclaimed = HashMap::<_, VecDeque<_>>::with_capacity(found.manifest.units.len());
    found.manifest.units.iter().for_each(|old| unclaimed.entry(&old.identity).or_default().push_back(old));
    let old_inputs: HashSet<_> = found.manifest.units.iter().map(|old| &old.input).collect();
    let [mut kept, mut failed, mut new, mut changed, mut missing] = [0; 5];
    let (mut copies, mut kept_files) = (Vec::new(), 0);
    for (map, unit) in (0..).zip(plan.splits.iter_mut().filter_map(|split| split.unit.as_deref_mut())) {
        let tally = match unclaimed.get_mut(&unit.identity).and_then(VecDeque::pop_front) {
            None if !unit.input.is_empty() && old_inputs.contains(&unit.input) => &mut changed,
            None => &mut new,
            // The new code may cope with what the old one set aside.
            Some(old) if old.failed || !is_same_code && has_bad_records(old) => &mut failed,
            Some(old) if !is_there(old, found)? => &mut missing,
            // Its bad record is listed with the line's old number, and a path is in the names of too many files.
            Some(old)
                if has_set_names
                    && old.name != unit.name
                    && (settings.get(&NAME_BY_INPUT) || has_bad_records(old)) =>
            {
                &mut changed
            }
            Some(old) => {
                if !has_set_names {
                    unit.name.clone_from(&old.name);
                }
                let moves = adopt(unit, old, &base);
                kept_files += old.files.len() - moves.len();
                copies.extend(moves.into_iter().map(|copy| (map, copy)));
                &mut kept
            }
        };
        *tally += 1;
    }
    let new_inputs: HashSet<_> =
        plan.splits.iter().filter_map(|split| Some(&split.unit.as_ref()?.input)).collect();
    let is_gone =
        |old: &&&UnitRecord| !old.failed && (old.input.is_empty() || !new_inputs.contains(&old.input));
    let gone = unclaimed.values().flatten().filter(is_gone).count() as u64;
    let is_all_kept = kept == plan.splits.len() as u64 && kept == found.manifest.units.len() as u64;
    if is_all_kept
        && copies.is_empty()
        && kept_files == found.files.len()
        && is_settled(found)
        && found.manifest.code == settings.get(&CODE)
    {
        leave_as_it_is(plan, found);
        return Ok(Vec::new());
    }
    if !has_set_names {
        number_the_rest(plan);
    }
    let causes =
        [(failed, "that failed"), (new, "new"), (changed, "changed"), (missing, "whose output is gone")];
    let causes: Vec<_> = causes
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, why)| format!("{number} {why}"))
        .collect();
    let noun = if is_by_line {
        "line"
    } else if settings.get(&NAME_BY_INPUT) {
        "file"
    } else {
        "map"
    };
    let mut note = format!("keeping the results of {}", count(kept, noun));
    note += if is_same_code { "" } else { ", although the code has changed" };
    note +=
        &if causes.is_empty() { "; running none".into() } else { format!("; running {}", causes.join(", ")) };
    if gone > 0 {
        note += &format!("; removing those of {} no longer in the input", count(gone, noun));
    }
    plan.resumption.note = note;
    Ok(copies)
}

fn has_bad_records(unit: &UnitRecord) -> bool {
    unit.files.iter().any(|name| name.starts_with("_errors/"))
}

/// If its line has moved, its part and its named outputs get the new number. Side files keep their names.
fn adopt(unit: &mut Unit, old: &UnitRecord, base: &str) -> Vec<FileCopy> {
    let renamed = |name: &str| {
        let (start, extension) = name.rsplit_once(&format!("-{}", old.name))?;
        let is_ours = start.rsplit('/').next() == Some(base) || start.ends_with("-m");
        (is_ours && extension.chars().next().is_none_or(|c| c == '.') && !extension.contains('/'))
            .then(|| format!("{start}-{}{extension}", unit.name))
    };
    let (mut files, mut copies) = (old.files.clone(), Vec::new());
    for name in files.iter_mut().filter(|_| old.name != unit.name) {
        if let Some(new) = renamed(name) {
            copies.push((std::mem::replace(name, new.clone()), new));
        }
    }
    unit.kept = Some(Kept {
        files,
        copies: copies.iter().map(|(_, new)| new.clone()).collect(),
        copier: 0,
        bytes: old.bytes,
        schema: old.schema.clone(),
        counters: counters_of(old),
    });
    copies
}

/// With the lowest numbers that no kept part has.
fn number_the_rest(plan: &mut Plan) {
    let units = plan.splits.iter_mut().filter_map(|split| split.unit.as_deref_mut());
    let (kept, rest): (Vec<_>, Vec<_>) = units.partition(|unit| unit.kept.is_some());
    let taken: HashSet<_> = kept.iter().map(|unit| &unit.name).collect();
    let free = (0..).map(|number| format!("{number:05}")).filter(|name| !taken.contains(name));
    rest.into_iter().zip(free).for_each(|(unit, name)| unit.name = name);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line, and a capital one has failed.
    fn resumed(old: &str, new: &str, more: &[(&str, &str)]) -> (String, Vec<String>) {
        let mut found = Found {
            manifest: Manifest::default(),
            files: HashMap::new(),
            is_whole: old == old.to_lowercase(),
        };
        found.manifest.code = "commands=1,settings=1".into();
        for (number, line) in old.chars().enumerate() {
            let (name, failed) = (format!("{number:05}"), line.is_uppercase());
            let files = Vec::from_iter((!failed).then(|| format!("part-{name}.gz")));
            found.files.extend(files.iter().map(|name| (name.clone(), 0)));
            found.manifest.units.push(UnitRecord {
                name,
                identity: line.to_lowercase().collect(),
                failed,
                files,
                ..UnitRecord::default()
            });
        }
        let unit = |(number, line): (usize, char)| Unit {
            name: format!("{number:05}"),
            identity: line.into(),
            ..Unit::default()
        };
        let splits =
            new.chars().enumerate().map(|line| Split { unit: Some(unit(line).into()), ..Split::default() });
        let mut plan = Plan { splits: splits.collect(), ..Plan::default() };
        let usual = [(REDUCES.key(), "0"), (EACH_LINE.key(), "true"), (CODE.key(), "commands=1,settings=1")];
        let copies = keep(&mut plan, &found, &Properties::new([&usual, more].concat()).unwrap()).unwrap();
        let to_run = plan.splits.iter().flat_map(|split| &split.unit).filter(|unit| unit.kept.is_none());
        let work = copies
            .iter()
            .map(|(_, (old, new))| format!("{old}>{new}"))
            .chain(to_run.map(|unit| unit.name.clone()));
        (plan.resumption.note.clone(), work.collect())
    }

    #[test]
    fn only_failed_and_new_lines_run_and_a_moved_one_is_copied() {
        let (note, work) = resumed("aBcd", "abxcc", &[]);
        assert_eq!(
            note,
            "keeping the results of 2 lines; running 1 that failed, 2 new; removing those of 1 line no longer in the input"
        );
        assert_eq!(work, ["part-00002.gz>part-00003.gz", "00001", "00002", "00004"]);
        assert_eq!(resumed("aba", "aba", &[]), ("the output is up to date, so nothing runs".into(), vec![]));
    }

    #[test]
    fn parts_with_no_set_names_stay_and_new_ones_fill_the_gaps() {
        assert_eq!(resumed("abc", "xyca", &[(EACH_LINE.key(), "false")]).1, ["00001", "00003"]);
    }

    #[test]
    fn changed_code_runs_all_unless_it_is_waived_and_changed_settings_always_do() {
        let runs = |code, resume| resumed("aB", "ab", &[(CODE.key(), code), (RESUME.key(), resume)]).1.len();
        let codes = ["commands=2,settings=1", "commands=1,settings=2"];
        assert_eq!(codes.map(|code| [runs(code, "true"), runs(code, "anyway")]), [[2, 1], [2, 2]]);
    }
}
