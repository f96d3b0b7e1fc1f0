//! A body that is written to its socket straight from shared memory.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{Stream, stream};
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, SizeHint};
use hyper::{HeaderMap, Response, StatusCode};
use memlane::View;
use memlane::transport::Parcel;
use tokio::sync::mpsc;

/// The connection asks for the next piece only once the last is nearly written.
const PIECE_BYTES: usize = 1 << 20;
/// A reader that takes nothing for this long loses its reply, which frees the memory.
pub const DOWNLOAD_STALL: Duration = Duration::from_secs(60);

type Batches = Pin<Box<dyn Stream<Item = io::Result<Vec<Bytes>>> + Send>>;

#[derive(Default)]
pub struct Outflow {
    pieces: VecDeque<Bytes>,
    /// Pieces that are not known yet.
    later: Option<Batches>,
    trailers: Option<HeaderMap>,
}

impl Outflow {
    pub fn of(pieces: impl IntoIterator<Item = Bytes>) -> Self {
        let mut outflow = Self::default();
        outflow.extend(pieces);
        outflow
    }

    pub fn streamed(batches: impl Stream<Item = io::Result<Vec<Bytes>>> + Send + 'static) -> Self {
        Self {
            later: Some(Box::pin(batches)),
            ..Self::default()
        }
    }

    pub fn with_trailers(self, trailers: HeaderMap) -> Self {
        let trailers = Some(trailers);
        Self { trailers, ..self }
    }

    /// The same body, as copies of one piece at a time. An HTTP/2 reader can stall one stream of a
    /// live connection, which would keep whatever piece it had been given for ever.
    pub fn detached(mut self, stall: Duration) -> Self {
        if self.is_end_stream() {
            return self;
        }
        let (trailers, (sender, pieces)) = (self.trailers.take(), mpsc::channel(1));
        let copier = tokio::spawn(async move {
            while let Some(frame) = self.frame().await {
                let copy = Bytes::copy_from_slice(&frame?.into_data().unwrap_or_default());
                let sent = sender.send_timeout(vec![copy], stall).await;
                sent.map_err(|_| io::ErrorKind::TimedOut)?;
            }
            io::Result::Ok(())
        });
        let batches =
            stream::try_unfold((pieces, copier), async |(mut pieces, copier)| match pieces
                .recv()
                .await
            {
                Some(batch) => Ok(Some((batch, (pieces, copier)))),
                None => copier.await?.map(|()| None),
            });
        Self {
            trailers,
            ..Self::streamed(batches)
        }
    }

    pub fn respond(self, status: StatusCode) -> Response<Self> {
        let mut response = Response::new(self);
        *response.status_mut() = status;
        response
    }

    fn extend(&mut self, pieces: impl IntoIterator<Item = Bytes>) {
        let pieces = pieces.into_iter().filter(|piece| !piece.is_empty());
        self.pieces.extend(pieces);
    }
}

impl Body for Outflow {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        loop {
            if let Some(mut piece) = self.pieces.pop_front() {
                if piece.len() > PIECE_BYTES {
                    self.pieces.push_front(piece.split_off(PIECE_BYTES));
                }
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            let Some(later) = &mut self.later else {
                return Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok));
            };
            match ready!(later.as_mut().poll_next(context)).transpose()? {
                Some(batch) => self.extend(batch),
                None => self.later = None,
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty() && self.later.is_none() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.later.is_some() || self.trailers.is_some() {
            return SizeHint::default();
        }
        SizeHint::with_exact(self.pieces.iter().map(|piece| piece.len() as u64).sum())
    }
}

/// The bytes of `view`, which keep its message alive.
pub fn of_view(view: &View) -> Bytes {
    struct Owner(View);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            // SAFETY: the bytes are only copied out, so a sender that writes them meanwhile garbles
            // nothing but its own message.
            unsafe { self.0.as_slice() }
        }
    }
    Bytes::from_owner(Owner(view.clone()))
}

/// The bytes of each extent of `parcel`, which keep it alive.
pub fn of_extents(parcel: &Parcel) -> impl Iterator<Item = Bytes> {
    struct Owner(Parcel, usize);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            // SAFETY: the parcel keeps its parts mapped; otherwise as in `of_view`.
            self.0.part(self.1).map_or(&[], |part| unsafe { &*part })
        }
    }
    (1..parcel.parts()).map(|part| Bytes::from_owner(Owner(parcel.clone(), part)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_detached_body_lets_go_of_its_memory_when_its_reader_stalls() {
        let memory = Bytes::from(vec![7; 8 * PIECE_BYTES]);
        let whole = Outflow::of([memory.clone()]).detached(DOWNLOAD_STALL);
        assert!(whole.collect().await.unwrap().to_bytes() == memory);

        let mut stalled = Outflow::of([memory.clone()]).detached(Duration::from_millis(1));
        let _kept = stalled.frame().await;
        while !memory.is_unique() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        assert!(stalled.collect().await.is_err());
    }
}
