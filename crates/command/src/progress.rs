//! A running job on stderr: a bar on a terminal, plain lines elsewhere.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mr_core::text::{count, one_line};
use mr_os::output::say;
use mr_proto::{JobReport, Mode, TaskCounts};
use mr_submit::{Observer, Rm};

use crate::summary;

/// The least time between two plain lines of progress.
const LINE_INTERVAL: Duration = Duration::from_secs(1);
/// A shorter wait for resources is not worth a line.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);
/// The least time between two lines about waiting, whose numbers may change with every report.
const WAIT_INTERVAL: Duration = Duration::from_secs(5);
const BAR_STEPS: f32 = 1000.0;

/// Decides what is worth a line. Times count from the start of the command.
#[derive(Default)]
pub struct ProgressLines {
    report: JobReport,
    told_url: bool,
    told_mode: bool,
    told_resume: bool,
    told_warnings: HashSet<String>,
    waiting_since: Option<Duration>,
    told_wait: Option<(String, Duration)>,
    told_progress: (String, Duration),
}

impl ProgressLines {
    pub fn update(&mut self, report: &JobReport, now: Duration) {
        self.waiting_since = (!report.waiting_for.is_empty()).then(|| self.waiting_since.unwrap_or(now));
        self.report = report.clone();
    }

    pub fn new_warnings(&mut self) -> Vec<String> {
        let warnings = self.report.progress.iter().flat_map(|progress| &progress.warnings);
        let new = warnings.filter(|warning| self.told_warnings.insert((*warning).clone()));
        new.cloned().collect()
    }

    fn new_url(&mut self, rm: &Rm) -> Option<String> {
        let is_news = !self.report.url.is_empty() && !std::mem::replace(&mut self.told_url, true);
        is_news.then(|| summary::where_to_follow(&self.report, rm))
    }

    fn new_resume_note(&mut self) -> Option<String> {
        let note = &self.report.progress.as_ref()?.resume_note;
        (!note.is_empty() && !std::mem::replace(&mut self.told_resume, true))
            .then(|| format!("resume: {note}"))
    }

    fn new_mode(&mut self) -> Option<String> {
        let progress = self.report.progress.as_ref().filter(|_| !self.told_mode)?;
        // A job that ended before it had tasks never ran in any mode.
        let tasks = |counts: Option<TaskCounts>| u64::from(counts.unwrap_or_default().total);
        let (maps, reduces) = (tasks(progress.maps), tasks(progress.reduces));
        if progress.mode() == Mode::Undecided || maps + reduces == 0 {
            return None;
        }
        self.told_mode = true;
        let (maps, reduces) = (count(maps, "map"), count(reduces, "reduce"));
        Some(format!("{}: {maps} and {reduces}, mode {}", self.report.id, summary::mode(progress)?))
    }

    pub fn new_wait(&mut self, now: Duration) -> Option<String> {
        let reason = &self.report.waiting_for;
        let is_news =
            self.told_wait.as_ref().is_none_or(|(told, at)| told != reason && now >= *at + WAIT_INTERVAL);
        (is_news && now >= self.waiting_since? + NOTABLE_WAIT).then(|| {
            self.told_wait = Some((reason.clone(), now));
            format!("{} is waiting for {reason}", self.report.id)
        })
    }

    fn new_progress(&mut self, now: Duration) -> Option<String> {
        let (_, line) = self.progress()?;
        let (told, at) = &self.told_progress;
        (line != *told && now >= *at + LINE_INTERVAL).then(|| {
            self.told_progress = (line.clone(), now);
            line
        })
    }

    /// The share done, and the same in words.
    fn progress(&self) -> Option<(f32, String)> {
        let progress = self.report.progress.as_ref()?;
        let phases = [("map", progress.maps), ("reduce", progress.reduces)].into_iter();
        let phases = phases.filter_map(|(name, tasks)| Some((name, tasks.filter(|tasks| tasks.total > 0)?)));
        let (shares, words): (Vec<f32>, Vec<String>) = phases
            .map(|(name, tasks)| {
                let words = format!("{name} {}% ({}/{})", tasks.percent(), tasks.completed, tasks.total);
                (tasks.progress, words)
            })
            .unzip();
        (!words.is_empty()).then(|| (shares.iter().sum::<f32>() / shares.len() as f32, words.join("  ")))
    }
}

/// The observer of `submit` and `wait`. Dropping it clears the bar.
pub struct Console {
    quiet: bool,
    rm: Option<Rm>,
    has_terminal: bool,
    started: Instant,
    lines: RefCell<ProgressLines>,
    /// Made at the first tick, so that a quick job draws none.
    bar: OnceCell<ProgressBar>,
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        Self {
            quiet,
            // The bar stays hidden where `TERM` is unset or dumb.
            has_terminal: io::stderr().is_terminal()
                && std::env::var("TERM").is_ok_and(|term| term != "dumb"),
            started: Instant::now(),
            lines: RefCell::default(),
            bar: OnceCell::new(),
            rm: None,
        }
    }

    /// For a job that runs there.
    pub(crate) fn at(self, rm: Option<&Rm>) -> Self {
        Self { rm: rm.cloned(), ..self }
    }
}

fn new_bar() -> ProgressBar {
    // The numbers come first, and the bar gets whatever room is left.
    let style =
        ProgressStyle::with_template("{msg} {elapsed:>3} [{wide_bar}]").expect("the template is valid");
    ProgressBar::new(BAR_STEPS as u64)
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}

