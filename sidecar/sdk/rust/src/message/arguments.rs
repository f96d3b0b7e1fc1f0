//! Putting earlier results in the places that a chained request has left for them.

use memlane_wire::limits::{NESTING, VALUES};
use memlane_wire::value::Value;

use super::{Message, View};
use crate::transport::Parcel;
use crate::{Error, ErrorKind, Result};

/// The text that a request may gain by naming a result more than once. Buffers are shared, but text
/// is copied, and a few bytes from a client must not cost the server gigabytes.
const REPEATED_TEXT: usize = 64 << 20;

impl Message {
    /// Decodes a request whose arguments are `results`. The limits of a payload hold for the whole.
    pub(crate) fn open_chained(parcel: Parcel, results: &[Parcel]) -> Result<Self> {
        let mut values = Vec::with_capacity(results.len());
        let (mut count, mut repeated) = (0, 0);
        for (at, result) in results.iter().enumerate() {
            let value = Self::open(result.clone())?.into_value();
            let size = Size::of(&value);
            count += size.values;
            if results[..at].iter().any(|earlier| earlier.is(result)) {
                repeated += size.text;
            }
            if count > VALUES || repeated > REPEATED_TEXT {
                return Err(too_large());
            }
            values.push(value);
        }
        let message = Self::decode(parcel, &mut values.into_iter())?;
        let size = Size::of(&message.value);
        if size.values > VALUES || size.depth > NESTING {
            return Err(too_large());
        }
        Ok(message)
    }
}

fn too_large() -> Error {
    let message = format!(
        "with its pending results in place, the payload has over {VALUES} values, nests over {NESTING} deep or repeats over {REPEATED_TEXT} bytes of text; return arrays, or flatten it"
    );
    Error::new(ErrorKind::InvalidPayload, message)
}

struct Size {
    values: usize,
    depth: usize,
    text: usize,
}

impl Size {
    fn of(value: &Value<View>) -> Self {
        let leaf = |text| Self {
            values: 1,
            depth: 0,
            text,
        };
        let add = |size: Self, element| {
            let inner = Self::of(element);
            Self {
                values: size.values + inner.values,
                depth: size.depth.max(inner.depth + 1),
                text: size.text + inner.text,
            }
        };
        match value {
            Value::List(values) | Value::Tuple(values) => values.iter().fold(leaf(0), add),
            Value::Dict(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .fold(leaf(0), add),
            Value::Str(text) => leaf(text.len()),
            Value::BigInt(bytes) => leaf(bytes.len()),
            Value::Array(array) => leaf(array.dtype.len()),
            _ => leaf(0),
        }
    }
}
