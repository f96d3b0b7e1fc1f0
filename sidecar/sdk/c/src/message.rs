//! Received messages, and shared memory to build outgoing ones in.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use memlane::{Buffer, Identity, Message};

use crate::abi::{self, Growing, Text, required, write_struct};
use crate::error::{Result, free, memlane_status, or_default, status};
use crate::options::MEMLANE_FOREVER;
use crate::value::memlane_value;

/// A request or a reply, as received. It outlives its client, its server and its sender, whose
/// memory is in use until it is freed. Any number of threads may read it.
pub struct memlane_message {
    value: memlane_value,
    labels: OnceLock<Labels>,
    message: Message,
}

/// Writable shared memory. A payload in it is sent with no copy by the client or the request that
/// it came from.
pub struct memlane_buffer(pub(crate) Buffer);

/// How a message travelled.
#[derive(Default)]
#[repr(C)]
pub struct memlane_path {
    pub struct_size: usize,
    /// "shared", "isolated" or "remote".
    pub delivery: *const c_char,
    /// The engine of the last copy, such as "cpu" or "dsa". NULL if there was no copy.
    pub engine: *const c_char,
    /// Why the intended engine was not used, such as "no-dsa". NULL if it was.
    pub fallback: *const c_char,
    /// How many times the payload was copied into shared memory.
    pub copies: usize,
    /// The size of the pages that it lies in.
    pub page_size: usize,
    /// 1 if it was small enough to travel in the channel's ring.
    pub in_ring: usize,
    /// 1 if the last copy went through the cache.
    pub cache_injection: usize,
}

/// One end of a call, as the sidecar established it.
#[derive(Default)]
#[repr(C)]
pub struct memlane_identity {
    pub struct_size: usize,
    pub namespace_name: *const c_char,
    pub workload: *const c_char,
    pub pod: *const c_char,
    pub service_account: *const c_char,
}

// SAFETY: it is pointers and 64-bit numbers, with its size first.
unsafe impl Growing for memlane_path {
    const NAME: &str = "memlane_path";
}

// SAFETY: as above.
unsafe impl Growing for memlane_identity {
    const NAME: &str = "memlane_identity";
}

/// A message's texts as C strings, made when the first is asked for.
struct Labels {
    operation: Text,
    metadata: Vec<Text>,
    /// Points into `metadata`, and ends with NULL.
    metadata_list: Vec<*const c_char>,
    path: [Option<Text>; 3],
    ends: [[Text; 4]; 2],
}

impl Labels {
    fn new(message: &Message) -> Self {
        let pairs = message.metadata().flat_map(<[&str; 2]>::from);
        let metadata: Vec<Text> = pairs.map(Text::new).collect();
        let pointers = metadata.iter().map(Text::as_ptr);
        let path = message.path();
        let names = [
            Some(path.delivery.name()),
            path.engine.map(|engine| engine.name()),
            path.fallback.map(|fallback| fallback.name()),
        ];
        let parts = |end: &Identity| {
            [
                &end.namespace,
                &end.workload,
                &end.pod,
                &end.service_account,
            ]
            .map(|part| Text::new(part))
        };
        Self {
            operation: Text::new(message.operation()),
            metadata_list: pointers.chain([ptr::null()]).collect(),
            metadata,
            path: names.map(|name| name.map(Text::new)),
            ends: [message.caller(), message.server()].map(parts),
        }
    }
}

impl memlane_message {
    /// Drops the sender if its payload lies.
    pub(crate) fn open(message: Message) -> Result<Self> {
        Ok(Self {
            value: memlane_value::received(message.value()).map_err(|lie| message.reject(lie))?,
            labels: OnceLock::new(),
            message,
        })
    }
}

fn labels(message: Option<&memlane_message>) -> Result<&Labels> {
    let memlane_message {
        labels, message, ..
    } = required(message, "message")?;
    Ok(labels.get_or_init(|| Labels::new(message)))
}

