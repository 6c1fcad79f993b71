//! Hadoop's serialised keys and values, and the text that Java prints for them.

use std::io::{self, Read};

use mr_core::properties::classes::class_name;

/// Appends the text of one whole value. None if the bytes are not one.
pub(crate) type Print = fn(&[u8], &mut Vec<u8>) -> Option<()>;

const WRITABLES: [(&str, Print); 12] = [
    ("Text", |mut bytes, text| {
        let len = usize::try_from(read_varint(&mut bytes).ok()?).ok()?;
        (len == bytes.len()).then(|| text.extend_from_slice(bytes))
    }),
    ("BytesWritable", |bytes, text| {
        let (len, bytes) = bytes.split_first_chunk()?;
        (u32::from_be_bytes(*len) as usize == bytes.len()).then(|| print_hex(bytes, b" ", text))
    }),
    ("NullWritable", |bytes, text| bytes.is_empty().then(|| text.extend_from_slice(b"(null)"))),
    ("BooleanWritable", |bytes, text| fixed(bytes, text, |[byte]: [u8; 1]| byte != 0)),
    ("ByteWritable", |bytes, text| fixed(bytes, text, i8::from_be_bytes)),
    ("ShortWritable", |bytes, text| fixed(bytes, text, i16::from_be_bytes)),
    ("IntWritable", |bytes, text| fixed(bytes, text, i32::from_be_bytes)),
    ("LongWritable", |bytes, text| fixed(bytes, text, i64::from_be_bytes)),
    ("VIntWritable", varint),
    ("VLongWritable", varint),
    ("FloatWritable", |bytes, text| fixed(bytes, text, |bytes| java_float(f32::from_be_bytes(bytes)))),
    ("DoubleWritable", |bytes, text| fixed(bytes, text, |bytes| java_float(f64::from_be_bytes(bytes)))),
];

pub(crate) fn printer(class: &str) -> Option<Print> {
    WRITABLES.iter().find(|(name, _)| *name == class_name(class)).map(|(_, print)| *print)
}

pub(crate) fn known_classes() -> String {
    WRITABLES.map(|(name, _)| name).join(", ")
}

fn fixed<const N: usize, T: ToString>(
    bytes: &[u8],
    text: &mut Vec<u8>,
    decode: impl Fn([u8; N]) -> T,
) -> Option<()> {
    text.extend_from_slice(decode(bytes.try_into().ok()?).to_string().as_bytes());
    Some(())
}

fn varint(mut bytes: &[u8], text: &mut Vec<u8>) -> Option<()> {
    let number = read_varint(&mut bytes).ok()?;
    bytes.is_empty().then(|| text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()))
}

/// From -112 to 127 a number is its one byte. Any other first byte gives the sign and the number of
/// big-endian bytes that follow, which are inverted if it is negative.
pub(crate) fn read_varint(reader: &mut impl Read) -> io::Result<i64> {
    let (mut first, mut rest) = ([0], [0; 8]);
    reader.read_exact(&mut first)?;
    let (len, inversion) = match i64::from(first[0] as i8) {
        small @ -112.. => return Ok(small),
        positive @ -120.. => (-112 - positive, 0),
        negative => (-120 - negative, -1),
    };
    reader.read_exact(&mut rest[8 - len as usize..])?;
    Ok(i64::from_be_bytes(rest) ^ inversion)
}

/// Up to 127 it is one byte. Otherwise that is -112 less the number of bytes that follow.
pub(crate) fn hadoop_varint(number: u32) -> Vec<u8> {
    let digits = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
    if number < 128 { vec![number as u8] } else { [&[(-112 - digits.len() as i8) as u8], digits].concat() }
}

pub(crate) fn print_hex(bytes: &[u8], separator: &[u8], text: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        text.extend_from_slice(if index == 0 { b"" } else { separator });
        text.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
    }
}

