//! The contract of `FileSystem`, which every implementation must keep.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mr_core::diagnostic::DiagnosticKind;
use mr_core::ids::{ContainerId, JobId, TaskId};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_os::stop::Stop;
use mr_storage::store::Root;
use mr_storage::{Commit, Entry, FileSystem, Kind, Staging, Writer, copy, glob, make_folder, mount, walk};

use crate::harness::{Cluster, Hdfs, Sandbox, TOKEN};

/// A folder that does not exist yet.
struct Subject(Arc<dyn FileSystem>, PathBuf);

const ODD_NAMES: [&str; 6] = ["a b+c", "100%25", "[x]", "é&<q>?#", "InternalError", "line\nbreak"];

impl Subject {
    fn path(&self, name: &str) -> PathBuf {
        self.1.join(name)
    }

    fn entry(&self, name: &str) -> Option<Entry> {
        self.0.stat(&self.path(name)).unwrap()
    }

    fn start(&self, name: &str, kind: Kind, replace: bool) -> Result<Box<dyn Writer>, DiagnosticKind> {
        self.0
            .clone()
            .create(&self.path(name), kind, 0o777, replace)
            .map_err(|error| DiagnosticKind::of(&error))
    }

    fn put(&self, name: &str, content: &str, replace: bool) -> Result<(), DiagnosticKind> {
        let mut writer = self.start(name, Kind::File, replace)?;
        writer
            .append(content.as_bytes())
            .and_then(|()| writer.finish())
            .map_err(|error| DiagnosticKind::of(&error))
    }

    fn read(&self, name: &str, offset: u64) -> String {
        let (file, mut text) = (self.entry(name).unwrap(), String::new());
        self.0.read(&file, offset..offset + 1).unwrap().read_to_string(&mut text).unwrap();
        text
    }

    fn names(&self, entries: Vec<Entry>) -> Vec<String> {
        entries
            .iter()
            .map(|entry| entry.path.strip_prefix(&self.1).unwrap().to_str().unwrap().into())
            .collect()
    }

    fn tree(&self, name: &str) -> Vec<String> {
        // SeaweedFS goes on listing a folder for a while after its last key has gone.
        let exists = |entry: &Entry| entry.kind == Kind::File || self.0.stat(&entry.path).unwrap().is_some();
        self.names(walk(&*self.0, self.entry(name).unwrap(), exists).unwrap())
    }

    fn keeps_the_contract(&self) {
        self.files_read_back_and_are_replaced_only_on_request();
        self.a_tree_appears_whole_or_not_at_all();
        self.any_name_is_listed_matched_and_removed();
        self.renames_and_removals_spare_the_rest();
    }

    fn files_read_back_and_are_replaced_only_on_request(&self) {
        assert_eq!(self.entry("new/file"), None);
        self.put("new/file", "pear", false).unwrap();
        let first = self.entry("new/file").unwrap();
        assert_eq!((first.kind, first.len, self.entry("new").unwrap().kind), (Kind::File, 4, Kind::Folder));
        assert_eq!([0, 1, 4].map(|offset| self.read("new/file", offset)), ["pear", "ear", ""]);
        assert_eq!(self.entry("new/file/below"), None);
        assert_eq!(self.put("new/file", "fig", false), Err(DiagnosticKind::AlreadyExists));
        assert_eq!(self.put("new", "fig", true), Err(DiagnosticKind::AlreadyExists));
        assert!(self.put("new/file/below", "fig", false).is_err());
        self.put("new/file", "", true).unwrap();
        assert_eq!(self.read("new/file", 0), "");
        self.put("new/large", &"0123456789".repeat(100_000), false).unwrap();
        assert!(self.read("new/large", 5) == "0123456789".repeat(100_000)[5..]);
    }

    fn a_tree_appears_whole_or_not_at_all(&self) {
        let write = |name, file: &str, replace| {
            let mut writer = self.start(name, Kind::Folder, replace).unwrap();
            writer.add(file.as_ref(), Kind::File, 0o666).and_then(|()| writer.append(b"x")).map(|()| writer)
        };
        write("trees/kept", "a/b", false).unwrap().finish().unwrap();
        for name in ["trees/kept", "trees/new/deep"] {
            drop(write(name, "c", true).unwrap());
            for escape in ["../out", "/out"] {
                assert!(write(name, escape, true).and_then(|writer| writer.finish()).is_err(), "{escape}");
            }
        }
        assert_eq!(self.tree("trees"), ["trees", "trees/kept", "trees/kept/a", "trees/kept/a/b"]);
        write("trees/kept", "c", true).unwrap().finish().unwrap();
        let entries = walk(&*self.0, self.entry("trees/kept").unwrap(), |_| true).unwrap();
        copy(&*self.0, &entries, &self.0, &self.path("trees/copy"), false, &Stop::default()).unwrap();
        assert_eq!(
            self.names(glob(&*self.0, &self.path("trees/*/c"), "").unwrap()),
            ["trees/copy/c", "trees/kept/c"]
        );
        assert_eq!(self.entry("trees/kept/a/b"), None);
    }

