//! Arrays of any layout.

use std::ffi::{c_char, c_void};

use memlane::limits::DIMENSIONS;
use memlane::{ArrayKind, Dim, Source, View};
use memlane_array_kind::*;

use crate::abi::{self, Growing, Text, read_struct, write_struct};
use crate::dtype::{self, Dtype};
use crate::error::{Failure, Result, handle, memlane_status, status};
use crate::tree::{Memory, Node, Owner};
use crate::value::{self, memlane_release, memlane_value};

/// What Python makes of an array.
#[repr(i32)]
pub enum memlane_array_kind {
    MEMLANE_ARRAY_NUMPY = 0,
    /// A type that NumPy lacks always makes a torch tensor.
    MEMLANE_ARRAY_TORCH = 1,
    /// A NumPy scalar, which has no dimensions.
    MEMLANE_ARRAY_SCALAR = 2,
}

/// The description of an array.
#[derive(Default)]
#[repr(C)]
pub struct memlane_array {
    pub struct_size: usize,
    /// The element at index zero. In a received array it is aligned for its type.
    pub data: *const c_void,
    /// "bool", "int8" to "int64", "uint8" to "uint64", "float16" to "float64", "complex64",
    /// "complex128", "bfloat16", or a float8 type by torch's name. Any other is a NumPy type string
    /// such as ">i4" or "<M8[ns]", or for a structured type, the JSON that the Python SDK sends.
    pub dtype: *const c_char,
    /// Bytes per element. The default follows from `dtype`, unless that is structured.
    pub item_size: usize,
    pub ndim: usize,
    /// Elements along each dimension.
    pub shape: *const usize,
    /// Bytes from one element to the next along each dimension, of either sign. The default is C
    /// order. A received array has them, and is in C or Fortran order.
    pub strides: *const isize,
    /// A memlane_array_kind.
    pub kind: i64,
}

// SAFETY: it is pointers and 64-bit numbers, with its size first.
unsafe impl Growing for memlane_array {
    const NAME: &str = "memlane_array";
}

const KINDS: [(i64, ArrayKind); 3] = [
    (MEMLANE_ARRAY_NUMPY as i64, ArrayKind::NumPy),
    (MEMLANE_ARRAY_TORCH as i64, ArrayKind::Torch),
    (MEMLANE_ARRAY_SCALAR as i64, ArrayKind::Scalar),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    C,
    Fortran,
}

#[derive(Clone)]
pub(crate) struct Array {
    pub kind: ArrayKind,
    pub dtype: Text,
    pub item_size: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    /// Its length is that of the elements alone, without any gaps.
    pub memory: Memory,
}

/// The strides of an array without gaps, whose size is known to fit in `isize`.
fn dense_strides(item_size: usize, shape: &[usize], order: Order) -> Vec<isize> {
    let stride = |at: usize| {
        let inner = match order {
            Order::C => &shape[at + 1..],
            Order::Fortran => &shape[..at],
        };
        let bytes = inner
            .iter()
            .fold(item_size, |bytes, &len| bytes * len.max(1));
        bytes.cast_signed()
    };
    (0..shape.len()).map(stride).collect()
}

fn c_name(dtype: &str) -> Text {
    Text::new(Dtype::named(dtype).map_or(dtype, |dtype| dtype.name))
}

impl Array {
    /// An array over the program's memory. The strides are in bytes, and `None` is C order.
    pub fn new(
        (kind, dtype, item_size): (ArrayKind, &str, usize),
        shape: Vec<usize>,
        strides: Option<Vec<isize>>,
        data: *const u8,
        owner: Option<Owner>,
    ) -> Result<Self> {
        let torch_alone = Dtype::named(dtype).is_some_and(Dtype::is_torch_alone);
        let steps = strides.iter().flatten().zip(&shape);
        let reach = steps.fold(item_size, |reach, (stride, len)| {
            reach.saturating_add(stride.unsigned_abs().saturating_mul(len.saturating_sub(1)))
        });
        let size = shape
            .iter()
            .fold(item_size, |size, &len| size.saturating_mul(len.max(1)));
        if isize::try_from(size.max(reach)).is_err() {
            return Err(Failure::invalid(format!(
                "an array of shape {shape:?} is larger than memory; check its shape and strides"
            )));
        }
        if kind == ArrayKind::Scalar && !shape.is_empty() {
            return Err(Failure::invalid("a scalar has dimensions; set ndim to 0"));
        }
        let len = if shape.contains(&0) { 0 } else { size };
        let start = abi::span(data, len, "data")?;
        Ok(Self {
            kind: if torch_alone { ArrayKind::Torch } else { kind },
            dtype: c_name(dtype),
            item_size,
            strides: strides.unwrap_or_else(|| dense_strides(item_size, &shape, Order::C)),
            shape,
            memory: Memory { start, len, owner },
        })
    }

