//! The shapes that a payload can take, whatever language built it.

/// A payload, or a piece of one. `B` is its kind of buffer: a source to send, or a view received.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<B> {
    /// Python's `None`.
    None,
    /// A truth value.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A whole number beyond 64 bits, as little-endian two's complement.
    BigInt(Vec<u8>),
    /// A real number.
    Float(f64),
    /// A complex number's real and imaginary parts.
    Complex(f64, f64),
    /// Text.
    Str(String),
    /// Raw bytes.
    Bytes(B),
    /// A dense array.
    Array(Box<Array<B>>),
    /// An Arrow IPC stream.
    Arrow(ArrowKind, B),
    /// A list.
    List(Vec<Value<B>>),
    /// A tuple.
    Tuple(Vec<Value<B>>),
    /// Keys and values, in order.
    Dict(Vec<(Value<B>, Value<B>)>),
    /// In a request that is being sent: the result of an earlier call, which `B` names. No value
    /// that is received has one.
    Pending(B),
}

/// A dense array.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<B> {
    /// What the sender's language called it.
    pub kind: ArrayKind,
    /// A NumPy type string such as `<f4`, `bfloat16` or another torch name, or JSON for a structured type.
    pub dtype: String,
    /// Bytes per element.
    pub item_size: usize,
    /// Elements along each dimension.
    pub shape: Vec<usize>,
    /// Whether the first dimension varies fastest, rather than the last.
    pub fortran_order: bool,
    /// The elements, with no gaps.
    pub data: B,
}

/// Which type an array had, so that the receiver gets the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArrayKind {
    /// A NumPy array, and the choice for other languages.
    NumPy = 0,
    /// A torch tensor.
    Torch = 1,
    /// A NumPy scalar.
    Scalar = 2,
}

/// Which Arrow type a stream holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArrowKind {
    /// A table of any number of batches.
    Table = 0,
    /// Exactly one record batch.
    RecordBatch = 1,
}

impl<B> Array<B> {
    /// Says what is wrong if the array cannot be `data_len` bytes long.
    pub fn check(&self, data_len: usize) -> Result<(), String> {
        let Self {
            dtype,
            item_size,
            shape,
            ..
        } = self;
        if shape.len() > crate::limits::DIMENSIONS {
            return Err(format!(
                "an array has {} dimensions, over the limit of {}",
                shape.len(),
                crate::limits::DIMENSIONS
            ));
        }
        if let [b'<' | b'>' | b'|' | b'=', kind, digits @ ..] = dtype.as_bytes() {
            let stated = str::from_utf8(digits)
                .ok()
                .and_then(|digits| digits.parse::<usize>().ok());
            if *kind == b'O' {
                return Err("an array holds objects, which are pointers into its process".into());
            }
            if b"biufc".contains(kind) && stated != Some(*item_size) {
                return Err(format!(
                    "an array of {dtype} has elements of {item_size} bytes"
                ));
            }
        }
        // Strides multiply the other dimensions even when one is 0, so those must not overflow either.
        let span = shape.iter().try_fold((*item_size).max(1), |bytes, &len| {
            bytes.checked_mul(len.max(1))
        });
        let empty = *item_size == 0 || shape.contains(&0);
        match span.filter(|&span| isize::try_from(span).is_ok()) {
            Some(span) if data_len == if empty { 0 } else { span } => Ok(()),
            _ => Err(format!(
                "an array of shape {shape:?} and {item_size}-byte elements cannot have {data_len} bytes"
            )),
        }
    }
}

impl<B> Value<B> {
    /// The value under a string key of a dict. Of two entries with one key, the later counts.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Dict(entries) = self else {
            return None;
        };
        entries
            .iter()
            .rfind(|(candidate, _)| matches!(candidate, Self::Str(name) if name == key))
            .map(|(_, value)| value)
    }

    /// The buffer of a value that is one buffer: bytes, an array or an Arrow stream.
    #[inline]
    pub fn buffer(&self) -> Option<&B> {
        match self {
            Self::Bytes(data) | Self::Arrow(_, data) => Some(data),
            Self::Array(array) => Some(&array.data),
            _ => None,
        }
    }

    /// Visits each buffer, in the order of the manifest.
    pub fn for_each_buffer(&self, visit: &mut impl FnMut(&B)) {
        match self {
            Self::List(values) | Self::Tuple(values) => {
                values.iter().for_each(|value| value.for_each_buffer(visit))
            }
            Self::Dict(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .for_each(|value| value.for_each_buffer(visit)),
            other => other.buffer().into_iter().for_each(visit),
        }
    }

    /// The same value with each buffer converted, in the order of the manifest.
    pub fn map<C>(self, convert: &mut impl FnMut(B) -> C) -> Value<C> {
        let mut map_all =
            |values: Vec<Self>| values.into_iter().map(|value| value.map(convert)).collect();
        match self {
            Self::None => Value::None,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::BigInt(bytes) => Value::BigInt(bytes),
            Self::Float(value) => Value::Float(value),
            Self::Complex(real, imaginary) => Value::Complex(real, imaginary),
            Self::Str(text) => Value::Str(text),
            Self::List(values) => Value::List(map_all(values)),
            Self::Tuple(values) => Value::Tuple(map_all(values)),
            Self::Bytes(data) => Value::Bytes(convert(data)),
            Self::Pending(call) => Value::Pending(convert(call)),
            Self::Arrow(kind, data) => Value::Arrow(kind, convert(data)),
            Self::Array(array) => {
                let Array {
                    kind,
                    dtype,
                    item_size,
                    shape,
                    fortran_order,
                    data,
                } = *array;
                Value::Array(Box::new(Array {
                    kind,
                    dtype,
                    item_size,
                    shape,
                    fortran_order,
                    data: convert(data),
                }))
            }
            Self::Dict(entries) => Value::Dict(
                entries
                    .into_iter()
                    .map(|(key, value)| (key.map(convert), value.map(convert)))
                    .collect(),
            ),
        }
    }
}
