//! Settings from a TOML file, or from one of Hadoop's `*-site.xml` files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use quick_xml::events::Event;
use toml::de::{DeTable, DeValue};

const MAX_FILE_BYTES: usize = 16 << 20;
/// Of tables, arrays or elements. In TOML, each dot of a key without quotes opens a table.
const MAX_DEPTH: usize = 32;

type Settings = Vec<(String, String)>;

pub fn read(path: &Path) -> Result<Settings> {
    let read = || {
        let file = File::open(path)
            .map_err(|error| anyhow!("{error}\nhint: check the path after --config or -conf"))?;
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "it is over {MAX_FILE_BYTES} bytes long");
        parse(str::from_utf8(&bytes).map_err(|error| anyhow!("{error}\nhint: save it as UTF-8"))?)
    };
    read().with_context(|| format!("cannot read the settings in {path:?}"))
}

fn parse(text: &str) -> Result<Settings> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with('<') {
        return parse_xml(text.trim_start());
    }
    let (draft, errors) = DeTable::parse_recoverable(text);
    check_depth(depth_of(draft.into_inner()))?;
    let table: toml::Table = with_lower_case_flags(text, &errors).parse().map_err(|error| {
        anyhow!("{error}hint: write `\"mapreduce.job.name\" = \"text\"`, with key and text in quotes")
    })?;
    let (mut settings, mut room) = (Vec::new(), MAX_FILE_BYTES);
    table.into_iter().try_for_each(|(key, value)| flatten(key, value, &mut settings, &mut room))?;
    Ok(settings)
}

fn check_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        "it nests over {MAX_DEPTH} levels deep\nhint: write each property by its full name"
    );
    Ok(())
}

/// The parser's own limits allow thousands of levels, too many even to drop by recursion.
fn depth_of(table: DeTable) -> usize {
    let (mut level, mut depth) = (vec![DeValue::Table(table)], 0);
    loop {
        for value in std::mem::take(&mut level) {
            match value {
                DeValue::Table(table) => level.extend(table.into_iter().map(|(_, value)| value.into_inner())),
                DeValue::Array(items) => level.extend(items.into_iter().map(toml::Spanned::into_inner)),
                _ => {}
            }
        }
        if level.is_empty() {
            return depth;
        }
        depth += 1;
    }
}

/// Mends each value that the parser refuses only because it is spelled `True` or `FALSE`.
fn with_lower_case_flags(text: &str, errors: &[toml::de::Error]) -> String {
    let mut mended = text.to_owned();
    for span in errors.iter().filter_map(toml::de::Error::span) {
        if let Some(word) = mended.get_mut(span.clone())
            && ["true", "false"].iter().any(|flag| word.eq_ignore_ascii_case(flag))
            && text[..span.start].trim_end().ends_with('=')
        {
            word.make_ascii_lowercase();
        }
    }
    mended
}

/// Tables and dotted keys spell the same names as quoted keys do. Each key repeats the name of its table,
/// so together they must fit in `room`.
fn flatten(key: String, value: toml::Value, settings: &mut Settings, room: &mut usize) -> Result<()> {
    *room = room.checked_sub(key.len()).with_context(|| {
        format!("its keys are over {MAX_FILE_BYTES} bytes long in all\nhint: shorten the names of its tables")
    })?;
    match value {
        toml::Value::Table(table) => {
            for (inner, value) in table {
                flatten(format!("{key}.{inner}"), value, settings, room)?;
            }
        }
        value => settings.push((key, plain(value))),
    }
    Ok(())
}

fn plain(value: toml::Value) -> String {
    match value {
        toml::Value::String(text) => text,
        toml::Value::Array(items) => items.into_iter().map(plain).collect::<Vec<_>>().join(","),
        value => value.to_string(),
    }
}

