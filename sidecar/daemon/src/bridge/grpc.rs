//! Unary gRPC. The method is the operation, and messages pass through as bytes, so the bridge needs
//! no schema.

use std::time::Duration;

use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response, StatusCode};
use memlane::{Deadline, Error, ErrorKind, Message, Value};

use super::caller::{self, Call, Refusal};
use super::forms::Form;
use super::intake::{Intake, Trouble};
use super::outflow::{self, Outflow};
use super::{Context, headers};
use crate::names::Qualified;

const GRPC: &str = "application/grpc";
/// Clients refuse more than 8 KiB of metadata, and encoding can triple the text.
const MESSAGE_BYTES: usize = 2 << 10;

pub fn is_call(all: &HeaderMap) -> bool {
    let rest = (all.get(CONTENT_TYPE)).and_then(|it| it.as_bytes().strip_prefix(GRPC.as_bytes()));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

pub async fn answer(
    context: &Context,
    is_own_user: bool,
    request: Request<Incoming>,
) -> Response<Outflow> {
    let (head, body) = request.into_parts();
    let mut intake = Intake::upload(body);
    let reply = call(context, is_own_user, &head, &mut intake).await;
    intake.dismiss();
    let mut response = reply.and_then(|it| respond(&it)).unwrap_or_else(refuse);
    let all = response.headers_mut();
    all.insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
    all.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    response
}

async fn call(
    context: &Context,
    is_own_user: bool,
    head: &Parts,
    intake: &mut Intake,
) -> Result<Message, Refusal> {
    let call = read_head(head, is_own_user)?;
    match call.make(context, Form::Grpc, intake).await {
        Err(Refusal::Upload(Trouble::Long)) => {
            let why = "the call has a second message, and only unary methods are bridged";
            Err(Error::new(ErrorKind::UnknownOperation, why).into())
        }
        outcome => outcome,
    }
}

pub fn read_head(head: &Parts, is_own_user: bool) -> Result<Call, Refusal> {
    let caller = caller::identify(&head.headers, is_own_user)?;
    let path = head.uri.path().trim_start_matches('/');
    let (declared, method) = (path.split_once('/'))
        .ok_or_else(|| Refusal::invalid("a gRPC path is /PACKAGE.SERVICE/METHOD"))?;
    let service = match headers::single(&head.headers, "x-memlane-service")? {
        Some(named) => named.to_owned(),
        None => (declared.rsplit('.').next().unwrap_or(declared)).to_ascii_lowercase(),
    };
    let pairs = (head.headers.iter()).filter(|(name, _)| is_custom(name.as_str()));
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    Ok(Call {
        service: Qualified::parse(&service, &caller.namespace).map_err(Refusal::invalid)?,
        caller,
        operation: method.to_owned(),
        metadata: (pairs.map(|(name, value)| (name.to_string(), text(value)))).collect(),
        deadline: deadline(headers::single(&head.headers, "grpc-timeout")?)?,
    })
}

/// Whether a header is the application's own, and not one of HTTP, gRPC or a proxy.
fn is_custom(name: &str) -> bool {
    let prefixes = [
        "grpc-",
        "content-",
        "proxy-",
        "x-envoy-",
        "x-forwarded-",
        "x-memlane-",
    ];
    let names = [
        "accept-encoding",
        "authorization",
        "connection",
        "host",
        "keep-alive",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "user-agent",
    ];
    !names.contains(&name) && !prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn deadline(timeout: Option<&str>) -> Result<Deadline, Refusal> {
    let parse = |text: &str| {
        let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_secs(3600),
            "M" => Duration::from_secs(60),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        Some(Deadline::after(unit * count.parse::<u32>().ok()?))
    };
    (timeout.map_or(Some(Deadline::NEVER), parse))
        .ok_or_else(|| Refusal::invalid("grpc-timeout is a number and a unit, such as 250m"))
}

fn respond(reply: &Message) -> Result<Response<Outflow>, Refusal> {
    let unfit = |why: &str| Refusal::Call(Error::new(ErrorKind::HandlerError, why));
    let message = match reply.value() {
        Value::Bytes(view) => outflow::of_view(view),
        Value::None => Bytes::new(),
        _ => {
            return Err(unfit(
                "the handler's reply is not bytes; for a gRPC caller, return the serialised message",
            ));
        }
    };
    let len = u32::try_from(message.len())
        .map_err(|_| unfit("the reply is over gRPC's limit of 4 GiB; call over HTTP"))?;
    let prefix = [&[0], &len.to_be_bytes()[..]].concat();
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(0));
    let body = Outflow::of([prefix.into(), message]).with_trailers(trailers);
    let mut response = body.respond(StatusCode::OK);
    for (key, value) in reply.metadata() {
        // A key that gRPC would refuse, or read as base64, would cost the caller its reply.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let key = key.to_ascii_lowercase();
        if !key.is_empty() && key.chars().all(is_plain) && is_custom(&key) && !key.ends_with("-bin")
        {
            (response.headers_mut()).append(headers::name("", &key), headers::value(value));
        }
    }
    Ok(response)
}

fn status(refusal: &Refusal) -> u16 {
    const CANCELLED: u16 = 1;
    const UNKNOWN: u16 = 2;
    const INVALID_ARGUMENT: u16 = 3;
    const DEADLINE_EXCEEDED: u16 = 4;
    const PERMISSION_DENIED: u16 = 7;
    const RESOURCE_EXHAUSTED: u16 = 8;
    const ABORTED: u16 = 10;
    const UNIMPLEMENTED: u16 = 12;
    const INTERNAL: u16 = 13;
    const UNAVAILABLE: u16 = 14;
    const UNAUTHENTICATED: u16 = 16;
    match refusal {
        Refusal::Unauthenticated(_) => UNAUTHENTICATED,
        Refusal::Upload(Trouble::Stalled) => DEADLINE_EXCEEDED,
        Refusal::Upload(_) => INVALID_ARGUMENT,
        Refusal::Busy(_) => RESOURCE_EXHAUSTED,
        Refusal::Call(error) => match error.code {
            ErrorKind::InvalidPayload => INVALID_ARGUMENT,
            ErrorKind::PermissionDenied => PERMISSION_DENIED,
            ErrorKind::UnknownOperation => UNIMPLEMENTED,
            ErrorKind::QuotaExceeded => RESOURCE_EXHAUSTED,
            ErrorKind::DeadlineExceeded => DEADLINE_EXCEEDED,
            ErrorKind::HandlerError => UNKNOWN,
            ErrorKind::Cancelled => CANCELLED,
            // Retry policies repeat UNAVAILABLE, and this call may have run.
            ErrorKind::PeerLost => ABORTED,
            ErrorKind::Unavailable => UNAVAILABLE,
            _ => INTERNAL,
        },
    }
}

fn refuse(refusal: Refusal) -> Response<Outflow> {
    let mut response = Outflow::default().respond(StatusCode::OK);
    let all = response.headers_mut();
    all.insert("grpc-status", status(&refusal).into());
    let (code, message) = refusal.describe();
    all.insert("x-memlane-error", headers::value(&code));
    all.insert("grpc-message", headers::value(&shorten(message)));
    response
}

/// Leaves out the middle, because a traceback matters at both ends.
fn shorten(mut text: String) -> String {
    if text.len() > MESSAGE_BYTES {
        let boundary = |from| (from..).find(|&at| text.is_char_boundary(at));
        let [start, end] = [MESSAGE_BYTES / 2, text.len() - MESSAGE_BYTES / 2]
            .map(|at| boundary(at).unwrap_or(at));
        text.replace_range(start..end, "\n[…]\n");
    }
    text
}
