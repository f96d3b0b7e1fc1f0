//! Commands that other programs run to learn whether something works.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use memlane_engine::{Config, Engine};

const PATIENCE: Duration = Duration::from_secs(4);

/// Succeeds if the sidecar's event loop answers.
pub fn ping(admin_socket: &Path) -> Result<(), String> {
    let ask = || -> io::Result<String> {
        let mut stream = UnixStream::connect(admin_socket)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET /v1/health HTTP/1.0\r\n\r\n")?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        Ok(answer)
    };
    let shown = admin_socket.display();
    let answer = ask().map_err(|error| format!("no sidecar answers at {shown}: {error}"))?;
    match answer.split(' ').nth(1) {
        Some("204") => Ok(()),
        _ => Err(format!(
            "the sidecar at {shown} answered: {}",
            answer.lines().last().unwrap_or_default()
        )),
    }
}

/// Opens the queues that the environment names, sends each a no-op, and prints their status.
pub fn dsa() -> io::Result<()> {
    let engine = Engine::new(Config::from_env());
    // Printed while the queues are open, because closing a sick one may never return.
    writeln!(io::stdout(), "{}", serde_json::json!(engine.status().dsa))
}
