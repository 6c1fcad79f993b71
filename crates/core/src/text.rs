//! Numbers and users' text as they appear in messages.

/// `1 map`, `2 maps`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `512 B`, `1.5 MB`, in powers of ten.
pub fn bytes(number: u64) -> String {
    let mut scaled = number as f64;
    let mut unit = "B";
    for larger in ["kB", "MB", "GB", "TB", "PB"] {
        if scaled < 999.95 {
            break;
        }
        (scaled, unit) = (scaled / 1000.0, larger);
    }
    if unit == "B" { format!("{number} B") } else { format!("{scaled:.1} {unit}") }
}

/// Escapes control characters other than line feeds and tabs, so that they cannot drive a terminal.
pub fn printable(text: &str) -> String {
    escape(text, |c| c.is_control() && c != '\n' && c != '\t')
}

/// Escapes every control character, so that the text stays within one log line or table cell.
pub fn one_line(text: &str) -> String {
    escape(text, char::is_control)
}

/// The start of some of the user's data, in quotes.
pub fn excerpt(data: &[u8]) -> String {
    const MAX_BYTES: usize = 200;
    let start = String::from_utf8_lossy(&data[..data.len().min(MAX_BYTES)]);
    format!("{start:?}{}", if data.len() > MAX_BYTES { "..." } else { "" })
}

/// Leaves out the middle of a text that is too long, since a cause comes last, after the path that it is about.
pub fn abridged(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let [cut, resumed] = [max_bytes / 2, text.len() - max_bytes / 2].map(|at| text.floor_char_boundary(at));
    format!("{}...{}", &text[..cut], &text[resumed..])
}

fn escape(text: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Quotes one word of a command that a message suggests.
pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-./:=,@+".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `12 ms`, `3.4 s`, `2 min 5 s`, `1 h 2 min`.
pub fn duration(ms: crate::Millis) -> String {
    match ms / 1000 {
        0 => format!("{ms} ms"),
        seconds @ 1..60 => format!("{seconds}.{} s", ms % 1000 / 100),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_to_one_decimal() {
        assert_eq!(
            [0, 999, 1000, 999_999, 1_500_000].map(bytes),
            ["0 B", "999 B", "1.0 kB", "1.0 MB", "1.5 MB"]
        );
    }

    #[test]
    fn users_text_stays_text() {
        assert_eq!(printable("a\x1b[2J\r\n\té"), "a\\u{1b}[2J\\r\n\té");
        assert_eq!(one_line("a\nb"), "a\\nb");
        assert_eq!(shell_word("/a/b.txt"), "/a/b.txt");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
