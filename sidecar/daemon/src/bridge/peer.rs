//! Takes calls from other nodes' bridges, and says of each that fails whether it can have run.

use std::time::Duration;

use futures_util::stream;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use memlane::proxy::{Forwarded, Outcome};
use memlane::{Deadline, Error, ErrorKind};
use memlane_wire::control::VERSIONS;
use memlane_wire::frame::{self, Direction, Signal};

use super::guests::{Guest, NoPlace, Visit};
use super::intake::{Intake, Trouble};
use super::outflow::Outflow;
use super::record::{self, HEARTBEAT, Preamble, Record};
use super::{Context, caller};
use crate::RELEASE;
use crate::broker::Origin;
use crate::names::Qualified;

/// How long a request waits for room. Its sender hears nothing meanwhile, and then asks again.
const PEER_ROOM_PATIENCE: Duration = Duration::from_secs(3);

pub async fn answer(context: &Context, request: Request<Incoming>) -> Response<Outflow> {
    let (head, body) = request.into_parts();
    let mut intake = Intake::upload(body);
    if head.method != Method::POST || head.uri.path() != record::PATH {
        intake.dismiss();
        let text = format!("sidecar {RELEASE} takes only POST {}", record::PATH);
        return Outflow::of([text.into()]).respond(StatusCode::NOT_FOUND);
    }
    let started = start(context, &mut intake).await;
    intake.dismiss();
    let body = match started {
        Err(outcome) => Outflow::of(encode(outcome)),
        // Dropping the body, as a closed connection does, cancels the call.
        Ok(call) => Outflow::streamed(stream::unfold(Some(call), async |call| {
            let (guest, mut call) = call?;
            Some(match tokio::time::timeout(HEARTBEAT, &mut call).await {
                Ok(outcome) => (Ok(encode(outcome)), None),
                Err(_) => (Ok(vec![record::encode(&[])]), Some((guest, call))),
            })
        })),
    };
    let mut response = body.respond(StatusCode::OK);
    let content_type = HeaderValue::from_static(record::CONTENT_TYPE);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

async fn start(context: &Context, intake: &mut Intake) -> Result<(Guest, Forwarded), Outcome> {
    let cut_short = |trouble: Trouble| {
        Outcome::NotTaken(Error::new(ErrorKind::Unavailable, trouble.error().message))
    };
    let preamble = record::read(intake).await.map_err(cut_short)?;
    let (visit, deadline) = read_preamble(&preamble).map_err(Outcome::Failed)?;
    let arrival = match Record::parse(record::read(intake).await.map_err(cut_short)?) {
        Ok(Record::Message(arrival)) if arrival.direction() == Direction::Request => arrival,
        Ok(_) => return Err(Outcome::Failed(malformed("it holds no request"))),
        Err(violation) => return Err(Outcome::Failed(malformed(violation))),
    };
    let mut guest = (context.guests.admit(&visit).await).map_err(|error| match error.code {
        ErrorKind::Unavailable => Outcome::NotTaken(error),
        _ => Outcome::Failed(error),
    })?;
    let place = match arrival.block_len() {
        None => None,
        Some(len) => match guest.place(len, Deadline::after(PEER_ROOM_PATIENCE)).await {
            Ok(place) => Some(place),
            Err(NoPlace::TooLarge(error)) => return Err(Outcome::Failed(error)),
            Err(NoPlace::Busy(error)) => return Err(Outcome::NotTaken(error)),
        },
    };
    let request = arrival.receive(intake, place, deadline, &context.engine);
    let request = request.await.map_err(cut_short)?;
    let call = guest.send(request, deadline).map_err(Outcome::Failed)?;
    Ok((guest, call))
}

pub fn read_preamble(json: &[u8]) -> Result<(Visit, Deadline), Error> {
    let preamble: Preamble = serde_json::from_slice(json).map_err(malformed)?;
    if !(VERSIONS.oldest..=VERSIONS.newest).contains(&preamble.protocol) {
        let message = format!(
            "the call is in protocol {}, and the serving node's sidecar {RELEASE} speaks {} to {}; \
             bring both nodes to one release",
            preamble.protocol, VERSIONS.oldest, VERSIONS.newest
        );
        return Err(Error::new(ErrorKind::VersionMismatch, message));
    }
    caller::check(&preamble.caller).map_err(malformed)?;
    let visit = Visit {
        service: Qualified::parse(&preamble.service, "").map_err(malformed)?,
        caller: preamble.caller,
        origin: Origin::Peer {
            quota: preamble.quota_bytes,
        },
    };
    let timeout = preamble.timeout_micros.map(Duration::from_micros);
    Ok((visit, timeout.map_or(Deadline::NEVER, Deadline::after)))
}

fn malformed(why: impl std::fmt::Display) -> Error {
    let message = format!(
        "sidecar {RELEASE} could not read a call from another node: {why:.200}; bring both nodes to one release",
        why = why.to_string()
    );
    Error::new(ErrorKind::VersionMismatch, message)
}

fn encode(outcome: Outcome) -> Vec<Bytes> {
    let failure = |error| record::encode(&frame::encode_failure(0, &error));
    match outcome {
        Outcome::Reply(reply) => record::encode_message(&reply),
        Outcome::Failed(error) => vec![failure(error)],
        Outcome::NotTaken(why) => vec![record::encode(&Signal::Declined.encode(0)), failure(why)],
    }
}
