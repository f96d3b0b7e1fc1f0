//! Checked ways between C's pointers and Rust's types.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use crate::error::memlane_status::MEMLANE_VERSION_MISMATCH;
use crate::error::{Failure, Result};

/// No struct will grow past this, so a larger `struct_size` was never set.
const LARGEST_STRUCT: usize = 4096;

/// UTF-8 with a NUL after it, and perhaps others inside.
#[derive(Clone, Debug)]
pub(crate) struct Text(Box<str>);

impl Text {
    pub fn new(text: &str) -> Self {
        Self([text, "\0"].concat().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0[..self.0.len() - 1]
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// A callback's argument, which the header says may be used on any thread.
#[derive(Clone, Copy)]
pub(crate) struct Context(*mut c_void);

// SAFETY: memlane only hands it back to the program's own function.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub fn get(self) -> *mut c_void {
        self.0
    }
}

#[cold]
fn null(name: &str) -> Failure {
    Failure::misuse(format!(
        "{name} is NULL; check the result of whatever made it"
    ))
}

/// An argument that must not be NULL.
pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

/// Fills an output that the caller may have declined with NULL.
pub(crate) fn put<T>(output: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(output) = output {
        output.write(value);
    }
}

pub(crate) fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes)
        .map_err(|_| Failure::misuse(format!("{name} is not UTF-8; convert it first")))
}

/// # Safety
/// `text` is NULL, or ends with a NUL and outlives `'a`.
pub(crate) unsafe fn c_str<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// As [`c_str`].
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    utf8(required(unsafe { c_str(text) }, name)?.to_bytes(), name)
}

/// Checks that `count` elements could start at `start`, and gives a pointer that is never NULL.
pub(crate) fn span<T>(start: *const T, count: usize, name: &str) -> Result<*const T> {
    let bytes = count.saturating_mul(size_of::<T>());
    if count == 0 {
        Ok(std::ptr::dangling())
    } else if start.is_null() {
        Err(null(name))
    } else if isize::try_from(bytes).is_err() || start.addr().checked_add(bytes).is_none() {
        Err(Failure::misuse(format!(
            "{name} cannot have {count} elements; check for a negative size"
        )))
    } else {
        Ok(start)
    }
}

/// # Safety
/// `start` is NULL, or has `count` elements that outlive `'a`.
pub(crate) unsafe fn slice<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    let start = span(start, count, name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// A struct that later releases may lengthen.
///
/// # Safety
/// It is made of whole words, the first of which is its size, and any bits are a value.
pub(crate) unsafe trait Growing: Default {
    const NAME: &str;
}

/// # Safety
/// `pointer` is NULL or points at a word.
unsafe fn stated_size<T: Growing>(pointer: *const T) -> Result<usize> {
    // SAFETY: the caller's promise.
    let size = *required(unsafe { pointer.cast::<usize>().as_ref() }, T::NAME)?;
    if size == 0 || size > LARGEST_STRUCT || !size.is_multiple_of(size_of::<usize>()) {
        return Err(Failure::misuse(format!(
            "struct_size is {size}; set it to sizeof({})",
            T::NAME
        )));
    }
    Ok(size)
}

/// Reads a struct of any release. Fields that the caller lacks are zero, and those that this
/// library lacks must be.
///
/// # Safety
/// `pointer` is NULL, or points at as many bytes as its first word says.
pub(crate) unsafe fn read_struct<T: Growing>(pointer: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    let theirs = unsafe { slice(pointer.cast::<u8>(), stated_size(pointer)?, T::NAME)? };
    let (known, unknown) = theirs.split_at(theirs.len().min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        let message = format!(
            "{} sets a field that libmemlane {} does not know; upgrade the library",
            T::NAME,
            env!("CARGO_PKG_VERSION")
        );
        return Err(Failure::new(MEMLANE_VERSION_MISMATCH, message));
    }
    let mut ours = T::default();
    // SAFETY: `known` is no longer than `T`, of which any bits are a value.
    unsafe { std::ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut ours).cast(), known.len()) };
    Ok(ours)
}

/// Fills a struct of any release, with zero in the fields that this library lacks.
///
/// # Safety
/// As [`read_struct`], and the bytes are writable.
pub(crate) unsafe fn write_struct<T: Growing>(pointer: *mut T, ours: &T) -> Result<()> {
    // SAFETY: the caller's promise, and at most the smaller of the two sizes is copied.
    unsafe {
        let size = stated_size(pointer)?;
        let theirs = pointer.cast::<u8>();
        theirs.write_bytes(0, size);
        theirs.copy_from_nonoverlapping((&raw const *ours).cast(), size.min(size_of::<T>()));
        pointer.cast::<usize>().write(size);
    }
    Ok(())
}
