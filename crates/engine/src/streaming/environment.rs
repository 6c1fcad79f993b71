//! The folder and the variables that a task's commands start with.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context as _, Result};
use mr_core::container_env::TOKEN_VARIABLE;
use mr_core::layout::SIDE_FILES_VARIABLES;
use mr_core::location::Location;
use mr_core::properties::kinds::Framework;
use mr_core::properties::{self, FRAMEWORK, USE_SHELL, VARIABLE_LIMIT};
use mr_core::task::Split;
use rustix::fs::{Access, access};

use super::{CommandLine, is_below};
use crate::Context;
use crate::child::link_shipped_files;
use crate::variables::{self, value_in};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// Of the properties whose defaults a command sees too, as it would in Hadoop.
const HADOOP_PREFIXES: [&str; 3] = ["mapreduce.", "dfs.", "fs."];

/// What the commands of one attempt share.
pub(super) struct Environment<'a> {
    pub context: &'a Context<'a>,
    pub split: Option<&'a Split>,
    pub work_dir: PathBuf,
    has_work_dir: Cell<bool>,
}

impl<'a> Environment<'a> {
    pub fn new(context: &'a Context<'a>, split: Option<&'a Split>) -> Self {
        let work_dir = context.task.scratch_dir.join("work");
        let work_dir = std::path::absolute(&work_dir).unwrap_or(work_dir);
        Self { context, split, work_dir, has_work_dir: Cell::new(false) }
    }

    pub fn prepare_folder(&self, line: CommandLine) -> Result<()> {
        let failed = || format!("cannot make the folder {}", self.work_dir.display());
        if !self.has_work_dir.replace(true) {
            self.link_files().with_context(failed)?;
        }
        if !line.uses_shell && self.context.settings.get(&FRAMEWORK) == Framework::Local {
            self.copy_callers_files(line).with_context(failed)?;
        }
        Ok(())
    }

    /// Where a program's bare name is looked up. Hadoop tries the task's `PATH` whatever the job sets.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let own = env::var_os("PATH").unwrap_or_default();
        let given = self.command("".as_ref()).ok().and_then(|command| value_in(&command, "PATH"));
        let given = given.as_ref().unwrap_or(&own);
        let uses_shell = self.context.settings.get(&USE_SHELL);
        let paths: &[&OsStr] = if uses_shell { &[given] } else { &[".".as_ref(), &own, given] };
        let mut folders = Vec::new();
        for folder in paths.iter().flat_map(env::split_paths) {
            let folder: PathBuf = self.work_dir.join(folder).components().collect();
            if !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders
    }

