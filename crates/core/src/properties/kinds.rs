//! The types that a property can have.

use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::schema::{self, Schema};

pub trait Kind {
    type Value;

    /// What a valid value looks like, for errors and the reference page.
    fn describe() -> String;

    fn parse(text: &str) -> Option<Self::Value>;

    /// What to say about a value that `parse` refused.
    fn advice(_text: &str) -> String {
        format!("it must be {}", Self::describe())
    }
}

pub struct Flag;

impl Kind for Flag {
    type Value = bool;

    fn describe() -> String {
        "true or false".into()
    }

    fn parse(text: &str) -> Option<bool> {
        text.trim().to_ascii_lowercase().parse().ok()
    }
}

/// Taken exactly as written, spaces included.
pub struct Text;

impl Kind for Text {
    type Value = String;

    fn describe() -> String {
        "text".into()
    }

    fn parse(text: &str) -> Option<String> {
        Some(text.into())
    }
}

/// Text to cut at, which therefore cannot be empty.
pub struct Separator;

impl Kind for Separator {
    type Value = Vec<u8>;

    fn describe() -> String {
        "text, not empty".into()
    }

    fn parse(text: &str) -> Option<Vec<u8>> {
        (!text.is_empty()).then(|| text.into())
    }
}

/// One word, such as an address or the name of a queue.
pub struct Word;

impl Kind for Word {
    type Value = String;

    fn describe() -> String {
        "one word".into()
    }

    fn parse(text: &str) -> Option<String> {
        let word = text.trim();
        (!word.is_empty() && !word.contains(|c: char| c.is_whitespace() || c.is_control()))
            .then(|| word.into())
    }
}

pub struct Whole<const MIN: u32, const MAX: u32 = { u32::MAX }>;

impl<const MIN: u32, const MAX: u32> Kind for Whole<MIN, MAX> {
    type Value = u32;

    fn describe() -> String {
        match MAX {
            u32::MAX => format!("a whole number, {MIN} or more"),
            _ => format!("a whole number from {MIN} to {MAX}"),
        }
    }

    fn parse(text: &str) -> Option<u32> {
        text.trim().parse().ok().filter(|number| (MIN..=MAX).contains(number))
    }
}

pub struct Signed;

impl Kind for Signed {
    type Value = i64;

    fn describe() -> String {
        "a whole number".into()
    }

    fn parse(text: &str) -> Option<i64> {
        text.trim().parse().ok()
    }
}

/// A size in bytes. `K`, `M`, `G` and `T` are powers of 1024, as in Hadoop.
pub struct Bytes<const MIN: u64>;

impl<const MIN: u64> Kind for Bytes<MIN> {
    type Value = u64;

    fn describe() -> String {
        format!("a size in bytes, {MIN} or more, such as 1000 or 64M")
    }

    fn parse(text: &str) -> Option<u64> {
        let text = text.trim().to_ascii_lowercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let shift = match unit.trim_start() {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            "t" | "tb" | "tib" => 40,
            _ => return None,
        };
        digits.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|size| *size >= MIN)
    }
}

/// A number from 0 to 1, held exactly to nine decimals: in floats, ceil(0.07 x 100) is 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fraction {
    billionths: u64,
}

impl Fraction {
    const SCALE: u64 = 1_000_000_000;
    pub const ONE: Self = Self { billionths: Self::SCALE };

    pub fn floor_of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.billionths) / u128::from(Self::SCALE)) as u64
    }

    pub fn ceil_of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.billionths)).div_ceil(Self::SCALE.into()) as u64
    }
}

impl Kind for Fraction {
    type Value = Self;

    fn describe() -> String {
        "a number from 0 to 1".into()
    }

    fn parse(text: &str) -> Option<Self> {
        float_up_to(1.0, text).map(|number| Self { billionths: (number * Self::SCALE as f64).round() as u64 })
    }
}

pub struct Percentage;

impl Kind for Percentage {
    type Value = f64;

    fn describe() -> String {
        "a number from 0 to 100".into()
    }

    fn parse(text: &str) -> Option<f64> {
        float_up_to(100.0, text)
    }
}

/// Hadoop's own defaults are written as Java floats, such as `0.05f`.
fn float_up_to(most: f64, text: &str) -> Option<f64> {
    text.trim().trim_end_matches(['f', 'F']).parse().ok().filter(|number| (0.0..=most).contains(number))
}

/// In octal, or as Hadoop also takes it: the bits that are allowed, as in `u=rwx,g=rx,o=`.
pub struct Umask;

impl Kind for Umask {
    type Value = u32;

