//! Tensors to and from DLPack, in its current form and in the one before 1.0.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use memlane::ArrayKind;

use crate::abi::{self, required};
use crate::array::{Array, array_in, dimensions};
use crate::dtype::Dtype;
use crate::error::memlane_status::MEMLANE_VERSION_MISMATCH;
use crate::error::{Failure, Result, free, handle, or_default};
use crate::tree::{Node, Owner};
use crate::value::memlane_value;

const VERSION: [u32; 2] = [1, 1];
const READ_ONLY: u64 = 1;
const CPU: i32 = 1;
/// The CPU, and CUDA's and ROCm's pinned host memory.
const HOST_DEVICES: [i32; 3] = [CPU, 3, 11];

#[repr(C)]
pub struct DLTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    /// In elements.
    strides: *mut i64,
    byte_offset: u64,
}

#[repr(C)]
pub struct DLManagedTensor {
    tensor: DLTensor,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut DLManagedTensor)>,
}

#[repr(C)]
pub struct DLManagedTensorVersioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
    flags: u64,
    tensor: DLTensor,
}

/// A producer's tensor, which is deleted with its last value.
struct Imported<T>(NonNull<T>, Option<unsafe extern "C" fn(*mut T)>);

// SAFETY: DLPack lets a consumer call the deleter from any thread.
unsafe impl<T> Send for Imported<T> {}
// SAFETY: it is only ever dropped.
unsafe impl<T> Sync for Imported<T> {}

impl<T> Drop for Imported<T> {
    fn drop(&mut self) {
        if let Some(deleter) = self.1 {
            // SAFETY: the tensor was handed over, and this is its only deletion.
            unsafe { deleter(self.0.as_ptr()) }
        }
    }
}

/// # Safety
/// `tensor` is as DLPack specifies, and `owner` keeps its elements.
unsafe fn import(tensor: &DLTensor, owner: Owner) -> Result<memlane_value> {
    if !HOST_DEVICES.contains(&tensor.device_type) {
        return Err(Failure::invalid(format!(
            "the tensor is on a device of DLPack type {}; copy it to the CPU first",
            tensor.device_type
        )));
    }
    let (code, bits, lanes) = (tensor.code, tensor.bits, tensor.lanes);
    let Some(dtype) = Dtype::from_dlpack(code, bits).filter(|_| lanes == 1) else {
        return Err(Failure::invalid(format!(
            "the DLPack type with code {code}, {bits} bits and {lanes} lanes cannot be sent; view it as integers"
        )));
    };
    let (ndim, item_size) = (dimensions(tensor.ndim)?, dtype.bits / 8);
    // SAFETY: the caller's promise. A negative length turns into one that `Array::new` refuses.
    let (shape, strides) = unsafe {
        let strides = tensor.strides.cast::<isize>().cast_const();
        let strides = (!strides.is_null()).then(|| abi::slice(strides, ndim, "strides"));
        let shape = abi::slice(tensor.shape.cast::<usize>(), ndim, "shape")?;
        (shape, strides.transpose()?)
    };
    let in_bytes = |stride: &isize| stride.saturating_mul(item_size.into());
    let strides = strides.map(|strides| strides.iter().map(in_bytes).collect());
    let offset = usize::try_from(tensor.byte_offset).unwrap_or(usize::MAX);
    let data = NonNull::new(tensor.data.cast::<u8>());
    let data = data.map_or(ptr::null(), |data| data.as_ptr().wrapping_add(offset));
    let element = (ArrayKind::NumPy, dtype.name, item_size.into());
    let array = Array::new(element, shape.into(), strides, data, Some(owner))?;
    Ok(memlane_value(Node::Array(Box::new(array))))
}

/// A tensor that was handed out, and what it points into. Its header comes first, so the two have
/// one address.
#[repr(C)]
struct Exported<T> {
    header: T,
    _shape_and_strides: Vec<i64>,
    _owner: Option<Owner>,
}

