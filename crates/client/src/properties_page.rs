//! Writes `docs/properties.md` from the table of properties, and fails when the two differ.

use std::path::Path;
use std::{env, fs};

use mr_core::properties::{Definition, MAX_PROPERTIES, MAX_PROPERTY_BYTES, SECTIONS};

const INTRODUCTION: &str = r#"# Properties

<!-- Generated from crates/core/src/properties/table by `UPDATE_DOCS=1 cargo test -p mr-client`. -->

Set a property with `-D KEY=VALUE`, or in a file given with `--config`: TOML, or one of Hadoop's `*-site.xml`.

```toml
"mapreduce.job.reduces" = 4
"mapreduce.job.ubertask.enable" = true
```

Precedence, lowest first: default, `--config` files in their order, environment, `-D`, a flag such as `-r`. Hadoop's old
names work too. A bad value is refused before anything runs. So is a key that is nearly a known one, or one of Hadoop's
that would change the result and that `mr` cannot obey. Any other key is passed on to the tasks.

In a value, `${KEY}` stands for another property, `${env.NAME}` or `${env.NAME:-DEFAULT}` for a variable, and
`${user.name}` for your name. An XML file may use `<xi:include>`. A property that it marks `<final>` cannot be changed by
a later file, but it can by `-D`.

In sizes, `K`, `M`, `G` and `T` are powers of 1024.
"#;

fn row(property: &Definition) -> String {
    let default = match property.default {
        "" => "unset".into(),
        "\t" => "a tab".into(),
        other => format!("`{other}`"),
    };
    let old: Vec<_> = property.old_keys.iter().map(|key| format!("`{key}`")).collect();
    let old = if old.is_empty() { String::new() } else { format!(" Old name: {}.", old.join(", ")) };
    let cells = [
        format!("`{}`", property.key),
        default,
        (property.describe)(),
        format!("{}{old}", property.doc.trim()),
    ];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn page() -> String {
    let mut page = format!(
        "{INTRODUCTION}A job may set {MAX_PROPERTIES} properties of up to {MAX_PROPERTY_BYTES} bytes each.\n"
    );
    for (heading, properties) in SECTIONS {
        page += &format!("\n## {heading}\n\n| Property | Default | Value | Meaning |\n|---|---|---|---|\n");
        page.extend(properties.iter().copied().map(row));
    }
    page
}

#[test]
fn the_reference_page_matches_the_table() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/properties.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, page()).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap().lines().eq(page().lines()),
        "docs/properties.md is out of date\nhint: run `UPDATE_DOCS=1 cargo test -p mr-client`"
    );
}