    /// The error is the lie that the sender told. The SDK has checked the shape against the size.
    pub fn received(array: &memlane::Array<View>) -> std::result::Result<Self, String> {
        let (dtype, item_size) = (&array.dtype, array.item_size);
        // C would read the type only as far as a NUL, and then trust it.
        if dtype.contains('\0') || dtype::item_size(dtype).is_some_and(|size| size != item_size) {
            return Err(format!(
                "it sent an array of {dtype:.80} with elements of {item_size} bytes"
            ));
        }
        let order = if array.fortran_order {
            Order::Fortran
        } else {
            Order::C
        };
        let alignment = 1 << item_size.trailing_zeros().min(4);
        Ok(Self {
            kind: array.kind,
            dtype: c_name(dtype),
            item_size,
            shape: array.shape.clone(),
            strides: dense_strides(item_size, &array.shape, order),
            memory: Memory::received(&array.data, alignment),
        })
    }

    /// How the elements lie, if they leave no gaps.
    pub fn order(&self) -> Option<Order> {
        [Order::C, Order::Fortran].into_iter().find(|&order| {
            let dense = dense_strides(self.item_size, &self.shape, order);
            let mut dims = self.shape.iter().zip(self.strides.iter().zip(dense));
            self.memory.len == 0 || dims.all(|(&len, (&stride, dense))| len == 1 || stride == dense)
        })
    }

    pub fn outgoing(&self) -> memlane::Array<Source<'static>> {
        let (order, dtype) = (self.order(), self.dtype.as_str());
        let data = if order.is_some() {
            self.memory.source()
        } else {
            let dims = self.shape.iter().zip(&self.strides);
            let dims = dims.map(|(&len, &stride)| Dim { len, stride }).collect();
            let Memory { start, owner, .. } = self.memory.clone();
            // SAFETY: the owner keeps the elements, or else the program does, as the header demands.
            unsafe { Source::strided(start, self.item_size, dims, owner) }
        };
        memlane::Array {
            kind: self.kind,
            dtype: Dtype::named(dtype).map_or(dtype, |dtype| dtype.wire).into(),
            item_size: self.item_size,
            shape: self.shape.clone(),
            fortran_order: order == Some(Order::Fortran),
            data,
        }
    }
}

pub(crate) fn dimensions(ndim: impl TryInto<usize> + Copy + std::fmt::Display) -> Result<usize> {
    let fits = ndim.try_into().ok().filter(|&ndim| ndim <= DIMENSIONS);
    fits.ok_or_else(|| Failure::invalid(format!("ndim is {ndim}; give 0 to {DIMENSIONS}")))
}

pub(crate) fn array_in(value: Option<&memlane_value>) -> Result<&Array> {
    value::read(value, "an array", |node| match node {
        Node::Array(array) => Some(&**array),
        _ => None,
    })
}

fn checked_item_size(dtype: &str, stated: usize) -> Result<usize> {
    let problem = match dtype::item_size(dtype) {
        Some(size) if stated == 0 || stated == size => return Ok(size),
        Some(size) => format!("item_size is {stated}; for {dtype} give {size} or 0"),
        None if !dtype.starts_with('{') => {
            format!("unknown dtype {dtype:?}; use a name such as \"float32\", from memlane.h")
        }
        None if stated == 0 => "a structured dtype has no default size; set item_size".into(),
        None => return Ok(stated),
    };
    Err(Failure::invalid(problem))
}

/// An array. The description is copied, and the elements are treated as in memlane_value_bytes.
/// One with gaps is gathered as it is sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_array(
    array: *const memlane_array,
    release: memlane_release,
    context: *mut c_void,
) -> Option<Box<memlane_value>> {
    handle(|| {
        let owner = value::owner(release, context);
        // SAFETY: the header's rule for pointers.
        let array = unsafe { read_struct(array)? };
        let ndim = dimensions(array.ndim)?;
        // SAFETY: as above.
        let (dtype, shape, strides) = unsafe {
            let strides = (!array.strides.is_null()).then(|| abi::slice(array.strides, ndim, ""));
            let shape = abi::slice(array.shape, ndim, "shape")?;
            (
                abi::text(array.dtype, "dtype")?,
                shape,
                strides.transpose()?,
            )
        };
        let (_, kind) = *KINDS
            .iter()
            .find(|(code, _)| *code == array.kind)
            .ok_or_else(|| Failure::misuse("unknown kind of array; use a memlane_array_kind"))?;
        let element = (kind, dtype, checked_item_size(dtype, array.item_size)?);
        let strides = strides.map(Vec::from);
        let array = Array::new(element, shape.into(), strides, array.data.cast(), owner)?;
        Ok(memlane_value(Node::Array(Box::new(array))))
    })
}

/// Describes an array. Set `array->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_get_array(
    value: Option<&memlane_value>,
    array: *mut memlane_array,
) -> memlane_status {
    status(|| {
        let ours = array_in(value)?;
        let kind = KINDS.iter().find(|(_, kind)| *kind == ours.kind);
        let description = memlane_array {
            struct_size: size_of::<memlane_array>(),
            data: ours.memory.start.cast(),
            dtype: ours.dtype.as_ptr(),
            item_size: ours.item_size,
            ndim: ours.shape.len(),
            shape: ours.shape.as_ptr(),
            strides: ours.strides.as_ptr(),
            kind: kind.map_or(0, |(code, _)| *code),
        };
        // SAFETY: the header's rule for pointers.
        unsafe { write_struct(array, &description) }
    })
}