    fn any_name_is_listed_matched_and_removed(&self) {
        let mut paths = ODD_NAMES.map(|name| format!("odd/{name}"));
        paths.iter().for_each(|path| self.put(path, path, false).unwrap());
        paths.sort();
        assert_eq!(self.tree("odd")[1..], paths);
        assert!(paths.iter().all(|path| self.read(path, 0) == *path));
        let matches = |pattern| self.names(glob(&*self.0, &self.path(pattern), "").unwrap());
        assert_eq!(
            [matches("odd/[x]"), matches("o*/a?b*"), matches("{no/a,odd/1*}")],
            [["odd/[x]"], ["odd/a b+c"], ["odd/100%25"]]
        );
        assert_eq!(matches("{odd/,no/.}"), ["odd"]);
        assert_eq!([matches("odd/*/*"), matches("none/*")], [[""; 0]; 2]);
        self.0.remove(&self.path("odd")).unwrap();
        assert_eq!(self.entry("odd"), None);
    }

    fn renames_and_removals_spare_the_rest(&self) {
        let (fs, path) = (&self.0, |name| self.path(name));
        ["m/a/1", "m/ab", "m/b"].iter().for_each(|name| self.put(name, name, false).unwrap());
        assert!(fs.rename(&path("m/ab"), &path("m/b")).is_err() && fs.remove_empty(&path("m/a")).is_err());
        fs.rename(&path("m/a"), &path("m/c")).unwrap();
        (0..2).for_each(|_| make_folder(fs, &path("m/empty")).unwrap());
        assert_eq!(self.tree("m"), ["m", "m/ab", "m/b", "m/c", "m/c/1", "m/empty"]);
        fs.remove_empty(&path("m/empty")).unwrap();
        ["m/a", "m/c", "m/none/deep"].iter().for_each(|name| fs.remove(&path(name)).unwrap());
        assert_eq!((self.tree("m").len(), self.read("m/b", 0)), (3, "m/b".into()));
    }

    /// For a store, whose paths come from other machines.
    fn lets_no_path_out(&self) {
        let fs = &self.0;
        for path in ["../secret", "..", "/etc/passwd"].map(Path::new) {
            let file = Entry { path: path.into(), len: 1, ..Entry::default() };
            assert!(
                fs.stat(path).is_err() && fs.list(path, &|_| true).is_err() && fs.remove(path).is_err(),
                "{path:?}"
            );
            assert!(fs.read(&file, 0..1).and_then(|mut file| Ok(file.read(&mut [0])?)).is_err(), "{path:?}");
            assert!(fs.remove_empty(path).is_err() && fs.rename(path, "in".as_ref()).is_err(), "{path:?}");
        }
        assert!(fs.remove("".as_ref()).is_err());
    }
}