/// A float as Java prints it: plainly from 0.001 up to 10^7, and otherwise as in `1.0E7`.
pub(crate) fn java_float(number: impl std::fmt::Display + std::fmt::UpperExp + Into<f64> + Copy) -> String {
    let size = number.into().abs();
    if size.is_nan() {
        return "NaN".into();
    }
    if size.is_infinite() {
        return number.to_string().replace("inf", "Infinity");
    }
    let is_plain = size == 0.0 || (1e-3..1e7).contains(&size);
    let mut text = if is_plain { number.to_string() } else { format!("{number:E}") };
    if !text.contains('.') {
        text.insert_str(text.find('E').unwrap_or(text.len()), ".0");
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzzing::{damaged, in_little_memory, seeded};

    fn encode_varint(number: i64) -> Vec<u8> {
        let (size, base) = if number < 0 { (!number, -120) } else { (number, -112) };
        let digits = &size.to_be_bytes()[size.leading_zeros() as usize / 8..];
        match number {
            -112..=127 => vec![number as u8],
            _ => [&[(base - digits.len() as i32) as u8], digits].concat(),
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn a_varint_reads_back_only_when_whole(number: i64, shift in 0..64) {
            let bytes = encode_varint(number >> shift);
            prop_assert_eq!(read_varint(&mut &bytes[..]).unwrap(), number >> shift);
            prop_assert!(read_varint(&mut &bytes[..bytes.len() - 1]).is_err());
        }

        #[test]
        fn any_bytes_print_briefly_or_not_at_all(
            bytes in damaged(prop::sample::select(vec![b"\x03abc".to_vec(), b"\0\0\0\x04abcd".to_vec()])),
        ) {
            for (class, print) in WRITABLES {
                let mut text = Vec::new();
                let most = in_little_memory(|| print(&bytes, &mut text)).map_or(0, |()| 6 + 3 * bytes.len());
                prop_assert!(text.len() <= most, "{}", class);
            }
        }
    }

    #[test]
    fn values_print_as_in_java_and_must_be_whole() {
        let cases: [(&str, &[u8], &str); 10] = [
            ("Text", b"\x02a\xff", "a\u{fffd}"),
            ("BytesWritable", b"\0\0\0\x02\x0a\xff", "0a ff"),
            ("NullWritable", b"", "(null)"),
            ("BooleanWritable", b"\x01", "true"),
            ("ShortWritable", b"\xff\xfe", "-2"),
            ("VIntWritable", b"\x90", "-112"),
            ("VIntWritable", b"\x87\x70", "-113"),
            ("VLongWritable", b"\x8e\x01\x2c", "300"),
            ("FloatWritable", &0.1f32.to_be_bytes(), "0.1"),
            ("DoubleWritable", &1e7f64.to_be_bytes(), "1.0E7"),
        ];
        for (class, bytes, expected) in cases {
            let (print, mut text) = (printer(&format!("org.apache.hadoop.io.{class}")).unwrap(), Vec::new());
            print(bytes, &mut text).unwrap();
            assert_eq!(String::from_utf8_lossy(&text), expected);
            assert_eq!(print(&[bytes, b"x"].concat(), &mut text), None, "{class}");
        }
    }

    #[test]
    fn floats_print_as_in_java() {
        let numbers = [3.0, -0.0, 0.001, 5e-4, 1e7, -1.25e100, f64::NEG_INFINITY, f64::NAN];
        assert_eq!(numbers.map(java_float).join(" "), "3.0 -0.0 0.001 5.0E-4 1.0E7 -1.25E100 -Infinity NaN");
        assert_eq!(java_float(0.1f32), "0.1");
    }

    #[test]
    fn lengths_are_written_as_hadoop_writes_them() {
        assert_eq!([0, 127, 128, 256].map(hadoop_varint), [&[0][..], &[127], &[0x8f, 128], &[0x8e, 1, 0]]);
    }
}
