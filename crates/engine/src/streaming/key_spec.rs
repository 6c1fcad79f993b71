//! Hadoop's key specs, such as `-k2.3,2nr`: the parts of a key that partition and order it.

use anyhow::{Result, anyhow};
use memchr::memmem::Finder;

const MAX_SPECS: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Flags {
    pub is_numeric: bool,
    /// A float, which may have an exponent.
    pub is_general: bool,
    pub is_reversed: bool,
}

impl Flags {
    fn add(&mut self, letters: &str) -> Option<()> {
        self.is_numeric |= letters.contains('n');
        self.is_general |= letters.contains('g');
        self.is_reversed |= letters.contains('r');
        letters.chars().all(|letter| "ngr".contains(letter)).then_some(())
    }
}

/// A field and a byte of it, from 1. In an end, field 0 is the end of the key, and byte 0 that of the field.
type Position = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeySpec {
    start: Position,
    end: Position,
    pub flags: Flags,
}

#[derive(Debug, Default)]
pub(super) struct KeyOptions {
    pub specs: Vec<KeySpec>,
    /// From `-t`.
    pub separator: Option<Vec<u8>>,
}

impl KeySpec {
    pub fn first_field(&self) -> usize {
        self.start.0
    }

    pub fn first_fields(count: usize) -> Self {
        Self { start: (1, 1), end: (count, 0), flags: Flags::default() }
    }

    /// `property` is the one that holds `options`.
    pub fn parse_all(property: &str, options: &str) -> Result<KeyOptions> {
        Self::parse_words(options).ok_or_else(|| {
            anyhow!(
                "{property} cannot be {options:?}\n\
                 hint: write -n, -g, -r, -tSEPARATOR, or up to {MAX_SPECS} of -kFIELD[.BYTE][ngr][,FIELD[.BYTE][ngr]], counting from 1, \
                 as in '-k1,1 -k2,2nr'. Fields end at a tab; for a space, set {}",
                mr_core::properties::KEY_FIELD_SEPARATOR.key()
            )
        })
    }

    fn parse_words(options: &str) -> Option<KeyOptions> {
        let (mut specs, mut lone, mut words) = (Vec::new(), Flags::default(), options.split_whitespace());
        let mut separator = None;
        while let Some(word) = words.next() {
            let letters = word.strip_prefix('-')?;
            let (flags, rest) = letters.split_at(letters.find(['k', 't']).unwrap_or(letters.len()));
            lone.add(flags)?;
            let Some((letter, attached)) = rest.split_at_checked(1) else { continue };
            let value = if attached.is_empty() { words.next()? } else { attached };
            if letter == "k" {
                specs.push(Self::parse(value)?);
            } else {
                let unquoted =
                    ['\'', '"'].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
                separator =
                    Some(Some(unquoted.unwrap_or(value)).filter(|text| text.chars().count() == 1)?.into());
            }
        }
        if specs.is_empty() && !options.is_empty() {
            specs.push(Self::first_fields(0));
        }
        specs.iter_mut().filter(|spec| spec.flags == Flags::default()).for_each(|spec| spec.flags = lone);
        (specs.len() <= MAX_SPECS).then_some(KeyOptions { specs, separator })
    }

    fn parse(text: &str) -> Option<Self> {
        let mut flags = Flags::default();
        let mut position = |text: &str, usual_byte: &str| {
            let numbers = text.trim_end_matches(['n', 'g', 'r']);
            flags.add(&text[numbers.len()..])?;
            let (field, byte) = numbers.split_once('.').unwrap_or((numbers, usual_byte));
            Some((field.parse::<u32>().ok()? as usize, byte.parse::<u32>().ok()? as usize))
        };
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let (start, end) = (position(start, "1")?, position(end, "0")?);
        // Hadoop reads field 0 as field 1.
        (start.1 > 0).then_some(Self { start: (start.0.max(1), start.1), end, flags })
    }

    /// None if the key ends before the spec starts.
    pub fn select<'k>(&self, key: &'k [u8], separator: &Finder) -> Option<&'k [u8]> {
        let start_of = |field: usize| match field {
            1 => Some(0),
            _ => separator.find_iter(key).nth(field - 2).map(|at| at + separator.needle().len()),
        };
        let start = Some(start_of(self.start.0)? + self.start.1 - 1).filter(|start| *start < key.len())?;
        let end = match self.end {
            (0, _) => None,
            (field, 0) => separator.find_iter(key).nth(field - 1),
            (field, byte) => start_of(field).map(|start| start + byte),
        };
        Some(&key[start..end.unwrap_or(key.len()).clamp(start, key.len())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_selects_bytes_across_fields() {
        for (spec, expected) in [
            ("-k2", Some("cd::::e")),
            ("-k 2,2", Some("cd")),
            ("-k1.2,2.1", Some("b::c")),
            ("-k1.1,1.3", Some("ab:")),
            ("-k3,3", Some("")),
            ("-k4,9.9", Some("e")),
            ("-k2,1", Some("")),
            ("-k4.2", None),
            ("-k5", None),
        ] {
            let spec = KeySpec::parse_all("p", spec).unwrap().specs[0];
            assert_eq!(spec.select(b"ab::cd::::e", &Finder::new("::")), expected.map(str::as_bytes));
        }
    }

    #[test]
    fn lone_flags_reach_only_specs_with_none() {
        let KeyOptions { specs, separator } = KeySpec::parse_all("p", "-k1,1 -rnt ',' -k2r,2").unwrap();
        assert_eq!(separator.unwrap(), b",");
        let flags: Vec<_> =
            specs.iter().map(|spec| (spec.flags.is_numeric, spec.flags.is_reversed)).collect();
        assert_eq!(flags, [(true, true), (false, true)]);
    }

    #[test]
    fn a_malformed_spec_is_refused() {
        for options in
            ["-kx", "-k1,", "-k1.0", "-k1,1f", "-u", "nr", "-t", "-t::", "-k", "-k1,2,3", "-k99999999999"]
        {
            assert!(KeySpec::parse_all("p", options).is_err(), "{options}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::fuzzing::seeded(500))]

        #[test]
        fn any_key_options_are_refused_or_select_a_part_of_any_key(
            options in r"(-k ?|[-,. nrgbté]|[0-3]|4294967296|18446744073709551615){0,9}|(-k[0-3](\.[0-9])?[nr]?(,[0-4](\.([0-9]|18446744073709551615))?)? ){1,3}",
            key in "[a:é]{0,9}",
            separator in "::?",
        ) {
            match KeySpec::parse_all("p", &options) {
                Err(error) => assert!(error.to_string().contains("hint: "), "{error}"),
                Ok(options) => {
                    for part in options.specs.iter().filter_map(|spec| spec.select(key.as_bytes(), &Finder::new(&separator))) {
                        assert!(memchr::memmem::find(key.as_bytes(), part).is_some());
                    }
                }
            }
        }
    }
}
