//! A payload in a form that C can point into, and its ways to and from the Rust SDK's.

use std::sync::Arc;

use memlane::{ArrowKind, Payload, Source, Value, View};

use crate::abi::Text;
use crate::array::Array;
use crate::value::memlane_value;

/// Whatever keeps some memory alive.
pub(crate) type Owner = Arc<dyn Send + Sync>;

/// Bytes that a value refers to. Without an owner they are borrowed from the program.
#[derive(Clone)]
pub(crate) struct Memory {
    pub start: *const u8,
    pub len: usize,
    pub owner: Option<Owner>,
}

impl Memory {
    /// A peer chooses where its bytes start, and C cannot read a misaligned number, so those are copied.
    pub fn received(view: &View, alignment: usize) -> Self {
        let len = view.len();
        if view.as_ptr().addr().is_multiple_of(alignment) {
            let (start, owner) = (view.as_ptr(), Arc::new(view.clone()));
            return Self {
                start,
                len,
                owner: Some(owner),
            };
        }
        let mut copy = vec![0u128; len.div_ceil(size_of::<u128>())];
        let start = copy.as_mut_ptr().cast::<u8>();
        // SAFETY: the vector has at least `len` bytes, and any bits are a number.
        view.read(0, unsafe { std::slice::from_raw_parts_mut(start, len) });
        Self {
            start,
            len,
            owner: Some(Arc::new(copy)),
        }
    }

    pub fn source(&self) -> Source<'static> {
        // SAFETY: the owner keeps the bytes, or else the program does, as the header demands.
        unsafe { Source::from_raw(self.start, self.len, self.owner.clone()) }
    }
}

#[derive(Clone)]
pub(crate) enum Node {
    None,
    Bool(bool),
    Int(i64),
    BigInt(Vec<u8>),
    Float(f64),
    Complex(f64, f64),
    Text(Text),
    Bytes(Memory),
    Array(Box<Array>),
    Arrow(ArrowKind, Memory),
    List(Vec<memlane_value>),
    Tuple(Vec<memlane_value>),
    Dict(Vec<(memlane_value, memlane_value)>),
}

impl memlane_value {
    /// The error is the lie that the sender told.
    pub(crate) fn received(value: &Value<View>) -> Result<Self, String> {
        let all = |values: &[Value<View>]| -> Result<Vec<Self>, String> {
            values.iter().map(Self::received).collect()
        };
        Ok(Self(match value {
            Value::None => Node::None,
            Value::Bool(truth) => Node::Bool(*truth),
            Value::Int(number) => Node::Int(*number),
            Value::BigInt(bytes) => Node::BigInt(bytes.clone()),
            Value::Float(number) => Node::Float(*number),
            Value::Complex(real, imaginary) => Node::Complex(*real, *imaginary),
            Value::Str(text) => Node::Text(Text::new(text)),
            Value::Bytes(view) => Node::Bytes(Memory::received(view, 1)),
            Value::Array(array) => Node::Array(Box::new(Array::received(array)?)),
            Value::Arrow(kind, view) => Node::Arrow(*kind, Memory::received(view, 1)),
            Value::List(values) => Node::List(all(values)?),
            Value::Tuple(values) => Node::Tuple(all(values)?),
            Value::Dict(entries) => Node::Dict(
                entries
                    .iter()
                    .map(|(key, value)| Ok((Self::received(key)?, Self::received(value)?)))
                    .collect::<Result<_, String>>()?,
            ),
            _ => return Err("it sent a value that is no payload".into()),
        }))
    }

    pub(crate) fn payload(&self) -> Payload<'static> {
        self.outgoing().into()
    }

    fn outgoing(&self) -> Value<Source<'static>> {
        let all = |values: &[Self]| values.iter().map(Self::outgoing).collect();
        match &self.0 {
            Node::None => Value::None,
            Node::Bool(truth) => Value::Bool(*truth),
            Node::Int(number) => Value::Int(*number),
            Node::BigInt(bytes) => Value::BigInt(bytes.clone()),
            Node::Float(number) => Value::Float(*number),
            Node::Complex(real, imaginary) => Value::Complex(*real, *imaginary),
            Node::Text(text) => Value::Str(text.as_str().into()),
            Node::Bytes(memory) => Value::Bytes(memory.source()),
            Node::Array(array) => Value::Array(Box::new(array.outgoing())),
            Node::Arrow(kind, memory) => Value::Arrow(*kind, memory.source()),
            Node::List(values) => Value::List(all(values)),
            Node::Tuple(values) => Value::Tuple(all(values)),
            Node::Dict(entries) => Value::Dict(
                entries
                    .iter()
                    .map(|(key, value)| (key.outgoing(), value.outgoing()))
                    .collect(),
            ),
        }
    }

    /// The keys and values directly inside it.
    fn children(&self) -> impl Iterator<Item = &Self> {
        let (items, entries): (&[Self], &[(Self, Self)]) = match &self.0 {
            Node::List(items) | Node::Tuple(items) => (items, &[]),
            Node::Dict(entries) => (&[], entries),
            _ => (&[], &[]),
        };
        let entries = entries.iter().flat_map(|(key, value)| [key, value]);
        items.iter().chain(entries)
    }

    pub(crate) fn memory(&self) -> Option<&Memory> {
        match &self.0 {
            Node::Bytes(memory) | Node::Arrow(_, memory) => Some(memory),
            Node::Array(array) => Some(&array.memory),
            _ => None,
        }
    }

    /// Whether any of its memory has no owner.
    pub(crate) fn borrows(&self) -> bool {
        self.memory()
            .is_some_and(|memory| memory.owner.is_none() && memory.len > 0)
            || self.children().any(Self::borrows)
    }

    /// How many containers lie around its innermost value.
    pub(crate) fn depth(&self) -> usize {
        let below = self.children().map(|child| child.depth() + 1);
        below.max().unwrap_or(0)
    }

    /// Whether Python could hash it. A receiver drops a peer that sends any other key.
    pub(crate) fn can_be_a_key(&self) -> bool {
        match &self.0 {
            Node::Array(array) => array.kind == memlane::ArrayKind::Scalar,
            Node::Arrow(..) | Node::List(_) | Node::Dict(_) => false,
            _ => self.children().all(Self::can_be_a_key),
        }
    }
}
