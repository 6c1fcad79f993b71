//! The flags of `submit`, and the job that they describe.

mod formats;
mod program;
mod resume;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use mr_core::client_view::ClientView;
use mr_core::job::{JobSpec, Program};
use mr_core::location::Location;
use mr_core::properties::{
    AUTO_REDUCES, FRAMEWORK, JOB_NAME, JOB_USER, OVERWRITE, PRIORITY, QUEUE, REDUCES, RM_ADDRESS, SPLIT_SIZE,
    UBER, UMASK,
};
use mr_os::modes;
use mr_rpc::flags::key_and_value;
use mr_submit::files::{self, Files};
use mr_submit::{Fetched, Job};

use crate::failure::Failure;
use crate::target::{RmFlags, catch_signals, flag_settings, rm_from_environment};
pub use program::{ProgramFlags, take_program, take_program_flags};

/// For the help of `submit` and of `hadoop jar`.
pub const NUMERIC_ORDER_HELP: &str =
    "Keys sort as text, so 10 comes before 9. To sort them as numbers (-nr is largest first), add:
  -D mapreduce.partition.keycomparator.options=-n";

/// What any job takes, whatever its program.
#[derive(clap::Args, Debug, Default)]
#[command(about = None, long_about = None, next_help_heading = "Job")]
pub struct JobFlags {
    /// Files, folders or globs to read
    #[arg(short, long, value_name = "PATH", num_args = 1..)]
    pub input: Vec<OsString>,
    /// The folder to write, which must not exist
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<OsString>,
    /// Replace an earlier job's output, once this job has succeeded
    #[arg(long)]
    pub overwrite: bool,
    /// Copy local inputs to the cluster's store and fetch a local output, whatever their size. Up to
    /// 1 GB, this happens by itself for paths that the nodes do not share
    #[arg(long)]
    pub upload: bool,
    /// Number of reduce tasks; 0 is map-only, and auto goes by the size of the input [default: 1]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    reducers: Option<String>,
    /// The size of a map's share of a file, such as 64M
    #[arg(long, value_name = "BYTES")]
    split_size: Option<String>,
    /// Ship a file or folder, also from cluster:/// or s3://, to every task's working folder (repeats)
    #[arg(long, value_name = "PATH[#NAME]")]
    pub file: Vec<PathBuf>,
    /// Ship a zip or tar archive, unpacked in a folder of its name (repeats)
    #[arg(long, value_name = "PATH[#NAME]")]
    pub archive: Vec<PathBuf>,
    /// Set a variable for every command (repeats)
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub env: Vec<(String, String)>,
    /// On a cluster, run a small job inside its AM
    #[arg(long)]
    uber: bool,
    /// The name that `list` shows
    #[arg(long)]
    name: Option<String>,
    /// The queue to wait in
    #[arg(long)]
    queue: Option<String>,
    /// Within the queue, a job with a higher number gets room first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<String>,
    /// Print the job's id and return, leaving it to run on the cluster
    #[arg(long)]
    pub(crate) detach: bool,
    #[command(flatten)]
    pub(crate) show: ShowFlags,
    #[command(flatten)]
    pub formats: formats::FormatFlags,
    #[command(flatten)]
    pub(crate) resume: resume::ResumeFlags,
    #[command(flatten)]
    pub target: RmFlags,
}

/// How a job that is waited for is shown.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct ShowFlags {
    /// Print the result as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    /// No progress or summary: only warnings and errors
    #[arg(short, long)]
    pub(crate) quiet: bool,
}

impl JobFlags {
    /// `prepare` checks the program's own arguments and sets its defaults.
    pub async fn job(
        &self,
        program: Program,
        prepare: impl Fn(&mut JobSpec) -> Result<()>,
    ) -> Result<Job, Failure> {
        let mut job = self.prepared(program, prepare).map_err(Failure::Usage)?;
        let mut shipments =
            files::parse(&self.file, &self.archive, &job.spec.properties).map_err(Failure::Usage)?;
        if shipments.iter().any(|shipment| shipment.remote.is_some()) {
            let stop = catch_signals(job.rm.as_ref())?;
            job.fetched =
                Fetched::localize(&mut shipments, job.rm.as_ref(), &job.spec.properties, &stop).await?;
        }
        job.files = files::collect(&shipments).map_err(Failure::Usage)?;
        mr_submit::record_code(&mut job)?;
        Ok(job)
    }

