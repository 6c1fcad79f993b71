//! Hadoop's XML settings, in the forms that its `Configuration` reads.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};

use super::text::{Finals, Settings, check_depth, read_text};
use crate::properties::current_key;

/// For one file, with those that it includes.
const MAX_INCLUDES: usize = 100;
const MAX_INCLUDE_DEPTH: usize = 10;

pub(super) fn parse(text: &str, path: &Path, finals: &mut Finals) -> Result<Settings> {
    let mut parser = Parser { settings: Settings::new(), finals, includes: 0 };
    parser.parse(text, path, 0)?;
    Ok(parser.settings)
}

struct Parser<'a> {
    settings: Settings,
    finals: &'a mut Finals,
    includes: usize,
}

#[derive(Default)]
struct Property {
    name: Option<String>,
    value: Option<String>,
    is_final: Option<String>,
}

impl Parser<'_> {
    /// `level` counts the files that include this one.
    fn parse(&mut self, text: &str, path: &Path, level: usize) -> Result<()> {
        let text = text.trim_start();
        let mut reader = quick_xml::Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let (mut property, mut content) = (Property::default(), String::new());
        let (mut depth, mut has_root, mut missing) = (0, false, None);
        loop {
            let event = reader.read_event().with_context(|| {
                let before = &text.as_bytes()[..text.len().min(reader.error_position() as usize)];
                format!("line {}", before.split(|byte| *byte == b'\n').count())
            })?;
            match event {
                Event::Start(tag) => {
                    let name = tag.local_name();
                    ensure!(
                        depth + level > 0 || name.as_ref() == b"configuration",
                        "the outer element is not <configuration>"
                    );
                    match name.as_ref() {
                        b"property" => {
                            let [name, value, is_final] =
                                ["name", "value", "final"].map(|key| attribute(&tag, key));
                            property = Property { name: name?, value: value?, is_final: is_final? };
                        }
                        b"include" => {
                            let href = attribute(&tag, "href")?.context("an <xi:include> has no href")?;
                            missing = (!self.include(&href, path, level)?).then_some(href);
                        }
                        b"fallback" if missing.take().is_none() => {
                            reader.read_to_end(tag.name())?;
                            continue;
                        }
                        _ => {}
                    }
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
                    match (tag.local_name().as_ref(), &missing) {
                        (b"name", _) => property.name = Some(content.clone()),
                        (b"value", _) => property.value = Some(content.clone()),
                        (b"final", _) => property.is_final = Some(content.clone()),
                        (b"property", _) => self.add(std::mem::take(&mut property))?,
                        (b"include", Some(href)) => {
                            bail!(
                                "it includes {href:?}, which does not exist\nhint: make that file, or add an <xi:fallback/>"
                            )
                        }
                        _ => {}
                    }
                }
                Event::Eof if depth > 0 || !has_root => bail!("it ends before </configuration>"),
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }

    fn add(&mut self, Property { name, value, is_final }: Property) -> Result<()> {
        let name = name.context("a <property> has no <name>")?;
        let key = current_key(&name);
        // As in Hadoop, a property with no value is not set.
        if let Some(value) = value.filter(|value| !value.is_empty() && !self.finals.contains(key)) {
            self.settings.push((name.trim().into(), value));
        }
        if is_final.is_some_and(|text| text.trim().eq_ignore_ascii_case("true")) {
            self.finals.insert(key.into());
        }
        Ok(())
    }

    /// False if there is no such file.
    fn include(&mut self, href: &str, from: &Path, level: usize) -> Result<bool> {
        self.includes += 1;
        ensure!(
            self.includes <= MAX_INCLUDES && level < MAX_INCLUDE_DEPTH,
            "it includes over {MAX_INCLUDES} files, or {MAX_INCLUDE_DEPTH} levels of them\nhint: is there a loop?"
        );
        let name = href.strip_prefix("file:").unwrap_or(href);
        ensure!(!name.contains("://"), "it includes a URL\nhint: only a file can be included; save a copy");
        let path = from.parent().unwrap_or(from).join(name);
        let text = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            file => file.map_err(Into::into).and_then(read_text),
        };
        text.and_then(|text| self.parse(&text, &path, level + 1)).with_context(|| format!("in {path:?}"))?;
        Ok(true)
    }
}

fn attribute(tag: &BytesStart, name: &str) -> Result<Option<String>> {
    let value = tag.try_get_attribute(name)?.map(|found| found.normalized_value(XmlVersion::Implicit1_0));
    Ok(value.transpose()?.map(Into::into))
}
