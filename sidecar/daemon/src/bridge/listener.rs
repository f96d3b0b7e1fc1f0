//! Accepts connections from Envoy, and hands each request to the protocol that it speaks.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{Sleep, sleep};

use super::intake::BUFFER_BYTES;
use super::outflow::{DOWNLOAD_STALL, Outflow};
use super::{Context, grpc, http, peer};

const INGRESS_CONNECTIONS: usize = 4096;
const STREAMS_PER_CONNECTION: u32 = 1024;
/// What one gRPC call, and one connection, may have on the heap. Calls that wait for room hold
/// their windows, so the connection's is large enough for the others to go on.
const WINDOWS: (u32, u32) = (1 << 20, 64 << 20);

/// Whom a socket is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Door {
    Clients,
    Peers,
}

pub async fn serve(listener: UnixListener, door: Door, context: Arc<Context>) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(BUFFER_BYTES).writev(true);
    builder
        .http2()
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_frame_size(256 << 10)
        .max_header_list_size(64 << 10)
        .initial_stream_window_size(WINDOWS.0)
        .initial_connection_window_size(WINDOWS.1);
    let (builder, places) = (
        Arc::new(builder),
        Arc::new(Semaphore::new(INGRESS_CONNECTIONS)),
    );
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                context.problems.raise(format!(
                    "the bridge cannot accept a connection: {error}; check `ulimit -n`"
                ));
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let uid = stream.peer_cred().map_or(u32::MAX, |peer| peer.uid());
        if !context.users.contains(&uid) {
            context.problems.raise(format!(
                "the bridge refused a connection from uid {uid}; name Envoy's with --gateway-uid"
            ));
            continue;
        }
        widen(&stream);
        let (builder, context) = (Arc::clone(&builder), Arc::clone(&context));
        tokio::spawn(async move {
            let service = service_fn(|request| answer(Arc::clone(&context), door, uid, request));
            let stream = TokioIo::new(Impatient {
                stream,
                blocked: None,
            });
            if let Err(error) = builder.serve_connection(stream, service).await {
                tracing::debug!("a connection to the bridge ended: {error}");
            }
            drop(place);
        });
    }
}

/// Lets a writer get further ahead of its reader, so that they wake each other less often. The
/// kernel may grant less.
pub fn widen(stream: &UnixStream) {
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(stream, 1 << 20);
}

async fn answer(
    context: Arc<Context>,
    door: Door,
    uid: u32,
    request: Request<Incoming>,
) -> Result<Response<Outflow>, Infallible> {
    let is_own_user = context.is_local && uid == context.users[0];
    let is_multiplexed = request.version() == Version::HTTP_2;
    let response = if request.method() == Method::GET && request.uri().path() == "/healthz" {
        Outflow::default().respond(StatusCode::NO_CONTENT)
    } else if door == Door::Peers {
        peer::answer(&context, request).await
    } else if grpc::is_call(request.headers()) {
        grpc::answer(&context, is_own_user, request).await
    } else {
        http::answer(&context, is_own_user, request).await
    };
    Ok(response.map(|body| match is_multiplexed {
        true => body.detached(DOWNLOAD_STALL),
        false => body,
    }))
}

/// A stream whose writes fail once they have been blocked for [`DOWNLOAD_STALL`].
struct Impatient {
    stream: UnixStream,
    blocked: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Impatient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Impatient {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        if written.is_ready() {
            self.blocked = None;
            return written;
        }
        let blocked = (self.blocked).get_or_insert_with(|| Box::pin(sleep(DOWNLOAD_STALL)));
        (blocked.as_mut().poll(context)).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
