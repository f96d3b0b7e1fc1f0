//! Payloads that are not one buffer, as JSON.

use std::io::{self, BufWriter, Write};

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use hyper::body::Bytes;
use memlane::{Array, Message, Value, View};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value as Json;
use tokio::sync::mpsc;

use crate::bridge::outflow::{Outflow, of_view};

/// A longer text is written piece by piece, as its reader takes it.
const PIECE_BYTES: usize = 64 << 10;

pub fn parse(text: &[u8]) -> Result<Value<()>, String> {
    fn convert(json: Json) -> Value<()> {
        match json {
            Json::Null => Value::None,
            Json::Bool(truth) => Value::Bool(truth),
            Json::Number(number) => match (number.as_i64(), number.as_i128()) {
                (Some(small), _) => Value::Int(small),
                (None, Some(large)) => Value::BigInt(large.to_le_bytes().into()),
                (None, None) => Value::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::String(text) => Value::Str(text),
            Json::Array(items) => Value::List(items.into_iter().map(convert).collect()),
            Json::Object(entries) => {
                let entry = |(key, value)| (Value::Str(key), convert(value));
                Value::Dict(entries.into_iter().map(entry).collect())
            }
        }
    }
    serde_json::from_slice(text).map(convert).map_err(|error| {
        format!("the body is not JSON: {error}; correct it, or send it as application/octet-stream")
    })
}

pub fn write(reply: &Message) -> Outflow {
    let mut text = io::Cursor::new(vec![0; PIECE_BYTES].into_boxed_slice());
    if write_to(&mut text, reply.value()).is_ok() {
        let len = usize::try_from(text.position()).unwrap_or_default();
        return Outflow::of([Bytes::from(text.into_inner()).slice(..len)]);
    }
    let ((sender, mut pieces), reply) = (mpsc::channel(2), reply.clone());
    tokio::task::spawn_blocking(move || {
        let writer = BufWriter::with_capacity(PIECE_BYTES, Pieces(&sender));
        if let Err(error) = write_to(writer, reply.value()) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    Outflow::streamed(futures_util::stream::poll_fn(move |context| {
        pieces.poll_recv(context)
    }))
}

fn write_to(mut writer: impl Write, value: &Value<View>) -> io::Result<()> {
    serde_json::to_writer(&mut writer, &Shown(value))?;
    writer.write_all(b"\n")?;
    writer.flush()
}

struct Pieces<'a>(&'a mpsc::Sender<io::Result<Vec<Bytes>>>);

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        let sent = (self.0).blocking_send(Ok(vec![Bytes::copy_from_slice(piece)]));
        sent.map(|()| piece.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Shown<'a>(&'a Value<View>);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(truth) => truth.serialize(out),
            Value::Int(number) => number.serialize(out),
            Value::Float(number) => number.serialize(out),
            Value::Complex(real, imaginary) => [real, imaginary].serialize(out),
            Value::BigInt(bytes) if bytes.len() <= 16 => signed(bytes).serialize(out),
            Value::BigInt(bytes) => Base64(bytes).serialize(out),
            Value::Str(text) => text.serialize(out),
            Value::Bytes(data) | Value::Arrow(_, data) => Base64(&of_view(data)).serialize(out),
            Value::Array(array) => write_array(array, out),
            Value::List(items) | Value::Tuple(items) => out.collect_seq(items.iter().map(Shown)),
            Value::Dict(entries) => {
                out.collect_map(entries.iter().map(|(key, value)| (Key(key), Shown(value))))
            }
            _ => out.serialize_none(),
        }
    }
}

/// JSON's keys are strings, so any other key is its own JSON text.
struct Key<'a>(&'a Value<View>);

impl Serialize for Key<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Value::Str(text) = self.0 {
            return text.serialize(out);
        }
        let mut text = io::Cursor::new([0; 1024]);
        serde_json::to_writer(&mut text, &Shown(self.0)).map_err(serde::ser::Error::custom)?;
        let len = usize::try_from(text.position()).unwrap_or_default();
        String::from_utf8_lossy(&text.get_ref()[..len]).serialize(out)
    }
}

struct Base64<'a>(&'a [u8]);

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&Base64Display::new(self.0, &STANDARD))
    }
}

/// Numbers as nested lists, and other elements as they lie.
fn write_array<S: Serializer>(array: &Array<View>, out: S) -> Result<S::Ok, S::Error> {
    let data = of_view(&array.data);
    let kind = match (array.dtype.as_bytes(), array.item_size) {
        ([b'<' | b'|' | b'=', kind @ (b'b' | b'i' | b'u'), ..], 1..=8) => Some(*kind),
        ([b'<' | b'=', b'f', ..], 2 | 4 | 8) => Some(b'f'),
        _ => None,
    };
    // No elements can still be any number of empty lists.
    let Some(kind) = kind.filter(|_| !data.is_empty() || array.shape.first() == Some(&0)) else {
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("dtype", &array.dtype)?;
        map.serialize_entry("shape", &array.shape)?;
        map.serialize_entry("order", if array.fortran_order { "F" } else { "C" })?;
        map.serialize_entry("data", &Base64(&data))?;
        return map.end();
    };
    let stride = |axis: usize| {
        let faster = match array.fortran_order {
            true => &array.shape[..axis],
            false => &array.shape[axis + 1..],
        };
        array.item_size * faster.iter().product::<usize>()
    };
    let axes = (0..array.shape.len()).map(|axis| (array.shape[axis], stride(axis)));
    let numbers = Numbers {
        kind,
        size: array.item_size,
        axes: &axes.collect::<Vec<_>>(),
        data: &data,
    };
    numbers.serialize(out)
}

#[derive(Clone, Copy)]
struct Numbers<'a> {
    kind: u8,
    size: usize,
    /// The length and the stride of each.
    axes: &'a [(usize, usize)],
    data: &'a [u8],
}

impl Serialize for Numbers<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Some((&(len, stride), axes)) = self.axes.split_first() {
            return out.collect_seq((0..len).map(|index| Self {
                axes,
                data: &self.data[index * stride..],
                ..*self
            }));
        }
        let mut bytes = [0; 8];
        bytes[..self.size].copy_from_slice(&self.data[..self.size]);
        let [a, b, c, d, ..] = bytes;
        match (self.kind, self.size) {
            (b'b', _) => (a != 0).serialize(out),
            (b'u', _) => u64::from_le_bytes(bytes).serialize(out),
            (b'i', size) => signed(&bytes[..size]).serialize(out),
            (_, 2) => half(u16::from_le_bytes([a, b])).serialize(out),
            (_, 4) => f32::from_le_bytes([a, b, c, d]).serialize(out),
            _ => f64::from_le_bytes(bytes).serialize(out),
        }
    }
}

/// Up to 16 bytes of little-endian two's complement.
fn signed(bytes: &[u8]) -> i128 {
    let is_negative = bytes.last().is_some_and(|top| *top >= 0x80);
    let mut wide = [if is_negative { 0xff } else { 0 }; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    i128::from_le_bytes(wide)
}

/// IEEE 754 binary16.
fn half(bits: u16) -> f32 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f32::from(bits & 1023));
    let magnitude = match exponent {
        0 => fraction * 2f32.powi(-24),
        31 => f32::NAN,
        _ => (1024.0 + fraction) * 2f32.powi(exponent - 25),
    };
    if bits >> 15 == 0 {
        magnitude
    } else {
        -magnitude
    }
}
