//! The payload codec. A manifest is a [`Value`] in prefix order, with each buffer replaced by a
//! [`Slot`] that says where in the message's parts its bytes are.

use bytes::{Buf, BufMut};

use crate::fault::{take, take_text};
use crate::limits::{DIMENSIONS, NESTING, TEXT_BYTES, VALUES};
use crate::value::{Array, ArrayKind, ArrowKind, Value};
use crate::{Violation, to_usize};

mod tag {
    pub const NONE: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const INT: u8 = 3;
    pub const BIG_INT: u8 = 4;
    pub const FLOAT: u8 = 5;
    pub const COMPLEX: u8 = 6;
    pub const STR: u8 = 7;
    pub const BYTES: u8 = 8;
    pub const ARRAY: u8 = 9;
    pub const ARROW: u8 = 10;
    pub const LIST: u8 = 11;
    pub const TUPLE: u8 = 12;
    pub const DICT: u8 = 13;
    pub const PENDING: u8 = 14;
}

/// Where a buffer's bytes are. Part 0 is the frame's inline data, and the rest are its extents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    /// Which part.
    pub part: usize,
    /// Where in that part.
    pub offset: usize,
    /// How many bytes.
    pub len: usize,
}

/// Appends the manifest of `value` to `out`, asking `place` where each buffer goes. The error says
/// why the value cannot be sent, and what to do. `place` also hears of each pending result.
#[inline]
pub fn encode<'v, B>(
    value: &'v Value<B>,
    out: &mut impl BufMut,
    place: impl FnMut(&'v B) -> Slot,
) -> Result<(), String> {
    Encoder {
        out,
        place,
        values: 0,
        text: 0,
    }
    .value(value, 0)
}

/// Adds `len` bytes to the `total` of a payload's text, which must stay within [`TEXT_BYTES`].
#[inline]
pub fn count_text(total: &mut usize, len: usize) -> Result<(), String> {
    *total = total.saturating_add(len);
    if *total <= TEXT_BYTES {
        return Ok(());
    }
    Err(format!(
        "the payload has over {} MiB of strings; send long text as bytes",
        TEXT_BYTES >> 20
    ))
}

struct Encoder<'o, O, P> {
    out: &'o mut O,
    place: P,
    values: usize,
    text: usize,
}