/// # Safety
/// `header` came from [`export`], and is not used again.
unsafe extern "C" fn delete<T>(header: *mut T) {
    // SAFETY: the caller's promise.
    free((!header.is_null()).then(|| unsafe { Box::from_raw(header.cast::<Exported<T>>()) }));
}

fn export<T>(value: Option<&memlane_value>, header: impl FnOnce(DLTensor) -> T) -> Result<*mut T> {
    let array = array_in(value)?;
    let item_size = array.item_size.cast_signed();
    let whole_steps = || array.strides.iter().all(|stride| stride % item_size == 0);
    let Some(dtype) = Dtype::named(array.dtype.as_str()).filter(|_| whole_steps()) else {
        return Err(Failure::invalid(format!(
            "DLPack cannot describe this array of {:.80}; use memlane_value_get_array",
            array.dtype.as_str()
        )));
    };
    let shape = array.shape.iter().map(|len| len.cast_signed());
    let strides = array.strides.iter().map(|stride| stride / item_size);
    let mut numbers: Vec<i64> = shape.chain(strides).map(|number| number as i64).collect();
    let (shape, ndim) = (numbers.as_mut_ptr(), array.shape.len());
    let tensor = DLTensor {
        data: array.memory.start.cast_mut().cast(),
        device_type: CPU,
        device_id: 0,
        ndim: ndim.try_into().expect("the dimensions are limited"),
        code: dtype.dlpack_code,
        bits: dtype.bits,
        lanes: 1,
        shape,
        strides: shape.wrapping_add(ndim),
        byte_offset: 0,
    };
    let exported = Exported {
        header: header(tensor),
        _shape_and_strides: numbers,
        _owner: array.memory.owner.clone(),
    };
    Ok(Box::into_raw(Box::new(exported)).cast())
}

/// An array over a tensor in host memory, with no copy. It takes over `tensor`, even if it fails,
/// and calls its deleter from any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_from_dlpack(
    tensor: *mut DLManagedTensorVersioned,
) -> Option<Box<memlane_value>> {
    handle(|| {
        let managed = required(NonNull::new(tensor), "tensor")?;
        // SAFETY: the header's rule for pointers. Every version has these two fields here.
        let ([major, _], deleter) = unsafe { ((*tensor).version, (*tensor).deleter) };
        let owner = Arc::new(Imported(managed, deleter));
        if major != VERSION[0] {
            let message = format!("the tensor is of DLPack {major}; ask its producer for DLPack 1");
            return Err(Failure::new(MEMLANE_VERSION_MISMATCH, message));
        }
        // SAFETY: as above, in this version. The clone keeps the header through a failure.
        unsafe { import(&(*tensor).tensor, owner.clone()) }
    })
}

/// A read-only tensor over an array, with no copy. It outlives the value and its message, until its
/// deleter is called.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_to_dlpack(
    value: Option<&memlane_value>,
) -> *mut DLManagedTensorVersioned {
    or_default(|| {
        export(value, |tensor| DLManagedTensorVersioned {
            version: VERSION,
            manager: ptr::null_mut(),
            deleter: Some(delete),
            flags: READ_ONLY,
            tensor,
        })
    })
}

/// memlane_value_from_dlpack for the struct of DLPack before 1.0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_value_from_dlpack_legacy(
    tensor: *mut DLManagedTensor,
) -> Option<Box<memlane_value>> {
    handle(|| {
        let managed = required(NonNull::new(tensor), "tensor")?;
        // SAFETY: the header's rule for pointers.
        let owner = Arc::new(Imported(managed, unsafe { (*tensor).deleter }));
        // SAFETY: as above. The clone keeps the header through a failure.
        unsafe { import(&(*tensor).tensor, owner.clone()) }
    })
}

/// memlane_value_to_dlpack for the struct of DLPack before 1.0. That cannot say that the tensor is
/// read-only, and a write to a received one is a segmentation fault.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_value_to_dlpack_legacy(
    value: Option<&memlane_value>,
) -> *mut DLManagedTensor {
    or_default(|| {
        export(value, |tensor| DLManagedTensor {
            tensor,
            manager: ptr::null_mut(),
            deleter: Some(delete),
        })
    })
}
