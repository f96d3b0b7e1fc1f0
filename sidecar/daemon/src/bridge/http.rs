//! `POST /v1/{namespace}/{service}/{operation}`.

use hyper::body::Incoming;
use hyper::header::{ACCEPT, ALLOW, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use memlane::{Deadline, ErrorKind, Message};

use super::caller::{self, Call, Refusal};
use super::forms::{self, Form};
use super::intake::{Intake, Trouble};
use super::outflow::Outflow;
use super::{Context, headers};
use crate::names::Qualified;

const METADATA: &str = "x-memlane-meta-";
const USAGE: &str = "use POST /v1/NAMESPACE/SERVICE/OPERATION";

pub async fn answer(
    context: &Context,
    is_own_user: bool,
    request: Request<Incoming>,
) -> Response<Outflow> {
    let (head, body) = request.into_parts();
    let mut intake = Intake::upload(body);
    let response = match misdirected(&head) {
        Some(response) => response,
        None => match call(context, is_own_user, &head, &mut intake).await {
            Ok(reply) => respond(&head.headers, &reply),
            Err(refusal) => refuse(status(&refusal), refusal),
        },
    };
    intake.dismiss();
    response
}

/// The namespace, the service and the operation, which may itself have slashes.
fn route(head: &Parts) -> Option<[&str; 3]> {
    let (namespace, rest) = head.uri.path().strip_prefix("/v1/")?.split_once('/')?;
    let (service, operation) = rest.split_once('/')?;
    Some([namespace, service, operation])
}

fn misdirected(head: &Parts) -> Option<Response<Outflow>> {
    let refuse = |status, why: &str| refuse(status, Refusal::invalid(why));
    if route(head).is_none() {
        return Some(refuse(StatusCode::NOT_FOUND, USAGE));
    }
    if head.method != Method::POST {
        let mut response = refuse(StatusCode::METHOD_NOT_ALLOWED, USAGE);
        (response.headers_mut()).insert(ALLOW, HeaderValue::from_static("POST"));
        return Some(response);
    }
    let encoding = head.headers.get(CONTENT_ENCODING);
    encoding.filter(|name| *name != "identity").map(|_| {
        let why = "bodies are not decompressed; leave out Content-Encoding";
        refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, why)
    })
}

async fn call(
    context: &Context,
    is_own_user: bool,
    head: &Parts,
    intake: &mut Intake,
) -> Result<Message, Refusal> {
    let (call, form) = read_head(head, is_own_user)?;
    call.make(context, form, intake).await
}

pub fn read_head(head: &Parts, is_own_user: bool) -> Result<(Call, Form), Refusal> {
    let [namespace, service, operation] = route(head).unwrap_or_default();
    let call = Call {
        caller: caller::identify(&head.headers, is_own_user)?,
        service: Qualified::new(namespace, service).map_err(Refusal::invalid)?,
        operation: headers::decode(operation.as_bytes(), "the operation")?,
        metadata: metadata(&head.headers)?,
        deadline: deadline(&head.headers)?,
    };
    let form = Form::of(headers::single(&head.headers, "content-type")?.unwrap_or_default());
    Ok((call, form))
}

fn metadata(all: &HeaderMap) -> Result<Vec<(String, String)>, Refusal> {
    let pairs = all.iter().filter_map(|(name, value)| {
        let name = name.as_str();
        let traced = headers::TRACE_CONTEXT.contains(&name).then_some(name);
        Some((name, name.strip_prefix(METADATA).or(traced)?, value))
    });
    pairs
        .map(|(name, key, value)| {
            let decode = |bytes| headers::decode(bytes, name);
            Ok((decode(key.as_bytes())?, decode(value.as_bytes())?))
        })
        .collect()
}

fn deadline(all: &HeaderMap) -> Result<Deadline, Refusal> {
    let Some(text) = headers::single(all, "x-memlane-timeout")? else {
        return Ok(Deadline::NEVER);
    };
    let timeout = humantime::parse_duration(text).map_err(|_| {
        Refusal::invalid(format!(
            "x-memlane-timeout is {text:.40}; write a duration with its unit, such as 5s or 250ms"
        ))
    })?;
    Ok(Deadline::after(timeout))
}

fn respond(asked: &HeaderMap, reply: &Message) -> Response<Outflow> {
    let accepted = asked.get(ACCEPT).and_then(|types| types.to_str().ok());
    let only_json =
        accepted.is_some_and(|types| !types.contains(',') && Form::of(types) == Form::Json);
    let mut response = forms::respond(reply, only_json);
    let all = response.headers_mut();
    let delivery = HeaderValue::from_static(reply.path().delivery.name());
    all.insert("x-memlane-delivery", delivery);
    for (key, value) in reply.metadata() {
        all.append(headers::name(METADATA, key), headers::value(value));
    }
    response
}

fn status(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
        Refusal::Upload(Trouble::Stalled) => StatusCode::REQUEST_TIMEOUT,
        Refusal::Upload(_) => StatusCode::BAD_REQUEST,
        Refusal::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
        Refusal::Call(error) => match error.code {
            ErrorKind::InvalidPayload => StatusCode::BAD_REQUEST,
            ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
            ErrorKind::UnknownOperation => StatusCode::NOT_FOUND,
            ErrorKind::QuotaExceeded => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::PeerLost | ErrorKind::VersionMismatch => StatusCode::BAD_GATEWAY,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        },
    }
}

fn refuse(status: StatusCode, refusal: Refusal) -> Response<Outflow> {
    let (code, message) = refusal.describe();
    let body = format!("{}\n", serde_json::json!({"error": message, "code": code}));
    let mut response = Outflow::of([body.into()]).respond(status);
    let all = response.headers_mut();
    all.insert(CONTENT_TYPE, HeaderValue::from_static(forms::JSON));
    all.insert("x-memlane-error", headers::value(&code));
    if status == StatusCode::TOO_MANY_REQUESTS {
        all.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
