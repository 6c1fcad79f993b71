use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mr_core::properties::ENV_WHITELIST;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Process, Ran, words};

pub const TOKEN: &str = "the token of a test cluster";
/// Every process of a test inherits this variable, which is how strays are found.
const MARK: &str = "MR_TEST_SANDBOX";

/// A home, a temporary folder and a current folder of a test's own.
pub struct Sandbox {
    root: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::Builder::new().prefix("mr-test-").tempdir().unwrap();
        for folder in ["home", "tmp", "cwd"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        Self { root }
    }

    /// A path outside the current folder.
    pub fn aside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.aside("cwd").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// The parts of a finished job's output, in name order.
    #[track_caller]
    pub fn parts(&self, output: &str) -> Vec<Vec<u8>> {
        let names = names_in(&self.path(output));
        assert_eq!(names[0], "_SUCCESS");
        let read = |(number, name): (usize, &String)| {
            assert_eq!(*name, format!("part-{number:05}"));
            fs::read(self.path(output).join(name)).unwrap()
        };
        names[1..].iter().enumerate().map(read).collect()
    }

    #[track_caller]
    pub fn output(&self, output: &str) -> String {
        String::from_utf8(self.parts(output).concat()).unwrap()
    }

    /// Every file below a folder, hidden ones too, with its text. An empty folder counts as a file with none.
    pub fn tree(&self, folder: &str) -> BTreeMap<String, String> {
        let mut tree = BTreeMap::new();
        for name in names_in(&self.path(folder)) {
            let path = format!("{folder}/{name}");
            match fs::read(self.path(&path)) {
                Ok(bytes) => drop(tree.insert(name, bytes.escape_ascii().to_string())),
                Err(_) if names_in(&self.path(&path)).is_empty() => drop(tree.insert(name, String::new())),
                Err(_) => tree.extend(
                    self.tree(&path).into_iter().map(|(below, text)| (format!("{name}/{below}"), text)),
                ),
            }
        }
        tree
    }

    /// What the current folder holds, hidden names too.
    pub fn entries(&self) -> Vec<String> {
        names_in(&self.aside("cwd"))
    }

    pub fn command(&self, program: &str, args: &str) -> Command {
        let mut command = Command::new(match program {
            "mr-client" => env!("CARGO_BIN_EXE_mr-client"),
            "mr-rm" => env!("CARGO_BIN_EXE_mr-rm"),
            "mr-nm" => env!("CARGO_BIN_EXE_mr-nm"),
            other => other,
        });
        if program == "mr-nm" {
            let whitelist = ENV_WHITELIST.definition.default;
            command.arg(format!("-D{}={whitelist},{MARK}", ENV_WHITELIST.key()));
        }
        command.args(words(args)).current_dir(self.aside("cwd")).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("LC_ALL", "C").env("MR_TOKEN", TOKEN);
        command.env("HOME", self.aside("home")).env("TMPDIR", self.aside("tmp")).env(MARK, self.root.path());
        command
    }

    pub fn spawn(&self, program: &str, args: &str) -> Process {
        Process::spawn(self.command(program, args))
    }

    #[track_caller]
    pub fn client(&self, args: &str) -> Ran {
        self.spawn("mr-client", args).finish()
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let mut command = self.command("bash", "-o pipefail -c");
        command.arg(script);
        Process::spawn(command).finish().ok().stdout
    }

    /// Starts one of the binaries from a shell, after `setup`. That may end in a program that runs the rest.
    pub fn spawn_after(&self, setup: &str, program: &str, args: &str) -> Process {
        let (inner, mut command) = (self.command(program, args), self.command("bash", "-c"));
        command.arg(format!("{setup} \"$0\" \"$@\"")).arg(inner.get_program()).args(inner.get_args());
        Process::spawn(command)
    }

    /// The id and variables of each live process that descends from this test.
    pub fn environments(&self) -> Vec<(u32, Vec<String>)> {
        let mark = format!("{MARK}={}", self.root.path().display());
        let read = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let environment = fs::read(entry.path().join("environ")).ok()?;
            let variables: Vec<_> =
                String::from_utf8_lossy(&environment).split('\0').map(String::from).collect();
            variables.contains(&mark).then_some((pid, variables))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(read).collect()
    }

    /// The id and name of each.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let name = |pid| Some(fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim().to_owned());
        self.environments().into_iter().filter_map(|(pid, _)| Some((pid, name(pid)?))).collect()
    }

    /// The process and the id of each running container.
    pub fn containers(&self) -> Vec<(u32, String)> {
        let processes = self.processes();
        let identify = |(pid, variables): (u32, Vec<String>)| {
            let id = variables.iter().find_map(|one| one.strip_prefix("MR_CONTAINER="))?;
            processes.contains(&(pid, "mr-am".into())).then(|| (pid, id.to_owned()))
        };
        self.environments().into_iter().filter_map(identify).collect()
    }

    /// Checks that nothing but daemons runs, and that the client left no temporary file.
    #[track_caller]
    pub fn assert_no_strays(&self) {
        let mut strays = self.processes();
        strays.retain(|(_, name)| name != "mr-rm" && name != "mr-nm");
        assert_eq!(strays, []);
        assert_eq!(names_in(&self.aside("tmp")), [""; 0]);
    }
}

/// A test that fails may leave stopped or orphaned processes.
impl Drop for Sandbox {
    fn drop(&mut self) {
        for pid in self.environments().into_iter().filter_map(|(pid, _)| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<String> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}
