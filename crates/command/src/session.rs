//! The jobs that a user's program runs, one after another, under one set of flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{process, thread};

use anyhow::{Result, anyhow};
use mr_core::counters::Counters;
use mr_core::job::{JobSpec, Program};
use mr_core::location::Location;
use mr_core::properties::OVERWRITE;
use mr_engine::Resolve;
use mr_os::process::{block_on, fail, on_plain_thread};
use mr_os::stop::Stop;
use mr_proto::decode_counters;
use mr_storage::store::uri;
use mr_submit::{JobFolder, Rm};

use crate::failure::Failure;
use crate::flags::JobFlags;
use crate::submit::submit;
use crate::target::catch_signals;

/// Dropping it removes the scratch data.
pub struct Session {
    flags: JobFlags,
    resolve: Resolve,
    warned: Vec<String>,
    scratch_root: OsString,
    /// Locked while a job runs. A signal then is the job's to answer, so the listener must not exit under it.
    scratch: Arc<Mutex<Option<Scratch>>>,
    stop: Stop,
}

/// One job of a session.
pub struct Step {
    pub program: Program,
    pub inputs: Vec<OsString>,
    pub output: Option<OsString>,
    /// Above those of the flags.
    pub settings: Vec<(String, String)>,
}

enum Scratch {
    Local { _folder: JobFolder },
    Store(Rm, PathBuf),
}

impl Session {
    pub fn of_one_job(flags: JobFlags, resolve: Resolve) -> Self {
        Self {
            flags,
            resolve,
            warned: Vec::new(),
            scratch_root: OsString::new(),
            scratch: Arc::default(),
            stop: Stop::default(),
        }
    }

    pub fn of_several_jobs(flags: JobFlags, resolve: Resolve) -> Result<Self, Failure> {
        if flags.detach {
            return Err(Failure::Usage(anyhow!(
                "--detach cannot work, since this program starts each of its jobs itself\n\
                 hint: put the command in the background, with nohup and &"
            )));
        }
        let rm = flags.target.cluster().map_err(Failure::Usage)?;
        // Only the last job would find this out.
        if let Some(output) =
            flags.output.as_deref().map(Location::parse).transpose().map_err(Failure::Usage)?
            && matches!(&output, Location::File(path) if path.exists())
        {
            let overwrite = flags.overwrite.then(|| (OVERWRITE.key(), "true".into()));
            let settings = flags.resume.settings().and_then(|resume| {
                flags.target.properties(None, overwrite.into_iter().chain(resume).collect())
            });
            mr_storage::check_output(&output, &settings.map_err(Failure::Usage)?)?;
        }
        let mut session = Self::of_one_job(flags, resolve);
        session.stop = catch_signals(rm.as_ref())?;
        let (root, scratch) = match rm {
            Some(rm) => {
                let folder = rm.temporary_folder();
                (uri(&folder).to_string().into(), Scratch::Store(rm, folder))
            }
            None => {
                let folder = JobFolder::in_temp_dir()?;
                (folder.path().join("scratch").into(), Scratch::Local { _folder: folder })
            }
        };
        (session.scratch_root, session.scratch) = (root, Arc::new(Mutex::new(Some(scratch))));
        session.answer_signals()?;
        Ok(session)
    }

    /// Signals no longer end the process, so without this nothing would stop the user's code between two jobs.
    fn answer_signals(&self) -> Result<()> {
        let (scratch, mut stop) = (self.scratch.clone(), self.stop.clone());
        let listen = async move {
            loop {
                let signal = stop.requested().await;
                stop = stop.later();
                if let Ok(mut scratch) = scratch.try_lock() {
                    remove(scratch.take());
                    fail(&anyhow!("stopped by {signal}"), 1);
                    process::exit(1);
                }
            }
        };
        thread::Builder::new().spawn(move || block_on::<()>(listen))?;
        Ok(())
    }

    pub fn flags(&self) -> &JobFlags {
        &self.flags
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        Path::new(&self.scratch_root).join(name.trim_start_matches('/'))
    }

    /// Runs a job as `submit` does. `prepare` checks it and sets its defaults.
    pub fn run(
        &mut self,
        step: &Step,
        prepare: impl Fn(&mut JobSpec) -> Result<()> + Sync,
    ) -> Result<Counters, Failure> {
        let _running = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        self.stop.check()?;
        let describe = |spec: &mut JobSpec| {
            let locate = |path: &OsString| Location::parse_with(path, &spec.properties);
            spec.inputs = step.inputs.iter().map(locate).collect::<Result<_>>()?;
            spec.output = step.output.as_ref().map(locate).transpose()?;
            step.settings.iter().try_for_each(|(key, value)| spec.properties.set(key, value))?;
            prepare(spec)
        };
        let mut work = async || {
            let mut job = self.flags.job(step.program.clone(), describe).await?;
            job.warnings.retain(|warning| !self.warned.contains(warning));
            self.warned.extend_from_slice(&job.warnings);
            let report = submit(&job, &self.flags, self.resolve).await?;
            Ok(decode_counters(&report.progress.unwrap_or_default().counters))
        };
        on_plain_thread(|| block_on(async { Ok(work().await) }))?
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        remove(self.scratch.lock().unwrap_or_else(PoisonError::into_inner).take());
    }
}

/// A failure is ignored, since the RM removes what is left in its store.
fn remove(scratch: Option<Scratch>) {
    let Some(Scratch::Store(rm, folder)) = scratch else { return };
    // The caller's thread may be an async one.
    let _ = thread::spawn(move || block_on(mr_submit::store::remove_temporary(&rm, folder))).join();
}
