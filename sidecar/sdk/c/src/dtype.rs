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
    let named = Dtype::named(text).map(|dtype| usize::from(dtype.bits / 8));
    named.or_else(|| memlane_wire::dtype::item_size(text))
}
