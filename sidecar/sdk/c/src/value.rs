//! Building and reading payloads.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use memlane::ArrowKind;
use memlane::limits::NESTING;
use memlane_kind::*;

use crate::abi::{self, Context, Text, put, required};
use crate::error::{Failure, Result, free, handle, memlane_status, or_default, status};
use crate::tree::{Memory, Node, Owner};

/// A payload, or a piece of one. Its text and numbers are its own, and its buffers are shared with
/// its clones. Any number of threads may read or send it while none adds to it.
#[derive(Clone)]
pub struct memlane_value(pub(crate) Node);

/// What a value is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(i32)]
pub enum memlane_kind {
    /// The pointer was NULL.
    #[default]
    MEMLANE_KIND_INVALID = 0,
    MEMLANE_KIND_NONE = 1,
    MEMLANE_KIND_BOOL = 2,
    MEMLANE_KIND_INT = 3,
    MEMLANE_KIND_BIG_INT = 4,
    MEMLANE_KIND_FLOAT = 5,
    MEMLANE_KIND_COMPLEX = 6,
    MEMLANE_KIND_TEXT = 7,
    MEMLANE_KIND_BYTES = 8,
    MEMLANE_KIND_ARRAY = 9,
    MEMLANE_KIND_ARROW_TABLE = 10,
    MEMLANE_KIND_ARROW_BATCH = 11,
    MEMLANE_KIND_LIST = 12,
    MEMLANE_KIND_TUPLE = 13,
    MEMLANE_KIND_DICT = 14,
}

/// Gives memory back to the program. It is called once, on any thread, when no value or copy reads
/// the memory any more, and also if the function that it was passed to fails.
///
/// With NULL the memory is borrowed. Keep it until memlane_client_call or memlane_request_reply has
/// returned, or until a submitted call has been waited for or freed.
pub type memlane_release = Option<unsafe extern "C" fn(context: *mut c_void)>;

struct Release(unsafe extern "C" fn(*mut c_void), Context);

impl Drop for Release {
    fn drop(&mut self) {
        // SAFETY: the program gave this function for this purpose.
        unsafe { self.0(self.1.get()) }
    }
}

pub(crate) fn owner(release: memlane_release, context: *mut c_void) -> Option<Owner> {
    release.map(|release| Arc::new(Release(release, Context::new(context))) as Owner)
}

fn make(node: Node) -> Option<Box<memlane_value>> {
    handle(|| Ok(memlane_value(node)))
}

fn make_buffer(
    data: *const c_void,
    len: usize,
    owner: Option<Owner>,
    node: impl FnOnce(Memory) -> Node,
) -> Option<Box<memlane_value>> {
    handle(|| {
        let start = abi::span(data.cast(), len, "data")?;
        Ok(memlane_value(node(Memory { start, len, owner })))
    })
}

impl memlane_value {
    fn kind(&self) -> memlane_kind {
        match self.0 {
            Node::None => MEMLANE_KIND_NONE,
            Node::Bool(_) => MEMLANE_KIND_BOOL,
            Node::Int(_) => MEMLANE_KIND_INT,
            Node::BigInt(_) => MEMLANE_KIND_BIG_INT,
            Node::Float(_) => MEMLANE_KIND_FLOAT,
            Node::Complex(..) => MEMLANE_KIND_COMPLEX,
            Node::Text(_) => MEMLANE_KIND_TEXT,
            Node::Bytes(_) => MEMLANE_KIND_BYTES,
            Node::Array(_) => MEMLANE_KIND_ARRAY,
            Node::Arrow(ArrowKind::RecordBatch, _) => MEMLANE_KIND_ARROW_BATCH,
            Node::Arrow(..) => MEMLANE_KIND_ARROW_TABLE,
            Node::List(_) => MEMLANE_KIND_LIST,
            Node::Tuple(_) => MEMLANE_KIND_TUPLE,
            Node::Dict(_) => MEMLANE_KIND_DICT,
        }
    }

