//! The route `/v1/metrics`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::{Answer, Context, Refusal};
use crate::telemetry::otlp;

pub(super) async fn get_metrics(State(admin): Context) -> Answer<impl IntoResponse> {
    match Arc::clone(&admin.reporter).report(otlp::encode).await {
        Ok(body) => Ok(([(header::CONTENT_TYPE, otlp::CONTENT_TYPE)], body)),
        Err(error) => Err(Refusal(
            StatusCode::INTERNAL_SERVER_ERROR,
            error.to_string(),
        )),
    }
}
