//! Finding the records that a map fails on, by running it on fewer and fewer.

use std::ops::Range;

use anyhow::Result;

/// For a map that has failed on all its `records`. `fails` runs it on some.
///
/// The last record of the result is the first that the map fails at, and the rest are what it needs before that.
/// An empty range means that it fails on no input, and None that runs contradict each other.
pub(super) fn search(
    records: u64,
    mut fails: impl FnMut(Range<u64>) -> Result<bool>,
) -> Result<Option<Range<u64>>> {
    if fails(0..0)? {
        return Ok(Some(0..0));
    }
    // Halving reads the input about once, but holds only if lines do not depend on earlier ones.
    let mut suspects = 0..records;
    while suspects.end - suspects.start > 1 {
        let middle = suspects.start.midpoint(suspects.end);
        *if fails(suspects.start..middle)? { &mut suspects.end } else { &mut suspects.start } = middle;
    }
    let mut end = suspects.end;
    if !fails(0..end)? || fails(0..suspects.start)? {
        end = boundary(0, records, |end| fails(0..end))?;
    }
    let Some(last) = end.checked_sub(1) else { return Ok(None) };
    let start = if fails(last..end)? { last } else { boundary(last, 0, |start| fails(start..end))? };
    Ok(fails(start..end)?.then_some(start..end))
}

/// A number that fails beside one that passes, given one of each.
fn boundary(mut passing: u64, mut failing: u64, mut fails: impl FnMut(u64) -> Result<bool>) -> Result<u64> {
    while passing.abs_diff(failing) > 1 {
        let middle = passing.midpoint(failing);
        *if fails(middle)? { &mut failing } else { &mut passing } = middle;
    }
    Ok(failing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(records: u64, fails: impl Fn(&Range<u64>) -> bool) -> Option<Range<u64>> {
        search(records, |window| Ok(fails(&window))).unwrap()
    }

    #[test]
    fn the_first_bad_line_is_found_wherever_it_is_with_what_it_needs() {
        for records in 1..20 {
            for bad in 0..records {
                let either = |window: &Range<u64>| window.contains(&bad) || window.contains(&(records - 1));
                assert_eq!(found(records, either), Some(bad..bad + 1));
                for cause in 0..bad {
                    let both = |window: &Range<u64>| window.contains(&bad) && window.contains(&cause);
                    assert_eq!(found(records, both), Some(cause..bad + 1));
                }
            }
        }
    }

    #[test]
    fn a_line_is_not_blamed_for_a_header_that_was_cut_off() {
        let fails = |window: &Range<u64>| window.start > 0 || window.contains(&90);
        assert_eq!(found(100, fails), Some(90..91));
    }

    #[test]
    fn no_line_is_blamed_if_the_map_always_fails_or_never_does_again() {
        for records in [0, 1, 100] {
            assert_eq!(found(records, |_| true), Some(0..0));
            assert_eq!(found(records, |_| false), None);
        }
    }

    #[test]
    fn a_lone_bad_line_costs_a_few_readings_of_the_input() {
        let mut read = 0;
        let fails = |window: Range<u64>| {
            read += window.end - window.start;
            Ok(window.contains(&999_998))
        };
        assert_eq!(search(1_000_000, fails).unwrap(), Some(999_998..999_999));
        assert!(read < 3_100_000, "{read}");
    }
}
