//! NumPy's type strings, which name the elements of most arrays.

const TIME_UNITS: [&str; 13] = [
    "Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as",
];

/// The size of an element of a type such as `<f4`, if NumPy has that type and it has any bytes.
pub fn item_size(text: &str) -> Option<usize> {
    let (kind, rest) = text
        .strip_prefix(['<', '>', '|', '='])?
        .split_at_checked(1)?;
    let (digits, unit) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
    let count: usize = digits.parse().ok().filter(|_| !digits.starts_with('+'))?;
    match (kind, count, unit) {
        ("b", 1, "")
        | ("i" | "u", 1 | 2 | 4 | 8, "")
        | ("f", 2 | 4 | 8 | 16, "")
        | ("c", 8 | 16 | 32, "")
        | ("S" | "V", 1.., "") => Some(count),
        ("U", 1.., "") => count.checked_mul(4),
        ("M" | "m", 8, _) if unit.is_empty() || is_time_unit(unit) => Some(count),
        _ => None,
    }
}

/// Such as `[ns]` or `[10ms]`. NumPy keeps the multiple in 32 bits.
fn is_time_unit(bracketed: &str) -> bool {
    let Some(unit) = bracketed[1..].strip_suffix(']') else {
        return false;
    };
    let name = unit.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let multiple = &unit[..unit.len() - name.len()];
    TIME_UNITS.contains(&name) && (multiple.is_empty() || multiple.parse::<i32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::item_size;

    #[test]
    fn only_types_that_numpy_can_rebuild_have_a_size() {
        let sized = [(">i2", 2), ("<U3", 12), ("<m8", 8), ("<M8[10ms]", 8)];
        for (text, size) in sized {
            assert_eq!(item_size(text), Some(size), "{text}");
        }
        let plain = ["", "float", "<f3", "<f+4", "|O8", "|S0", "<é4"];
        let timed = ["<M8[", "<M8[]", "<M8[99999999999s]", "<f4[s]"];
        for text in plain.into_iter().chain(timed) {
            assert_eq!(item_size(text), None, "{text}");
        }
    }
}
