//! Kubernetes resource quantities as numbers.

use std::str::FromStr;

use crate::quoted;

const BILLION: i128 = 1_000_000_000;

/// An amount such as `500m` or `128Mi`, exact to a billionth as in Kubernetes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity {
    billionths: i128,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a quantity", quoted(.0))]
pub struct QuantityError(String);

impl Quantity {
    /// In bytes or cores, rounded up and clamped to the range of the result.
    pub fn units(self) -> u64 {
        self.count(BILLION)
    }

    /// In thousandths, such as millicores, rounded up and clamped to the range of the result.
    pub fn millis(self) -> u64 {
        self.count(BILLION / 1000)
    }

    fn count(self, unit: i128) -> u64 {
        let count = self.billionths.max(0).unsigned_abs().div_ceil(unit.unsigned_abs());
        u64::try_from(count).unwrap_or(u64::MAX)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let billionths = billionths(text).ok_or_else(|| QuantityError(text.to_owned()))?;
        Ok(Self { billionths })
    }
}

fn billionths(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = unsigned.strip_suffix(suffix)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (twos, tens) = powers(suffix)?;
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let tens = i64::from(tens) + 9 - i64::try_from(fraction.len()).ok()?;
    let scale = 10_u128.checked_pow(u32::try_from(tens.unsigned_abs()).ok()?)?;
    let size = if tens < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
    let size = i128::try_from(size).ok()?;
    Some(if text.starts_with('-') { -size } else { size })
}

/// The powers of two and of ten that a suffix stands for.
fn powers(suffix: &str) -> Option<(u32, i32)> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip((10..).step_by(10));
    let decimal =
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip((-9..).step_by(3));
    binary
        .map(|(name, twos)| (name, (twos, 0)))
        .chain(decimal.map(|(name, tens)| (name, (0, tens))))
        .find_map(|(name, powers)| (name == suffix).then_some(powers))
        .or_else(|| Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::Quantity;

    #[test]
    fn quantities_give_their_number() {
        for (text, units, millis) in [
            ("0", 0, 0),
            ("500m", 1, 500),
            (".5", 1, 500),
            ("+2.", 2, 2000),
            ("0.1n", 1, 1),
            ("1.5Ki", 1536, 1_536_000),
            ("128Mi", 134_217_728, 134_217_728_000),
            ("12e3", 12_000, 12_000_000),
            ("1E-3", 1, 1),
            ("1E", 1_000_000_000_000_000_000, u64::MAX),
            ("-1", 0, 0),
        ] {
            let quantity: Quantity = text.parse().unwrap();
            assert_eq!((quantity.units(), quantity.millis()), (units, millis), "{text}");
        }
        assert!("1G".parse::<Quantity>().unwrap() < "1Gi".parse().unwrap());
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "Mi", "128MB", "1K", "1 Gi", "1,5", "1.2.3", "--1", "1e", "1e999"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
