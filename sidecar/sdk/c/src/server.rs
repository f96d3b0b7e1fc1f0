//! The serving side.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use memlane::{Error, ErrorKind, Request, Responder, Server};
use rustix::thread::futex;

use crate::abi::{self, Context, required};
use crate::error::memlane_status::{self, *};
use crate::error::{Failure, Result, free, handle, or_default, status};
use crate::message::{memlane_buffer, memlane_message};
use crate::options::{self, memlane_call_options, memlane_connect_options};
use crate::value::memlane_value;

/// One replica of a service. Any number of threads may receive at once.
pub struct memlane_server {
    server: Server,
    drain: Arc<Trigger>,
}

/// A call to answer, once. It may move between threads, and is used by one at a time.
pub struct memlane_request {
    message: Option<memlane_message>,
    responder: Option<Responder>,
}

/// Answers a request, which is freed when this returns. It must not throw or longjmp.
pub type memlane_handler =
    Option<unsafe extern "C" fn(context: *mut c_void, request: *mut memlane_request)>;

/// Passes a wish from a signal handler, which may take no lock, to a thread.
#[derive(Default)]
struct Trigger(AtomicU32);

impl Trigger {
    fn pull(&self) {
        self.0.store(1, SeqCst);
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
    }

    fn wait(&self) {
        while self.0.load(SeqCst) == 0 {
            let _ = futex::wait(&self.0, futex::Flags::PRIVATE, 0, None);
        }
    }
}

impl memlane_server {
    fn new(server: Server) -> Result<Self> {
        let drain = Arc::new(Trigger::default());
        let (trigger, replica) = (Arc::clone(&drain), server.clone());
        let thread = std::thread::Builder::new().name("memlane-drain".into());
        let started = thread.spawn(move || {
            trigger.wait();
            replica.drain();
        });
        started.map_err(|error| {
            let message = format!("memlane could not get a thread: {error}; check ulimit -u");
            Failure::new(MEMLANE_UNAVAILABLE, message)
        })?;
        Ok(Self { server, drain })
    }

    /// Why no request will come.
    fn ending(&self) -> Failure {
        let stopped = || Failure::new(MEMLANE_STOPPED, "the server has stopped; leave the loop");
        self.server.rejection().map_or_else(stopped, Failure::from)
    }
}

impl Drop for memlane_server {
    fn drop(&mut self) {
        self.server.stop();
        self.drain.pull();
    }
}

impl memlane_request {
    /// `None` if the payload lies, in which case its sender has been dropped.
    fn open(request: Request) -> Option<Self> {
        let (message, responder) = request.into_parts();
        Some(Self {
            message: Some(memlane_message::open(message).ok()?),
            responder: Some(responder),
        })
    }
}

fn answered() -> Failure {
    Failure::misuse("this request has been answered; reply to it or fail it only once")
}

fn message_taken() -> Failure {
    Failure::misuse("this request's message has been taken; use the pointer that was returned")
}

/// Registers a replica of a service.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_server_bind(
    service: *const c_char,
    options: *const memlane_connect_options,
) -> Option<Box<memlane_server>> {
    handle(|| {
        // SAFETY: the header's rule for pointers.
        let (service, options) = unsafe {
            (
                abi::text(service, "service")?,
                options::connect_options(options)?,
            )
        };
        memlane_server::new(Server::bind_with(service, &options)?)
    })
}

/// Runs a handler on `threads` threads, this one included, until the server has drained or stopped.
/// It fails if the sidecar withdrew the replica.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_server_serve(
    server: Option<&memlane_server>,
    threads: usize,
    handler: memlane_handler,
    context: *mut c_void,
) -> memlane_status {
    const MOST_THREADS: usize = 4096;
    status(|| {
        let (server, handler) = (required(server, "server")?, required(handler, "handler")?);
        if !(1..=MOST_THREADS).contains(&threads) {
            let message = format!("threads is {threads}; give 1 to {MOST_THREADS}");
            return Err(Failure::misuse(message));
        }
        let context = Context::new(context);
        server.server.serve(threads, |request| {
            if let Some(mut request) = memlane_request::open(request) {
                // SAFETY: the program gave this function for this purpose.
                unsafe { handler(context.get(), &raw mut request) }
            }
        });
        let rejection = server.server.rejection();
        rejection.map_or(Ok(()), |error| Err(error.into()))
    })
}

/// Waits for a request, for a loop of your own. It ends with MEMLANE_STOPPED.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_server_receive(
    server: Option<&memlane_server>,
) -> Option<Box<memlane_request>> {
    handle(|| {
        let server = required(server, "server")?;
        std::iter::from_fn(|| server.server.receive())
            .find_map(memlane_request::open)
            .ok_or_else(|| server.ending())
    })
}

