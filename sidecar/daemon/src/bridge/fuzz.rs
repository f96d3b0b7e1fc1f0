//! What the bridge accepts from the network, a replica can read and a caller can get back; and what
//! it refuses, it can say in a header.

use std::convert::Infallible;
use std::io::Cursor;
use std::sync::LazyLock;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use memlane::Value;
use memlane_engine::{Config, Engine};
use memlane_wire::frame::Frame;
use memlane_wire::manifest::{self, Slot};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::caller::{self, Call, Refusal};
use super::forms::{self, Form};
use super::intake::Intake;
use super::record::{self, Record};
use super::{grpc, headers, http, peer};
use crate::names::Qualified;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::new(Config::default()));

/// The input is a path, lines of headers, an empty line and a body.
pub fn request(input: &[u8]) -> bool {
    let Some(gap) = input.windows(2).position(|pair| pair == b"\n\n") else {
        return false;
    };
    RUNTIME.block_on(async {
        let Some((head, mut intake, _connection)) = post(&input[..gap], &input[gap + 2..]).await
        else {
            return false;
        };
        let Err(refusal) = read_call(&head, &mut intake).await else {
            return true;
        };
        let (_, message) = refusal.describe();
        assert!(!message.is_empty());
        survives_a_header(&message);
        false
    })
}

async fn read_call(head: &Parts, intake: &mut Intake) -> Result<(), Refusal> {
    let (call, form) = match grpc::is_call(&head.headers) {
        true => (grpc::read_head(head, true)?, Form::Grpc),
        false => http::read_head(head, true)?,
    };
    check_call(&call);
    let (value, stated) = forms::read_header(form, intake).await?;
    let data = intake.read_up_to(usize::MAX).await?;
    forms::check(form, &data).map_err(Refusal::invalid)?;

    let (part, offset, len) = (0, 0, stated.unwrap_or(data.len()));
    let mut bytes = Vec::new();
    manifest::encode(&value, &mut bytes, |()| Slot { part, offset, len })
        .map_err(Refusal::invalid)?;
    let received = manifest::decode(&bytes, |_| Some(len), len, |_| ());
    assert_eq!(received.as_ref(), Ok(&value));

    if let Value::Array(array) = &value
        && let Some(header) = forms::npy_header(array)
    {
        let (_, mut echo, _connection) = post(b"/", &header).await.unwrap();
        let again = forms::read_header(Form::Npy, &mut echo).await.unwrap();
        assert_eq!(again, (value, stated));
    }
    Ok(())
}

fn check_call(call: &Call) {
    assert_eq!(caller::check(&call.caller), Ok(()));
    let service = Qualified::parse(&call.service.to_string(), "");
    assert_eq!(service.as_ref(), Ok(&call.service));
    for (key, value) in &call.metadata {
        let name = headers::name("x", key);
        let decoded = headers::decode(&name.as_str().as_bytes()[1..], "a key").unwrap();
        assert!(decoded.eq_ignore_ascii_case(key));
        survives_a_header(value);
    }
}

fn survives_a_header(text: &str) {
    let value = headers::value(text);
    assert_eq!(value.as_bytes().trim_ascii(), value.as_bytes());
    assert_eq!(headers::decode(value.as_bytes(), "it").unwrap(), text);
}

/// The input is the body of a call from another node.
pub fn peer_call(input: &[u8]) -> bool {
    RUNTIME.block_on(read_peer_call(input)).is_some()
}

async fn read_peer_call(input: &[u8]) -> Option<()> {
    let (_, mut intake, _connection) = post(record::PATH.as_bytes(), input).await.unwrap();
    let (visit, deadline) = peer::read_preamble(&record::read(&mut intake).await.ok()?).ok()?;
    assert_eq!(caller::check(&visit.caller), Ok(()));
    let sent = record::read(&mut intake).await.ok()?;
    let (Record::Message(arrival), Frame::Message(layout)) = (
        Record::parse(sent.clone()).ok()?,
        Frame::parse(&sent).unwrap(),
    ) else {
        return None;
    };
    if let Some(len) = arrival.block_len() {
        let extents = layout.extents(&sent).map(|extent| u128::from(extent.len));
        assert!(len as u128 >= extents.sum());
        return Some(());
    }
    let passed = arrival.receive(&mut intake, None, deadline, &ENGINE).await;
    let passed = passed.ok()?.frame;
    let Ok(Frame::Message(again)) = Frame::parse(&passed) else {
        panic!("a replica would refuse the frame that the bridge passes on");
    };
    assert!(memlane_wire::handling::is_plain(&passed));
    assert_eq!(again.deadline, record::deadline_on_wire(deadline));
    assert_eq!(again.operation(&passed), layout.operation(&sent));
    assert_eq!(again.metadata(&passed), layout.metadata(&sent));
    assert_eq!(again.manifest(&passed), layout.manifest(&sent));
    assert_eq!(again.inline(&passed), layout.inline(&sent));
    Some(())
}

/// The request as hyper gives it to the bridge; `None` if hyper refuses it. Its connection lasts as
/// long as the set does.
async fn post(head: &[u8], body: &[u8]) -> Option<(Parts, Intake, JoinSet<bool>)> {
    let mut lines = head.split(|byte| *byte == b'\n');
    let start = format!(" HTTP/1.1\r\ncontent-length: {}\r\n", body.len());
    let mut bytes = [b"POST ", lines.next()?, start.as_bytes()].concat();
    lines.for_each(|line| bytes.extend([line, b"\r\n"].concat()));
    bytes.extend([b"\r\n", body].concat());

    let (sender, mut requests) = mpsc::unbounded_channel();
    let service = service_fn(move |request: Request<Incoming>| {
        let _ = sender.send(request);
        std::future::pending::<Result<Response<String>, Infallible>>()
    });
    let socket = TokioIo::new(Cursor::new(bytes));
    let serving = (http1::Builder::new().half_close(true)).serve_connection(socket, service);
    let mut connection = JoinSet::new();
    connection.spawn(async { serving.await.is_ok() });
    let (head, body) = requests.recv().await?.into_parts();
    Some((head, Intake::upload(body), connection))
}
