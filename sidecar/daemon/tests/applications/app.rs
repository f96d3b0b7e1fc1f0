//! A process that uses the SDK as it is told, one line at a time.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memlane::{CallOptions, Client, ConnectOptions, Message, Request, Server};

use crate::support::{PATIENCE, Sidecar, eventually};

/// Sets answers apart from what the test harness prints.
const ANSWER: &str = "answer: ";

pub struct App {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl App {
    /// It connects at its first command.
    pub fn start(sidecar: &Sidecar, workload: &str) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "app::obey", "--ignored", "--nocapture"])
            .env("MEMLANE_SOCKET", &sidecar.socket)
            .env("MEMLANE_WORKLOAD", workload)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The command's result, or the kind of its error.
    pub fn ask(&mut self, command: &str) -> String {
        writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
        let answer =
            |line: std::io::Result<String>| Some(line.unwrap().split_once(ANSWER)?.1.to_owned());
        self.output.find_map(answer).expect("the process ended")
    }

    /// A command that must succeed.
    #[track_caller]
    pub fn tell(&mut self, command: &str) {
        assert_eq!(self.ask(command), "ok", "{command}");
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

static KEPT: Mutex<Vec<Message>> = Mutex::new(Vec::new());
static HANGS: AtomicBool = AtomicBool::new(false);

#[test]
#[ignore = "not a test: the others run it as a child process"]
fn obey() {
    if std::env::var_os("MEMLANE_WORKLOAD").is_none() {
        return;
    }
    let mut client = None;
    for line in std::io::stdin().lines() {
        let line = line.unwrap();
        match run(&line.split(' ').collect::<Vec<_>>(), &mut client) {
            Ok(result) => println!("{ANSWER}{result}"),
            Err(error) => println!("{ANSWER}{:?}", error.code),
        }
    }
}

fn run(command: &[&str], client: &mut Option<Client>) -> memlane::Result<String> {
    let connecting = ConnectOptions::new().timeout(PATIENCE);
    let call = |operation, payload: Vec<u8>| {
        let options = CallOptions::new().timeout(PATIENCE);
        client
            .as_ref()
            .unwrap()
            .call_with(operation, payload, options)
    };
    match *command {
        ["serve", service] => {
            let server = Server::bind_with(service, &connecting)?;
            std::thread::spawn(move || server.serve(1, handle));
        }
        ["connect", service] => *client = Some(Client::connect_with(service, &connecting)?),
        ["echo", mib] => {
            let payload = b"12345678".repeat(mib.parse::<usize>().unwrap() << 17);
            let reply = call("echo", payload.clone())?;
            assert!(reply.data().unwrap().to_vec::<u8>() == payload);
            return Ok(reply.path().delivery.name().to_owned());
        }
        ["give", mib] => drop(call("keep", vec![1; mib.parse::<usize>().unwrap() << 20])?),
        ["hang"] => drop(call("hang", Vec::new())?),
        ["await-hung"] => eventually("a call hangs", || HANGS.swap(false, Relaxed)),
        ["whoami"] => return Ok(call("whoami", Vec::new())?.text().unwrap().to_owned()),
        ["depth"] => return Ok(client.as_ref().unwrap().settings().depth().to_string()),
        ["forget"] => KEPT.lock().unwrap().clear(),
        _ => panic!("unknown command {command:?}"),
    }
    Ok("ok".to_owned())
}

fn handle(request: Request) {
    let (message, responder) = request.into_parts();
    match message.operation() {
        "echo" => responder.reply(message.data().unwrap().to_vec::<u8>()),
        "whoami" => responder.reply(format!(
            "{}/{}",
            message.caller().namespace,
            message.caller().workload
        )),
        "hang" => {
            HANGS.store(true, Relaxed);
            std::mem::forget(responder);
        }
        _ => {
            KEPT.lock().unwrap().push(message);
            responder.reply(String::new());
        }
    }
}
