//! An open OpenCL device: building the kernels, and running one of them.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU8, Ordering::Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::GpuConfig;
use super::api::{self, Api, Handle, Owned, Refusal, check, create};
use super::choice::choose;
use crate::pool::lock;
use crate::wait::Wait;

/// Drivers work on host memory without a copy only where it starts and ends on such a boundary.
pub const PAGE: usize = 4096;
/// The bytes of a CRC that one work item takes.
pub const CRC_BLOCK: usize = 1024;
/// A kernel that has not finished by then is given up. Some drivers compile it at its first launch.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Kernel {
    Copy,
    Fill,
    SwapBytes,
    Compare,
    Crc,
}

const KERNELS: [&CStr; 5] = [c"copy", c"fill", c"swap_bytes", c"compare", c"crc"];

/// A kernel's argument. `Reads` and `Writes` are each a buffer and then an offset into it.
#[derive(Clone, Copy)]
pub enum Argument {
    /// Any bytes. The device is given the whole pages around them.
    Reads(*const u8, usize),
    /// Bytes whose surrounding pages belong to the operation too.
    Writes(*mut u8, usize),
    /// Whole pages of results, with no offset.
    Results(*mut u8, usize),
    Word(usize),
    Long(u64),
}

/// Why a kernel did not run to its end.
pub enum Trouble {
    /// The driver would not take it, or this memory.
    Refused(Refusal),
    /// It was accepted, and ended in an error.
    Failed(Refusal),
    /// It may still be running.
    Stalled(String),
}

impl From<Refusal> for Trouble {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub struct Queue {
    pub name: String,
    /// The largest work group that every kernel allows.
    pub largest_group: usize,
    api: Api,
    /// A kernel holds its arguments, so setting them and launching it is one step.
    kernels: Mutex<Vec<Owned>>,
    queue: Owned,
    context: Owned,
}

/// # Safety
/// `status` came from `Arc::into_raw`, and this is its only use.
unsafe extern "C" fn announce(_: Handle, _: i32, status: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { Arc::from_raw(status.cast::<AtomicU8>()) }.store(1, Release);
}

/// Builds the kernels' program. If the compiler refuses it, `log` says why.
fn compile(api: &Api, context: &Owned, device: Handle, log: &mut String) -> Result<Owned, Refusal> {
    let source = include_str!("kernels.cl");
    let (text, len) = (source.as_ptr().cast(), source.len());
    // SAFETY: the context is live, the source has that length, and a program goes to this function.
    let program = unsafe {
        Owned::create("clCreateProgramWithSource", api.clReleaseProgram, |code| {
            (api.clCreateProgramWithSource)(context.handle, 1, &text, &len, code)
        })
    }?;
    let (handle, flags) = (program.handle, format!("-DCRC_BLOCK={CRC_BLOCK}"));
    let flags = CString::new(flags).unwrap_or_default();
    // SAFETY: the program is live, and the flags are a C string.
    let built =
        unsafe { (api.clBuildProgram)(handle, 1, &device, flags.as_ptr(), None, null_mut()) };
    check("clBuildProgram", built).inspect_err(|_| {
        // SAFETY: the program is live, and `text` passes room of the size that it states.
        let text = api::text(|size, out, written| unsafe {
            (api.clGetProgramBuildInfo)(handle, device, api::PROGRAM_BUILD_LOG, size, out, written)
        });
        *log = format!(": {text}");
    })?;
    Ok(program)
}

impl Queue {
    /// The error says why there is no device, and what to do.
    pub fn open(config: &GpuConfig) -> Result<Self, String> {
        let api = Api::load(&config.library).map_err(|cause| {
            format!("{cause}; install an OpenCL loader, or set MEMLANE_OPENCL_LIBRARY")
        })?;
        let (device, name) = choose(&api, &config.usage)?;
        let mut log = String::new();
        Self::build(api, device, name.clone(), &mut log)
            .map_err(|refusal| format!("on {name}, {refusal}{log:.400}; update its driver"))
    }