    fn prepared(&self, program: Program, prepare: impl Fn(&mut JobSpec) -> Result<()>) -> Result<Job> {
        let mut job = self.describe(program, rm_from_environment().as_deref())?;
        let as_typed = job.spec.clone();
        prepare(&mut job.spec).map_err(|error| match self.misplaced_argument(as_typed, prepare) {
            Some(word) => anyhow!(
                "{error:#}\nhint: -i takes every word up to the next flag, {word:?} too; put the built-in's arguments before -i"
            ),
            None => error,
        })?;
        let JobSpec { inputs, output, properties, .. } = &mut job.spec;
        // Its tasks may run as another user.
        if inputs.iter().chain(&*output).any(Location::is_on_hdfs)
            || Location::default_hdfs(properties).is_some()
        {
            properties.set(JOB_USER.key(), mr_storage::hdfs_user(properties))?;
        }
        mr_core::resume::check(&job.spec.properties)?;
        if mr_core::resume::resumes(&job.spec.properties) {
            // Planning settles which output is replaced.
            job.spec.properties.set(OVERWRITE.key(), "false")?;
        }
        Ok(job)
    }

    /// The last input, if the job would be right with that as an argument of its built-in.
    fn misplaced_argument(
        &self,
        mut spec: JobSpec,
        prepare: impl Fn(&mut JobSpec) -> Result<()>,
    ) -> Option<&str> {
        let Program::Native { args, .. } = &mut spec.program else { return None };
        let word = self.input.last()?.to_str()?;
        args.push(word.into());
        spec.inputs.pop();
        prepare(&mut spec).ok().map(|()| word)
    }

    /// All but the shipped files.
    fn describe(&self, program: Program, rm_variable: Option<&str>) -> Result<Job> {
        let is_auto = self.reducers.as_ref().map(|typed| typed.trim().eq_ignore_ascii_case("auto"));
        let reducers = if is_auto == Some(true) { &Some("1".into()) } else { &self.reducers };
        let mut settings = flag_settings(&[
            ("-r/--reducers", REDUCES.key(), reducers),
            ("-r/--reducers", AUTO_REDUCES.key(), &is_auto.filter(|is| *is).map(|is| is.to_string())),
            ("--split-size", SPLIT_SIZE.key(), &self.split_size),
            ("--uber", UBER.key(), &self.uber.then(|| "true".into())),
            ("--overwrite", OVERWRITE.key(), &self.overwrite.then(|| "true".into())),
            ("--name", JOB_NAME.key(), &self.name),
            ("--queue", QUEUE.key(), &self.queue),
            ("--priority", PRIORITY.key(), &self.priority),
        ])?;
        settings.extend(self.formats.settings()?.into_iter().chain(self.resume.settings()?));
        let (mut properties, mut warnings) = (self.target.properties(rm_variable, settings)?, Vec::new());
        properties.check_all_obeyed()?;
        let rm = self.target.rm_of_jobs(&properties, rm_variable)?;
        if rm.is_some() {
            // A site file's `022` does not open what the user's own umask closes.
            properties.set(UMASK.key(), format!("{:03o}", properties.get(&UMASK) | modes::umask()))?;
        }
        ensure!(
            rm.is_some() || !self.detach,
            "--detach needs a cluster: a local job runs inside this process, and would end with it\n\
             hint: pass --rm HOST:PORT, or put this command in the background with &"
        );
        if rm.is_none() && self.target.rm.is_some() {
            warnings.push(format!("--rm has no effect, since {} is set to local", FRAMEWORK.key()));
        } else if rm.is_none() && rm_variable.is_none() && properties.is_set(&RM_ADDRESS) {
            warnings.push(format!(
                "{} has no effect, since the job runs locally; to use that RM, set {} to yarn",
                RM_ADDRESS.key(),
                FRAMEWORK.key()
            ));
        }
        for (flag, is_given) in [("--uber", self.uber), ("--upload", self.upload)] {
            if rm.is_none() && is_given {
                warnings
                    .push(format!("{flag} has no effect, since the job runs locally; --rm names a cluster"));
            }
        }
        let spec = JobSpec {
            program,
            inputs: self
                .input
                .iter()
                .map(|path| Location::parse_with(path, &properties))
                .collect::<Result<_>>()?,
            output: self.output.as_deref().map(|path| Location::parse_with(path, &properties)).transpose()?,
            env: self.env.clone(),
            properties,
            client: ClientView::default(),
        };
        ensure!(
            rm.is_some() || self.target.rm.is_none() || !mr_storage::store::is_used_by(&spec),
            "--rm names a cluster, but {} is set to local, so the job would use your own store and not that one\n\
             hint: leave out one of the two",
            FRAMEWORK.key()
        );
        let command_line = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        Ok(Job {
            id: None,
            command_line,
            spec,
            files: Files::new(),
            fetched: Fetched::default(),
            rm,
            upload: self.upload,
            warnings,
        })
    }
}

#[cfg(test)]
mod tests;
