//! Starts the sidecar, runs it, and stops it.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use memlane_engine::{Calibration, Config, Engine};
use rustix::net::SocketType;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::admin::Admin;
use crate::api::{CalibrationSource, IdentityMode};
use crate::bridge::{Bridge, Doors};
use crate::broker::Broker;
use crate::flags::{CalibrationMode, Serve};
use crate::identity::Gate;
use crate::listen::{Audience, listen};
use crate::node::SharedNode;
use crate::policy::{self, Policies, Policy};
use crate::pool::Pool;
use crate::telemetry::push::Pusher;
use crate::telemetry::variables::Variables;
use crate::telemetry::{Reporter, prometheus};
use crate::{RELEASE, calibration, connection, privileges};

/// Threads that allocate pages or calibrate. They start on demand and end when idle.
const WORKERS: usize = 4;

pub fn run(flags: &Serve) -> Result<(), String> {
    if flags.identity == IdentityMode::Agent && !flags.allow_uid.is_empty() {
        return Err(
            "with --identity agent, the agent decides who connects; leave out --allow-uid".into(),
        );
    }
    if flags.sockets.socket() == flags.sockets.admin_socket() {
        return Err(
            "the socket and the admin socket have the same path; change one of them".into(),
        );
    }
    let policy = flags
        .policy
        .as_deref()
        .map(read_policy)
        .transpose()?
        .unwrap_or_default();
    raise_file_limit();
    if let Some(user) = flags.user {
        become_user(flags, user)?;
    }
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_all()
        .max_blocking_threads(WORKERS)
        .thread_name("memlane-pool")
        .build();
    let runtime = runtime.map_err(|error| format!("cannot start: {error}"))?;
    let outcome = runtime.block_on(serve(flags, policy));
    runtime.shutdown_background();
    outcome.map_err(|error| error.to_string())
}

async fn serve(flags: &Serve, policy: Policy) -> Result<(), Box<dyn std::error::Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    // Listen first: whoever connects during calibration then waits instead of failing.
    let socket = flags.sockets.socket();
    let open_to_others = flags.identity == IdentityMode::Agent || !flags.allow_uid.is_empty();
    let audience = if open_to_others {
        Audience::Everyone
    } else {
        Audience::Owner
    };
    let (applications, _claim) = listen(&socket, SocketType::SEQPACKET, audience)?;
    // Its directory then keeps others out, and lets in a root that cannot override permissions.
    let administrators = flags.user.map_or(Audience::Owner, |_| Audience::Everyone);
    let (administrators, _admin_claim) = listen(
        &flags.sockets.admin_socket(),
        SocketType::STREAM,
        administrators,
    )?;

    let doors = Doors::open(flags)?;

    let pool = Pool::new(flags.hugepages)?;
    let engine = Engine::new(Config::from_env());
    let state_dir = flags.state.directory();
    let calibration = match flags.calibration {
        CalibrationMode::Auto => calibration::load_or_measure(&engine, state_dir.as_deref()),
        CalibrationMode::Off => (Calibration::default(), CalibrationSource::BuiltIn),
    };
    let policies = Policies {
        default: policy.clone(),
        ..Policies::default()
    };
    let broker = Broker::new(flags.memory.0, flags.share(), policies);
    let (node, upkeep) = SharedNode::start(broker, pool, engine.clone(), calibration)?;
    let gate = Arc::new(Gate::new(flags.identity, &flags.allow_uid));
    let bridge = Bridge::start(flags, doors, &node, engine.clone())?;
    let variables = Variables::from_env();
    let reporter = Reporter::new(node.clone(), engine.clone(), &variables);
    if let Some(address) = flags.prometheus {
        prometheus::start(address, Arc::clone(&reporter)).await?;
    }
    let start = |export| Pusher::start(export, Arc::clone(&reporter));
    let pusher = variables.export.map(start).transpose()?;
    let admin = Arc::new(Admin::new(
        node.clone(),
        Arc::clone(&bridge.context),
        Arc::clone(&gate),
        reporter,
        engine,
        &socket,
        state_dir,
        policy,
    ));
    // On a laptop, an idle sidecar runs no timer.
    if flags.identity == IdentityMode::Agent && flags.calibration == CalibrationMode::Auto {
        tokio::spawn(Arc::clone(&admin).calibrate_new_queues());
    }

    tracing::info!(
        "memlane-sidecar {RELEASE} is listening on {}, with a pool of {}",
        socket.display(),
        flags.memory
    );
    // Nobody need be reading.
    let _ = writeln!(io::stdout(), "ready {}", socket.display());

    let cause = tokio::select! {
        _ = terminate.recv() => "SIGTERM",
        _ = interrupt.recv() => "SIGINT",
        () = end_of_stdin(), if flags.exit_with_stdin => "the end of standard input",
        Err(error) = connection::accept(applications, node, gate) => return Err(error.into()),
        Err(error) = admin.serve(administrators) => return Err(error.into()),
        Err(error) = upkeep => return Err(error.into()),
    };
    tracing::info!("stopping at {cause}; shared channels carry on");
    if let Some(pusher) = pusher {
        pusher.finish().await;
    }
    Ok(())
}

fn become_user(flags: &Serve, user: u32) -> Result<(), String> {
    let directory = |socket| {
        let mut path = std::path::absolute(socket).map_err(|error| error.to_string())?;
        path.pop();
        Ok::<_, String>(path)
    };
    let applications = directory(flags.sockets.socket())?;
    let admin = directory(flags.sockets.admin_socket())?;
    if admin.starts_with(&applications) {
        return Err(
            "with --user, give --admin-socket a directory outside the one that applications see"
                .into(),
        );
    }
    let doors = [&flags.bridge.http_socket, &flags.bridge.peer_socket];
    let doors = doors.into_iter().flatten().cloned().map(directory);
    let doors = doors.collect::<Result<Vec<_>, _>>()?;
    let state = flags.state.directory();
    let state = state.as_deref().map(|state| (state, 0o750));
    let others = (state.into_iter()).chain(doors.iter().map(|path| (&**path, 0o755)));
    // Last, so that their modes win if the state shares a directory with one of them.
    let sockets = [(&*admin, 0o750), (&*applications, 0o755)];
    privileges::become_user(user, &Vec::from_iter(others.chain(sockets)))
}

fn read_policy(path: &Path) -> Result<Policy, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string());
    bytes
        .and_then(|bytes| policy::parse(&bytes))
        .map_err(|why| format!("policy {}: {why}", path.display()))
}

/// The usual soft limit of 1024 is there for programs that use `select`.
fn raise_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    if let Err(error) = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        tracing::warn!("cannot raise the open-file limit ({error}); raise it with `ulimit -n`");
    }
}

/// A thread reads it, because epoll refuses a file or `/dev/null`.
async fn end_of_stdin() {
    let (open, closed) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(open);
    });
    let _ = closed.await;
}
