//! What a caller sends: values, and the memory that their buffers come from.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use memlane_engine::bulk::overlap;
use memlane_engine::{Dim, Op};
use memlane_wire::value::{Array, ArrayKind, Value};

use crate::client::Pending;
use crate::{Buffer, Call, View};

/// Bytes to send. Those that lie in a [`Buffer`] of the same client or request go without a copy.
pub struct Source<'a> {
    start: *const u8,
    len: usize,
    scatter: Option<Box<Scatter<'a>>>,
    _owner: Option<Box<dyn Send>>,
    _borrow: PhantomData<&'a [u8]>,
}

enum Scatter<'a> {
    Strided {
        item: usize,
        dims: Vec<Dim>,
    },
    Joined(Vec<Source<'a>>),
    /// No bytes, but the call whose result a [`Value::Pending`] stands for.
    Pending(Pending),
}

// SAFETY: a source is read-only memory, kept valid by its borrow or by an owner that is `Send`.
unsafe impl Send for Source<'_> {}

impl<'a> Source<'a> {
    /// The bytes of `owner`, which is dropped once they have been copied.
    pub fn owned<T: Element>(owner: impl AsRef<[T]> + Send + 'static) -> Self {
        // Shared rather than boxed, as moving a box would invalidate a pointer into it.
        let owner = Arc::new(Unshared(owner));
        let elements = owner.0.as_ref();
        Self::dense(
            elements.as_ptr().cast(),
            size_of_val(elements),
            Some(Box::new(owner)),
        )
    }

    /// `len` bytes from `start`.
    ///
    /// # Safety
    /// They stay readable until `owner` is dropped, which can happen on any thread.
    pub unsafe fn from_raw(start: *const u8, len: usize, owner: impl Send + 'static) -> Self {
        Self::dense(start, len, Some(Box::new(owner)))
    }

    /// A strided array of `item`-byte elements, sent densely in C order. `start` is the element at
    /// index zero, and `dims` begins with the outermost dimension.
    ///
    /// # Safety
    /// Every element stays readable until `owner` is dropped, which can happen on any thread.
    pub unsafe fn strided(
        start: *const u8,
        item: usize,
        dims: Vec<Dim>,
        owner: impl Send + 'static,
    ) -> Self {
        let len = dims
            .iter()
            .fold(item, |bytes, dim| bytes.saturating_mul(dim.len));
        let scatter = Some(Box::new(Scatter::Strided { item, dims }));
        Self {
            scatter,
            ..Self::dense(start, len, Some(Box::new(owner)))
        }
    }

    /// Several sources, sent end to end as one buffer.
    pub fn join(pieces: Vec<Self>) -> Self {
        let len = pieces
            .iter()
            .fold(0usize, |len, piece| len.saturating_add(piece.len));
        Self {
            scatter: Some(Box::new(Scatter::Joined(pieces))),
            ..Self::dense(std::ptr::null(), len, None)
        }
    }

    #[inline]
    fn dense(start: *const u8, len: usize, owner: Option<Box<dyn Send>>) -> Self {
        Self {
            start,
            len,
            scatter: None,
            _owner: owner,
            _borrow: PhantomData,
        }
    }

    /// How many bytes the receiver gets.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the receiver gets no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory that it reads, for [`Client::wait_reusable`](crate::Client::wait_reusable).
    pub fn addresses(&self) -> Vec<Range<usize>> {
        let start = self.start.addr();
        match self.scatter.as_deref() {
            _ if self.len == 0 => Vec::new(),
            Some(Scatter::Pending(_)) => Vec::new(),
            None => std::iter::once(start..start + self.len).collect(),
            Some(Scatter::Joined(pieces)) => pieces.iter().flat_map(Self::addresses).collect(),
            Some(Scatter::Strided { item, dims }) => {
                let span = dims.iter().fold(start..start + item, |span, dim| {
                    let reach = (dim.len - 1) * dim.stride.unsigned_abs();
                    if dim.stride < 0 {
                        span.start - reach..span.end
                    } else {
                        span.start..span.end + reach
                    }
                });
                std::iter::once(span).collect()
            }
        }
    }

    #[inline]
    pub(crate) fn pending(&self) -> Option<&Pending> {
        match self.scatter.as_deref() {
            Some(Scatter::Pending(call)) => Some(call),
            _ => None,
        }
    }

    /// Its bytes, if they are in one piece.
    #[inline]
    pub(crate) fn contiguous(&self) -> Option<*const u8> {
        self.scatter.is_none().then_some(self.start)
    }

    /// Adds the operations that copy it to `dst`.
    pub(crate) fn copy_to(&self, dst: *mut u8, ops: &mut Vec<Op>) {
        match self.scatter.as_deref() {
            _ if self.len == 0 => {}
            Some(Scatter::Pending(_)) => {}
            None => ops.push(Op::Copy {
                dst,
                src: self.start,
                len: self.len,
            }),
            Some(Scatter::Strided { item, dims }) => ops.push(Op::Gather {
                dst,
                src: self.start,
                item: *item,
                dims: dims.clone(),
            }),
            Some(Scatter::Joined(pieces)) => {
                pieces.iter().fold(dst, |dst, piece| {
                    piece.copy_to(dst, ops);
                    dst.wrapping_add(piece.len)
                });
            }
        }
    }
}

