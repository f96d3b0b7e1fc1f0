//! The routes under `/v1/identities`, by which an agent says who each process is.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::{Answer, Context, Refusal, bad_request};
use crate::api::{IdentityAnswer, IdentityMode};

pub(super) async fn watch_identities(State(admin): Context) -> Answer<impl IntoResponse> {
    if admin.gate.mode() != IdentityMode::Agent {
        let message = "this sidecar identifies processes itself; start it with --identity agent";
        return Err(Refusal(StatusCode::CONFLICT, message.to_owned()));
    }
    let mut questions = admin.gate.watch();
    let lines = futures_util::stream::poll_fn(move |context| {
        let line = |question| Ok::<_, Infallible>(format!("{}\n", serde_json::json!(question)));
        questions
            .poll_recv(context)
            .map(|question| question.map(line))
    });
    Ok((
        [(header::CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(lines),
    ))
}

pub(super) async fn answer_identity(
    State(admin): Context,
    Path(id): Path<String>,
    body: Bytes,
) -> Answer<StatusCode> {
    let answer: IdentityAnswer = serde_json::from_slice(&body).map_err(bad_request)?;
    if !admin
        .gate
        .answer(&id, answer.into_verdict().map_err(bad_request)?)
    {
        let message =
            format!("no process is waiting as {id:?}; it was answered, or it waited too long");
        return Err(Refusal(StatusCode::NOT_FOUND, message));
    }
    Ok(StatusCode::NO_CONTENT)
}