/// Waits for a request, and also takes those for the same operation that are already waiting, up to
/// `capacity`. Returns how many it stored, and 0 where memlane_server_receive would fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_server_receive_batch(
    server: Option<&memlane_server>,
    requests: *mut *mut memlane_request,
    capacity: usize,
) -> usize {
    or_default(|| {
        let server = required(server, "server")?;
        if capacity == 0 {
            return Err(Failure::misuse("capacity is 0; give room for a request"));
        }
        abi::span(requests.cast_const(), capacity, "requests")?;
        // SAFETY: the header's rule for pointers.
        let slots: &mut [MaybeUninit<Box<memlane_request>>] =
            unsafe { std::slice::from_raw_parts_mut(requests.cast(), capacity) };
        loop {
            let batch = server.server.receive_batch(|_| capacity);
            if batch.is_empty() {
                return Err(server.ending());
            }
            let mut stored = 0;
            for request in batch.into_iter().filter_map(memlane_request::open) {
                slots[stored].write(Box::new(request));
                stored += 1;
            }
            if stored > 0 {
                return Ok(stored);
            }
        }
    })
}

/// Starts to stop without losing a call: clients turn to other replicas, and what they have sent is
/// still received. It is safe in a signal handler, so call it on SIGTERM. NULL does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_server_drain(server: Option<&memlane_server>) {
    if let Some(server) = server {
        server.drain.pull();
    }
}

/// Stops now. Calls that a handler has fail with MEMLANE_PEER_LOST, and the others go to another replica.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_server_stop(server: Option<&memlane_server>) -> memlane_status {
    status(|| required(server, "server").map(|server| server.server.stop()))
}

/// Stops it too. No thread may still be serving or receiving.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_server_free(server: Option<Box<memlane_server>>) {
    free(server);
}

/// What the caller sent.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_request_message(
    request: Option<&memlane_request>,
) -> Option<&memlane_message> {
    or_default(|| {
        let message = required(request, "request")?.message.as_ref();
        message.ok_or_else(message_taken).map(Some)
    })
}

/// Takes the message out, to keep it, or to free it before the reply so that the caller's next
/// request finds the same memory free. It ends the life of the const pointers that came from the request.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_request_take_message(
    request: Option<&mut memlane_request>,
) -> Option<Box<memlane_message>> {
    handle(|| {
        let message = required(request, "request")?.message.take();
        message.ok_or_else(message_taken)
    })
}

/// Shared memory to build the reply in. It fails rather than wait for the caller to make room, and
/// a reply from private memory can still be sent then.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_request_buffer(
    request: Option<&memlane_request>,
    size: usize,
) -> Option<Box<memlane_buffer>> {
    handle(|| {
        let responder = required(request, "request")?.responder.as_ref();
        Ok(memlane_buffer(
            responder.ok_or_else(answered)?.buffer(size)?,
        ))
    })
}

/// Whether an answer is no longer wanted: the caller cancelled, timed out or went away, or has one.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_request_is_cancelled(request: Option<&memlane_request>) -> bool {
    or_default(|| {
        let responder = required(request, "request")?.responder.as_ref();
        Ok(responder.is_none_or(Responder::is_cancelled))
    })
}

/// Answers the call, and never waits for the caller. If the reply cannot be sent, the caller gets that
/// error in its place. After a failure here the request can still be answered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_request_reply(
    request: *mut memlane_request,
    payload: Option<&memlane_value>,
    options: *const memlane_call_options,
) -> memlane_status {
    status(|| {
        let request = required(std::ptr::NonNull::new(request), "request")?.as_ptr();
        let payload = required(payload, "payload")?;
        // SAFETY: the header's rule for pointers. The payload may lie in the request's other field.
        unsafe {
            let responder = &mut (*request).responder;
            options::with_call_options(options, |options| {
                let responder = responder.take().ok_or_else(answered)?;
                responder.reply_with(payload.payload(), options);
                Ok(())
            })
        }
    })
}

/// Fails the call with MEMLANE_UNKNOWN_OPERATION or MEMLANE_INVALID_PAYLOAD. Any other `status`
/// reaches the caller as MEMLANE_HANDLER_ERROR, which must not mistake it for its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_request_fail(
    request: Option<&mut memlane_request>,
    status: i32,
    message: *const c_char,
) -> memlane_status {
    crate::error::status(|| {
        // SAFETY: the header's rule for pointers.
        let message = required(unsafe { abi::c_str(message) }, "message")?.to_string_lossy();
        let kind = match status {
            _ if status == MEMLANE_UNKNOWN_OPERATION as i32 => ErrorKind::UnknownOperation,
            _ if status == MEMLANE_INVALID_PAYLOAD as i32 => ErrorKind::InvalidPayload,
            _ => ErrorKind::HandlerError,
        };
        let responder = required(request, "request")?.responder.take();
        let error = Error::new(kind, message);
        responder.ok_or_else(answered)?.fail(&error);
        Ok(())
    })
}

/// Only for a request that was received. One that has no answer fails with MEMLANE_HANDLER_ERROR.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_request_free(request: Option<Box<memlane_request>>) {
    free(request);
}