    pub(crate) fn is_not(&self, wanted: &str) -> Failure {
        let kind = self.kind();
        Failure::invalid(format!(
            "the value is {kind:?}, not {wanted}; check memlane_value_kind first"
        ))
    }
}

/// What `pick` finds in a value that should be `wanted`.
pub(crate) fn read<'a, T>(
    value: Option<&'a memlane_value>,
    wanted: &str,
    pick: impl FnOnce(&'a Node) -> Option<T>,
) -> Result<T> {
    let value = required(value, "value")?;
    pick(&value.0).ok_or_else(|| value.is_not(wanted))
}

/// A value on its way into a container. The limit also bounds every recursion over values.
fn nested(value: Option<Box<memlane_value>>, name: &str) -> Result<memlane_value> {
    let value = required(value, name)?;
    if value.depth() >= NESTING {
        return Err(Failure::invalid(format!(
            "the payload nests over {NESTING} containers deep; flatten it"
        )));
    }
    Ok(*value)
}

/// Takes over `values` for `container`, unless one is the container itself or is given twice.
///
/// # Safety
/// Each pointer is NULL or a value that the caller owns.
unsafe fn adopt<'a, const N: usize>(
    container: *mut memlane_value,
    values: [*mut memlane_value; N],
) -> Result<(&'a mut memlane_value, [Option<Box<memlane_value>>; N])> {
    let repeated = |at: usize| values[at] == container || values[..at].contains(&values[at]);
    let taken = std::array::from_fn(|at| {
        // SAFETY: the caller's promise, and no pointer is taken twice.
        (!values[at].is_null() && !repeated(at)).then(|| unsafe { Box::from_raw(values[at]) })
    });
    if (0..N).any(|at| !values[at].is_null() && repeated(at)) {
        return Err(Failure::misuse(
            "one value was passed twice; pass a memlane_value_clone of it",
        ));
    }
    // SAFETY: the caller's promise, and it is none of the others.
    Ok((required(unsafe { container.as_mut() }, "container")?, taken))
}

/// Python's None.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_none() -> Option<Box<memlane_value>> {
    make(Node::None)
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_bool(truth: bool) -> Option<Box<memlane_value>> {
    make(Node::Bool(truth))
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_int(number: i64) -> Option<Box<memlane_value>> {
    make(Node::Int(number))
}

/// A whole number of any size, copied from little-endian two's complement.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_big_int(
    bytes: *const c_void,
    size: usize,
) -> Option<Box<memlane_value>> {
    handle(|| {
        // SAFETY: the header's rule for pointers.
        let bytes = unsafe { abi::slice(bytes.cast::<u8>(), size, "bytes")? };
        Ok(memlane_value(Node::BigInt(bytes.into())))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_float(number: f64) -> Option<Box<memlane_value>> {
    make(Node::Float(number))
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_complex(real: f64, imag: f64) -> Option<Box<memlane_value>> {
    make(Node::Complex(real, imag))
}

/// A copy of `size` bytes of UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_text(
    text: *const c_char,
    size: usize,
) -> Option<Box<memlane_value>> {
    handle(|| {
        // SAFETY: the header's rule for pointers.
        let bytes = unsafe { abi::slice(text.cast::<u8>(), size, "text")? };
        let text = Text::new(abi::utf8(bytes, "text")?);
        Ok(memlane_value(Node::Text(text)))
    })
}

/// Raw bytes, which are not copied until they are sent. Those in a memlane_buffer never are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_bytes(
    data: *const c_void,
    size: usize,
    release: memlane_release,
    context: *mut c_void,
) -> Option<Box<memlane_value>> {
    make_buffer(data, size, owner(release, context), Node::Bytes)
}

/// As memlane_value_bytes, for an Arrow IPC stream that Python receives as a table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_arrow_table(
    stream: *const c_void,
    size: usize,
    release: memlane_release,
    context: *mut c_void,
) -> Option<Box<memlane_value>> {
    let node = |memory| Node::Arrow(ArrowKind::Table, memory);
    make_buffer(stream, size, owner(release, context), node)
}

/// As memlane_value_bytes, for an Arrow IPC stream of exactly one record batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_arrow_batch(
    stream: *const c_void,
    size: usize,
    release: memlane_release,
    context: *mut c_void,
) -> Option<Box<memlane_value>> {
    let node = |memory| Node::Arrow(ArrowKind::RecordBatch, memory);
    make_buffer(stream, size, owner(release, context), node)
}

