//! Calls that are under way, and pipelines of them.

use std::ffi::{c_char, c_int};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};

use memlane::{Call, CallOptions, Patience, Payload, Pipeline};

use crate::abi::{self, required};
use crate::client::memlane_client;
use crate::error::{Failure, Result, free, handle, in_time, memlane_status, or_default, status};
use crate::message::memlane_message;
use crate::options::{self, memlane_call_options, patience};
use crate::value::memlane_value;

/// A call that was submitted. Any thread may wait for it or cancel it.
pub struct memlane_call {
    call: Call,
    borrows: bool,
}

/// A window of unanswered calls, whose copies are batched. Threads may share it.
pub struct memlane_pipeline(Pipeline);

impl memlane_call {
    /// # Safety
    /// The pointers follow the header's rules.
    pub(crate) unsafe fn start(
        operation: *const c_char,
        payload: Option<&memlane_value>,
        options: *const memlane_call_options,
        submit: impl FnOnce(&str, Payload<'static>, CallOptions<'_>) -> memlane::Result<Call>,
    ) -> Result<Self> {
        let payload = required(payload, "payload")?;
        // SAFETY: the caller's promise.
        let call = unsafe {
            let operation = abi::text(operation, "operation")?;
            options::with_call_options(options, |options| {
                Ok(submit(operation, payload.payload(), options)?)
            })?
        };
        let borrows = payload.borrows();
        Ok(Self { call, borrows })
    }

    /// A call can be cancelled, time out or be freed in the middle of its copy.
    fn finish_borrowing(&self) {
        if self.borrows {
            // This fails only in a forked child, where nothing copies.
            let _ = self.call.wait_consumed(Patience::default());
        }
    }
}

impl Drop for memlane_call {
    fn drop(&mut self) {
        self.finish_borrowing();
    }
}

struct Notifier(OwnedFd);

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        // A counter that is too full for this is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// Waits for the reply, which can be taken once. With MEMLANE_PENDING the time ran out, and the call
/// goes on. A timeout of 0 only looks.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_call_wait(
    call: Option<&memlane_call>,
    timeout_ms: i64,
) -> Option<Box<memlane_message>> {
    handle(|| {
        let call = required(call, "call")?;
        in_time(call.call.wait_done(patience(timeout_ms)?)?, "the reply")?;
        call.finish_borrowing();
        let taken = || Failure::misuse("this call's result has been taken; keep the first reply");
        memlane_message::open(call.call.take().ok_or_else(taken)??)
    })
}

/// For an event loop: adds 1 to an eventfd when the call has ended, or now if it has. It replaces an
/// earlier request, and keeps a duplicate of the descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_call_notify(
    call: Option<&memlane_call>,
    eventfd: c_int,
) -> memlane_status {
    status(|| {
        let call = &required(call, "call")?.call;
        // SAFETY: the descriptor is only duplicated, which fails cleanly if it is not open.
        let borrowed = (eventfd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(eventfd) });
        let Some(Ok(own)) = borrowed.map(|descriptor| descriptor.try_clone_to_owned()) else {
            return Err(Failure::misuse(format!(
                "descriptor {eventfd} cannot be duplicated; pass an open eventfd, and check ulimit -n"
            )));
        };
        let waker = Waker::from(Arc::new(Notifier(own)));
        if call.is_done_or_wake(&waker) {
            waker.wake();
        }
        Ok(())
    })
}

/// Ends the call with MEMLANE_CANCELLED. False if it had already ended.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_call_cancel(call: Option<&memlane_call>) -> bool {
    or_default(|| Ok(required(call, "call")?.call.cancel()))
}

/// Discards the answer, and does not stop the call. If the payload borrows memory, it first waits for
/// the copy, or for the answer if that memory is in a memlane_buffer.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_call_free(call: Option<Box<memlane_call>>) {
    free(call);
}

/// Pipelined mode, with at most `depth` calls unanswered. 0 takes the policy's depth.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_client_pipeline(
    client: Option<&memlane_client>,
    depth: usize,
) -> Option<Box<memlane_pipeline>> {
    handle(|| {
        let client = &required(client, "client")?.0;
        Ok(memlane_pipeline(client.pipeline(match depth {
            0 => client.settings().depth(),
            depth => depth,
        })))
    })
}

/// As memlane_client_submit, but first waits for an answer if the window is full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_pipeline_submit(
    pipeline: Option<&memlane_pipeline>,
    operation: *const c_char,
    payload: Option<&memlane_value>,
    options: *const memlane_call_options,
) -> Option<Box<memlane_call>> {
    handle(|| {
        let pipeline = &required(pipeline, "pipeline")?.0;
        // SAFETY: the header's rule for pointers.
        unsafe {
            memlane_call::start(
                operation,
                payload,
                options,
                |operation, payload, options| pipeline.submit_with(operation, payload, options),
            )
        }
    })
}

/// Waits until every call has been answered. MEMLANE_PENDING if the time runs out.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_pipeline_flush(
    pipeline: Option<&memlane_pipeline>,
    timeout_ms: i64,
) -> memlane_status {
    status(|| {
        let pipeline = &required(pipeline, "pipeline")?.0;
        in_time(pipeline.flush(patience(timeout_ms)?)?, "the pipeline")
    })
}

/// Its calls go on.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_pipeline_free(pipeline: Option<Box<memlane_pipeline>>) {
    free(pipeline);
}
