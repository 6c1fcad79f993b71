//! Decimals, dates and times as text. Nothing is rounded: what a type cannot hold exactly is refused.

use std::io::Write;

use chrono::{DateTime, NaiveDate};
use mr_core::schema::Unit;

const SECONDS_A_DAY: i64 = 86_400;

fn ticks_a_second(unit: Unit) -> i64 {
    10i64.pow(unit as u32)
}

/// The number times ten to the power of `scale`.
pub(crate) fn parse_decimal(text: &str, scale: u8) -> Option<i128> {
    let (number, exponent) = match text.bytes().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (&text[..at], i64::from(text[at + 1..].parse::<i32>().ok()?)),
        None => (text, 0),
    };
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number).as_bytes();
    let point = unsigned.iter().position(|byte| *byte == b'.');
    let (whole, fraction) = point.map_or((unsigned, &[][..]), |at| (&unsigned[..at], &unsigned[at + 1..]));
    // How many of the digits stand before the point once it has moved.
    let mut left = whole.len() as i64 + exponent + i64::from(scale);
    let mut value = 0i128;
    for byte in whole.iter().chain(fraction) {
        let digit = char::from(*byte).to_digit(10).filter(|digit| left > 0 || *digit == 0)?;
        if left > 0 {
            value = value.checked_mul(10)?.checked_add(digit.into())?;
        }
        left -= 1;
    }
    if left > 0 && value != 0 {
        value = value.checked_mul(10i128.checked_pow(left.try_into().ok()?)?)?;
    }
    (whole.len() + fraction.len() > 0).then_some(if number.starts_with('-') { -value } else { value })
}

pub(crate) fn write_decimal(value: i128, scale: u8, text: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    text.extend((value < 0).then_some(b'-'));
    text.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    text.extend((scale > 0).then_some(b'.'));
    text.extend(std::iter::repeat_n(b'0', usize::from(scale) - fraction.len()));
    text.extend_from_slice(fraction);
}

fn digits(text: &[u8]) -> Option<u32> {
    text.iter().try_fold(0, |number, byte| Some(number * 10 + char::from(*byte).to_digit(10)?))
}

/// Days since 1970.
pub(crate) fn parse_date(text: &str) -> Option<i32> {
    let date = match text.as_bytes() {
        [year @ .., b'-', m, n, b'-', d, e] if year.len() == 4 => {
            NaiveDate::from_ymd_opt(digits(year)? as i32, digits(&[*m, *n])?, digits(&[*d, *e])?)?
        }
        // A year outside 0 to 9999 has a sign. A year of two digits is refused, since it could be a day.
        [b'+' | b'-', ..] => text.parse().ok()?,
        _ => return None,
    };
    Some(date.to_epoch_days())
}

/// A day that no calendar has, such as DuckDB's infinity, stays a number.
pub(crate) fn write_date(days: i64, text: &mut Vec<u8>) {
    let _ = match days.checked_mul(SECONDS_A_DAY).and_then(|seconds| DateTime::from_timestamp(seconds, 0)) {
        Some(midnight) => write!(text, "{}", midnight.date_naive()),
        None => write!(text, "{days}"),
    };
}

/// Ticks since midnight.
pub(crate) fn parse_time(text: &str, unit: Unit) -> Option<i64> {
    let (hours, minutes, seconds) = match text.as_bytes() {
        [h, i, b':', m, n] => ([*h, *i], [*m, *n], 0),
        [h, i, b':', m, n, b':', b'0'..=b'5', b'0'..=b'9', rest @ ..] if matches!(rest, [] | [b'.', ..]) => (
            [*h, *i],
            [*m, *n],
            parse_decimal(&text[6..], unit as u8)
                .filter(|_| rest != b"." && rest.iter().skip(1).all(u8::is_ascii_digit))?,
        ),
        _ => return None,
    };
    let (hours, minutes) =
        (digits(&hours).filter(|hours| *hours < 24)?, digits(&minutes).filter(|minutes| *minutes < 60)?);
    let seconds = i64::try_from(seconds).ok().filter(|ticks| *ticks < 60 * ticks_a_second(unit))?;
    Some(i64::from(hours * 60 + minutes) * 60 * ticks_a_second(unit) + seconds)
}

/// The fraction has 0, 3, 6 or 9 digits, as it needs.
pub(crate) fn write_time(ticks: i64, unit: Unit, text: &mut Vec<u8>) {
    let (seconds, mut fraction, mut width) =
        (ticks / ticks_a_second(unit), ticks % ticks_a_second(unit), unit as usize);
    let _ = write!(text, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    while width > 0 && fraction % 1000 == 0 {
        (fraction, width) = (fraction / 1000, width - 3);
    }
    if width > 0 {
        let _ = write!(text, ".{fraction:0width$}");
    }
}

/// Ticks since 1970. An instant with no offset is in UTC, and only an instant may have one.
pub(crate) fn parse_timestamp(text: &str, unit: Unit, is_instant: bool) -> Option<i64> {
    let (date, rest) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let (time, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let offset_minutes = match zone.as_bytes() {
        [] => 0,
        _ if !is_instant => return None,
        b"Z" => 0,
        [sign @ (b'+' | b'-'), h, i, minutes @ ..] => {
            let minutes = match minutes {
                [] => 0,
                [b':', m, n] | [m, n] => digits(&[*m, *n]).filter(|minutes| *minutes < 60)?,
                _ => return None,
            };
            i64::from(digits(&[*h, *i]).filter(|hours| *hours < 24)? * 60 + minutes)
                * if *sign == b'-' { -1 } else { 1 }
        }
        _ => return None,
    };
    let seconds = i64::from(parse_date(date)?) * SECONDS_A_DAY - offset_minutes * 60;
    (i128::from(seconds) * i128::from(ticks_a_second(unit)) + i128::from(parse_time(time.trim_end(), unit)?))
        .try_into()
        .ok()
}

pub(crate) fn write_timestamp(ticks: i64, unit: Unit, text: &mut Vec<u8>) {
    let day = SECONDS_A_DAY * ticks_a_second(unit);
    write_date(ticks.div_euclid(day), text);
    text.push(b'T');
    write_time(ticks.rem_euclid(day), unit, text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_no_exponent_and_an_offset_is_within_a_day() {
        let parse = |text: &str| parse_timestamp(&format!("1970-01-01 {text}"), Unit::Millis, true);
        assert_eq!(parse("01:00:01.5+01:00"), Some(1500));
        assert_eq!(["00:00:01.5e1", "00:00:01.", "00:00+24:00", "00:00-00:60"].map(parse), [None; 4]);
    }
}