/// An empty list.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_list() -> Option<Box<memlane_value>> {
    make(Node::List(Vec::new()))
}

/// An empty tuple.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_tuple() -> Option<Box<memlane_value>> {
    make(Node::Tuple(Vec::new()))
}

/// An empty dict.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_dict() -> Option<Box<memlane_value>> {
    make(Node::Dict(Vec::new()))
}

/// Adds `item` to a list or a tuple. It takes over `item`, even if it fails, and ends the life of
/// the const pointers that came from `container`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_append(
    container: *mut memlane_value,
    item: *mut memlane_value,
) -> memlane_status {
    status(|| {
        // SAFETY: the header's rule for pointers.
        let (container, [item]) = unsafe { adopt(container, [item])? };
        match &mut container.0 {
            Node::List(items) | Node::Tuple(items) => items.push(nested(item, "item")?),
            _ => return Err(container.is_not("a list or a tuple")),
        }
        Ok(())
    })
}

/// Adds an entry to a dict, and takes over `key` and `item` as memlane_value_append does. Of two
/// entries with one key, the later counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_insert(
    container: *mut memlane_value,
    key: *mut memlane_value,
    item: *mut memlane_value,
) -> memlane_status {
    status(|| {
        // SAFETY: the header's rule for pointers.
        let (container, [key, item]) = unsafe { adopt(container, [key, item])? };
        let (key, item) = (nested(key, "key")?, nested(item, "item")?);
        if !key.can_be_a_key() {
            return Err(key.is_not("a key: a number, text, bytes, or a tuple of those"));
        }
        match &mut container.0 {
            Node::Dict(entries) => entries.push((key, item)),
            _ => return Err(container.is_not("a dict")),
        }
        Ok(())
    })
}

/// memlane_value_insert with a key that is text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_set(
    container: *mut memlane_value,
    key: *const c_char,
    item: *mut memlane_value,
) -> memlane_status {
    status(|| {
        // SAFETY: the header's rule for pointers.
        let (container, [item]) = unsafe { adopt(container, [item])? };
        // SAFETY: as above.
        let key = memlane_value(Node::Text(Text::new(unsafe { abi::text(key, "key")? })));
        match &mut container.0 {
            Node::Dict(entries) => entries.push((key, nested(item, "item")?)),
            _ => return Err(container.is_not("a dict")),
        }
        Ok(())
    })
}

