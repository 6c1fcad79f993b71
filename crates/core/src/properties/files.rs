//! Settings from a TOML file, or from one of Hadoop's `*-site.xml` files.

mod text;
mod toml;
mod xml;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
pub use text::Finals;
use text::{Settings, read_text};

use super::{DEFAULT_FS, HDFS_UMASK, UMASK, current_key, is_for_hdfs, looks_secret};

pub fn read(path: &Path, finals: &mut Finals) -> Result<Settings> {
    let read = |finals| {
        let file = File::open(path)
            .map_err(|error| anyhow!("{error}\nhint: check the path after --config or -conf"))?;
        parse(&read_text(file)?, path, finals)
    };
    read(finals).with_context(|| format!("cannot read the settings in {path:?}"))
}

/// What site files say of HDFS, with the settings that those quote. Their secrets are the servers', and stay behind.
pub fn hdfs_part(site: Settings) -> Settings {
    let (mut kept, mut rest) = (Settings::new(), Settings::new());
    for (key, value) in site.into_iter().filter(|(key, value)| !looks_secret(key, value)) {
        match current_key(&key) {
            // It is not meant for local files.
            current if current == UMASK.key() => kept.push((HDFS_UMASK.key().into(), value)),
            current if is_for_hdfs(current) || current == DEFAULT_FS.key() => kept.push((key, value)),
            _ => rest.push((key, value)),
        }
    }
    let mut looked_at = 0;
    while let Some((_, value)) = kept.get(looked_at).cloned() {
        if value.contains("${") {
            kept.extend(rest.extract_if(.., |(key, _)| value.contains(&format!("${{{key}}}"))));
        }
        looked_at += 1;
    }
    kept
}

fn parse(text: &str, path: &Path, finals: &mut Finals) -> Result<Settings> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with('<') {
        xml::parse(text, path, finals)
    } else {
        toml::parse(text, finals)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(text: &str) -> Result<Settings> {
        super::parse(text, "/nowhere/site.xml".as_ref(), &mut Finals::new())
    }

    #[test]
    fn a_bare_table_is_a_queue() {
        let settings = parse("[queues.etl]\n[mapreduce]").unwrap();
        assert_eq!(settings, [("queues.etl".into(), String::new())]);
    }

    #[test]
    fn site_files_include_others_and_keep_what_is_final() {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str, content: &[u8]| {
            std::fs::write(folder.path().join(name), content).unwrap();
            folder.path().join(name)
        };
        file(
            "more.xml",
            b"<?xml version='1.0' encoding='ISO-8859-1'?><configuration><property><name>mapred.job.name</name>\
              <value>gr\xfcn</value><final>true</final></property></configuration>",
        );
        let site = file(
            "site.xml",
            b"<configuration><xi:include href='more.xml'><xi:fallback><property name='a' value='unused'/>\
              </xi:fallback></xi:include><xi:include href='none.xml'><xi:fallback><property name='b' value='1'/>\
              </xi:fallback></xi:include><property name='mapreduce.job.name' value='late'/></configuration>",
        );
        let mut finals = Finals::new();
        let pairs =
            [("mapred.job.name", "gr\u{fc}n"), ("b", "1")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(read(&site, &mut finals).unwrap(), pairs);
        assert_eq!(read(&file("job.toml", b"mapreduce.job.name = 'x'"), &mut finals).unwrap(), []);

        for (href, cause) in
            [("none.xml", "none.xml"), ("bad.xml", "a loop"), ("http://host/a", "only a file")]
        {
            let text = format!("<configuration><xi:include href='{href}'/></configuration>");
            let error = read(&file("bad.xml", text.as_bytes()), &mut finals).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }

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
    fn a_toml_error_gets_a_hint_for_its_line() {
        for (text, hint) in [
            ("a = 1\na = 2", "once"),
            ("a = 1\n[queues.etl", "`[name]`"),
            ("[a]\nb = \"C:\\data\"", "single quotes"),
            ("[a]\nb = word", "\"key\" = \"text\""),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.split_once("\nhint: ").unwrap().1.contains(hint), "{error}");
        }
    }

    #[test]
    fn a_toml_error_names_its_line_and_does_not_quote_it() {
        let error = parse("a = 1\r\n\r\nfs.s3a.secret.key = hush").unwrap_err().to_string();
        assert!(error.starts_with("line 3: ") && !error.contains("hush"), "{error}");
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
