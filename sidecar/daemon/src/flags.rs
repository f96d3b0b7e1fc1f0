//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;

use crate::api::{HugepageMode, IdentityMode};
use crate::calibration;
use crate::limits::{SHARE_PERCENT, Share};
use crate::quantity::Quantity;

/// Owns a node's shared memory, and connects its clients to its servers.
#[derive(Debug, Parser)]
#[command(
    name = "memlane-sidecar",
    version,
    args_conflicts_with_subcommands = true
)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub serve: Serve,
    /// What to log on standard error: off, error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    pub log: LevelFilter,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Measure this node, store the result for the next start, and print it as JSON
    Calibrate(State),
    /// Test this node's DSA queues, and print a report to paste into a bug
    CheckDsa(crate::check_dsa::CheckDsa),
    /// Send a no-op through each DSA queue, and print the queues' status as JSON
    ProbeDsa,
    /// Succeed if a running sidecar answers
    Ping(Sockets),
    /// Serve the name self-test through the sidecar at $MEMLANE_SOCKET, and call it
    SelfTest,
}

#[derive(Debug, Args)]
pub struct Serve {
    #[command(flatten)]
    pub sockets: Sockets,
    #[command(flatten)]
    pub bridge: BridgeFlags,
    /// The most shared memory that payloads may take. Nothing is reserved up front
    #[arg(long, value_name = "SIZE", default_value = "8Gi", value_parser = pool_size)]
    pub memory: Quantity,
    /// How much a namespace may hold of the pool that others leave, and a pod of its namespace's [default: 80 with agent identity, else 100]
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    share: Option<Share>,
    /// Whether payloads use hugepages; auto falls back to ordinary pages, and says why
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub hugepages: HugepageMode,
    /// The default policy, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    #[command(flatten)]
    pub state: State,
    /// Whether to measure the node when no stored calibration fits it; off keeps built-in figures
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub calibration: CalibrationMode,
    /// Who may connect: local admits this user, and agent asks over the admin socket
    #[arg(long, value_name = "MODE", default_value = "local")]
    pub identity: IdentityMode,
    /// With local identity, more users that may connect
    #[arg(long, value_name = "UID", value_delimiter = ',')]
    pub allow_uid: Vec<u32>,
    /// Where Prometheus can scrape /metrics, such as 127.0.0.1:9464. OTLP follows the OTEL_* variables
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub prometheus: Option<SocketAddr>,
    /// Start as root, take over the sockets' and the state's directories, then run as this uid
    #[arg(long, value_name = "UID", value_parser = clap::value_parser!(u32).range(1..i64::from(u32::MAX)))]
    pub user: Option<u32>,
    /// Exit when standard input closes, so that a parent's death leaves no sidecar behind
    #[arg(long)]
    pub exit_with_stdin: bool,
}

#[derive(Debug, Args)]
pub struct Sockets {
    /// Where applications connect [default: $MEMLANE_SOCKET, else in $XDG_RUNTIME_DIR/memlane or /tmp/memlane-UID]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Where the admin API listens [default: $MEMLANE_ADMIN_SOCKET, else admin.sock beside the socket]
    #[arg(long, value_name = "PATH")]
    admin_socket: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct BridgeFlags {
    /// Where HTTP and gRPC calls are taken [default: with local identity, http.sock beside the socket]
    #[arg(long, value_name = "PATH")]
    pub http_socket: Option<PathBuf>,
    /// Where other nodes' calls are taken, whose word on their callers is believed
    #[arg(long, value_name = "PATH")]
    pub peer_socket: Option<PathBuf>,
    /// Where Envoy takes calls for other nodes. Without it, no call leaves this node
    #[arg(long, value_name = "PATH")]
    pub egress_socket: Option<PathBuf>,
    /// Envoy's user, the only other one that may be at the far end of those three sockets
    #[arg(long, value_name = "UID")]
    pub gateway_uid: Option<u32>,
}

#[derive(Debug, Args)]
pub struct State {
    /// Where the calibration is kept [default: $XDG_STATE_HOME/memlane or ~/.local/state/memlane]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum CalibrationMode {
    Auto,
    Off,
}

impl Serve {
    /// With local identity the processes trust each other, and one job may well want the whole pool.
    pub fn share(&self) -> Share {
        self.share.unwrap_or(match self.identity {
            IdentityMode::Local => Share::WHOLE,
            IdentityMode::Agent => Share {
                percent: SHARE_PERCENT,
            },
        })
    }
}

impl Sockets {
    pub fn socket(&self) -> PathBuf {
        self.socket
            .clone()
            .unwrap_or_else(memlane_wire::control::default_socket)
    }

    pub fn admin_socket(&self) -> PathBuf {
        let variable = std::env::var_os("MEMLANE_ADMIN_SOCKET").filter(|value| !value.is_empty());
        let chosen = self.admin_socket.clone().or(variable.map(PathBuf::from));
        chosen.unwrap_or_else(|| self.socket().with_file_name("admin.sock"))
    }
}

impl State {
    pub fn directory(&self) -> Option<PathBuf> {
        self.state_dir
            .clone()
            .or_else(calibration::default_state_dir)
    }
}

fn share(text: &str) -> Result<Share, String> {
    match text.trim().trim_end_matches('%').trim_end().parse() {
        Ok(percent @ 10..=100) => Ok(Share { percent }),
        _ => Err("write a whole percentage from 10 to 100".into()),
    }
}

fn pool_size(text: &str) -> Result<Quantity, String> {
    match text.parse()? {
        size @ Quantity(bytes) if bytes < memlane_wire::segment::HUGE_PAGE as u64 => Err(format!(
            "{size} is below the smallest segment; write 2Mi or more"
        )),
        size => Ok(size),
    }
}
