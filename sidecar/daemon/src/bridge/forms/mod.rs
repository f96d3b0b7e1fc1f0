//! The forms that a payload takes for a client with no SDK.

mod arrow;
mod dtype;
mod json;
mod npy;

use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use memlane::{ArrayKind, ArrowKind, Error, ErrorKind, Message, Value};

pub use self::npy::header as npy_header;
use super::caller::Refusal;
use super::headers;
use super::intake::Intake;
use super::outflow::{Outflow, of_view};

const BYTES: &str = "application/octet-stream";
const NPY: &str = "application/x-npy";
const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
const ARROW_FILE: &str = "application/vnd.apache.arrow.file";
pub const JSON: &str = "application/json";

/// JSON is parsed on the heap, unlike the other forms.
const JSON_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Bytes,
    Npy,
    ArrowStream,
    ArrowFile,
    Json,
    /// One length-prefixed message.
    Grpc,
}

impl Form {
    pub fn of(content_type: &str) -> Self {
        let name = content_type.split(';').next().unwrap_or_default();
        match &*name.trim().to_ascii_lowercase() {
            NPY | "application/npy" => Self::Npy,
            ARROW_STREAM => Self::ArrowStream,
            ARROW_FILE => Self::ArrowFile,
            JSON => Self::Json,
            _ => Self::Bytes,
        }
    }
}

/// Reads what comes before a payload's buffer. Returns the payload, and the buffer's size if stated.
pub async fn read_header(
    form: Form,
    intake: &mut Intake,
) -> Result<(Value<()>, Option<usize>), Refusal> {
    let table = Value::Arrow(ArrowKind::Table, ());
    Ok(match form {
        Form::Bytes => (Value::Bytes(()), None),
        Form::Npy => {
            let (array, len) = npy::read_header(intake).await?;
            (Value::Array(Box::new(array)), Some(len))
        }
        Form::ArrowStream => (table, None),
        // A file is a stream between a magic number and an index, which readers never reach.
        Form::ArrowFile if intake.read_up_to(8).await? == arrow::FILE_MAGIC => (table, None),
        Form::ArrowFile => {
            let why = format!("the body is no Arrow file; send a stream as {ARROW_STREAM}");
            return Err(Refusal::invalid(why));
        }
        Form::Json => {
            let too_long = || {
                let why = format!(
                    "a JSON body has at most {} MiB; send more as {NPY}, or unparsed as {BYTES}",
                    JSON_BYTES >> 20
                );
                Refusal::Call(Error::new(ErrorKind::QuotaExceeded, why))
            };
            if intake.remaining().is_some_and(|len| len > JSON_BYTES) {
                return Err(too_long());
            }
            let text = intake.read_up_to(JSON_BYTES).await?;
            if intake.has_more().await? {
                return Err(too_long());
            }
            (json::parse(&text).map_err(Refusal::invalid)?, Some(0))
        }
        Form::Grpc => match intake.read_array::<5>().await? {
            [0, len @ ..] => (Value::Bytes(()), Some(u32::from_be_bytes(len) as usize)),
            _ => {
                let why = "messages are not decompressed; turn off the channel's compression";
                return Err(Error::new(ErrorKind::UnknownOperation, why).into());
            }
        },
    })
}

/// Finds a wrong or truncated file here, since a replica would take it for an attack.
pub fn check(form: Form, buffer: &[u8]) -> Result<(), String> {
    match form {
        Form::ArrowStream | Form::ArrowFile if !arrow::is_whole_stream(buffer) => Err(format!(
            "the body is not a whole Arrow IPC stream; send a stream as {ARROW_STREAM}, and a file as {ARROW_FILE}"
        )),
        _ => Ok(()),
    }
}

/// One buffer keeps its form, and anything else is JSON.
pub fn respond(reply: &Message, only_json: bool) -> Response<Outflow> {
    let typed = |content_type, body: Outflow| {
        let mut response = body.respond(StatusCode::OK);
        (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    };
    match reply.value() {
        Value::Bytes(data) => typed(BYTES, Outflow::of([of_view(data)])),
        Value::Arrow(_, data) => typed(ARROW_STREAM, Outflow::of([of_view(data)])),
        Value::Array(array) if !only_json && array.kind != ArrayKind::Scalar => {
            let data = of_view(&array.data);
            if let Some(header) = npy_header(array) {
                return typed(NPY, Outflow::of([Bytes::from(header), data]));
            }
            let mut response = typed(BYTES, Outflow::of([data]));
            let shape = Vec::from_iter(array.shape.iter().map(usize::to_string)).join(",");
            let order = if array.fortran_order { "F" } else { "C" };
            let all = response.headers_mut();
            all.insert(
                "x-memlane-dtype",
                headers::value(&format!("{:.1024}", array.dtype)),
            );
            all.insert("x-memlane-shape", headers::value(&shape));
            all.insert("x-memlane-order", headers::value(order));
            response
        }
        _ => typed(JSON, json::write(reply)),
    }
}
