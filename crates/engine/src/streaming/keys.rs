//! Which reducer a key goes to, and where it sorts.
//!
//! The engine sorts bytes. So under a comparator, a key is shuffled behind one field for each spec. A field
//! has no zero but the one that ends it, and all its bits are flipped if the spec is reversed.

use anyhow::{Result, ensure};
use memchr::memchr;
use memchr::memmem::Finder;
use mr_core::properties::classes::{Comparator, Partitioner};
use mr_core::properties::kinds::Text;
use mr_core::properties::*;

use super::key_spec::{KeyOptions, KeySpec};
use super::records::{Type, offset};
use crate::hash_partition;

pub struct Keys {
    kind: Type,
    /// None for the default hash.
    partition: Option<Fields>,
    order: Fields,
    /// As `sort -n` does, and Hadoop does not.
    skips_blanks: bool,
}

/// Some parts of a key.
struct Fields {
    specs: Vec<KeySpec>,
    separator: Finder<'static>,
}

impl Fields {
    fn new(options: KeyOptions, settings: &Properties) -> Result<Self> {
        let set = settings.get(&KEY_FIELD_SEPARATOR);
        let separator = options.separator.as_ref().unwrap_or(&set);
        ensure!(
            *separator == set || !settings.is_set(&KEY_FIELD_SEPARATOR),
            "-t in the key's options names another separator than {} does\nhint: leave one of them out",
            KEY_FIELD_SEPARATOR.key()
        );
        Ok(Self { specs: options.specs, separator: Finder::new(separator).into_owned() })
    }
}

/// For a job whose own code makes its keys.
pub fn refuse_key_fields(job: &str, settings: &Properties) -> Result<()> {
    let keys = Keys::of_lines(settings)?;
    ensure!(
        !keys.has_own_order() && !keys.has_own_partitioner(),
        "{job} cannot obey a comparator or partitioner of key fields\n\
         hint: leave out those properties; to order its output, run the built-in sort on that, with the comparator"
    );
    Ok(())
}

impl Keys {
    /// For keys that are whole lines.
    pub fn of_lines(settings: &Properties) -> Result<Self> {
        Self::new(Type::Text, settings)
    }

    /// Options imply their class.
    pub(super) fn new(kind: Type, settings: &Properties) -> Result<Self> {
        let parse =
            |options: &Property<Text>| KeySpec::parse_all(options.key(), settings.get(options).trim());
        let (mut partition, order) = (parse(&PARTITIONER_OPTIONS)?, parse(&COMPARATOR_OPTIONS)?);
        if let Some(count) = settings.get(&PARTITION_FIELDS) {
            partition.specs = Vec::from_iter((count > 0).then(|| KeySpec::first_fields(count as usize)));
        }
        let is_by_fields = settings.get(&PARTITIONER) == Partitioner::KeyFields;
        for (options, class, is_other) in [
            (&partition, PARTITIONER.key(), settings.is_set(&PARTITIONER) && !is_by_fields),
            (
                &order,
                COMPARATOR.key(),
                settings.is_set(&COMPARATOR) && settings.get(&COMPARATOR) == Comparator::Bytes,
            ),
        ] {
            ensure!(
                options.specs.is_empty() || !is_other,
                "{class} names a class that would ignore the key field options\nhint: leave out the class, or the options"
            );
        }
        let partition =
            (is_by_fields || !partition.specs.is_empty()).then(|| Fields::new(partition, settings));
        let (order, skips_blanks) = (Fields::new(order, settings)?, !settings.get(&HADOOP_COMPATIBLE));
        Ok(Self { kind, partition: partition.transpose()?, order, skips_blanks })
    }

    pub fn has_own_order(&self) -> bool {
        !self.order.specs.is_empty()
    }

    pub fn has_own_partitioner(&self) -> bool {
        self.partition.is_some()
    }

    /// Refuses a spec that starts past the `fields` that a key has, when `separator` parts them.
    pub(super) fn check_within(&self, fields: usize, separator: &[u8]) -> Result<()> {
        let all =
            self.partition.iter().chain([&self.order]).filter(|all| all.separator.needle() == separator);
        let last = all.flat_map(|all| &all.specs).map(KeySpec::first_field).max().unwrap_or(0);
        ensure!(
            last <= fields,
            "the key field options name field {last}, but a key has only {}, and they see nothing else\nhint: pass -D {}={last}",
            mr_core::text::count(fields as u64, "field"),
            MAP_KEY_FIELDS.key()
        );
        Ok(())
    }