    /// The first file of that name that can be run, or else the first that cannot.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        let folders = if name.contains('/') { vec![self.work_dir.clone()] } else { self.search_path() };
        let files = || folders.iter().map(|folder| folder.join(name)).filter(|path| path.is_file());
        files().find(|path| is_executable(path)).or_else(|| files().next())
    }

    pub fn command(&self, program: &Path) -> Result<Command> {
        let task = self.context.task;
        let mut command = Command::new(program);
        command.current_dir(&self.work_dir).env("PWD", &self.work_dir).env("TMPDIR", env::temp_dir());
        let limit = usize::try_from(task.spec.properties.get(&VARIABLE_LIMIT)).unwrap_or(usize::MAX);
        for (key, value) in self.settings() {
            let old_keys = properties::definition(key).map_or(&[][..], |row| row.old_keys);
            let value = truncate(value.as_ref(), limit);
            command.envs(old_keys.iter().chain([&key]).map(|key| (variable_name(key), value)));
        }
        for (names, value) in self.task_variables() {
            command.envs(names.map(|name| (name, truncate(&value, limit))));
        }
        command.envs(SIDE_FILES_VARIABLES.map(|name| (name, self.context.side_files())));
        for (name, value) in variables::set_by_properties(&task.spec.properties, task.attempt.task.kind) {
            let value = variables::expand(&value, |name| value_in(&command, name));
            command.env(name, value);
        }
        command.envs(task.spec.env.iter().map(|(name, value)| (name, value)));
        if task.files_dir.exists() && task.spec.properties.get(&USE_SHELL) {
            let rest = value_in(&command, "PATH").unwrap_or_default();
            let folders = [std::path::absolute(task.files_dir)?].into_iter().chain(env::split_paths(&rest));
            command.env("PATH", env::join_paths(folders).context("cannot put the shipped files on PATH")?);
        }
        if task.files_dir.exists() {
            // As in Hadoop, a shipped program finds the libraries that are shipped with it.
            let rest = value_in(&command, LIBRARY_PATH).filter(|rest| !rest.is_empty());
            let folders =
                rest.iter().flat_map(env::split_paths).chain([std::path::absolute(task.files_dir)?]);
            if let Ok(path) = env::join_paths(folders) {
                command.env(LIBRARY_PATH, path);
            }
        }
        super::hadoop_commands::provide(&mut command, task)?;
        command.env_remove(TOKEN_VARIABLE);
        Ok(command)
    }

    fn link_files(&self) -> io::Result<()> {
        fs::create_dir_all(&self.work_dir)?;
        fs::create_dir_all(self.context.side_files())?;
        link_shipped_files(self.context.task.files_dir, &self.work_dir)
    }

    /// Hadoop's local runner starts commands in the caller's folder, so they need ship nothing. They get
    /// copies, since a command may write to a file that it names.
    fn copy_callers_files(&self, line: CommandLine) -> io::Result<()> {
        let is_installed = |name: &str| {
            let mut folders = self.search_path().into_iter().filter(|folder| *folder != self.work_dir);
            !name.contains('/') && folders.any(|folder| folder.join(name).is_file())
        };
        for name in line.file_names().into_iter().filter(|name| is_below(name) && Path::new(name).is_file()) {
            let copy = self.work_dir.join(name);
            let mut own_part = copy.ancestors().take_while(|path| *path != self.work_dir);
            if !own_part.any(Path::is_symlink) && !copy.exists() && !is_installed(name) {
                copy.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::copy(name, copy)?;
            }
        }
        Ok(())
    }

    /// The defaults, and then what was set.
    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_hadoops = |key: &str| HADOOP_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        let defaults =
            properties::definitions().filter(move |row| is_hadoops(row.key) && !row.default.is_empty());
        let all = defaults.map(|row| (row.key, row.default)).chain(self.context.settings.iter());
        all.filter(|(key, _)| !properties::is_s3_credential(key))
    }

    /// Each under its current and its old name.
    fn task_variables(&self) -> Vec<([&'static str; 2], OsString)> {
        let task = self.context.task;
        let text = |value: &dyn ToString| OsString::from(value.to_string());
        let mut variables = vec![
            (["mapreduce_job_id", "mapred_job_id"], text(&task.job)),
            (["mapreduce_job_name", "mapred_job_name"], text(&task.spec.name())),
            (["mapreduce_job_maps", "mapred_map_tasks"], text(&task.maps)),
            (["mapreduce_job_reduces", "mapred_reduce_tasks"], text(&task.spec.reduces())),
            (["mapreduce_task_id", "mapred_tip_id"], text(&task.attempt.task.name(task.job))),
            (["mapreduce_task_attempt_id", "mapred_task_id"], text(&task.attempt.name(task.job))),
            (["mapreduce_task_partition", "mapred_task_partition"], text(&task.attempt.task.index)),
            (["mapreduce_task_ismap", "mapred_task_is_map"], text(&self.split.is_some())),
        ];
        let inputs = task.spec.input_list();
        let output = task.spec.named_output().map(Location::to_bytes);
        for (names, uris) in [
            (["mapreduce_input_fileinputformat_inputdir", "mapred_input_dir"], inputs),
            (["mapreduce_output_fileoutputformat_outputdir", "mapred_output_dir"], output),
        ] {
            variables.extend(uris.map(|uris| (names, OsString::from_vec(uris))));
        }
        if let Some(split @ Split { start, len, .. }) = self.split
            && let Some(file) = task.spec.input_file(split)
        {
            variables.extend([
                (["mapreduce_map_input_file", "map_input_file"], OsString::from_vec(file.to_bytes())),
                (["mapreduce_map_input_start", "map_input_start"], text(start)),
                (["mapreduce_map_input_length", "map_input_length"], text(len)),
            ]);
        }
        variables
    }
}

pub(super) fn is_executable(path: &Path) -> bool {
    access(path, Access::EXEC_OK).is_ok()
}

fn truncate(value: &OsStr, chars: usize) -> &OsStr {
    let start = value.to_str().and_then(|text| Some(&text[..text.char_indices().nth(chars)?.0]));
    start.map_or(value, OsStr::new)
}

fn variable_name(key: &str) -> String {
    key.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
