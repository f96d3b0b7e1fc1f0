//! The few functions of OpenCL 1.2 that the engine uses, from a library that is loaded at run time.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

/// Any OpenCL object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: OpenCL's objects may be used from any thread; kernels' arguments are set under a lock.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(null_mut());

    /// The handle as a kernel's argument.
    pub fn to_bytes(self) -> Vec<u8> {
        self.0.expose_provenance().to_ne_bytes().into()
    }
}

pub const DEVICE_TYPE_CPU: u64 = 1 << 1;
pub const DEVICE_TYPE_GPU: u64 = 1 << 2;
pub const DEVICE_TYPE_ALL: u64 = 0xffff_ffff;
pub const DEVICE_TYPE: u32 = 0x1000;
pub const DEVICE_ENDIAN_LITTLE: u32 = 0x1026;
pub const DEVICE_NAME: u32 = 0x102b;
pub const DEVICE_HOST_UNIFIED_MEMORY: u32 = 0x1035;
pub const PROGRAM_BUILD_LOG: u32 = 0x1183;
pub const KERNEL_WORK_GROUP_SIZE: u32 = 0x11b0;
pub const MEM_READ_WRITE: u64 = 1 << 0;
pub const MEM_READ_ONLY: u64 = 1 << 2;
pub const MEM_USE_HOST_PTR: u64 = 1 << 3;
pub const MAP_READ: u64 = 1 << 0;
pub const COMPLETE: i32 = 0;

/// A call that failed, and its error code.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0} failed with OpenCL error {1}")]
pub struct Refusal(pub &'static str, pub i32);

pub fn check(function: &'static str, code: i32) -> Result<(), Refusal> {
    if code == 0 {
        Ok(())
    } else {
        Err(Refusal(function, code))
    }
}

/// Runs a function that returns an object, and its code through a pointer.
pub fn create<T>(function: &'static str, call: impl FnOnce(*mut i32) -> T) -> Result<T, Refusal> {
    let mut code = 0;
    let made = call(&raw mut code);
    check(function, code).map(|()| made)
}

type Out = *mut c_void;
type NoCallback = Option<unsafe extern "C" fn()>;
pub type Callback = unsafe extern "C" fn(Handle, i32, *mut c_void);

macro_rules! api {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[expect(non_snake_case, reason = "these are the symbols' names")]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// `library` is a loaded OpenCL library, and stays loaded.
            unsafe fn bind(library: *mut c_void) -> Result<Self, String> {
                Ok(Self {$(
                    // SAFETY: the caller's promise, and the type is the specification's.
                    $name: unsafe {
                        let symbol = libc::dlsym(library, concat!(stringify!($name), "\0").as_ptr().cast());
                        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($parameter),*) -> $result>>(symbol)
                            .ok_or(concat!("the library has no ", stringify!($name)))?
                    },
                )*})
            }
        }
    };
}

api! {
    clGetPlatformIDs(u32, *mut Handle, *mut u32) -> i32;
    clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> i32;
    clGetDeviceInfo(Handle, u32, usize, Out, *mut usize) -> i32;
    clCreateContext(*const isize, u32, *const Handle, NoCallback, Out, *mut i32) -> Handle;
    clCreateCommandQueue(Handle, Handle, u64, *mut i32) -> Handle;
    clCreateProgramWithSource(Handle, u32, *const *const c_char, *const usize, *mut i32) -> Handle;
    clBuildProgram(Handle, u32, *const Handle, *const c_char, NoCallback, Out) -> i32;
    clGetProgramBuildInfo(Handle, Handle, u32, usize, Out, *mut usize) -> i32;
    clCreateKernel(Handle, *const c_char, *mut i32) -> Handle;
    clGetKernelWorkGroupInfo(Handle, Handle, u32, usize, Out, *mut usize) -> i32;
    clSetKernelArg(Handle, u32, usize, *const c_void) -> i32;
    clCreateBuffer(Handle, u64, usize, Out, *mut i32) -> Handle;
    clEnqueueNDRangeKernel(Handle, Handle, u32, *const usize, *const usize, *const usize, u32, *const Handle, *mut Handle) -> i32;
    clEnqueueMapBuffer(Handle, Handle, u32, u64, usize, usize, u32, *const Handle, *mut Handle, *mut i32) -> Out;
    clEnqueueUnmapMemObject(Handle, Handle, Out, u32, *const Handle, *mut Handle) -> i32;
    clSetEventCallback(Handle, i32, Callback, Out) -> i32;
    clFlush(Handle) -> i32;
    clFinish(Handle) -> i32;
    clWaitForEvents(u32, *const Handle) -> i32;
    clReleaseEvent(Handle) -> i32;
    clReleaseMemObject(Handle) -> i32;
    clReleaseKernel(Handle) -> i32;
    clReleaseProgram(Handle) -> i32;
    clReleaseCommandQueue(Handle) -> i32;
    clReleaseContext(Handle) -> i32;
}

impl Api {
    /// The library is never unloaded, because drivers leave threads behind.
    pub fn load(path: &Path) -> Result<Self, String> {
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the name is a C string, and loading a driver is what the configuration asks for.
        let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        if library.is_null() {
            // SAFETY: this thread's `dlopen` has just failed, so there is a message.
            return Err(unsafe { CStr::from_ptr(libc::dlerror()) }
                .to_string_lossy()
                .into());
        }
        // SAFETY: it is loaded, and stays so.
        unsafe { Self::bind(library) }
    }
}

/// An object that is released when it is dropped.
pub struct Owned {
    pub handle: Handle,
    release: unsafe extern "C" fn(Handle) -> i32,
}

impl Owned {
    /// # Safety
    /// `release` is the function for `handle`, of which the caller owns one reference.
    pub unsafe fn new(handle: Handle, release: unsafe extern "C" fn(Handle) -> i32) -> Self {
        Self { handle, release }
    }

    /// As [`create`], for an object to own.
    ///
    /// # Safety
    /// `release` is the function for what `call` makes.
    pub unsafe fn create(
        function: &'static str,
        release: unsafe extern "C" fn(Handle) -> i32,
        call: impl FnOnce(*mut i32) -> Handle,
    ) -> Result<Self, Refusal> {
        create(function, call).map(|handle| Self { handle, release })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { (self.release)(self.handle) };
    }
}

/// Runs a function that lists objects. Having none is an error in OpenCL, and an empty list here.
pub fn list(call: impl FnOnce(u32, *mut Handle, *mut u32) -> i32) -> Vec<Handle> {
    const MOST: u32 = 32;
    let (mut handles, mut count) = (vec![Handle::NULL; MOST as usize], 0);
    let code = call(MOST, handles.as_mut_ptr(), &raw mut count);
    handles.truncate(if code == 0 { count as usize } else { 0 });
    handles
}

/// Runs a function that describes an object with a number of up to 64 bits. A failure gives 0.
pub fn number(call: impl FnOnce(usize, Out, *mut usize) -> i32) -> u64 {
    let mut bytes = [0; 8];
    call(bytes.len(), bytes.as_mut_ptr().cast(), null_mut());
    u64::from_le_bytes(bytes)
}

/// Runs a function that describes an object with text. A failure gives none.
pub fn text(call: impl FnOnce(usize, Out, *mut usize) -> i32) -> String {
    let mut bytes = vec![0u8; 16 << 10];
    call(bytes.len() - 1, bytes.as_mut_ptr().cast(), null_mut());
    let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
    text.to_string_lossy().trim().into()
}
