//! Python objects as payloads. Nothing large is copied here: each source keeps its owner alive.
//!
//! The built-in types and plain arrays are handled natively; `memlane._adapt` reduces the rest to those.

use std::ffi::CStr;

use memlane::limits::{NESTING, VALUES};
use memlane::{Array, ArrayKind, ArrowKind, Dim, Payload, Source, Value};
use memlane_wire::manifest::count_text;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{
    IntoPyDict, PyBool, PyByteArray, PyBytes, PyComplex, PyDict, PyFloat, PyInt, PyList,
    PyMemoryView, PyString, PyTuple,
};
use pyo3::{ffi, intern};

use crate::bytes::describe;
use crate::errors::InvalidPayload;
use crate::future::Future;
use crate::helpers::{ADAPT, DESCRIBE_DTYPE};
use crate::numbers::Number;
use crate::owner::{Owner, release_dropped};

type Encoded = Value<Source<'static>>;

#[inline]
pub fn payload(object: &Bound<'_, PyAny>) -> PyResult<Payload<'static>> {
    Encoder::default()
        .value(object, 0)
        .map(Payload::from)
        .inspect_err(|_| release_dropped(object.py()))
}

#[derive(Default)]
struct Encoder {
    values: usize,
    futures: usize,
    text: usize,
}

impl Encoder {
    fn value(&mut self, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Encoded> {
        self.values += 1;
        if self.values > VALUES {
            let message = format!(
                "the payload has more than {VALUES} values; send long lists as NumPy arrays or Arrow tables"
            );
            return Err(InvalidPayload::new_err(message));
        }
        if depth > NESTING {
            let message = format!(
                "the payload contains itself, or is nested more than {NESTING} deep; break the cycle or flatten it"
            );
            return Err(InvalidPayload::new_err(message));
        }
        let value = match self.built_in(object, depth)? {
            Some(value) => value,
            None => return self.adapted(object, depth),
        };
        match &value {
            Value::BigInt(bytes) => self.count_text(bytes.len())?,
            Value::Array(array) => self.count_text(array.dtype.len())?,
            _ => {}
        }
        Ok(value)
    }

    /// A list can name one long string a million times, and each would be copied.
    fn count_text(&mut self, len: usize) -> PyResult<()> {
        count_text(&mut self.text, len).map_err(InvalidPayload::new_err)
    }

    fn built_in(&mut self, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Option<Encoded>> {
        Ok(Some(if let Ok(bytes) = object.cast_exact::<PyBytes>() {
            let data = bytes.as_bytes();
            // SAFETY: a bytes object never moves or frees its contents while it is referenced.
            Value::Bytes(unsafe { Source::from_raw(data.as_ptr(), data.len(), Owner::of(bytes)) })
        } else if object.is_none() {
            Value::None
        } else if let Ok(truth) = object.cast_exact::<PyBool>() {
            Value::Bool(truth.is_true())
        } else if object.is_exact_instance_of::<PyInt>() {
            integer(object)?
        } else if let Ok(real) = object.cast_exact::<PyFloat>() {
            Value::Float(real.value())
        } else if let Ok(text) = object.cast_exact::<PyString>() {
            let surrogate = |_| {
                InvalidPayload::new_err(
                    "a string has a lone surrogate, which UTF-8 cannot carry; send it as bytes",
                )
            };
            let text = text.to_str().map_err(surrogate)?;
            self.count_text(text.len())?;
            Value::Str(text.into())
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            Value::List(self.elements(list.iter(), depth)?)
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            Value::Tuple(self.elements(tuple.iter(), depth)?)
        } else if let Ok(dict) = object.cast_exact::<PyDict>() {
            // A copy, because another thread can change the original whenever a helper runs.
            let entry =
                |(key, value)| Ok((self.key(&key, depth + 1)?, self.value(&value, depth + 1)?));
            Value::Dict(dict.copy()?.iter().map(entry).collect::<PyResult<_>>()?)
        } else if object.is_exact_instance_of::<PyMemoryView>()
            || object.is_exact_instance_of::<PyByteArray>()
        {
            Value::Bytes(exported(object)?)
        } else if let Ok(number) = object.cast_exact::<PyComplex>() {
            Value::Complex(number.real(), number.imag())
        } else if let Ok(plain) = object.cast_exact::<PyUntypedArray>() {
            array(plain, ArrayKind::NumPy, None)?
        } else if let Ok(future) = object.cast_exact::<Future>() {
            self.futures += 1;
            (&future.get().call).into()
        } else {
            return Ok(None);
        }))
    }

    fn key(&mut self, key: &Bound<'_, PyAny>, depth: usize) -> PyResult<Encoded> {
        let (futures, key) = (self.futures, self.value(key, depth)?);
        if self.futures > futures {
            return Err(InvalidPayload::new_err(
                "a dict's key holds a Future, whose result may not be hashable; make it a value",
            ));
        }
        Ok(key)
    }

    fn elements<'py>(
        &mut self,
        elements: impl Iterator<Item = Bound<'py, PyAny>>,
        depth: usize,
    ) -> PyResult<Vec<Encoded>> {
        elements
            .map(|element| self.value(&element, depth + 1))
            .collect()
    }

    #[cold]
    fn adapted(&mut self, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Encoded> {
        let (form, plain, dtype): (String, Bound<'_, PyAny>, Option<String>) =
            ADAPT.call(object.py(), (object,))?.extract()?;
        let stream = |kind| {
            let pieces = plain
                .try_iter()?
                .map(|piece| exported(&piece?))
                .collect::<PyResult<_>>()?;
            Ok(Value::Arrow(kind, Source::join(pieces)))
        };
        match form.as_str() {
            "scalar" => array(plain.cast()?, ArrayKind::Scalar, dtype),
            "tensor" => array(plain.cast()?, ArrayKind::Torch, dtype),
            "table" => stream(ArrowKind::Table),
            "batch" => stream(ArrowKind::RecordBatch),
            _ => Ok(self
                .built_in(&plain, depth)?
                .expect("`adapt` returns a built-in type")),
        }
    }
}

fn integer(number: &Bound<'_, PyAny>) -> PyResult<Encoded> {
    if let Ok(small) = number.extract() {
        return Ok(Value::Int(small));
    }
    let py = number.py();
    let bits: usize = number.call_method0(intern!(py, "bit_length"))?.extract()?;
    let signed = [("signed", true)].into_py_dict(py)?;
    let bytes = number.call_method(
        intern!(py, "to_bytes"),
        (bits / 8 + 1, "little"),
        Some(&signed),
    )?;
    Ok(Value::BigInt(bytes.cast::<PyBytes>()?.as_bytes().into()))
}

fn array(
    array: &Bound<'_, PyUntypedArray>,
    kind: ArrayKind,
    dtype: Option<String>,
) -> PyResult<Encoded> {
    let element = array.dtype();
    let dtype = match (dtype, Number::of(&element)?) {
        (Some(text), _) => text,
        (None, Some(number)) => number.text.clone(),
        (None, None) => DESCRIBE_DTYPE.call(array.py(), (&element,))?.extract()?,
    };
    let (item_size, shape) = (element.itemsize(), array.shape().to_vec());
    let fortran_order = !array.is_c_contiguous() && array.is_fortran_contiguous();
    let owner = Owner::of(array);
    // SAFETY: these are the array's own elements, and NumPy will not resize an array that `owner` refers to.
    let data = unsafe {
        let start = (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()))
            .data
            .cast::<u8>();
        if array.is_contiguous() {
            Source::from_raw(start, array.len() * item_size, owner)
        } else {
            Source::strided(start, item_size, dims(&shape, array.strides()), owner)
        }
    };
    Ok(Value::Array(Box::new(Array {
        kind,
        dtype,
        item_size,
        shape,
        fortran_order,
        data,
    })))
}

fn dims(shape: &[usize], strides: &[isize]) -> Vec<Dim> {
    shape
        .iter()
        .zip(strides)
        .map(|(&len, &stride)| Dim { len, stride })
        .collect()
}

/// The bytes of anything with the buffer protocol, in C order.
fn exported(object: &Bound<'_, PyAny>) -> PyResult<Source<'static>> {
    let unreadable = |error| {
        InvalidPayload::new_err(format!(
            "a buffer cannot be read ({error}); send bytes or a NumPy array"
        ))
    };
    // A memoryview of our own holds the export, so the exporter can be neither resized nor closed.
    let view = PyMemoryView::from(object).map_err(unreadable)?;
    let source = |export: &ffi::Py_buffer| {
        // SAFETY: an export of records has a format.
        if holds_objects(unsafe { CStr::from_ptr(export.format) }) {
            return Err(InvalidPayload::new_err(
                "a buffer holds Python objects, which are pointers into this process; send them as a list",
            ));
        }
        // SAFETY: it is an export of records, of the view that the owner keeps.
        Ok(unsafe { source_of(export, Owner::of(&view)) })
    };
    describe(&view, ffi::PyBUF_RECORDS_RO, source).map_err(unreadable)?
}

/// # Safety
/// `export` has a shape and strides, and `owner` keeps the memory that they describe.
unsafe fn source_of(export: &ffi::Py_buffer, owner: Owner) -> Source<'static> {
    let (start, rank) = (export.buf.cast(), export.ndim.unsigned_abs() as usize);
    // SAFETY: the caller's promise. An export with no dimensions, and so no shape, is contiguous.
    unsafe {
        if ffi::PyBuffer_IsContiguous(export, *c"C".as_ptr()) == 1 {
            return Source::from_raw(start, export.len.unsigned_abs(), owner);
        }
        let shape = std::slice::from_raw_parts(export.shape.cast(), rank);
        let strides = std::slice::from_raw_parts(export.strides, rank);
        Source::strided(
            start,
            export.itemsize.unsigned_abs(),
            dims(shape, strides),
            owner,
        )
    }
}

/// Whether a `struct` format has an object in it. Field names stand between colons.
fn holds_objects(format: &CStr) -> bool {
    format
        .to_bytes()
        .split(|&byte| byte == b':')
        .step_by(2)
        .any(|codes| codes.contains(&b'O'))
}
