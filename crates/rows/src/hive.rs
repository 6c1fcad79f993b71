//! Folders named `column=value`, as Hive writes them.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::percent_decode;

/// It stands for an empty string too.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &str = "\"#%'*/:=?\\{[]^";

/// Those of the folders right above a file, outermost first.
pub fn columns(file: &Path) -> Vec<(String, Option<String>)> {
    let column = |folder: &Path| {
        let name = folder.file_name()?.as_bytes();
        let at = name.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?;
        let [column, value] =
            [&name[..at], &name[at + 1..]].map(|part| percent_decode(part).decode_utf8_lossy().into_owned());
        Some((column, Some(value).filter(|value| value != NULL)))
    };
    let mut columns: Vec<_> = file.ancestors().skip(1).map_while(column).collect();
    columns.reverse();
    columns
}

/// One name, whatever the two hold.
pub fn folder(column: &str, value: Option<&str>) -> String {
    let mut name = String::new();
    for (text, end) in [(column, "="), (value.filter(|value| !value.is_empty()).unwrap_or(NULL), "")] {
        for c in text.chars() {
            if c.is_ascii_control() || ESCAPED.contains(c) {
                let _ = write!(name, "%{:02X}", u32::from(c));
            } else {
                name.push(c);
            }
        }
        name.push_str(end);
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_makes_one_folder_and_is_read_back() {
        assert_eq!(folder("at", Some("../é 10:30%\n")), "at=..%2Fé 10%3A30%25%0A");
        let path = format!("/run=1/data/{}/{}/a=b.csv", folder("a=", Some("../%41")), folder("b", None));
        assert_eq!(columns(path.as_ref()), [("a=".into(), Some("../%41".into())), ("b".into(), None)]);
    }
}
