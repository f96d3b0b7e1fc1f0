//! One real call through the running sidecar, made as any application would make it.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use memlane::{CallOptions, Client, ConnectOptions, Server};

const SERVICE: &str = "self-test";
const BYTES: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

/// Serves [`SERVICE`], calls it, and prints how the payload travelled.
pub fn run() -> Result<(), String> {
    let options = ConnectOptions::new().timeout(PATIENCE);
    let server = Server::bind_with(SERVICE, &options).map_err(|error| error.to_string())?;
    let sent: Vec<u8> = (0..=250).cycle().take(BYTES).collect();
    let reply = thread::scope(|scope| {
        scope.spawn(|| {
            server.serve(1, |request| {
                let received = request.message().data().map(|data| data.to_vec::<u8>());
                request.reply(received.unwrap_or_default());
            });
        });
        let reply = Client::connect_with(SERVICE, &options).and_then(|client| {
            client.call_with("echo", sent.clone(), CallOptions::new().timeout(PATIENCE))
        });
        server.stop();
        reply.map_err(|error| error.to_string())
    })?;

    if reply.data().map(|data| data.to_vec::<u8>()) != Some(sent) {
        return Err("the reply differs from the request; please report this".into());
    }
    let path = reply.path();
    writeln!(
        io::stdout(),
        "{} MiB went to {} and back, in pages of {} KiB",
        BYTES >> 20,
        reply.server().pod,
        path.page_size >> 10
    )
    .map_err(|error| error.to_string())
}