impl Observer for Console {
    fn report(&self, report: &JobReport) {
        let mut lines = self.lines.borrow_mut();
        lines.update(report, self.started.elapsed());
        let news =
            [self.rm.as_ref().and_then(|rm| lines.new_url(rm)), lines.new_resume_note(), lines.new_mode()]
                .into_iter()
                .flatten()
                .filter(|_| !self.quiet);
        let warnings = lines.new_warnings().into_iter().map(|warning| format!("warning: {warning}"));
        news.chain(warnings).for_each(|line| self.notice(&line));
    }

    fn notice(&self, text: &str) {
        match self.bar.get() {
            Some(bar) => bar.suspend(|| say(text)),
            None => say(text),
        }
    }

    fn remark(&self, text: &str) {
        if !self.quiet {
            self.notice(text);
        }
    }

    fn tick(&self) {
        if self.quiet {
            return;
        }
        let (mut lines, now) = (self.lines.borrow_mut(), self.started.elapsed());
        if let Some(line) = lines.new_wait(now) {
            self.notice(&line);
        }
        if self.has_terminal {
            let (share, words) = lines.progress().unwrap_or_else(|| (0.0, one_line(&lines.report.id)));
            let bar = self.bar.get_or_init(new_bar);
            bar.set_position((share * BAR_STEPS) as u64);
            bar.set_message(words);
        } else if let Some(line) = lines.new_progress(now) {
            say(&line);
        }
    }
}

/// For a file system that keeps this process waiting.
pub fn warn_of_delays() {
    mr_storage::report_delays_to(|cause| say(&format!("warning: {cause}")));
}

#[cfg(test)]
mod tests {
    use mr_proto::Progress;

    use super::*;

    fn report(completed: u32, waiting_for: &str) -> JobReport {
        let progress = Progress {
            mode: Mode::Uber.into(),
            mode_reason: "it is small".into(),
            maps: Some(TaskCounts {
                total: 3,
                completed,
                progress: completed as f32 / 3.0,
                ..Default::default()
            }),
            warnings: vec!["odd".into()],
            ..Default::default()
        };
        JobReport {
            id: "j".into(),
            waiting_for: waiting_for.into(),
            progress: Some(progress),
            ..Default::default()
        }
    }

    #[test]
    fn the_mode_and_each_warning_are_told_once() {
        let mut lines = ProgressLines::default();
        assert_eq!(lines.new_mode(), None);
        lines.update(&report(0, ""), Duration::ZERO);
        assert_eq!(lines.new_mode().unwrap(), "j: 3 maps and 0 reduces, mode uber (it is small)");
        assert_eq!(lines.new_warnings(), ["odd"]);
        lines.update(&report(1, ""), Duration::ZERO);
        assert_eq!((lines.new_mode(), lines.new_warnings()), (None, vec![]));
    }

    #[test]
    fn progress_is_told_on_change_and_at_most_once_a_second() {
        let mut lines = ProgressLines::default();
        let told = [(500, 0), (1000, 1), (1500, 2), (2000, 2), (9000, 2)].map(|(ms, completed)| {
            lines.update(&report(completed, ""), Duration::from_millis(ms));
            lines.new_progress(Duration::from_millis(ms)).unwrap_or_default()
        });
        assert_eq!(told, ["", "map 33% (1/3)", "", "map 66% (2/3)", ""]);
    }

    #[test]
    fn only_a_lasting_wait_is_told() {
        let mut lines = ProgressLines::default();
        let steps = [(0, "a"), (900, ""), (1000, "a"), (2000, "a"), (3000, "b"), (7000, "b"), (99_000, "b")];
        let told = steps.map(|(ms, reason)| {
            lines.update(&report(0, reason), Duration::from_millis(ms));
            lines.new_wait(Duration::from_millis(ms)).unwrap_or_default()
        });
        assert_eq!(told, ["", "", "", "j is waiting for a", "", "j is waiting for b", ""]);
    }

    /// Forty columns, and all that was written to them.
    #[derive(Clone, Debug, Default)]
    struct Narrow(std::sync::Arc<std::sync::Mutex<String>>);

    impl indicatif::TermLike for Narrow {
        fn width(&self) -> u16 {
            40
        }
        fn move_cursor_up(&self, _: usize) -> io::Result<()> {
            Ok(())
        }
        fn move_cursor_down(&self, _: usize) -> io::Result<()> {
            Ok(())
        }
        fn move_cursor_right(&self, _: usize) -> io::Result<()> {
            Ok(())
        }
        fn move_cursor_left(&self, _: usize) -> io::Result<()> {
            Ok(())
        }
        fn write_line(&self, text: &str) -> io::Result<()> {
            self.write_str(text)
        }
        fn write_str(&self, text: &str) -> io::Result<()> {
            self.0.lock().unwrap().push_str(text);
            Ok(())
        }
        fn clear_line(&self) -> io::Result<()> {
            Ok(())
        }
        fn flush(&self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_narrow_terminal_keeps_the_numbers() {
        let (bar, terminal, words) = (new_bar(), Narrow::default(), "map 33% (10/30)  reduce 0% (0/1)");
        bar.set_draw_target(indicatif::ProgressDrawTarget::term_like(Box::new(terminal.clone())));
        bar.set_message(words);
        let shown = terminal.0.lock().unwrap().clone();
        assert!(shown.starts_with(words) && shown.trim_end().len() <= 40, "{shown:?}");
    }
}
