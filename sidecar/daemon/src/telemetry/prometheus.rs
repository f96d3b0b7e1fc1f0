//! The endpoint that Prometheus scrapes. Names are those that an OpenTelemetry Collector would give.

use std::convert::Infallible;
use std::fmt::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Reporter;
use super::model::{self, Instrument, Kind, Metrics, Point, Value};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Whoever can reach the port can hold a connection, so they are few and short.
const CONNECTIONS: usize = 8;
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);
const SCRAPE_PATIENCE: Duration = Duration::from_secs(30);

/// Serves `/metrics` at `address`, for as long as the runtime lasts.
pub async fn start(address: SocketAddr, reporter: Arc<Reporter>) -> Result<(), String> {
    let refuse = |error| format!("cannot listen on {address}: {error}; change --prometheus");
    let listener = match TcpListener::bind(address).await {
        // `[::]` means every address, also on a kernel without IPv6.
        Err(error)
            if address.ip().is_unspecified()
                && error.raw_os_error() == Some(libc::EAFNOSUPPORT) =>
        {
            TcpListener::bind(SocketAddr::from(([0; 4], address.port()))).await
        }
        bound => bound,
    };
    let listener = listener.map_err(refuse)?;
    reporter.noted().prometheus = Some(listener.local_addr().map_err(refuse)?.to_string());
    tokio::spawn(async move {
        let places = Arc::new(Semaphore::new(CONNECTIONS));
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let reporter = Arc::clone(&reporter);
            let service = hyper::service::service_fn(move |it| answer(it, Arc::clone(&reporter)));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .timer(TokioTimer::new())
                .header_read_timeout(REQUEST_PATIENCE)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                let _ = timeout(SCRAPE_PATIENCE, connection).await;
                drop(place);
            });
        }
    });
    Ok(())
}

async fn answer<B>(request: Request<B>, reporter: Arc<Reporter>) -> Result<Response, Infallible> {
    if request.uri().path() != "/metrics" || request.method() != Method::GET {
        return Ok((StatusCode::NOT_FOUND, "try GET /metrics\n").into_response());
    }
    Ok(match reporter.report(encode).await {
        Ok(text) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    })
}

fn encode(metrics: &Metrics) -> String {
    let mut text = String::new();
    for (instrument, points) in metrics.iter() {
        write_metric(&mut text, instrument, points).expect("a string takes any text");
    }
    text
}

fn write_metric(text: &mut String, instrument: &Instrument, points: &[Point]) -> fmt::Result {
    let unit = match instrument.unit {
        "s" => "_seconds",
        "By" => "_bytes",
        "1" => "_ratio",
        _ => "",
    };
    let (kind, suffix) = match instrument.kind {
        Kind::Counter => ("counter", "_total"),
        Kind::Gauge => ("gauge", ""),
        Kind::Histogram => ("histogram", ""),
    };
    let name = format!("{}{unit}{suffix}", instrument.name.replace('.', "_"));
    writeln!(text, "# HELP {name} {}", instrument.help)?;
    writeln!(text, "# TYPE {name} {kind}")?;
    for point in points {
        let mut labels = String::new();
        for (key, value) in &*point.attributes {
            let value = value.replace('\\', r"\\").replace('"', "\\\"");
            let key = key.replace('.', "_");
            write!(labels, "{key}=\"{}\",", value.replace('\n', r"\n"))?;
        }
        let own = labels.trim_end_matches(',');
        match &point.value {
            Value::Whole(whole) => writeln!(text, "{name}{{{own}}} {whole}")?,
            Value::Real(real) => writeln!(text, "{name}{{{own}}} {real}")?,
            Value::Histogram { sum, counts } => {
                let mut below = 0_u64;
                for (bound, count) in model::bounds(counts).zip(counts) {
                    below = below.saturating_add(*count);
                    writeln!(text, "{name}_bucket{{{labels}le=\"{bound}\"}} {below}")?;
                }
                let count = model::total(counts);
                writeln!(text, "{name}_bucket{{{labels}le=\"+Inf\"}} {count}")?;
                writeln!(text, "{name}_sum{{{own}}} {sum}")?;
                writeln!(text, "{name}_count{{{own}}} {count}")?;
            }
        }
    }
    Ok(())
}
