//! The `Range` header.

use std::ops::Range;

#[derive(Debug, PartialEq)]
pub(super) enum Part {
    /// Also for several ranges and for nonsense, which a server may ignore.
    Whole,
    Range(Range<u64>),
    Unsatisfiable,
}

pub(super) fn select(header: Option<&str>, size: u64) -> Part {
    let bounds = header.and_then(|header| header.strip_prefix("bytes=")?.trim().split_once('-'));
    let Some((first, last)) = bounds else { return Part::Whole };
    let range = match (first.parse::<u64>(), last.parse::<u64>()) {
        (Ok(first), Ok(last)) if first <= last => first..size.min(last.saturating_add(1)),
        (Ok(first), _) if last.is_empty() => first..size,
        (_, Ok(length)) if first.is_empty() => size.saturating_sub(length)..size,
        _ => return Part::Whole,
    };
    if range.is_empty() { Part::Unsatisfiable } else { Part::Range(range) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_of_ten_bytes() {
        for (header, expected) in [
            ("bytes=0-", Part::Range(0..10)),
            ("bytes=2-2", Part::Range(2..3)),
            ("bytes=9-18446744073709551615", Part::Range(9..10)),
            ("bytes=-3", Part::Range(7..10)),
            ("bytes=-30", Part::Range(0..10)),
            ("bytes=10-", Part::Unsatisfiable),
            ("bytes=-0", Part::Unsatisfiable),
            ("bytes=5-2", Part::Whole),
            ("bytes=0-1,4-5", Part::Whole),
            ("bytes=-", Part::Whole),
            ("lines=1-2", Part::Whole),
        ] {
            assert_eq!(select(Some(header), 10), expected, "{header}");
        }
    }
}