    /// The key as it is shuffled.
    #[inline]
    pub fn pack<'a>(&self, key: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self.order.specs.is_empty() { key } else { self.pack_fields(key, scratch) }
    }

    fn pack_fields<'a>(&self, key: &[u8], packed: &'a mut Vec<u8>) -> &'a [u8] {
        packed.clear();
        let mut printed = Vec::new();
        let text = self.text(key, &mut printed);
        for spec in &self.order.specs {
            let start = packed.len();
            match spec.select(text, &self.order.separator) {
                None => {}
                Some(field) if spec.flags.is_general => append_float(field, packed),
                Some(field) if spec.flags.is_numeric && self.skips_blanks => {
                    append_number(field.trim_ascii_start(), packed)
                }
                Some(field) if spec.flags.is_numeric => append_number(field, packed),
                Some(field) => append_bytes(field, packed),
            }
            packed.push(0);
            if spec.flags.is_reversed {
                flip(&mut packed[start..]);
            }
        }
        packed.extend_from_slice(key);
        packed
    }

    #[inline]
    pub fn unpack<'a>(&self, packed: &'a [u8]) -> &'a [u8] {
        self.order.specs.iter().fold(packed, |rest, spec| {
            let end = memchr(if spec.flags.is_reversed { 0xff } else { 0 }, rest);
            &rest[end.map_or(0, |at| at + 1)..]
        })
    }

    #[inline]
    pub fn partition(&self, packed: &[u8], reducers: u32) -> u32 {
        let key = self.unpack(packed);
        let hash = match &self.partition {
            None if self.kind == Type::Offset => offset(key) as i32,
            None => return hash_partition(key, reducers),
            Some(fields) => self.hash_fields(key, fields),
        };
        (hash & i32::MAX) as u32 % reducers
    }

    fn hash_fields(&self, key: &[u8], Fields { specs, separator }: &Fields) -> i32 {
        let step = |hash: i32, unit: i32| hash.wrapping_mul(31).wrapping_add(unit);
        let mut printed = Vec::new();
        // Hadoop hashes a Java string, in which invalid bytes have been replaced.
        let text = String::from_utf8_lossy(self.text(key, &mut printed));
        if specs.is_empty() {
            return text.encode_utf16().map(i32::from).fold(0, step);
        }
        let fields = specs.iter().filter_map(|spec| spec.select(text.as_bytes(), separator));
        fields.flatten().map(|byte| i32::from(*byte as i8)).fold(0, step)
    }

    pub fn text<'a>(&self, key: &'a [u8], printed: &'a mut Vec<u8>) -> &'a [u8] {
        if self.kind == Type::Text {
            return key;
        }
        self.kind.print(key, printed);
        printed
    }
}

