//! The jobs that a user's program runs, one after another, under one set of flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::{process, thread};

use anyhow::{Context, Result, anyhow};
use mr_core::counters::Counters;
use mr_core::job::{JobSpec, Program};
use mr_core::location::Location;
use mr_core::properties::OVERWRITE;
use mr_engine::Resolve;
use mr_proto::decode_counters;
use mr_rpc::process::{block_on, fail};
use mr_rpc::signals::StopSignals;
use mr_storage::store::uri;

use crate::command::{Failure, submit};
use crate::flags::JobFlags;
use crate::job_folder::JobFolder;
use crate::target::Rm;
use crate::upload::{REMOVE_LIMIT, temporary_folder};

/// Dropping it removes the scratch data.
pub struct Session {
    flags: JobFlags,
    resolve: Resolve,
    warned: Vec<String>,
    scratch_root: OsString,
    shared: Arc<Shared>,
}

/// One job of a session.
pub struct Step {
    pub program: Program,
    pub inputs: Vec<OsString>,
    pub output: Option<OsString>,
    /// Above those of the flags.
    pub settings: Vec<(String, String)>,
}

#[derive(Default)]
struct Shared {
    /// Locked while a job runs, which then answers signals by itself.
    scratch: Mutex<Option<Scratch>>,
    is_stopped: AtomicBool,
}

enum Scratch {
    Local { _folder: JobFolder },
    Store(Rm, PathBuf),
}

impl Session {
    pub fn of_one_job(flags: JobFlags, resolve: Resolve) -> Self {
        Self { flags, resolve, warned: Vec::new(), scratch_root: OsString::new(), shared: Arc::default() }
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
            let settings = flags.target.properties(None, overwrite.into_iter().collect());
            mr_storage::check_output(&output, &settings.map_err(Failure::Usage)?)?;
        }
        let mut session = Self::of_one_job(flags, resolve);
        let (root, scratch) = match rm {
            Some(rm) => {
                let folder = temporary_folder();
                (uri(&folder).to_string().into(), Scratch::Store(rm, folder))
            }
            None => {
                let folder = JobFolder::in_temp_dir()?;
                (folder.path().join("scratch").into(), Scratch::Local { _folder: folder })
            }
        };
        (session.scratch_root, session.shared) =
            (root, Arc::new(Shared { scratch: Mutex::new(Some(scratch)), ..Shared::default() }));
        session.shared.clone().answer_signals()?;
        Ok(session)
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
        prepare: impl Fn(&mut JobSpec) -> Result<()>,
    ) -> Result<Counters, Failure> {
        let _running = self.shared.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        if self.shared.is_stopped.load(SeqCst) {
            return Err(anyhow!("stopped by a signal").into());
        }
        let describe = |spec: &mut JobSpec| {
            spec.inputs = step.inputs.iter().map(|path| Location::parse(path)).collect::<Result<_>>()?;
            spec.output = step.output.as_deref().map(Location::parse).transpose()?;
            step.settings.iter().try_for_each(|(key, value)| spec.properties.set(key, value))?;
            prepare(spec)
        };
        let work = async {
            let mut job = self.flags.job(step.program.clone(), describe).await?;
            job.warnings.retain(|warning| !self.warned.contains(warning));
            self.warned.extend_from_slice(&job.warnings);
            let report = submit(&job, &self.flags, self.resolve).await?;
            Ok(decode_counters(&report.progress.unwrap_or_default().counters))
        };
        block_on(async { Ok(work.await) })?
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        remove(self.shared.scratch.lock().unwrap_or_else(PoisonError::into_inner).take());
    }
}

impl Shared {
    /// A job's handlers stay once it has ended, so without this nothing would stop the code between jobs.
    fn answer_signals(self: Arc<Self>) -> Result<()> {
        let (tell_ready, ready) = mpsc::channel();
        let is_local = matches!(self.scratch.lock().as_deref(), Ok(Some(Scratch::Local { .. })));
        let listen = async move {
            let catch = if is_local { StopSignals::catch } else { StopSignals::catch_all_but_hang_up };
            let mut signals = catch()?;
            // Handed on, so that the first job hears a signal that comes while it is being prepared.
            drop(catch()?);
            tell_ready.send(())?;
            loop {
                let signal = signals.next().await;
                self.is_stopped.store(true, SeqCst);
                if let Ok(mut scratch) = self.scratch.try_lock() {
                    remove(scratch.take());
                    fail(&anyhow!("stopped by {signal}"), 1);
                    process::exit(1);
                }
            }
        };
        thread::Builder::new().spawn(move || block_on::<()>(listen))?;
        ready.recv().context("cannot catch signals")
    }
}

/// A failure is ignored, since the RM removes what is left in its store.
fn remove(scratch: Option<Scratch>) {
    let Some(Scratch::Store(rm, folder)) = scratch else { return };
    let removal = async move {
        let store = crate::store::open(Some(&rm)).await?;
        tokio::task::spawn_blocking(move || store.remove(&folder)).await?
    };
    // The caller's thread may be an async one.
    let _ = thread::spawn(|| block_on(async { tokio::time::timeout(REMOVE_LIMIT, removal).await? })).join();
}
