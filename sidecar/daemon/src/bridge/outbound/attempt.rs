//! One exchange with another node, and what can be proved when it fails.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame as BodyFrame, Incoming, SizeHint};
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Request, Response, StatusCode};
use memlane::{Error, ErrorKind};
use memlane_wire::frame::{Direction, Frame, Signal};
use tokio::time::{Instant, timeout_at};

use super::egress::{Connection, Egress};
use super::nodes::Visit;
use crate::bridge::intake::{Intake, Trouble};
use crate::bridge::lock;
use crate::bridge::outflow::Outflow;
use crate::bridge::record::{self, Arrival, Record};

/// A node that neither reads nor writes for this long, which is several heartbeats, is cut off.
const SILENCE: Duration = Duration::from_secs(15);
/// Envoy's response flags for a request that it never passed on.
const NEVER_PASSED_ON: [&str; 6] = ["UF", "UH", "NR", "NC", "UO", "OM"];

/// What the other node said.
pub enum Answer {
    Reply(Box<Reply>),
    Error(Error),
    /// No replica took the call, for this reason.
    Declined(Error),
}

/// A reply whose extents are still to be read.
pub struct Reply {
    pub arrival: Arrival,
    pub intake: Intake,
    pub connection: Connection,
}

/// Why the other node said nothing.
pub enum Failure {
    /// It cannot have the whole request.
    Unsent(String),
    Lost(String),
}

pub async fn make(
    egress: &Egress,
    visit: &mut Visit<'_>,
    body: Vec<Bytes>,
) -> Result<Answer, Failure> {
    let mut connection = egress.connect().await.map_err(Failure::Unsent)?;
    let progress = Arc::new(Mutex::new(Progress::Sending(Instant::now())));
    let body = Tracked {
        body: Outflow::of(body),
        progress: Arc::clone(&progress),
    };
    let request = Request::post(record::PATH)
        .header(HOST, "memlane")
        .header("x-memlane-node", visit.node())
        .header(CONTENT_TYPE, record::CONTENT_TYPE)
        .body(body)
        .expect("a node's name is a token");
    // A node starts a call only once it has the last byte, so holding that back is proof.
    let failure = |cause: String| match std::mem::replace(&mut *lock(&progress), Progress::Stopped)
    {
        Progress::Sending(_) => Failure::Unsent(cause),
        Progress::Sent(_) | Progress::Stopped => Failure::Lost(cause),
    };

    let mut response = Box::pin(connection.sender.send_request(request));
    let response = loop {
        let limit = lock(&progress).silent_at();
        match timeout_at(limit, &mut response).await {
            Ok(Ok(response)) => break response,
            Ok(Err(error)) => return Err(failure(format!("the connection failed ({error})"))),
            Err(_) if lock(&progress).silent_at() > limit => {}
            Err(_) => return Err(failure(cause(&Trouble::Stalled))),
        }
    };
    let (status, content_type) = (response.status(), response.headers().get(CONTENT_TYPE));
    if content_type.is_none_or(|name| name != record::CONTENT_TYPE) {
        let flags = envoy_flags(&response);
        let cause = format!("the gateway answered {status}, with flags {flags:.40?}");
        return if flags.split(',').all(|flag| NEVER_PASSED_ON.contains(&flag)) {
            Err(Failure::Unsent(cause))
        } else if status == StatusCode::NOT_FOUND {
            let message = format!(
                "node {} does not take {}; bring both nodes to one release",
                visit.node(),
                record::PATH
            );
            let error = Error::new(ErrorKind::VersionMismatch, message);
            Ok(Answer::Error(error))
        } else {
            Err(failure(cause))
        };
    }
    visit.heard();

    let mut intake = Intake::paced(response.into_body(), (1, SILENCE));
    let answer = match next(&mut intake).await.map_err(failure)? {
        Record::Message(arrival) if arrival.direction() == Direction::Reply => {
            return Ok(Answer::Reply(Box::new(Reply {
                arrival,
                intake,
                connection,
            })));
        }
        Record::Other(Frame::Failure(_, error)) => Answer::Error(error),
        Record::Other(Frame::Signal(Signal::Declined, _)) => match next(&mut intake).await {
            Ok(Record::Other(Frame::Failure(_, why))) => Answer::Declined(why),
            _ => Answer::Declined(Error::new(ErrorKind::Unavailable, "it gave no reason")),
        },
        _ => return Err(failure("its answer is of an unknown kind".into())),
    };
    // After an early answer Envoy closes the connection, perhaps under the next call.
    let was_taken =
        matches!(&answer, Answer::Error(error) if error.code == ErrorKind::HandlerError);
    if was_taken && intake.expect_end().await.is_ok() {
        egress.keep(connection);
    }
    Ok(answer)
}

fn envoy_flags(response: &Response<Incoming>) -> &str {
    let flags = response.headers().get("x-memlane-envoy-flags");
    flags.and_then(|it| it.to_str().ok()).unwrap_or_default()
}

/// The next record that is not a heartbeat.
async fn next(intake: &mut Intake) -> Result<Record, String> {
    loop {
        let frame = record::read(intake).await.map_err(|it| cause(&it))?;
        if !frame.is_empty() {
            return Record::parse(frame).map_err(|it| format!("its answer is malformed ({it})"));
        }
    }
}

pub fn cause(trouble: &Trouble) -> String {
    match trouble {
        Trouble::Stalled => format!("it was silent for {} s", SILENCE.as_secs()),
        Trouble::Short => "the connection closed".into(),
        Trouble::Long => "its answer is malformed".into(),
    }
}

/// How far the request has come, and when it last moved.
enum Progress {
    Sending(Instant),
    /// The last byte has been handed to the connection.
    Sent(Instant),
    /// No more of it may go.
    Stopped,
}

impl Progress {
    fn silent_at(&self) -> Instant {
        match self {
            Self::Sending(moved) | Self::Sent(moved) => *moved + SILENCE,
            Self::Stopped => Instant::now(),
        }
    }
}

/// A request's body, which notes its progress.
pub struct Tracked {
    body: Outflow,
    progress: Arc<Mutex<Progress>>,
}

impl Body for Tracked {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<BodyFrame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let mut progress = lock(&self.progress);
        *progress = match *progress {
            Progress::Stopped => return Poll::Ready(Some(Err(io::ErrorKind::Interrupted.into()))),
            _ if self.body.is_end_stream() => Progress::Sent(Instant::now()),
            _ => Progress::Sending(Instant::now()),
        };
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