/// A value that is only ever dropped, so sharing it between threads shares nothing.
struct Unshared<T>(T);

// SAFETY: `Source::owned` reads the value once, before any other thread can see it.
unsafe impl<T: Send> Sync for Unshared<T> {}

/// A number type that arrays can hold.
///
/// # Safety
/// It has no padding, and every bit pattern is a value.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// Its NumPy type string.
    const DTYPE: &'static str;
}

macro_rules! elements {
    ($($element:ty => $dtype:literal),*) => {$(
        // SAFETY: it is a primitive number.
        unsafe impl Element for $element {
            const DTYPE: &'static str = $dtype;
        }
    )*};
}

elements!(u8 => "|u1", u16 => "<u2", u32 => "<u4", u64 => "<u8", i8 => "|i1", i16 => "<i2", i32 => "<i4", i64 => "<i8", f32 => "<f4", f64 => "<f8");

impl<'a, T: Element> From<&'a [T]> for Source<'a> {
    #[inline]
    fn from(elements: &'a [T]) -> Self {
        Self::dense(elements.as_ptr().cast(), size_of_val(elements), None)
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Source<'a> {
    #[inline]
    fn from(elements: &'a [T; N]) -> Self {
        elements.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Source<'a> {
    fn from(elements: &'a Vec<T>) -> Self {
        elements.as_slice().into()
    }
}

impl<T: Element> From<Vec<T>> for Source<'_> {
    fn from(elements: Vec<T>) -> Self {
        Self::owned(elements)
    }
}

impl<'a> From<&'a Buffer> for Source<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self::dense(buffer.as_mut_ptr(), buffer.len(), None)
    }
}

impl From<Buffer> for Source<'_> {
    fn from(buffer: Buffer) -> Self {
        Self::dense(buffer.as_mut_ptr(), buffer.len(), Some(Box::new(buffer)))
    }
}

impl From<View> for Source<'_> {
    fn from(view: View) -> Self {
        Self::dense(view.as_ptr(), view.len(), Some(Box::new(view)))
    }
}

/// A request's or a reply's contents: bytes, text, an array, or any [`Value`] of those.
pub struct Payload<'a>(pub(crate) Value<Source<'a>>);

impl<'a> Payload<'a> {
    /// An array of `T` in C order, which Python receives as a NumPy array.
    pub fn array<T: Element>(shape: &[usize], data: impl Into<Source<'a>>) -> Self {
        Self(Value::Array(Box::new(Array {
            kind: ArrayKind::NumPy,
            dtype: T::DTYPE.into(),
            item_size: size_of::<T>(),
            shape: shape.to_vec(),
            fortran_order: false,
            data: data.into(),
        })))
    }

    /// A dict with string keys.
    pub fn dict<K: Into<String>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self(Value::Dict(
            entries
                .into_iter()
                .map(|(key, value)| (Value::Str(key.into()), value.0))
                .collect(),
        ))
    }

    /// A list.
    pub fn list(elements: impl IntoIterator<Item = Self>) -> Self {
        Self(Value::List(
            elements.into_iter().map(|element| element.0).collect(),
        ))
    }

    /// The memory that it reads, for [`Client::wait_reusable`](crate::Client::wait_reusable).
    pub fn addresses(&self) -> Vec<Range<usize>> {
        let mut addresses = Vec::new();
        self.0
            .for_each_buffer(&mut |source| addresses.extend(source.addresses()));
        addresses
    }
}

impl<'a, S: Into<Source<'a>>> From<S> for Payload<'a> {
    #[inline]
    fn from(bytes: S) -> Self {
        Self(Value::Bytes(bytes.into()))
    }
}

impl<'a> From<Value<Source<'a>>> for Payload<'a> {
    fn from(value: Value<Source<'a>>) -> Self {
        Self(value)
    }
}

impl From<Value<View>> for Payload<'_> {
    fn from(value: Value<View>) -> Self {
        Self(value.map(&mut Source::from))
    }
}

/// The call's result, which need not exist yet.
impl From<&Call> for Value<Source<'_>> {
    fn from(call: &Call) -> Self {
        Self::Pending(Source {
            scatter: Some(Box::new(Scatter::Pending(call.pending()))),
            ..Source::dense(std::ptr::null(), 0, None)
        })
    }
}

/// The call's result, which need not exist yet. It can still be collected too.
impl From<&Call> for Payload<'_> {
    fn from(call: &Call) -> Self {
        Self(call.into())
    }
}

/// The call's result, which need not exist yet, and is sent to this process only if it has to be.
impl From<Call> for Payload<'_> {
    fn from(call: Call) -> Self {
        (&call).into()
    }
}

macro_rules! scalars {
    ($($scalar:ty => $value:expr),*) => {$(
        impl From<$scalar> for Payload<'_> {
            fn from(scalar: $scalar) -> Self {
                Self($value(scalar))
            }
        }
    )*};
}

scalars!(() => |()| Value::None, bool => Value::Bool, i64 => Value::Int, f64 => Value::Float, String => Value::Str, &str => |text: &str| Value::Str(text.into()));