    fn build(api: Api, device: Handle, name: String, log: &mut String) -> Result<Self, Refusal> {
        // SAFETY: the device is the library's own, and the new object goes to its release function.
        let context = unsafe {
            Owned::create("clCreateContext", api.clReleaseContext, |code| {
                (api.clCreateContext)(null(), 1, &device, None, null_mut(), code)
            })
        }?;
        // SAFETY: as above, and the context is live.
        let queue = unsafe {
            Owned::create("clCreateCommandQueue", api.clReleaseCommandQueue, |code| {
                (api.clCreateCommandQueue)(context.handle, device, 0, code)
            })
        }?;
        let program = compile(&api, &context, device, log)?;
        let (mut kernels, mut largest_group) = (Vec::new(), usize::MAX);
        for name in KERNELS {
            // SAFETY: as above, and the program is live.
            let kernel = unsafe {
                Owned::create("clCreateKernel", api.clReleaseKernel, |code| {
                    (api.clCreateKernel)(program.handle, name.as_ptr(), code)
                })
            }?;
            let (handle, info) = (kernel.handle, api::KERNEL_WORK_GROUP_SIZE);
            // SAFETY: the kernel is live, and `number` passes room of the size that it states.
            let limit = api::number(|size, out, written| unsafe {
                (api.clGetKernelWorkGroupInfo)(handle, device, info, size, out, written)
            });
            largest_group = largest_group.min(limit.try_into().unwrap_or(1)).max(1);
            kernels.push(kernel);
        }
        Ok(Self {
            name,
            largest_group,
            api,
            kernels: Mutex::new(kernels),
            queue,
            context,
        })
    }

    /// # Safety
    /// The pages around the bytes are mapped for as long as the buffer is used.
    unsafe fn wrap(&self, start: *const u8, len: usize, access: u64) -> Result<Wrapped, Refusal> {
        let offset = start.addr() % PAGE;
        let (pages, len) = (
            start.wrapping_sub(offset).cast_mut(),
            (offset + len).next_multiple_of(PAGE),
        );
        let flags = access | api::MEM_USE_HOST_PTR;
        // SAFETY: the caller's promise.
        let buffer = unsafe {
            Owned::create("clCreateBuffer", self.api.clReleaseMemObject, |code| {
                (self.api.clCreateBuffer)(self.context.handle, flags, len, pages.cast(), code)
            })
        }?;
        Ok(Wrapped {
            buffer,
            offset,
            len,
        })
    }

    /// Runs `items` work items of a kernel in groups of `group`, and waits until its writes are visible.
    ///
    /// # Safety
    /// The arguments are the kernel's, one of them is written, and it stays within them. Their memory
    /// is as for [`crate::Engine::run`].
    pub unsafe fn run(
        &self,
        kernel: Kernel,
        arguments: &[Argument],
        (items, group): (usize, usize),
        wait: impl FnOnce() -> Wait,
    ) -> Result<(), Trouble> {
        let (mut values, mut read, mut written) = (Vec::new(), Vec::new(), None);
        let word = |number: usize| {
            u32::try_from(number)
                .expect("a piece is far below 4 GiB")
                .to_ne_bytes()
                .to_vec()
        };
        for &argument in arguments {
            let (start, len, access) = match argument {
                Argument::Word(number) => {
                    values.push(word(number));
                    continue;
                }
                Argument::Long(number) => {
                    values.push(number.to_ne_bytes().to_vec());
                    continue;
                }
                Argument::Reads(start, len) => (start, len, api::MEM_READ_ONLY),
                Argument::Writes(start, len) | Argument::Results(start, len) => {
                    (start.cast_const(), len, api::MEM_READ_WRITE)
                }
            };
            // SAFETY: the caller's promise.
            let wrapped = unsafe { self.wrap(start, len, access)? };
            values.push(wrapped.buffer.handle.to_bytes());
            if !matches!(argument, Argument::Results(..)) {
                values.push(word(wrapped.offset));
            }
            match access {
                api::MEM_READ_ONLY => read.push(wrapped),
                _ => written = Some(wrapped),
            }
        }
        let written = written.expect("every kernel writes something");
        // SAFETY: the caller's promise, and the buffers outlive the wait.
        let launched =
            unsafe { self.launch(kernel, &values, items.next_multiple_of(group), group) }?;
        let wait = wait();
        let (last, status) = self
            .publish(&written)
            .map_err(|refusal| self.drain(refusal))?;
        if status.is_some_and(|status| !wait.for_status(&status, PATIENCE)) {
            std::mem::forget((read, written));
            let cause = format!("the GPU {} did not finish within {PATIENCE:?}", self.name);
            return Err(Trouble::Stalled(cause));
        }
        let events = [launched.handle, last.handle];
        // SAFETY: both events are live.
        let code = unsafe { (self.api.clWaitForEvents)(2, events.as_ptr()) };
        check("the kernel", code).map_err(Trouble::Failed)
    }