    fn describe() -> String {
        "a umask, such as 022".into()
    }

    fn parse(text: &str) -> Option<u32> {
        if !text.contains('=') {
            return u32::from_str_radix(text.trim(), 8).ok().filter(|mask| *mask <= 0o777);
        }
        let bits = |letters: &str, known: &str, values: &[u32]| {
            letters.chars().try_fold(0, |bits, letter| Some(bits | values[known.find(letter)?]))
        };
        text.split(',').try_fold(0o777, |mask, clause| {
            let (who, what) = clause.trim().split_once('=')?;
            let (who, what) =
                (bits(who, "ugoa", &[0o700, 0o70, 7, 0o777])?, bits(what, "rwx-", &[4, 2, 1, 0])?);
            Some(mask & !(who & (what * 0o111)))
        })
    }
}

/// Environment variables.
pub struct Variables;

impl Kind for Variables {
    type Value = Vec<(String, String)>;

    fn describe() -> String {
        "a list such as A=1,B=$A/x".into()
    }

    fn parse(text: &str) -> Option<Self::Value> {
        let items = text.split(',').filter(|item| !item.trim().is_empty());
        let variable = |item: &str| {
            let (name, value) = item.split_once('=').filter(|(name, _)| !name.trim().is_empty())?;
            Some((name.trim().into(), value.into()))
        };
        items.map(variable).collect()
    }

    fn advice(_: &str) -> String {
        format!("it must be {}; for a value with a comma, set mapreduce.map.env.NAME", Self::describe())
    }
}

pub struct Ports;

impl Kind for Ports {
    type Value = RangeInclusive<u16>;

    fn describe() -> String {
        "a port or a range of ports, such as 50100-50200".into()
    }

    fn parse(text: &str) -> Option<Self::Value> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|ports| !ports.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    Local,
    Yarn,
}

impl Kind for Framework {
    type Value = Self;

    fn describe() -> String {
        "local or yarn".into()
    }