/// For a file system that jobs write to.
fn keeps_the_contract_and_commits(folder: &Location, settings: &Properties) {
    let subject = Subject(mount(folder, settings).unwrap(), folder.path().into());
    subject.keeps_the_contract();
    let (output, master) =
        (folder.join("job/out"), |attempt| ContainerId::master(JobId { cluster: 1, number: 1 }, attempt));
    let first = Staging::create(&output, master(1), settings).unwrap();
    let files = [(0, "part-00000"), (1, "part-00000"), (1, "day=1/part-00000")]
        .map(|(number, name)| (TaskId::map(0).attempt(number), name.to_owned()));
    for (attempt, name) in &files {
        let mut file = first.create_file(*attempt, name).unwrap();
        std::io::Write::write_all(&mut file, attempt.number.to_string().as_bytes()).unwrap();
        file.finish().unwrap();
    }
    assert_eq!(subject.entry("job/out/part-00000"), None);
    let second = Staging::take_over(&output, master(2), settings).unwrap().unwrap();
    assert!(first.create_file(TaskId::map(1).attempt(0), "late").is_err(), "the first AM is fenced off");
    (0..2).for_each(|_| second.publish(&Commit::of(&files[1..]), &output, &mut || ()).unwrap());
    second.remove().unwrap();
    assert_eq!(
        subject.tree("job/out")[1..],
        [
            "job/out/.mr-manifest",
            "job/out/_SUCCESS",
            "job/out/day=1",
            "job/out/day=1/part-00000",
            "job/out/part-00000"
        ]
    );
    assert_eq!(subject.read("job/out/part-00000", 0), "1");
    assert!(Staging::create(&output, master(1), settings).is_err());

    // Each AM of a job that replaces an output gets one step further than the last.
    let mut settings = settings.clone();
    settings.set("mr.output.overwrite", "true").unwrap();
    ["job/flat/_SUCCESS", "job/flat/part-00000"]
        .iter()
        .for_each(|name| subject.put(name, "old", false).unwrap());
    // With the output's folder and `_SUCCESS`, and for a tree its folder and the manifest.
    for (number, name, entries) in
        [(2, "part-00000", 3), (3, "a=1/x", 5), (4, "a=1/y", 5), (5, "part-00001", 3)]
    {
        let (output, files) = (folder.join("job/flat"), [(files[0].0, name.to_owned())]);
        let master = |attempt| ContainerId::master(JobId { cluster: 1, number }, attempt);
        let staging = Staging::create(&output, master(1), &settings).unwrap();
        staging.create_file(files[0].0, name).unwrap().finish().unwrap();
        for attempt in 2.. {
            let (staging, mut steps) =
                (Staging::take_over(&output, master(attempt), &settings).unwrap().unwrap(), 1..attempt);
            let mut crash = || assert!(steps.next().is_some(), "a crash, as planned");
            if catch_unwind(AssertUnwindSafe(|| {
                staging.publish(&Commit::of(files.clone()), &output, &mut crash)
            }))
            .map(Result::unwrap)
            .is_ok()
            {
                staging.remove().unwrap();
                break;
            }
        }
        let tree = subject.tree("job/flat");
        assert_eq!(
            (tree.len(), subject.read(&format!("job/flat/{name}"), 0)),
            (entries, String::new()),
            "{tree:?}"
        );
    }
}

fn is_a_store(fs: Arc<dyn FileSystem>) {
    let subject = Subject(fs, "contract".into());
    subject.keeps_the_contract();
    subject.lets_no_path_out();
}

fn on_s3(name: &str) -> (Location, Properties) {
    let variable = |name| std::env::var(format!("MR_TEST_S3_{name}")).expect("run under .ci/seaweedfs");
    let settings = [("endpoint", "ENDPOINT"), ("access.key", "ACCESS_KEY"), ("secret.key", "SECRET_KEY")];
    let folder = format!("s3://{}/{name}-{}", variable("BUCKET"), std::process::id());
    let settings = Properties::new(settings.map(|(key, name)| (format!("fs.s3a.{key}"), variable(name))));
    (Location::parse(folder.as_ref()).unwrap(), settings.unwrap())
}

#[test]
fn this_machine() {
    let sandbox = Sandbox::new();
    keeps_the_contract_and_commits(&Location::File(sandbox.path("contract")), &Properties::default());
}

#[test]
fn a_store_in_a_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("secret", "x");
    is_a_store(Root::open(Location::File(sandbox.path("store")), &Properties::default()).unwrap().fs);
}

#[test]
fn a_store_behind_the_port_of_an_rm() {
    let (cluster, runtime) = (Cluster::of(&[]), tokio::runtime::Runtime::new().unwrap());
    cluster.write("token", TOKEN);
    let rm = mr_submit::Rm {
        address: cluster.address.clone(),
        origin: "the test",
        token_file: Some(cluster.path("token")),
    };
    is_a_store(runtime.block_on(mr_submit::store::open(Some(&rm))).unwrap());
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_bucket() {
    let (folder, settings) = on_s3("contract");
    keeps_the_contract_and_commits(&folder, &settings);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_store_in_a_bucket() {
    let (folder, settings) = on_s3("store");
    is_a_store(Root::open(folder, &settings).unwrap().fs);
}

#[test]
#[ignore = "needs a JDK"]
fn hdfs_and_a_store_in_it() {
    let (hdfs, settings) = (Hdfs::of(1), Properties::default());
    let folder = |name| Location::parse(hdfs.spell(name).as_ref()).unwrap();
    keeps_the_contract_and_commits(&folder("@/contract"), &settings);
    is_a_store(Root::open(folder("@/mr/store"), &settings).unwrap().fs);
}
