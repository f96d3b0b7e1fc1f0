//! Sizes in bytes, written as Kubernetes writes them.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// A number of bytes: `4096`, `512Mi`, `1.5Gi`, `2G`, `2 GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Quantity(pub u64);

/// Larger than any machine, and small enough that sums of quantities cannot overflow.
const LARGEST: f64 = (1u64 << 52) as f64;

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("`{text}` is not a size such as 512Mi or 2Gi");
        let trimmed = text.trim();
        let number = trimmed.trim_end_matches(char::is_alphabetic);
        let unit = &trimmed[number.len()..];
        let number = number.trim_end();
        // `512m` is half a byte to Kubernetes and 512Mi to Docker.
        if matches!(unit, "m" | "g" | "t") {
            let unit = unit.to_uppercase();
            return Err(format!(
                "`{text}` is ambiguous; write {number}{unit}i or {number}{unit}"
            ));
        }
        let unit = unit.to_lowercase();
        let scale: u64 = match unit.strip_suffix('b').unwrap_or(&unit) {
            "" => 1,
            "k" => 1_000,
            "m" => 1_000_000,
            "g" => 1_000_000_000,
            "t" => 1_000_000_000_000,
            "ki" => 1 << 10,
            "mi" => 1 << 20,
            "gi" => 1 << 30,
            "ti" => 1 << 40,
            _ => return Err(invalid()),
        };
        let count: f64 = number.replace('_', "").parse().map_err(|_| invalid())?;
        let bytes = count * scale as f64;
        if !(0.0..=LARGEST).contains(&bytes) || (scale == 1 && bytes.fract() != 0.0) {
            return Err(invalid());
        }
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "in range"
        )]
        Ok(Self(bytes.round() as u64))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            None => write!(f, "{} bytes", self.0),
            Some((shift, unit)) if self.0.trailing_zeros() >= shift => {
                write!(f, "{}{unit}", self.0 >> shift)
            }
            Some((shift, unit)) => write!(f, "{:.2}{unit}", self.0 as f64 / (1u64 << shift) as f64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_every_common_spelling() {
        for (text, bytes) in [
            ("0", 0),
            ("4096", 4096),
            ("1_000_000", 1_000_000),
            ("1e9", 1_000_000_000),
            ("64k", 64_000),
            ("512Mi", 512 << 20),
            ("512MB", 512_000_000),
            ("1.5Gi", 3 << 29),
            (" 2 GiB ", 2 << 30),
            ("2gi", 2 << 30),
        ] {
            assert_eq!(text.parse(), Ok(Quantity(bytes)), "{text}");
        }
    }

    #[test]
    fn what_is_not_clearly_a_size_is_refused() {
        for text in [
            "", "Gi", "-1Gi", "1.5", "1,5Gi", "2Gx", "NaN", "inf", "1e30",
        ] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
        let error = "512m".parse::<Quantity>().unwrap_err();
        assert_eq!(error, "`512m` is ambiguous; write 512Mi or 512M");
    }

    #[test]
    fn sizes_are_shown_in_binary_units() {
        let shown = [100, 2 << 30, 3 << 19].map(|bytes| Quantity(bytes).to_string());
        assert_eq!(shown, ["100 bytes", "2Gi", "1.50Mi"]);
    }
}
