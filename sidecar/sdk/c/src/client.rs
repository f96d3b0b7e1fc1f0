//! The calling side.

use std::ffi::{c_char, c_void};

use memlane::Client;

use crate::abi::{self, required};
use crate::call::memlane_call;
use crate::error::{Failure, free, handle, in_time, memlane_status, status};
use crate::message::{memlane_buffer, memlane_message};
use crate::options::{self, memlane_call_options, memlane_connect_options, patience};
use crate::value::memlane_value;

/// A connection to every replica of one service. Any number of threads may call at once. After
/// fork, the child's first use makes a connection of its own.
pub struct memlane_client(pub(crate) Client);

/// Gives memlane_client_map its next payload, which that frees, or NULL at the end. The payload's
/// memory needs a memlane_release, because calls can be under way when the map ends.
pub type memlane_producer =
    Option<unsafe extern "C" fn(context: *mut c_void) -> *mut memlane_value>;

/// Takes over a reply from memlane_client_map, and says whether to go on.
pub type memlane_consumer =
    Option<unsafe extern "C" fn(context: *mut c_void, reply: *mut memlane_message) -> bool>;

/// Connects to a service, "name" or "namespace/name", and waits for a replica.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_client_connect(
    service: *const c_char,
    options: *const memlane_connect_options,
) -> Option<Box<memlane_client>> {
    handle(|| {
        // SAFETY: the header's rule for pointers.
        let (service, options) = unsafe {
            (
                abi::text(service, "service")?,
                options::connect_options(options)?,
            )
        };
        Ok(memlane_client(Client::connect_with(service, &options)?))
    })
}

/// Sync mode: sends a payload and waits for the reply. This thread takes part in the copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_client_call(
    client: Option<&memlane_client>,
    operation: *const c_char,
    payload: Option<&memlane_value>,
    options: *const memlane_call_options,
) -> Option<Box<memlane_message>> {
    handle(|| {
        let (client, payload) = (required(client, "client")?, required(payload, "payload")?);
        // SAFETY: the header's rule for pointers.
        let reply = unsafe {
            let operation = abi::text(operation, "operation")?;
            options::with_call_options(options, |options| {
                Ok(client.0.call_with(operation, payload.payload(), options)?)
            })?
        };
        memlane_message::open(reply)
    })
}

/// Async mode: starts a call, and returns while the engine copies. The value can be freed at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_client_submit(
    client: Option<&memlane_client>,
    operation: *const c_char,
    payload: Option<&memlane_value>,
    options: *const memlane_call_options,
) -> Option<Box<memlane_call>> {
    handle(|| {
        let client = &required(client, "client")?.0;
        // SAFETY: the header's rule for pointers.
        unsafe {
            memlane_call::start(
                operation,
                payload,
                options,
                |operation, payload, options| client.submit_with(operation, payload, options),
            )
        }
    })
}

/// Calls an operation on each payload, in the mode that the policy picks, and hands over the replies
/// in order. Both functions run on this thread. The first failure ends it, and cancels later calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_client_map(
    client: Option<&memlane_client>,
    operation: *const c_char,
    produce: memlane_producer,
    consume: memlane_consumer,
    context: *mut c_void,
) -> memlane_status {
    status(|| {
        let client = &required(client, "client")?.0;
        let (produce, consume) = (required(produce, "produce")?, required(consume, "consume")?);
        // SAFETY: the header's rule for pointers.
        let operation = unsafe { abi::text(operation, "operation")? };
        let mut borrowed = false;
        let payloads = std::iter::from_fn(|| {
            // SAFETY: the program's function hands over a value, or NULL.
            let value = unsafe { Box::from_raw(produce(context).as_mut()?) };
            borrowed = value.borrows();
            (!borrowed).then(|| value.payload())
        });
        for reply in client.map(operation, payloads) {
            let reply = Box::into_raw(Box::new(memlane_message::open(reply?)?));
            // SAFETY: the program's function takes the reply over.
            if !unsafe { consume(context, reply) } {
                break;
            }
        }
        if borrowed {
            return Err(Failure::misuse(
                "a payload for memlane_client_map borrows its memory; give it a memlane_release",
            ));
        }
        Ok(())
    })
}

/// Shared memory to build a request in. It waits for room if other calls hold it.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_client_buffer(
    client: Option<&memlane_client>,
    size: usize,
    timeout_ms: i64,
) -> Option<Box<memlane_buffer>> {
    handle(|| {
        let client = &required(client, "client")?.0;
        Ok(memlane_buffer(
            client.buffer_with(size, patience(timeout_ms)?)?,
        ))
    })
}

/// Waits until these bytes can be changed: until their copy has ended, or for a memlane_buffer,
/// until the receiver has let go of them. MEMLANE_PENDING if the time runs out.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_client_wait_reusable(
    client: Option<&memlane_client>,
    data: *const c_void,
    size: usize,
    timeout_ms: i64,
) -> memlane_status {
    status(|| {
        let client = &required(client, "client")?.0;
        let start = abi::span(data.cast::<u8>(), size, "data")?.addr();
        let addresses = start..start + size;
        let reusable = client.wait_reusable(&[addresses], patience(timeout_ms)?)?;
        in_time(reusable, "the memory")
    })
}

/// Cancels the calls that have no answer yet, on any thread, and refuses new ones.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_client_close(client: Option<&memlane_client>) -> memlane_status {
    status(|| required(client, "client").map(|client| client.0.close()))
}

/// Its calls, pipelines, messages and buffers stay valid. The connection ends with the last call.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_client_free(client: Option<Box<memlane_client>>) {
    free(client);
}
