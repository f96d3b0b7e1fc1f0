//! Sizes as people write them.

/// The most that one job may copy. The benchmark maps twice this.
pub const LARGEST: usize = 1 << 30;

const UNITS: [(&str, usize); 4] = [
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("B", 1),
];

/// Reads `4096`, `64Ki` or `120MiB`.
pub fn parse(text: &str) -> Result<usize, String> {
    let (count, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit = UNITS
        .iter()
        .find(|(name, _)| unit == *name || Some(unit) == name.strip_suffix('B'));
    unit.and_then(|(_, bytes)| count.parse::<usize>().ok()?.checked_mul(*bytes))
        .filter(|bytes| (1..=LARGEST).contains(bytes))
        .ok_or_else(|| "use a size from 1 to 1Gi, such as 4096, 64Ki or 120Mi".into())
}

/// Writes a size in the largest unit that divides it.
pub fn format(bytes: usize) -> String {
    let (name, unit) = UNITS
        .into_iter()
        .find(|(_, unit)| bytes.is_multiple_of(*unit))
        .unwrap_or(("B", 1));
    format!("{} {name}", bytes / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_with_or_without_a_unit() {
        assert_eq!(
            ["4096", "4Ki", "4KiB", "4096B"].map(parse),
            [const { Ok(4096) }; 4]
        );
        assert_eq!(
            [4096, 4097, 120 << 20].map(format),
            ["4 KiB", "4097 B", "120 MiB"]
        );
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for text in [
            "",
            "0",
            "-1",
            "Mi",
            "1.5Mi",
            "2Gi",
            "4kb",
            "99999999999999999Gi",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
