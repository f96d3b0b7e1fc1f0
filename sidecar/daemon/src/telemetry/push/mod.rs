//! Pushes the metrics to the user's collector.
//!
//! It has a thread of its own, so that a slow name server or collector holds up nothing else. A
//! failed export is dropped, since the next one has all that it had.

mod connect;
mod request;

use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use super::variables::Export;
use super::{Reporter, otlp};
use crate::api::{ExportState, ExportStatus};

/// How long a stopping sidecar waits for its last export.
const LAST_EXPORT: Duration = Duration::from_secs(2);
/// A collector's own words are cut to this many characters.
const LONGEST_ERROR: usize = 400;

/// The running export.
pub struct Pusher {
    stop: mpsc::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Pusher {
    pub fn start(export: Export, reporter: Arc<Reporter>) -> io::Result<Self> {
        let (stop, stopping) = mpsc::channel();
        let (running, stopped) = oneshot::channel();
        let event_loop = Handle::current();
        let push = move || {
            let _running = running;
            let own = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let own = match own {
                Ok(own) => own,
                Err(error) => return note(&reporter, Err(error.to_string())),
            };
            let mut due = Instant::now() + export.interval;
            loop {
                let waited = stopping.recv_timeout(due.saturating_duration_since(Instant::now()));
                due = Instant::now() + export.interval;
                note(&reporter, push(&export, &reporter, &event_loop, &own));
                if waited != Err(mpsc::RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        (std::thread::Builder::new().name("otlp".into())).spawn(push)?;
        Ok(Self { stop, stopped })
    }

    /// Exports once more, so that a restart loses nothing that was counted.
    pub async fn finish(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(LAST_EXPORT, self.stopped).await;
    }
}

fn push(
    export: &Export,
    reporter: &Arc<Reporter>,
    event_loop: &Handle,
    own: &Runtime,
) -> Result<(), String> {
    let target = connect::Target::find(export)?;
    let exchange = async {
        let (mut sender, connection) = target.connect().await?;
        let send = async {
            let report = event_loop.spawn(Arc::clone(reporter).report(otlp::encode_in_parts));
            let parts = report.await.map_err(io::Error::from).and_then(|it| it);
            for part in parts.map_err(|error| error.to_string())? {
                request::send(&mut sender, export, part).await?;
            }
            Ok(())
        };
        // The connection has to be driven meanwhile. If it ends first, the request says why.
        tokio::select! {
            sent = send => sent,
            never = async { connection.await; std::future::pending().await } => never,
        }
    };
    let outcome = own.block_on(async { tokio::time::timeout(export.timeout, exchange).await });
    // HTTP/2's own tasks close the socket, and run only while this thread is in the runtime.
    own.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
    outcome.unwrap_or_else(|_| Err(format!("it did not answer in {:?}", export.timeout)))
}

/// Puts an export's outcome in status, and in the log when that is news.
fn note(reporter: &Reporter, outcome: Result<(), String>) {
    let mut noted = reporter.noted();
    let Some(status) = &mut noted.export else {
        return;
    };
    let (endpoint, was_failing) = (&status.endpoint, status.state == ExportState::Failing);
    match outcome {
        Ok(()) => {
            if was_failing {
                tracing::info!("the collector at {endpoint} takes metrics again");
            }
            let now = humantime::format_rfc3339_seconds(SystemTime::now());
            (status.state, status.problem) = (ExportState::Working, None);
            (status.exports, status.last_export) = (status.exports + 1, Some(now.to_string()));
        }
        Err(cause) => {
            let cause = cause.chars().filter(|c| !c.is_control());
            let problem = format!(
                "cannot export to {endpoint}: {}; check the collector and the OTEL_EXPORTER_OTLP_* settings",
                cause.take(LONGEST_ERROR).collect::<String>()
            );
            if !was_failing {
                tracing::warn!("{problem}");
            }
            (status.state, status.problem) = (ExportState::Failing, Some(problem));
            status.failures += 1;
        }
    }
}

impl From<&Export> for ExportStatus {
    fn from(export: &Export) -> Self {
        let scheme = export.url.scheme_str().unwrap_or_default();
        let host = export.url.authority().map_or("", |host| host.as_str());
        Self {
            // A path or a query can hold a token.
            endpoint: format!("{scheme}://{host}"),
            protocol: export.protocol,
            state: ExportState::Waiting,
            exports: 0,
            failures: 0,
            last_export: None,
            problem: None,
        }
    }
}

/// An error with its causes, which hyper and rustls leave out of their own text.
fn explain(error: impl std::error::Error + 'static) -> String {
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |&it| it.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}
