//! No files of one crate import each other in a circle. `surface.rs` checks the same between crates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::{Captures, Regex};

use crate::surface::project;

/// A module's path from `crate`, with its source up to its tests, and without comments.
type Modules = BTreeMap<String, String>;

fn read_modules(folder: &Path, module: &str, modules: &mut Modules) {
    let comment = Regex::new("//.*").unwrap();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = match path.file_stem().unwrap().to_str().unwrap() {
            "tests" => continue,
            "lib" | "mod" => module.to_owned(),
            stem => format!("{module}::{stem}"),
        };
        if path.is_dir() {
            read_modules(&path, &name, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(path).unwrap();
            let source = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            modules.insert(name, comment.replace_all(source, "").into());
        }
    }
}

/// The paths in some source, with `a::{b, c}` spelt out.
fn paths(source: &str) -> Vec<String> {
    let (group, mut text) = (Regex::new(r"((?:\w+::)+)\{([^{}]*)\}").unwrap(), source.to_owned());
    let spell_out = |found: &Captures| {
        found[2].split(',').map(|name| format!("{}{},", &found[1], name.trim())).collect::<String>()
    };
    while group.is_match(&text) {
        text = group.replace_all(&text, spell_out).into();
    }
    Regex::new(r"\w+(?:::(?:\w+|\*))+").unwrap().find_iter(&text).map(|path| path.as_str().into()).collect()
}

/// None for a path that leads out of the crate.
fn absolute(modules: &Modules, from: &str, path: &str) -> Option<String> {
    match path.split_once("::")? {
        ("crate", _) => Some(path.into()),
        ("self", rest) => Some(format!("{from}::{rest}")),
        ("super", rest) => {
            let parent = from.rsplit_once("::")?.0;
            absolute(modules, parent, rest).or(Some(format!("{parent}::{rest}")))
        }
        (child, _) => modules.contains_key(&format!("{from}::{child}")).then(|| format!("{from}::{path}")),
    }
}

/// Each module with those that it imports. To pass a name on with `pub use` is not to import it.
fn imports(modules: &Modules) -> BTreeMap<&str, BTreeSet<&str>> {
    let pub_use = Regex::new(r"(?m)^pub\S* use [^;]*;").unwrap();
    let mut passed_on = BTreeMap::new();
    for (module, source) in modules {
        for path in pub_use.find_iter(source).flat_map(|statement| paths(statement.as_str())) {
            let name = format!("{module}::{}", path.rsplit("::").next().unwrap());
            passed_on.extend(absolute(modules, module, &path).map(|origin| (name, origin)));
        }
    }
    let home = |mut path: String| loop {
        match (passed_on.get(&path), modules.get_key_value(&path)) {
            (_, Some((module, _))) => return module.as_str(),
            (Some(origin), _) if *origin != path => path = origin.clone(),
            _ => path.truncate(path.rfind("::").unwrap()),
        }
    };
    let of_module = |module: &String, source: &str| {
        let paths = paths(&pub_use.replace_all(source, ""));
        paths
            .iter()
            .filter_map(|path| absolute(modules, module, path))
            .map(home)
            .filter(|it| it != module)
            .collect()
    };
    modules.iter().map(|(module, source)| (module.as_str(), of_module(module, source))).collect()
}

/// The modules that are in a circle, or between two.
fn in_circles(modules: &Modules) -> Vec<&str> {
    let mut left = imports(modules);
    loop {
        let before = left.clone();
        left.retain(|module, imported| {
            imported.iter().any(|other| before.contains_key(other))
                && before.values().any(|imported| imported.contains(module))
        });
        if left.len() == before.len() {
            return left.into_keys().collect();
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let crates = fs::read_dir(project().join("crates")).unwrap().map(|entry| entry.unwrap().path());
    let mut found = Vec::new();
    for source in crates.chain([project().join("proto")]).map(|it| it.join("src")).filter(|it| it.exists()) {
        let mut modules = Modules::new();
        read_modules(&source, "crate", &mut modules);
        found
            .extend(in_circles(&modules).into_iter().map(|module| format!("{}: {module}", source.display())));
    }
    assert_eq!(found, [""; 0], "move what they share to a file of its own");
}

#[test]
fn a_circle_is_found_through_a_parent_and_a_name_that_is_passed_on() {
    let with_last = |last: &str| {
        let sources = [
            ("crate", "pub use a::{A, B};"),
            ("crate::a", "use inner::{deep::{Deep}, Inner};"),
            ("crate::a::inner", "fn f() { super::super::b::g() }"),
            ("crate::b", last),
        ];
        Modules::from(sources.map(|(module, source)| (module.into(), source.into())))
    };
    assert_eq!(in_circles(&with_last("use crate::B;")), ["crate::a", "crate::a::inner", "crate::b"]);
    assert_eq!(in_circles(&with_last("use other::a::B;")), [""; 0]);
}
