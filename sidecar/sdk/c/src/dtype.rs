//! Element types, under their names in C, on the wire and in DLPack.

pub(crate) struct Dtype {
    pub name: &'static str,
    /// NumPy's type string, or for a type that NumPy lacks, torch's name.
    pub wire: &'static str,
    pub dlpack_code: u8,
    pub bits: u8,
}

const fn dtype(name: &'static str, wire: &'static str, dlpack_code: u8, bits: u8) -> Dtype {
    Dtype {
        name,
        wire,
        dlpack_code,
        bits,
    }
}

static DTYPES: [Dtype; 20] = [
    dtype("bool", "|b1", 6, 8),
    dtype("int8", "|i1", 0, 8),
    dtype("int16", "<i2", 0, 16),
    dtype("int32", "<i4", 0, 32),
    dtype("int64", "<i8", 0, 64),
    dtype("uint8", "|u1", 1, 8),
    dtype("uint16", "<u2", 1, 16),
    dtype("uint32", "<u4", 1, 32),
    dtype("uint64", "<u8", 1, 64),
    dtype("float16", "<f2", 2, 16),
    dtype("float32", "<f4", 2, 32),
    dtype("float64", "<f8", 2, 64),
    dtype("complex64", "<c8", 5, 64),
    dtype("complex128", "<c16", 5, 128),
    dtype("bfloat16", "bfloat16", 4, 16),
    dtype("float8_e4m3fn", "float8_e4m3fn", 10, 8),
    dtype("float8_e4m3fnuz", "float8_e4m3fnuz", 11, 8),
    dtype("float8_e5m2", "float8_e5m2", 12, 8),
    dtype("float8_e5m2fnuz", "float8_e5m2fnuz", 13, 8),
    dtype("float8_e8m0fnu", "float8_e8m0fnu", 14, 8),
];

impl Dtype {
    pub fn named(text: &str) -> Option<&'static Self> {
        DTYPES
            .iter()
            .find(|dtype| dtype.wire == text || dtype.name == text)
    }

    pub fn from_dlpack(code: u8, bits: u8) -> Option<&'static Self> {
        DTYPES
            .iter()
            .find(|dtype| (dtype.dlpack_code, dtype.bits) == (code, bits))
    }

    pub fn is_torch_alone(&self) -> bool {
        self.name == self.wire
    }
}

/// The bytes in an element of a named type or of a NumPy type string, if `text` is either.
pub(crate) fn item_size(text: &str) -> Option<usize> {
    if let Some(dtype) = Dtype::named(text) {
        return Some(usize::from(dtype.bits / 8));
    }
    let (kind, rest) = text
        .strip_prefix(['<', '>', '|', '='])?
        .split_at_checked(1)?;
    let (digits, unit) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
    let count = digits
        .parse::<u32>()
        .ok()
        .filter(|_| !digits.starts_with('+'))? as usize;
    match (kind, count, unit) {
        ("b", 1, "")
        | ("i" | "u", 1 | 2 | 4 | 8, "")
        | ("f", 2 | 4 | 8 | 16, "")
        | ("c", 8 | 16 | 32, "")
        | ("S" | "V", 1.., "") => Some(count),
        ("U", 1.., "") => Some(count * 4),
        ("M" | "m", 8, _) if unit.is_empty() || is_time_unit(unit) => Some(count),
        _ => None,
    }
}

fn is_time_unit(bracketed: &str) -> bool {
    let unit = bracketed[1..].trim_start_matches(|letter: char| letter.is_ascii_digit());
    unit.strip_suffix(']').is_some_and(|unit| {
        "Y M W D h m s ms us ns ps fs as"
            .split(' ')
            .any(|known| known == unit)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_types_that_numpy_or_torch_can_rebuild_have_a_size() {
        let sized = [("float32", 4), (">i2", 2), ("<U3", 12), ("<M8[10ms]", 8)];
        for (text, size) in sized {
            assert_eq!(item_size(text), Some(size), "{text}");
        }
        for text in [
            "", "float", "<f3", "<f+4", "|O8", "|S0", "<M8[", "<f4[s]", "<é4",
        ] {
            assert_eq!(item_size(text), None, "{text}");
        }
    }
}