fn parse_xml(text: &str) -> Result<Settings> {
    let mut reader = quick_xml::Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut settings, mut name, mut value) = (Vec::new(), None, None);
    let (mut content, mut depth, mut has_root) = (String::new(), 0, false);
    loop {
        let event = reader.read_event().with_context(|| {
            let before = &text.as_bytes()[..text.len().min(reader.error_position() as usize)];
            format!("line {}", before.split(|byte| *byte == b'\n').count())
        })?;
        match event {
            Event::Start(tag) => {
                ensure!(
                    depth > 0 || tag.name().as_ref() == b"configuration",
                    "the outer element is not <configuration>"
                );
                (depth, has_root) = (depth + 1, true);
                check_depth(depth)?;
                content.clear();
            }
            Event::Text(piece) => content += &piece.xml10_content()?,
            Event::CData(piece) => content += &piece.xml10_content()?,
            Event::GeneralRef(entity) => {
                content += &quick_xml::escape::unescape(&format!("&{};", entity.decode()?))?
            }
            Event::End(tag) => {
                depth -= 1;
                match tag.name().as_ref() {
                    b"name" => name = Some(content.trim().to_owned()),
                    b"value" => value = Some(content.clone()),
                    b"property" => match (name.take(), value.take()) {
                        (Some(name), Some(value)) if !value.is_empty() => settings.push((name, value)),
                        // As in Hadoop, a property with no value is not set.
                        (Some(_), _) => {}
                        (None, _) => bail!("a <property> has no <name>"),
                    },
                    _ => {}
                }
            }
            Event::Eof if depth > 0 || !has_root => bail!("it ends before </configuration>"),
            Event::Eof => return Ok(settings),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parsed(text: &str) -> Vec<String> {
        let mut lines: Vec<_> =
            parse(text).unwrap().iter().map(|(key, value)| format!("{key}={value}")).collect();
        lines.sort();
        lines
    }

    #[test]
    fn toml_keys_may_be_quoted_dotted_or_in_tables() {
        let text = "\u{feff}\"a.b\" = 1\r\na.c = true\r\n\r\n[d]\r\ne = 0.05\r\nf = [\"x\", 2]";
        assert_eq!(parsed(text), ["a.b=1", "a.c=true", "d.e=0.05", "d.f=x,2"]);
    }

    #[test]
    fn xml_keeps_entities_and_spaces_in_values() {
        let text = "\u{feff}<?xml version=\"1.0\"?>\r\n<configuration><!-- c -->\r\n<property><name> a </name>\
            <value> x &amp;&#9;<![CDATA[<y>]]></value><description>d</description></property>\
            <property><name>b</name><value/></property></configuration>";
        assert_eq!(parsed(text), ["a= x &\t<y>"]);
    }

    #[test]
    fn damaged_files_are_refused() {
        for text in ["a = ", "<configuration><property>", "<configuration></property>", "<html></html>"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn toml_flags_may_have_capitals_and_text_keeps_them() {
        let text = "a = True\r\nb=FALSE # c\nc = \"x = True\"\nTrue = tRUE";
        assert_eq!(parsed(text), ["True=true", "a=true", "b=false", "c=x = True"]);
        assert!(parse("a = Truely").is_err() && parse("True = 1\nTrue = 2").is_err());
    }

    #[test]
    fn depth_and_the_length_of_keys_have_limits() {
        let dotted = ["a"; 79].join(".");
        let keys: String = (0..200).map(|number| format!("k{number} = 1\n")).collect();
        for (text, cause) in [
            (format!("{}b = 1{}", format!("{dotted} = {{").repeat(79), "}".repeat(79)), "levels deep"),
            (format!("a = {}{}", "[".repeat(40), "]".repeat(40)), "levels deep"),
            (format!("a = {}", "[".repeat(10_000)), "max recursion depth"),
            (format!("<configuration>{}", "<value>".repeat(10_000)), "levels deep"),
            (format!("[{}]\n{keys}", "t".repeat(100_000)), "its keys are over"),
        ] {
            assert!(parse(&text).unwrap_err().to_string().contains(cause), "{}", &text[..20]);
        }
    }

    /// Settings, and the same as TOML and as XML.
    fn files() -> impl Strategy<Value = (Settings, [String; 2])> {
        let word = || {
            let pieces = select(&["a", "é", ".", "x = True", "\"", "'", "\\", "<", "&", "]]>", "a\n#"][..]);
            vec(pieces, 1..4).prop_map(|pieces| pieces.concat())
        };
        let layout = (select(&["", "\u{feff}"][..]), select(&["\n", "\r\n", " \n\n"][..]));
        (btree_map(word(), word(), 0..4), layout).prop_map(|(settings, (bom, end))| {
            let mut files = [bom.to_owned(), format!("{bom}<?xml version=\"1.0\"?>{end}<configuration>")];
            for (key, value) in &settings {
                files[0] += &format!("{end}{key:?} = {value:?}");
                let [key, value] = [key, value].map(quick_xml::escape::escape);
                files[1] += &format!("<property><name> {key} </name>{end}<value>{value}</value></property>");
            }
            files[1] += "</configuration>";
            (settings.into_iter().collect(), files)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn settings_read_back_and_xml_that_is_cut_gives_none((settings, [toml, xml]) in files(), cut: Index) {
            prop_assert_eq!(&parse(&toml).unwrap(), &settings);
            prop_assert_eq!(&parse(&xml).unwrap(), &settings);
            let start = &xml[..xml.floor_char_boundary(cut.index(xml.len()))];
            prop_assert_eq!(parse(start).is_err(), start.contains('<'));
        }

        #[test]
        fn damage_makes_up_no_settings(
            (_, files) in files(),
            (place, len) in (any::<Index>(), prop_oneof![0..4usize, Just(1000)]),
            patch in prop_oneof![
                vec(any::<u8>(), 0..20),
                select(&["</a>", "<!", "&#xffffffff;", "&", "[", "{", "\"", "\n", "=TRUE", "\\u"][..]).prop_map(Vec::from),
            ],
        ) {
            for mut bytes in files.map(String::into_bytes) {
                let at = place.index(bytes.len() + 1);
                bytes.splice(at..bytes.len().min(at + len), patch.iter().copied());
                let text = String::from_utf8_lossy(&bytes);
                let most = text.matches('=').count() + text.matches("<property").count();
                prop_assert!(parse(&text).unwrap_or_default().len() <= most);
            }
        }
    }
}