    /// Waits for a kernel that was launched before `refusal`.
    fn drain(&self, refusal: Refusal) -> Trouble {
        // SAFETY: the queue is live.
        match unsafe { (self.api.clFinish)(self.queue.handle) } {
            0 => Trouble::Failed(refusal),
            _ => Trouble::Stalled(format!("on the GPU {}, {refusal}", self.name)),
        }
    }

    /// # Safety
    /// As [`Self::run`].
    unsafe fn launch(
        &self,
        kernel: Kernel,
        values: &[Vec<u8>],
        items: usize,
        group: usize,
    ) -> Result<Owned, Refusal> {
        let kernels = lock(&self.kernels);
        let (api, kernel, mut event) = (&self.api, kernels[kernel as usize].handle, Handle::NULL);
        // SAFETY: the caller's promise.
        unsafe {
            for (index, value) in (0..).zip(values) {
                check(
                    "clSetKernelArg",
                    (api.clSetKernelArg)(kernel, index, value.len(), value.as_ptr().cast()),
                )?;
            }
            let code = (api.clEnqueueNDRangeKernel)(
                self.queue.handle,
                kernel,
                1,
                null(),
                &items,
                &group,
                0,
                null(),
                &mut event,
            );
            check("clEnqueueNDRangeKernel", code).map(|()| Owned::new(event, api.clReleaseEvent))
        }
    }

    /// OpenCL promises that the host sees a kernel's writes only once the buffer has been mapped.
    /// Gives the event of that, and a status that its end sets, if the driver can do so.
    fn publish(&self, written: &Wrapped) -> Result<(Owned, Option<Arc<AtomicU8>>), Refusal> {
        let (api, queue, buffer) = (&self.api, self.queue.handle, written.buffer.handle);
        let (mut event, status) = (Handle::NULL, Arc::new(AtomicU8::new(0)));
        let (access, len) = (api::MAP_READ, written.len);
        // SAFETY: the queue and the buffer are live, and the buffer has `len` bytes.
        let mapped = create("clEnqueueMapBuffer", |code| unsafe {
            (api.clEnqueueMapBuffer)(
                queue,
                buffer,
                0,
                access,
                0,
                len,
                0,
                null(),
                null_mut(),
                code,
            )
        })?;
        // SAFETY: `mapped` is that buffer's mapping, and the new event goes to its release function.
        let event = unsafe {
            let code = (api.clEnqueueUnmapMemObject)(queue, buffer, mapped, 0, null(), &mut event);
            check("clEnqueueUnmapMemObject", code).map(|()| Owned::new(event, api.clReleaseEvent))
        }?;
        // SAFETY: the queue is live.
        check("clFlush", unsafe { (api.clFlush)(queue) })?;
        let reference = Arc::into_raw(Arc::clone(&status)).cast_mut();
        // SAFETY: `announce` takes over the reference, unless the driver will never call it.
        unsafe {
            if (api.clSetEventCallback)(event.handle, api::COMPLETE, announce, reference.cast())
                != 0
            {
                drop(Arc::from_raw(reference));
                return Ok((event, None));
            }
        }
        Ok((event, Some(status)))
    }
}

/// Pages of the host as a buffer, and where in them the operation's bytes start.
struct Wrapped {
    buffer: Owned,
    offset: usize,
    len: usize,
}