impl<O: BufMut, P> Encoder<'_, O, P> {
    fn value<'v, B>(&mut self, value: &'v Value<B>, depth: usize) -> Result<(), String>
    where
        P: FnMut(&'v B) -> Slot,
    {
        self.values += 1;
        if self.values > VALUES {
            return Err(format!(
                "the payload has over {VALUES} values; send long sequences as arrays"
            ));
        }
        if depth > NESTING {
            return Err(format!(
                "the payload nests over {NESTING} containers deep; flatten it"
            ));
        }
        match value {
            Value::None => self.out.put_u8(tag::NONE),
            Value::Bool(truth) => self.out.put_u8(if *truth { tag::TRUE } else { tag::FALSE }),
            Value::Int(number) => self.fixed(tag::INT, &[number.to_le_bytes()]),
            Value::Float(number) => self.fixed(tag::FLOAT, &[number.to_le_bytes()]),
            Value::Complex(real, imaginary) => {
                self.fixed(tag::COMPLEX, &[real.to_le_bytes(), imaginary.to_le_bytes()])
            }
            Value::BigInt(bytes) => self.counted(&[tag::BIG_INT], bytes)?,
            Value::Str(text) => self.counted(&[tag::STR], text.as_bytes())?,
            Value::Bytes(data) => {
                self.out.put_u8(tag::BYTES);
                self.buffer(data);
            }
            Value::Pending(call) => {
                self.out.put_u8(tag::PENDING);
                (self.place)(call);
            }
            Value::Arrow(kind, data) => {
                self.out.put_slice(&[tag::ARROW, *kind as u8]);
                self.buffer(data);
            }
            Value::Array(array) => {
                self.counted(
                    &[tag::ARRAY, array.kind as u8, array.fortran_order.into()],
                    array.dtype.as_bytes(),
                )?;
                self.length(array.item_size);
                self.length(array.shape.len());
                array.shape.iter().for_each(|&len| self.length(len));
                let len = self.buffer(&array.data);
                array
                    .check(len)
                    .map_err(|problem| format!("{problem}; correct its type or shape"))?;
            }
            Value::List(values) | Value::Tuple(values) => {
                self.out.put_u8(if matches!(value, Value::List(_)) {
                    tag::LIST
                } else {
                    tag::TUPLE
                });
                self.length(values.len());
                values
                    .iter()
                    .try_for_each(|value| self.value(value, depth + 1))?;
            }
            Value::Dict(entries) => {
                self.out.put_u8(tag::DICT);
                self.length(entries.len());
                entries
                    .iter()
                    .flat_map(|(key, value)| [key, value])
                    .try_for_each(|value| self.value(value, depth + 1))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn buffer<'v, B>(&mut self, data: &'v B) -> usize
    where
        P: FnMut(&'v B) -> Slot,
    {
        let slot = (self.place)(data);
        self.length(slot.part);
        self.length(slot.offset);
        self.length(slot.len);
        slot.len
    }

    fn fixed(&mut self, tag: u8, words: &[[u8; 8]]) {
        self.out.put_u8(tag);
        self.out.put_slice(words.as_flattened());
    }

    fn counted(&mut self, prefix: &[u8], bytes: &[u8]) -> Result<(), String> {
        count_text(&mut self.text, bytes.len())?;
        self.out.put_slice(prefix);
        self.length(bytes.len());
        self.out.put_slice(bytes);
        Ok(())
    }

    /// LEB128, which keeps a small call within two cache lines.
    #[inline]
    fn length(&mut self, mut length: usize) {
        while length >= 0x80 {
            self.out.put_u8(length.to_le_bytes()[0] | 0x80);
            length >>= 7;
        }
        self.out.put_u8(length.to_le_bytes()[0]);
    }
}

/// The manifest of `len` raw bytes, under 16 KiB, at the start of part 0; and its length.
#[inline]
pub(crate) fn of_inline_bytes(len: usize) -> ([u8; 5], usize) {
    let (low, high) = (len.to_le_bytes()[0], (len >> 7).to_le_bytes()[0]);
    if high == 0 {
        ([tag::BYTES, 0, 0, low, 0], 4)
    } else {
        ([tag::BYTES, 0, 0, low | 0x80, high], 5)
    }
}

/// The length that `manifest` claims, if it says only that raw bytes start part 0. That is the
/// commonest small payload, and this spares it [`decode`].
#[inline]
pub fn inline_bytes_len(manifest: &[u8]) -> Option<usize> {
    match *manifest {
        [tag::BYTES, 0, 0, low @ 0..0x80] => Some(low.into()),
        [tag::BYTES, 0, 0, low @ 0x80..=0xff, high @ 0..0x80] => {
            Some(usize::from(low & 0x7f) | usize::from(high) << 7)
        }
        _ => None,
    }
}

/// Decodes a private copy of a peer's manifest. `part_len` gives the length of each part that
/// exists, and `total` their sum. `view` sees only slots that lie within their part.
#[inline]
pub fn decode<B>(
    manifest: &[u8],
    part_len: impl Fn(usize) -> Option<usize>,
    total: usize,
    view: impl FnMut(Slot) -> B,
) -> Result<Value<B>, Violation> {
    decode_with(manifest, part_len, total, view, &mut std::iter::empty())
}

/// As [`decode`], with the next of `results` in the place of each pending result.
#[inline]
pub fn decode_with<B>(
    manifest: &[u8],
    part_len: impl Fn(usize) -> Option<usize>,
    total: usize,
    view: impl FnMut(Slot) -> B,
    results: &mut dyn Iterator<Item = Value<B>>,
) -> Result<Value<B>, Violation> {
    let mut decoder = Decoder {
        rest: manifest,
        results,
        part_len,
        view,
        values_left: VALUES - 1,
        bytes_left: total,
    };
    let value = decoder.value(0)?;
    if decoder.rest.is_empty() {
        Ok(value)
    } else {
        Err(Violation::new("a manifest continues after its value"))
    }
}

struct Decoder<'m, B, L, V> {
    rest: &'m [u8],
    results: &'m mut dyn Iterator<Item = Value<B>>,
    part_len: L,
    view: V,
    values_left: usize,
    /// Stops a small message from naming the same bytes a million times over.
    bytes_left: usize,
}

impl<B, L: Fn(usize) -> Option<usize>, V: FnMut(Slot) -> B> Decoder<'_, B, L, V> {
    fn value(&mut self, depth: usize) -> Result<Value<B>, Violation> {
        if depth > NESTING {
            return Err(Violation::new("a payload nests too deeply"));
        }
        Ok(match self.rest.try_get_u8()? {
            tag::NONE => Value::None,
            tag::FALSE => Value::Bool(false),
            tag::TRUE => Value::Bool(true),
            tag::INT => Value::Int(self.rest.try_get_i64_le()?),
            tag::FLOAT => Value::Float(self.rest.try_get_f64_le()?),
            tag::COMPLEX => {
                Value::Complex(self.rest.try_get_f64_le()?, self.rest.try_get_f64_le()?)
            }
            tag::BIG_INT => {
                let len = self.length()?;
                Value::BigInt(take(&mut self.rest, len)?.to_vec())
            }
            tag::STR => Value::Str(self.text()?),
            tag::BYTES => Value::Bytes(self.buffer()?.0),
            tag::ARRAY => Value::Array(Box::new(self.array()?)),
            tag::ARROW => Value::Arrow(
                self.choice(&[ArrowKind::Table, ArrowKind::RecordBatch])?,
                self.buffer()?.0,
            ),
            tag::LIST => Value::List(self.elements(1, |decoder| decoder.value(depth + 1))?),
            tag::TUPLE => Value::Tuple(self.elements(1, |decoder| decoder.value(depth + 1))?),
            tag::DICT => Value::Dict(self.elements(2, |decoder| {
                Ok((decoder.value(depth + 1)?, decoder.value(depth + 1)?))
            })?),
            tag::PENDING => self.results.next().ok_or_else(|| {
                Violation::new("a payload takes a result that its message does not name")
            })?,
            unknown => return Err(Violation::new(format!("unknown value tag {unknown}"))),
        })
    }

    /// Reads a container whose elements hold `values_each` values. They are charged before any
    /// memory is reserved for them.
    fn elements<T>(
        &mut self,
        values_each: usize,
        element: impl Fn(&mut Self) -> Result<T, Violation>,
    ) -> Result<Vec<T>, Violation> {
        let count = self.length()?;
        let left = self
            .values_left
            .checked_sub(count.saturating_mul(values_each))
            .filter(|_| count <= self.rest.len());
        self.values_left =
            left.ok_or_else(|| Violation::new("a container claims too many values"))?;
        let mut elements = Vec::with_capacity(count);
        for _ in 0..count {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    fn array(&mut self) -> Result<Array<B>, Violation> {
        let kind = self.choice(&[ArrayKind::NumPy, ArrayKind::Torch, ArrayKind::Scalar])?;
        let fortran_order = self.choice(&[false, true])?;
        let (dtype, item_size, dimensions) = (self.text()?, self.length()?, self.length()?);
        if dimensions > DIMENSIONS {
            return Err(Violation::new("an array has too many dimensions"));
        }
        let shape = (0..dimensions)
            .map(|_| self.length())
            .collect::<Result<_, _>>()?;
        let (data, len) = self.buffer()?;
        let array = Array {
            kind,
            dtype,
            item_size,
            shape,
            fortran_order,
            data,
        };
        array.check(len).map_err(Violation::new)?;
        Ok(array)
    }

    #[inline]
    fn buffer(&mut self) -> Result<(B, usize), Violation> {
        let slot = Slot {
            part: self.length()?,
            offset: self.length()?,
            len: self.length()?,
        };
        let fits = (self.part_len)(slot.part)
            .zip(slot.offset.checked_add(slot.len))
            .is_some_and(|(len, end)| end <= len);
        let left = self.bytes_left.checked_sub(slot.len).filter(|_| fits);
        self.bytes_left =
            left.ok_or_else(|| Violation::new("a buffer lies outside the message"))?;
        Ok(((self.view)(slot), slot.len))
    }

    fn choice<T: Copy>(&mut self, choices: &[T]) -> Result<T, Violation> {
        choices
            .get(usize::from(self.rest.try_get_u8()?))
            .copied()
            .ok_or_else(|| Violation::new("unknown kind of buffer"))
    }

    fn text(&mut self) -> Result<String, Violation> {
        let len = self.length()?;
        Ok(take_text(&mut self.rest, len)?.to_owned())
    }

    #[inline]
    fn length(&mut self) -> Result<usize, Violation> {
        let mut length = 0;
        for shift in (0..63).step_by(7) {
            let byte = self.rest.try_get_u8()?;
            length |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(to_usize(length));
            }
        }
        Err(Violation::new("a length has over 63 bits"))
    }
}