/// The same value, over the same buffers. A clone of a received value outlives its message, and
/// keeps the sender's memory in use until it is freed.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_clone(value: Option<&memlane_value>) -> Option<Box<memlane_value>> {
    handle(|| required(value, "value").cloned())
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_free(value: Option<Box<memlane_value>>) {
    free(value);
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_kind(value: Option<&memlane_value>) -> memlane_kind {
    or_default(|| Ok(required(value, "value")?.kind()))
}

/// Each memlane_value_get function fails with MEMLANE_INVALID_PAYLOAD on a value of another kind,
/// and skips an output that is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_bool(
    value: Option<&memlane_value>,
    truth: Option<&mut MaybeUninit<bool>>,
) -> memlane_status {
    status(|| {
        read(value, "a bool", |node| match node {
            Node::Bool(found) => Some(*found),
            _ => None,
        })
        .map(|found| put(truth, found))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_int(
    value: Option<&memlane_value>,
    number: Option<&mut MaybeUninit<i64>>,
) -> memlane_status {
    status(|| {
        read(value, "an int", |node| match node {
            Node::Int(found) => Some(*found),
            _ => None,
        })
        .map(|found| put(number, found))
    })
}

/// Also converts an int, which is what Python sends for `2` in place of `2.0`.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_float(
    value: Option<&memlane_value>,
    number: Option<&mut MaybeUninit<f64>>,
) -> memlane_status {
    status(|| {
        read(value, "a float", |node| match node {
            Node::Float(found) => Some(*found),
            Node::Int(found) => Some(*found as f64),
            _ => None,
        })
        .map(|found| put(number, found))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_complex(
    value: Option<&memlane_value>,
    real: Option<&mut MaybeUninit<f64>>,
    imag: Option<&mut MaybeUninit<f64>>,
) -> memlane_status {
    status(|| {
        let parts = read(value, "a complex number", |node| match node {
            Node::Complex(real, imaginary) => Some((*real, *imaginary)),
            _ => None,
        })?;
        put(real, parts.0);
        put(imag, parts.1);
        Ok(())
    })
}

/// UTF-8 with a NUL after it, which `size` does not count.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_text(
    value: Option<&memlane_value>,
    size: Option<&mut MaybeUninit<usize>>,
) -> *const c_char {
    or_default(|| {
        let text = read(value, "text", |node| match node {
            Node::Text(text) => Some(text),
            _ => None,
        })?;
        put(size, text.as_str().len());
        Ok(text.as_ptr())
    })
}

/// The bytes of bytes, an Arrow stream, a big int, or an array without gaps, as each received one is.
/// They are read-only. With shared delivery their sender can still change them.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_data(
    value: Option<&memlane_value>,
    size: Option<&mut MaybeUninit<usize>>,
) -> *const c_void {
    or_default(|| {
        let (start, len) = read(value, "one run of bytes", |node| match node {
            Node::BigInt(bytes) => Some((bytes.as_ptr(), bytes.len())),
            Node::Array(array) if array.order().is_none() => None,
            _ => value?.memory().map(|memory| (memory.start, memory.len)),
        })?;
        put(size, len);
        Ok(start.cast())
    })
}

/// How many items a list, a tuple or a dict has.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_length(
    value: Option<&memlane_value>,
    length: Option<&mut MaybeUninit<usize>>,
) -> memlane_status {
    status(|| {
        read(value, "a container", |node| match node {
            Node::List(items) | Node::Tuple(items) => Some(items.len()),
            Node::Dict(entries) => Some(entries.len()),
            _ => None,
        })
        .map(|found| put(length, found))
    })
}

fn at<T>(items: &[T], index: usize) -> Result<&T> {
    items.get(index).ok_or_else(|| {
        Failure::invalid(format!(
            "there is no item {index} among {}; check memlane_value_get_length first",
            items.len()
        ))
    })
}

fn entries(value: Option<&memlane_value>) -> Result<&[(memlane_value, memlane_value)]> {
    read(value, "a dict", |node| match node {
        Node::Dict(entries) => Some(entries.as_slice()),
        _ => None,
    })
}

/// An item of a list, a tuple or a dict, by its position.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_item(
    value: Option<&memlane_value>,
    index: usize,
) -> Option<&memlane_value> {
    or_default(|| {
        let value = required(value, "value")?;
        match &value.0 {
            Node::List(items) | Node::Tuple(items) => at(items, index).map(Some),
            Node::Dict(entries) => Ok(Some(&at(entries, index)?.1)),
            _ => Err(value.is_not("a container")),
        }
    })
}

/// A key of a dict, by its position.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_get_key(
    value: Option<&memlane_value>,
    index: usize,
) -> Option<&memlane_value> {
    or_default(|| Ok(Some(&at(entries(value)?, index)?.0)))
}

/// The item of a dict under a key that is text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_get(
    value: Option<&memlane_value>,
    key: *const c_char,
) -> Option<&memlane_value> {
    or_default(|| {
        // SAFETY: the header's rule for pointers.
        let key = unsafe { abi::text(key, "key")? };
        let is_key = |node: &Node| matches!(node, Node::Text(text) if text.as_str() == key);
        let found = entries(value)?.iter().rfind(|entry| is_key(&entry.0.0));
        found.map(|(_, item)| Some(item)).ok_or_else(|| {
            Failure::invalid(format!(
                "the dict has no key {key:?}; check what its sender puts there"
            ))
        })
    })
}
