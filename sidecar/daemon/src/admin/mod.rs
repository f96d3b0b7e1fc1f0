//! The admin API: JSON over HTTP, on a Unix socket that only the sidecar's user and root may use.

mod calibrations;
mod identities;
mod metrics;
mod policies;
mod tuning;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::serve::IncomingStream;
use axum::{Json, Router};
use memlane_engine::Engine;
use tokio::net::UnixListener;

use crate::api::{Failure, RemoteServices, Status};
use crate::identity::Gate;
use crate::names::{self, Qualified};
use crate::node::SharedNode;
use crate::policy::Policy;
use crate::telemetry::Reporter;
use crate::{RELEASE, bridge};

pub struct Admin {
    node: SharedNode,
    bridge: Arc<bridge::Context>,
    gate: Arc<Gate>,
    reporter: Arc<Reporter>,
    engine: Engine,
    socket: String,
    state_dir: Option<PathBuf>,
    /// The default policy that the sidecar started with.
    first_policy: Policy,
    started: Instant,
    /// Two calibrations at once would measure each other.
    calibrating: tokio::sync::Mutex<()>,
}

type Context = State<Arc<Admin>>;
type Answer<T> = Result<T, Refusal>;

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(Failure { error: self.1 })).into_response()
    }
}

fn bad_request(problem: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, problem.to_string())
}

impl Admin {
    #[expect(
        clippy::too_many_arguments,
        reason = "the API reaches each part of the sidecar"
    )]
    pub fn new(
        node: SharedNode,
        bridge: Arc<bridge::Context>,
        gate: Arc<Gate>,
        reporter: Arc<Reporter>,
        engine: Engine,
        socket: &std::path::Path,
        state_dir: Option<PathBuf>,
        first_policy: Policy,
    ) -> Self {
        let socket = std::path::absolute(socket)
            .unwrap_or_else(|_| socket.to_owned())
            .display()
            .to_string();
        let (started, calibrating) = (Instant::now(), Default::default());
        Self {
            node,
            bridge,
            gate,
            reporter,
            engine,
            socket,
            state_dir,
            first_policy,
            started,
            calibrating,
        }
    }

    pub async fn serve(self: Arc<Self>, listener: OwnedFd) -> io::Result<()> {
        let listener = UnixListener::from_std(listener.into())?;
        let routes = Router::new()
            .route("/v1/health", get(health))
            .route("/v1/status", get(status))
            .route("/v1/calibrate", post(calibrations::calibrate))
            .route("/v1/policies", get(policies::list_policies))
            .route(
                "/v1/policies/default",
                get(policies::get_default)
                    .put(policies::put_default)
                    .delete(policies::reset_default),
            )
            .route(
                "/v1/policies/workloads/{namespace}/{workload}",
                get(policies::get_policy)
                    .put(policies::put_policy)
                    .delete(policies::delete_policy),
            )
            .route("/v1/policies/pods", put(policies::put_pods))
            .route("/v1/policies/check", post(policies::check_policy))
            .route(
                "/v1/tuning",
                get(tuning::get_tuning).put(tuning::put_tuning),
            )
            .route("/v1/metrics", get(metrics::get_metrics))
            .route("/v1/remote-services", put(put_remote_services))
            .route("/v1/identities", get(identities::watch_identities))
            .route("/v1/identities/{id}", put(identities::answer_identity))
            .fallback(async |uri: Uri| {
                Refusal(
                    StatusCode::NOT_FOUND,
                    format!("sidecar {RELEASE} has no {uri}; try /v1/status"),
                )
            })
            .method_not_allowed_fallback(async |method: Method, uri: Uri| {
                Refusal(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format!("{uri} does not take {method}; see the Allow header"),
                )
            })
            // A node's policies come in one body, and only the sidecar's user and root can send one.
            .layer(axum::extract::DefaultBodyLimit::disable())
            .layer(middleware::from_fn(check_user))
            .with_state(self);
        axum::serve(
            listener,
            routes.into_make_service_with_connect_info::<User>(),
        )
        .await
    }
}

#[derive(Clone, Copy)]
struct User(Option<u32>);

impl Connected<IncomingStream<'_, UnixListener>> for User {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().map(|peer| peer.uid()))
    }
}

async fn check_user(
    ConnectInfo(User(uid)): ConnectInfo<User>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let own = rustix::process::geteuid().as_raw();
    if uid != Some(own) && uid != Some(0) {
        let message =
            format!("the admin API is only for the sidecar's user, uid {own}, and for root");
        return Err(Refusal(StatusCode::FORBIDDEN, message));
    }
    Ok(next.run(request).await)
}

async fn off_loop<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Answer<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

async fn health(State(admin): Context) -> StatusCode {
    admin.node.with(|_| StatusCode::NO_CONTENT)
}

async fn status(State(admin): Context) -> Answer<Json<Status>> {
    // This may probe a DSA queue.
    let engine = admin.engine.clone();
    let engine = off_loop(move || engine.status()).await?;
    let bridge = admin.bridge.status();
    let telemetry = admin.reporter.status();
    Ok(Json(admin.node.with(|node| Status {
        version: RELEASE.to_owned(),
        protocol: memlane_wire::control::VERSIONS.newest,
        pid: std::process::id(),
        uptime_seconds: admin.started.elapsed().as_secs(),
        socket: admin.socket.clone(),
        identity: admin.gate.mode(),
        agent_connected: admin.gate.has_agent(),
        pool: node.pool_status(),
        pods: node.broker().pod_status(),
        services: node.broker().service_status(),
        channels: node.channel_status(),
        workloads: node.workload_status(),
        bridge,
        engine,
        calibration: node.calibration().0.clone(),
        calibration_source: node.calibration().1,
        telemetry,
    })))
}

async fn put_remote_services(State(admin): Context, body: Bytes) -> Answer<StatusCode> {
    let remote: RemoteServices = serde_json::from_slice(&body).map_err(bad_request)?;
    let checked = remote.services.into_iter().map(|service| {
        service
            .nodes
            .iter()
            .try_for_each(|node| names::check(node))?;
        Ok((
            Qualified::new(&service.namespace, &service.name)?,
            service.nodes,
        ))
    });
    let replicas = checked
        .collect::<Result<_, String>>()
        .map_err(bad_request)?;
    admin.node.with(|node| node.set_remote_replicas(replicas));
    Ok(StatusCode::NO_CONTENT)
}
