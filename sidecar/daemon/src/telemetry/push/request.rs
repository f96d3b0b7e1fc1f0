//! One OTLP request, over HTTP or as a unary gRPC call.

use std::io::Write;

use axum::body::Body;
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, Method, Request};
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Limited};
use percent_encoding::percent_decode;

use super::connect::Sender;
use super::explain;
use crate::api::ExportProtocol;
use crate::telemetry::otlp;
use crate::telemetry::variables::Export;

const USER_AGENT: &str = concat!("memlane-sidecar/", env!("CARGO_PKG_VERSION"));
const LONGEST_ANSWER: usize = 64 << 10;
/// A flag for compression, and the message's length.
const GRPC_PREFIX: usize = 5;

pub async fn send(sender: &mut Sender, export: &Export, message: Vec<u8>) -> Result<(), String> {
    let response = sender.send(request(export, message)?).await;
    let (head, body) = response.map_err(explain)?.into_parts();
    if !head.status.is_success() {
        return Err(format!("it answered {}", head.status));
    }
    let body = Limited::new(body, LONGEST_ANSWER).collect().await;
    let body = body.map_err(|error| error.to_string())?;
    let mut answer_at = 0;
    if export.protocol == ExportProtocol::Grpc {
        // An error that comes before any message is in the headers.
        check_grpc_status(body.trailers().unwrap_or(&head.headers))?;
        answer_at = GRPC_PREFIX;
    }
    otlp::check_response(body.to_bytes().get(answer_at..).unwrap_or_default())
}

fn request(export: &Export, mut message: Vec<u8>) -> Result<Request<Body>, String> {
    if export.gzip {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&message).map_err(explain)?;
        message = encoder.finish().map_err(explain)?;
    }
    let request = Request::builder().method(Method::POST);
    let (request, encoding) = match export.protocol {
        ExportProtocol::HttpProtobuf => {
            let url = &export.url;
            let request = request
                .uri(url.path_and_query().map_or("/", |path| path.as_str()))
                .header(header::HOST, url.authority().map_or("", |it| it.as_str()))
                .header(header::CONTENT_TYPE, otlp::CONTENT_TYPE);
            (request, header::CONTENT_ENCODING)
        }
        ExportProtocol::Grpc => {
            let len = u32::try_from(message.len()).map_err(explain)?;
            message = [&[u8::from(export.gzip)][..], &len.to_be_bytes(), &message].concat();
            let request = request
                .uri(&export.url)
                .header(header::TE, "trailers")
                .header(header::CONTENT_TYPE, "application/grpc");
            (request, HeaderName::from_static("grpc-encoding"))
        }
    };
    let request = request.header(header::USER_AGENT, USER_AGENT);
    let mut request = request.body(message.into()).map_err(explain)?;
    let headers = request.headers_mut();
    if export.gzip {
        headers.insert(encoding, HeaderValue::from_static("gzip"));
    }
    headers.extend(export.headers.clone());
    Ok(request)
}

fn check_grpc_status(fields: &HeaderMap) -> Result<(), String> {
    let text = |name| {
        let value: &HeaderValue = fields.get(name)?;
        Some(percent_decode(value.as_bytes()).decode_utf8_lossy())
    };
    match text("grpc-status").as_deref() {
        Some("0") => Ok(()),
        Some(code) => Err(format!(
            "it answered gRPC status {code}: {}",
            text("grpc-message").unwrap_or_default()
        )),
        None => Err("its answer is not gRPC".to_owned()),
    }
}