fn flip(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

fn append_bytes(field: &[u8], packed: &mut Vec<u8>) {
    // This puts an empty field after a missing one.
    packed.push(1);
    for &byte in field {
        if byte <= 1 { packed.extend([1, byte + 1]) } else { packed.push(byte) }
    }
}

/// As `sort -g` orders them: what is no number comes first.
fn append_float(field: &[u8], packed: &mut Vec<u8>) {
    /// More than a double's digits, and a bound on the tries below.
    const MAX_BYTES: usize = 400;
    let field = field.trim_ascii_start();
    let len = field
        .iter()
        .take(MAX_BYTES)
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
        .count();
    let number = (1..=len).rev().find_map(|len| str::from_utf8(&field[..len]).ok()?.parse::<f64>().ok());
    packed.push(1);
    if let Some(number) = number.filter(|number| !number.is_nan()) {
        // Adding makes -0 into 0.
        let bits = (number + 0.0).to_bits();
        let ordered = if number < 0.0 { !bits } else { bits | 1 << 63 };
        packed.extend((0..16).rev().map(|digit| 1 + (ordered >> (4 * digit) & 15) as u8));
    }
}

/// The sign, how many digits precede the point, and the digits that matter.
fn append_number(field: &[u8], packed: &mut Vec<u8>) {
    const NEGATIVE: u8 = 1;
    const ZERO: u8 = 2;
    const POSITIVE: u8 = 3;
    const MANY_DIGITS: u8 = 254;
    fn digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    let unsigned = field.strip_prefix(b"-");
    let (whole, rest) = digits(unsigned.unwrap_or(field));
    let (fraction, _) = digits(rest.strip_prefix(b".").unwrap_or_default());
    let whole = &whole[whole.iter().take_while(|digit| **digit == b'0').count()..];
    let fraction = &fraction[..fraction.iter().rposition(|digit| *digit != b'0').map_or(0, |at| at + 1)];
    if whole.is_empty() && fraction.is_empty() {
        return packed.push(ZERO);
    }
    packed.push(if unsigned.is_some() { NEGATIVE } else { POSITIVE });
    let start = packed.len();
    match u8::try_from(whole.len() + 1) {
        Ok(count @ ..MANY_DIGITS) => packed.push(count),
        _ => packed.extend([MANY_DIGITS].into_iter().chain(format!("{:010}", whole.len()).bytes())),
    }
    packed.extend(whole.iter().chain(fraction));
    if unsigned.is_some() {
        // -1 must follow -1.5, although its digits are a prefix.
        packed.push(0);
        flip(&mut packed[start..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_order(options: &str, expected: &[&str]) {
        let settings = [(COMPARATOR_OPTIONS.key(), options)];
        let keys = Keys::new(Type::Text, &Properties::new(settings).unwrap()).unwrap();
        let mut packed: Vec<_> =
            expected.iter().rev().map(|key| keys.pack(key.as_bytes(), &mut Vec::new()).to_vec()).collect();
        packed.sort();
        let sorted: Vec<_> = packed.iter().map(|key| str::from_utf8(keys.unpack(key)).unwrap()).collect();
        assert_eq!(sorted, expected);
    }

    #[test]
    fn numbers_of_any_length_sort_by_value_and_equal_ones_by_bytes() {
        let [long, longer] = [252, 300].map(|zeros| format!("1{}", "0".repeat(zeros)));
        let [low, lower] = [&long, &longer].map(|digits| format!("-{digits}"));
        let (negative, zero) = ([&lower, &low, "-10", "-1.5", "-1", "-.05"], ["+5", "-0", "0.0", "x"]);
        let positive = [".05", ".5", "007", "7", "7.0e9", "7.01", "10", &long, &longer];
        assert_order("-n", &[&[""], &negative[..], &zero, &positive].concat());
    }

    #[test]
    fn floats_blanks_and_a_separator_are_as_in_sort() {
        assert_order(
            "-g",
            &["x", "-inf", "-1e3", "-2", "-0", "0", "5e-324", "+.5", " 9", "1e1kg", "11", "inf"],
        );
        assert_order("-n", &["  9 b", " 10 a"]);
        assert_order("-t, -k2,2nr", &["c,100", "a,10", "b,9"]);
    }

    #[test]
    fn options_that_cannot_be_obeyed_are_refused() {
        let order = (COMPARATOR_OPTIONS.key(), "-t, -k2");
        for other in [(COMPARATOR.key(), "Text$Comparator"), (KEY_FIELD_SEPARATOR.key(), ";")] {
            assert!(Keys::of_lines(&Properties::new([order, other]).unwrap()).is_err());
        }
        let keys = Keys::of_lines(&Properties::new([order]).unwrap()).unwrap();
        assert_eq!(
            [(1, b","), (2, b","), (1, b"\t")].map(|(n, at)| keys.check_within(n, at).is_ok()),
            [false, true, true]
        );
    }

    #[test]
    fn a_missing_field_is_first_or_under_r_last_and_any_byte_keeps_its_order() {
        let keys = ["z", "y\t\tq", "x\t\0", "w\t\0\0", "v\t\u{1}", "u\t\u{2}", "t\ta", "s\tab"];
        assert_order("-k2,2", &keys);
        assert_order("-k2,2r", &keys.into_iter().rev().collect::<Vec<_>>());
    }
}