    fn parse(text: &str) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "local" => Some(Self::Local),
            "yarn" => Some(Self::Yarn),
            _ => None,
        }
    }

    fn advice(text: &str) -> String {
        let choices = "use `yarn` with --rm HOST:PORT to run on a cluster, or `local` to run in this process";
        if text.trim().eq_ignore_ascii_case("classic") {
            format!("that meant Hadoop 1's JobTracker, which is gone; {choices}")
        } else {
            choices.into()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    No,
    Yes,
    /// Even if the code has changed.
    Anyway,
}

impl Kind for Resume {
    type Value = Self;

    fn describe() -> String {
        "true, false or anyway".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let otherwise = || text.trim().eq_ignore_ascii_case("anyway").then_some(Self::Anyway);
        Flag::parse(text).map(|is_on| if is_on { Self::Yes } else { Self::No }).or_else(otherwise)
    }
}

/// A number alone is refused, since Hadoop's are milliseconds and those of `timeout` are seconds.
pub struct Span;

impl Kind for Span {
    type Value = Duration;

    fn describe() -> String {
        "a time with its unit, such as 45s, 1h30m or 2d".into()
    }

    fn parse(text: &str) -> Option<Duration> {
        let (text, mut seconds) = (text.to_ascii_lowercase(), 0.0);
        let is_number = |c: char| c.is_ascii_digit() || c == '.';
        let mut rest = text.trim();
        while !rest.is_empty() {
            let (number, after) = rest.split_at(rest.find(|c| !is_number(c))?);
            let unit;
            (unit, rest) = after.split_at(after.find(is_number).unwrap_or(after.len()));
            seconds += number.parse::<f64>().ok()?
                * match unit.trim() {
                    "ms" => 0.001,
                    "s" | "sec" | "second" | "seconds" => 1.0,
                    "m" | "min" | "minute" | "minutes" => 60.0,
                    "h" | "hour" | "hours" => 3600.0,
                    "d" | "day" | "days" => 86400.0,
                    _ => return None,
                };
        }
        (0.001..1e9).contains(&seconds).then(|| Duration::from_secs_f64(seconds))
    }
}

pub struct Priority;

impl Kind for Priority {
    type Value = i32;

    fn describe() -> String {
        "a whole number, or VERY_LOW, LOW, NORMAL, HIGH or VERY_HIGH for -2 to 2".into()
    }

    fn parse(text: &str) -> Option<i32> {
        let word = text.trim().to_ascii_uppercase().replace('-', "_").replace("DEFAULT", "NORMAL");
        let named =
            (-2..).zip(["VERY_LOW", "LOW", "NORMAL", "HIGH", "VERY_HIGH"]).find(|(_, name)| *name == word);
        named.map(|(number, _)| number).or_else(|| text.trim().parse().ok())
    }
}

impl Kind for Schema {
    type Value = Self;

    fn describe() -> String {
        "columns with types, such as id:int64,day:date".into()
    }

    fn parse(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn advice(_: &str) -> String {
        format!(
            "it must be {}, with each name once; types include string, bool, int32, int64, double, decimal(9,2), date and timestamp",
            Self::describe()
        )
    }
}

/// Of columns.
pub struct Names;

impl Kind for Names {
    type Value = Vec<String>;

    fn describe() -> String {
        "different names, such as a,b".into()
    }

    fn parse(text: &str) -> Option<Vec<String>> {
        schema::parse_names(text)
    }
}

pub struct CsvSeparator;

impl Kind for CsvSeparator {
    type Value = u8;

    fn describe() -> String {
        "one ASCII character, or tab".into()
    }

    fn parse(text: &str) -> Option<u8> {
        match text.as_bytes() {
            b"\"" | b"\r" | b"\n" => None,
            [byte] => Some(*byte),
            _ => (text == r"\t" || text.eq_ignore_ascii_case("tab")).then_some(b'\t'),
        }
    }
}

pub struct Encoding;

impl Kind for Encoding {
    type Value = &'static encoding_rs::Encoding;

    fn describe() -> String {
        "an encoding, such as latin1, windows-1250 or shift_jis".into()
    }

    fn parse(text: &str) -> Option<Self::Value> {
        // Python's users write `latin-1` and `utf_16`.
        let spellings = [text.into(), text.replace(['-', '_'], ""), text.replace('_', "-")];
        spellings.iter().find_map(|label| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()))
    }
}

/// How the name of an output's file starts.
pub struct BaseName;

impl Kind for BaseName {
    type Value = String;

    fn describe() -> String {
        "up to 200 bytes with no slash, not starting with _ or .".into()
    }

    fn parse(text: &str) -> Option<String> {
        Word::parse(text)
            .filter(|name| name.len() <= 200 && !name.contains('/') && !name.starts_with(['_', '.']))
    }
}

/// A property that may be left empty.
pub struct Optional<K>(PhantomData<K>);

impl<K: Kind> Kind for Optional<K> {
    type Value = Option<K::Value>;

    fn describe() -> String {
        K::describe()
    }

    fn parse(text: &str) -> Option<Self::Value> {
        if text.is_empty() { Some(None) } else { K::parse(text).map(Some) }
    }

    fn advice(text: &str) -> String {
        K::advice(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(Flag::parse(" True\r"), Some(true));
        assert_eq!(Whole::<1, 9>::parse(" 09 "), Some(9));
        assert_eq!(["64M", "64 mb", "67108864"].map(Bytes::<1>::parse), [Some(64 << 20); 3]);
        assert_eq!(Framework::parse("YARN"), Some(Framework::Yarn));
        assert_eq!(Ports::parse("5 - 7"), Some(5..=7));
        assert_eq!(["90m", "1.5H", " 1h 30 min"].map(Span::parse), [Some(Duration::from_secs(5400)); 3]);
        assert_eq!(["027", " 27", "u=rwx,g=r-x,o="].map(Umask::parse), [Some(0o27); 3]);
        assert_eq!(
            Variables::parse("A=1=2, B=,"),
            Some(vec![("A".into(), "1=2".into()), ("B".into(), "".into())])
        );
    }

    #[test]
    fn values_out_of_range_are_refused() {
        assert_eq!(["0", "10", "-1", "1.0", ""].map(Whole::<1, 9>::parse), [None; 5]);
        assert_eq!(["0", "M", "1.5M", "99999999999T", "1Q"].map(Bytes::<1>::parse), [None; 5]);
        assert_eq!(["1.1", "-0.1", "NaN"].map(Fraction::parse), [None; 3]);
        assert_eq!(Ports::parse("7-5"), None);
        assert_eq!(["", "60", "0s", "-1h", "h", "1h30", "2w", "1e99d"].map(Span::parse), [None; 8]);
        assert_eq!(["8", "1000", "u=q"].map(Umask::parse), [None; 3]);
        assert_eq!(Variables::parse("A=1,2"), None);
    }

    #[test]
    fn fractions_are_exact() {
        assert_eq!(Fraction::parse("0.07").unwrap().ceil_of(100), 7);
        assert_eq!(Fraction::parse("0.15f").unwrap().ceil_of(100), 15);
        assert_eq!(Fraction::parse("0.29").unwrap().floor_of(100), 29);
    }
}
