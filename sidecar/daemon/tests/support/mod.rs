//! Runs the real sidecar for a test, in a directory of its own.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod metrics;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// Generous: it is only ever reached by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Waits until `check` holds.
#[track_caller]
pub fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !check() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Says that the current test cannot run here, which in CI is a failure.
pub fn cannot_run(why: &str) {
    let thread = std::thread::current();
    let message = format!("cannot run {}: {why}", thread.name().unwrap_or("a test"));
    let is_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(!is_ci, "{message}");
    // `eprintln!` would be captured, and never shown.
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// The sidecar's command, with every path in `directory`. It ends when its standard input closes.
pub fn command(directory: &Path, flags: &[impl AsRef<str>]) -> Command {
    let flags: Vec<&str> = flags.iter().map(AsRef::as_ref).collect();
    let mut command = Command::new(env!("CARGO_BIN_EXE_memlane-sidecar"));
    command
        .env("MEMLANE_SOCKET", directory.join("memlane.sock"))
        .env("XDG_STATE_HOME", directory)
        .env_remove("MEMLANE_ADMIN_SOCKET")
        .env("OTEL_SDK_DISABLED", "true")
        .current_dir(directory)
        .args(["--exit-with-stdin", "--log", "warn"])
        .args(&flags);
    if !flags.contains(&"--calibration") {
        command.args(["--calibration", "off"]);
    }
    command
}

pub struct Sidecar {
    pub socket: PathBuf,
    pub admin: Admin,
    pub process: Child,
    pub directory: TempDir,
    flags: Vec<String>,
}

impl Sidecar {
    /// Returns once it is ready.
    pub fn start(flags: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        Self {
            socket: directory.path().join("memlane.sock"),
            admin: Admin(directory.path().join("admin.sock")),
            process: launch(directory.path(), &flags),
            directory,
            flags,
        }
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Kills it, and starts another in its place.
    pub fn restart(&mut self) {
        self.kill();
        self.process = launch(self.directory.path(), &self.flags);
    }

    pub fn status(&self) -> Value {
        self.admin.request("GET", "/v1/status", "").1
    }

    /// Waits until the status has `expected` at the JSON pointer `at`.
    #[track_caller]
    pub fn await_status(&self, at: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        eventually(&format!("{at} is {expected}"), || {
            self.status().pointer(at) == Some(&expected)
        });
    }

    /// A PUT that must succeed.
    #[track_caller]
    pub fn put(&self, path: &str, body: &str) {
        let (code, answer) = self.admin.request("PUT", path, body);
        assert!(code < 300, "{code} {answer}");
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        self.kill();
    }
}

fn launch(directory: &Path, flags: &[String]) -> Child {
    let mut command = command(directory, flags);
    let mut process = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(process.stdout.take().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert!(line.starts_with("ready "), "the sidecar did not start");
    process
}

/// The admin socket.
#[derive(Clone)]
pub struct Admin(pub PathBuf);

impl Admin {
    /// The status code, and the body or null.
    pub fn request(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let (code, mut reader) = self.open(method, path, body);
        let mut answer = String::new();
        reader.read_to_string(&mut answer).unwrap();
        (code, serde_json::from_str(&answer).unwrap_or_default())
    }

    /// The status code, and the body still to be read. HTTP/1.0 has no chunks to decode.
    pub fn open(&self, method: &str, path: &str, body: &str) -> (u16, BufReader<UnixStream>) {
        let mut stream = UnixStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!(
            "{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        (head[0].split(' ').nth(1).unwrap().parse().unwrap(), reader)
    }
}
