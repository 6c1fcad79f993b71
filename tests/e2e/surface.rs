//! What scripts, clients and stored state depend on. A snapshot may gain lines, but must not lose any.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use prost::Message;
use prost_types::FileDescriptorSet;
use serde_json::Value;

use crate::harness::{Cluster, Mode, Sandbox, TOKEN, http};

pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let path = project().join("tests/surface").join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, text).unwrap();
    }
    let pinned = fs::read_to_string(&path).unwrap();
    let only_in = |one: &str, other: &str| -> Vec<String> {
        one.lines().filter(|line| !other.lines().any(|known| known == *line)).map(Into::into).collect()
    };
    assert!(
        pinned == text,
        "{name} has changed\ngone: {:#?}\nnew: {:#?}\nhint: if nothing that worked breaks, run `UPDATE_SNAPSHOTS=1 cargo test surface`",
        only_in(&pinned, text),
        only_in(text, &pinned)
    );
}

#[test]
fn every_help_is_pinned_and_ends_with_examples() {
    let (sandbox, mut all) = (Sandbox::new(), String::new());
    let mut commands = vec![("mr-client", String::new()), ("mr-nm", String::new()), ("mr-rm", String::new())];
    while let Some((program, words)) = commands.pop() {
        let help = sandbox.spawn(program, &format!("{words} --help")).finish().ok().stdout;
        let last = help.rsplit("\n\n").next().unwrap();
        assert!(last.starts_with("Examples:") && last.contains(&format!("{program}{words}")), "{help}");
        let listed = help.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap_or_default();
        let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        commands.extend(
            names
                .filter(|name| !["", "help"].contains(name))
                .rev()
                .map(|name| (program, format!("{words} {name}"))),
        );
        all += &format!("$ {program}{words} --help\n{help}\n");
    }
    assert_snapshot("help.txt", &all);
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = format!("source <({:?} completions bash)", env!("CARGO_BIN_EXE_mr-client"));
    let complete = |words: &str, last: &str| {
        let set = format!("COMP_WORDS=(mr-client {words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))");
        let call = format!("$(complete -p mr-client | grep -oP -- '-F \\K\\S+') mr-client {last} ''");
        Sandbox::new().shell(&format!("{script}; {set}; {call}; echo ${{COMPREPLY[@]}}"))
    };
    assert_eq!([complete("", "sub"), complete("submit", "--comb")], ["submit\n", "--combiner\n"]);
}

/// A line for each field, with its type.
fn add_shape(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(groups) if path.ends_with(".counters") => {
            let counts = groups.values().flat_map(|group| group.as_object().unwrap().values());
            return counts.for_each(|count| add_shape(&format!("{path}.*.*"), count, lines));
        }
        Value::Object(fields) => {
            return fields.iter().for_each(|(key, value)| add_shape(&format!("{path}.{key}"), value, lines));
        }
        Value::Array(items) => {
            items.iter().for_each(|item| add_shape(&format!("{path}[]"), item, lines));
            "array"
        }
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    lines.insert(format!("{path}: {kind}\n"));
}

#[test]
fn the_shapes_of_json_are_pinned() {
    let (cluster, mut lines) = (Cluster::of(&[(4096, 3)]), BTreeSet::new());
    cluster.write("in", "a\n");
    let job = |mode: Mode| {
        cluster.submit(mode, &format!("--mapper 'cat; echo hi >&2' -i in -o {}", mode.name())).ok().json()
    };
    let [local, remote] = [Mode::Local, Mode::Containers].map(job);
    add_shape("submit (local) ", &local, &mut lines);
    add_shape("submit ", &remote, &mut lines);
    let id = remote["id"].as_str().unwrap();
    cluster.ask("fs put in /in").ok();
    for command in
        ["list", "nodes", "status JOB", "wait JOB", "kill JOB", "events JOB", "logs JOB", "fs ls /in"]
    {
        let text = cluster.ask(&format!("{} --json", command.replace("JOB", id))).ok().stdout;
        for value in serde_json::Deserializer::from_str(&text).into_iter() {
            add_shape(&format!("{command} "), &value.unwrap(), &mut lines);
        }
    }
    let http = cluster.rm.logged("listening", "http");
    for route in [
        "info",
        "metrics",
        "scheduler",
        "nodes",
        "apps",
        "appstatistics",
        "apps/JOB",
        "apps/JOB/state",
        "apps/JOB/queue",
        "apps/JOB/appattempts",
        "nodes/none",
    ] {
        let url = format!("{http}/ws/v1/cluster/{}", route.replace("JOB", id));
        let (_, text) = http::request("GET", &url, Some(TOKEN));
        add_shape(&format!("GET /{route} "), &serde_json::from_str(&text).unwrap(), &mut lines);
    }
    assert_snapshot("json.txt", &String::from_iter(lines));
}