fn identity(parts: &[Text; 4]) -> memlane_identity {
    let [namespace_name, workload, pod, service_account] = parts.each_ref().map(Text::as_ptr);
    memlane_identity {
        struct_size: size_of::<memlane_identity>(),
        namespace_name,
        workload,
        pod,
        service_account,
    }
}

/// The payload.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_message_value(
    message: Option<&memlane_message>,
) -> Option<&memlane_value> {
    or_default(|| Ok(Some(&required(message, "message")?.value)))
}

/// The operation that a request asks for. It is empty in a reply.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_message_operation(message: Option<&memlane_message>) -> *const c_char {
    or_default(|| Ok(labels(message)?.operation.as_ptr()))
}

/// All the metadata, in the form that memlane_call_options takes.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_message_metadata(
    message: Option<&memlane_message>,
) -> *const *const c_char {
    or_default(|| Ok(labels(message)?.metadata_list.as_ptr()))
}

/// The metadata under one key. NULL if there is none, which is not a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_message_find_metadata(
    message: Option<&memlane_message>,
    key: *const c_char,
) -> *const c_char {
    or_default(|| {
        // SAFETY: the header's rule for pointers.
        let key = unsafe { abi::text(key, "key")? };
        let mut pairs = labels(message)?.metadata.chunks_exact(2);
        let found = pairs.rfind(|pair| pair[0].as_str() == key);
        Ok(found.map_or(ptr::null(), |pair| pair[1].as_ptr()))
    })
}

/// The milliseconds until the caller stops waiting, rounded up, or MEMLANE_FOREVER.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_message_remaining_ms(message: Option<&memlane_message>) -> i64 {
    or_default(|| {
        let left = required(message, "message")?.message.deadline().remaining();
        let left = left.and_then(|left| left.as_nanos().div_ceil(1_000_000).try_into().ok());
        Ok(left.unwrap_or(MEMLANE_FOREVER))
    })
}

/// Says how the payload travelled. Set `path->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_message_path(
    message: Option<&memlane_message>,
    path: *mut memlane_path,
) -> memlane_status {
    status(|| {
        let names = labels(message)?.path.each_ref();
        let [delivery, engine, fallback] =
            names.map(|name| name.as_ref().map_or(ptr::null(), Text::as_ptr));
        let ours = required(message, "message")?.message.path();
        let description = memlane_path {
            struct_size: size_of::<memlane_path>(),
            delivery,
            engine,
            fallback,
            copies: ours.copies.into(),
            page_size: ours.page_size,
            in_ring: ours.inline.into(),
            cache_injection: ours.cache_injection.into(),
        };
        // SAFETY: the header's rule for pointers.
        unsafe { write_struct(path, &description) }
    })
}

/// Says who made the call. Set `caller->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_message_caller(
    message: Option<&memlane_message>,
    caller: *mut memlane_identity,
) -> memlane_status {
    // SAFETY: the header's rule for pointers.
    status(|| unsafe { write_struct(caller, &identity(&labels(message)?.ends[0])) })
}

/// Says who serves the call. Set `server->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_message_server(
    message: Option<&memlane_message>,
    server: *mut memlane_identity,
) -> memlane_status {
    // SAFETY: the header's rule for pointers.
    status(|| unsafe { write_struct(server, &identity(&labels(message)?.ends[1])) })
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_message_free(message: Option<Box<memlane_message>>) {
    free(message);
}

/// The first byte, aligned to 64. The buffer starts with whatever this sender last sent there.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_buffer_data(buffer: Option<&memlane_buffer>) -> *mut c_void {
    or_default(|| Ok(required(buffer, "buffer")?.0.as_mut_ptr().cast()))
}

#[unsafe(no_mangle)]
pub extern "C" fn memlane_buffer_size(buffer: Option<&memlane_buffer>) -> usize {
    or_default(|| Ok(required(buffer, "buffer")?.0.len()))
}

/// A receiver keeps what has been sent from it.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_buffer_free(buffer: Option<Box<memlane_buffer>>) {
    free(buffer);
}