#[test]
fn the_stored_messages_are_pinned() {
    let mut lines = Vec::new();
    let files = FileDescriptorSet::decode(mr_proto::DESCRIPTORS).unwrap().file;
    for file in files.iter().filter(|file| file.name() == "mr/v1/stored.proto") {
        assert_eq!(file.dependency, [""; 0], "all that a stored message holds must be in its file");
        let package = file.package().to_owned();
        for choice in &file.enum_type {
            lines.extend(
                choice.value.iter().map(|value| {
                    format!("{package}.{}.{} = {}\n", choice.name(), value.name(), value.number())
                }),
            );
        }
        let mut messages: Vec<_> =
            file.message_type.iter().map(|message| (package.clone(), message)).collect();
        while let Some((scope, message)) = messages.pop() {
            let name = format!("{scope}.{}", message.name());
            messages.extend(message.nested_type.iter().map(|nested| (name.clone(), nested)));
            lines.extend(message.field.iter().map(|field| {
                let oneof =
                    field.oneof_index.map(|at| format!(" in {}", message.oneof_decl[at as usize].name()));
                let kind = format!("{:?} {:?}{}", field.label(), field.r#type(), field.type_name());
                format!("{name}.{} = {}: {kind}{}\n", field.name(), field.number(), oneof.unwrap_or_default())
            }));
        }
    }
    lines.sort();
    assert_snapshot("stored.txt", &lines.concat());
}

#[test]
fn each_crate_imports_only_from_the_rows_above_its_own() {
    let table = include_str!("../../docs/architecture.md").split_once("| Crate |").unwrap().1;
    let rows = table.lines().skip(2).map_while(|row| row.split('|').nth(1));
    let rows: Vec<Vec<_>> = rows.map(|cell| cell.split('`').skip(1).step_by(2).collect()).collect();
    let row_of = |name: &str| {
        rows.iter().position(|row| row.contains(&name)).unwrap_or_else(|| panic!("{name} has no row"))
    };
    let folders = fs::read_dir(project().join("crates")).unwrap().map(|entry| entry.unwrap().path());
    for folder in folders.chain([project().join("proto")]).filter(|folder| !folder.ends_with("bin")) {
        let (name, manifest) = (
            folder.file_name().unwrap().to_str().unwrap(),
            fs::read_to_string(folder.join("Cargo.toml")).unwrap(),
        );
        let own = row_of(name);
        for import in manifest.lines().filter_map(|line| line.strip_prefix("mr-")?.split(['.', ' ']).next()) {
            assert!(row_of(import) < own, "{name} imports {import}");
        }
        let is_internal = manifest.contains("(internal)") || manifest.contains("publish = false");
        assert_eq!(is_internal, name != "sdk", "{name}");
    }
}

/// The RM was stopped with two jobs ended, one half done and one waiting. The folder is never edited.
#[test]
fn the_state_of_the_first_release_opens_whole() {
    let mut cluster = Cluster::of(&[]);
    cluster.rm.kill();
    let (fixture, state) = (project().join("tests/fixtures/rm-state-1"), cluster.aside("rm"));
    cluster.shell(&format!("rm -r {state:?} && cp -r {fixture:?} {state:?}"));
    cluster.restart_rm();
    let jobs = cluster.ask("list --json").ok().json();
    let field = |key: &str| {
        Vec::from_iter(jobs.as_array().unwrap().iter().map(|job| job[key].as_str().unwrap().to_owned()))
    };
    let [succeeded, failed, running, waiting] = &field("id")[..] else { panic!("{jobs}") };
    assert_eq!(field("state"), ["succeeded", "failed", "running", "waiting"]);
    assert_eq!(field("name"), field("state"));
    assert_eq!(cluster.status(succeeded)["counters"]["Map-Reduce Framework"]["Reduce output records"], 4);
    assert_eq!(cluster.task_events(succeeded).len(), 7);
    assert!(cluster.status(failed)["diagnostics"].as_str().unwrap().contains("no such column"));
    assert_eq!(cluster.ask("fs cat counts").ok().stdout, "be\t2\nnot\t1\nor\t1\nto\t2\n");
    let http = cluster.rm.logged("listening", "http");
    assert!(http::get(&format!("{http}/api/jobs/{succeeded}/settings")).contains("kept"));

    cluster.add_node((8192, 4));
    cluster.ask(&format!("wait {waiting}")).ok();
    cluster.ask(&format!("wait {running}")).ok().says(&["1 map and 0 reduces were finished already"]);
}
