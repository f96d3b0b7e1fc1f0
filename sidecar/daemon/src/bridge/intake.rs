//! Reads a body into shared memory as it arrives. Nothing is read before there is a place for it,
//! so a sender is held back by its own socket.

use std::ops::Range;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Buf, Bytes, Incoming};
use memlane::transport::Block;
use memlane::{Error, ErrorKind};
use memlane_engine::{Engine, EngineChoice, Op, Options};
use tokio::time::{Instant, timeout, timeout_at};

/// The most of an HTTP/1.1 body that is on the heap at once. It stays in a core's own cache.
pub const BUFFER_BYTES: usize = 256 << 10;
/// An upload must bring this much in this time, so that a trickle cannot hold memory either.
const UPLOAD_PACE: (usize, Duration) = (64 << 10, Duration::from_secs(10));
/// Larger payloads are written around the cache, which they would only flush.
const CACHED_BYTES: usize = 4 << 20;
/// How long the rest of a refused body is discarded, so that its sender gets to read the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// Why a body could not be read.
#[derive(Debug)]
pub enum Trouble {
    Stalled,
    /// The connection broke, or the body ended early.
    Short,
    /// It goes on after what it announced.
    Long,
}

impl Trouble {
    pub fn error(&self) -> Error {
        let (bytes, time) = UPLOAD_PACE;
        let message = match self {
            Self::Stalled => format!(
                "the upload stalled: less than {} KiB came in {} s; send it again",
                bytes >> 10,
                time.as_secs()
            ),
            Self::Short => "the body ended before its stated size; send it whole".into(),
            Self::Long => "the body goes on after its stated size; send one payload".into(),
        };
        Error::new(ErrorKind::InvalidPayload, message)
    }
}

/// A body being read.
pub struct Intake {
    body: Incoming,
    unread: Bytes,
    /// The least that must come within the time, and how long that is.
    pace: (usize, Duration),
    owed: usize,
    /// Only time spent waiting for the sender counts against it.
    time_left: Duration,
}

impl Intake {
    pub fn upload(body: Incoming) -> Self {
        Self::paced(body, UPLOAD_PACE)
    }

    pub fn paced(body: Incoming, pace: (usize, Duration)) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            pace,
            owed: pace.0,
            time_left: pace.1,
        }
    }

    /// How many bytes are still to be read, if the sender said.
    pub fn remaining(&self) -> Option<usize> {
        let coming = usize::try_from(self.body.size_hint().exact()?).unwrap_or(usize::MAX);
        Some(coming.saturating_add(self.unread.len()))
    }

    /// Whether there is anything left to read.
    pub async fn has_more(&mut self) -> Result<bool, Trouble> {
        while self.unread.is_empty() {
            // Even an empty handle on the connection's buffer would keep that from being reused.
            self.unread = Bytes::new();
            let limit = Instant::now() + self.time_left;
            let frame = timeout_at(limit, self.body.frame()).await;
            self.time_left = limit.saturating_duration_since(Instant::now());
            let Some(frame) = frame.map_err(|_| Trouble::Stalled)? else {
                return Ok(false);
            };
            let frame = frame.map_err(|_| Trouble::Short)?;
            self.unread = frame.into_data().unwrap_or_default();
            self.owed = self.owed.saturating_sub(self.unread.len());
            if self.owed == 0 {
                (self.owed, self.time_left) = self.pace;
            }
        }
        Ok(true)
    }

    pub async fn expect_end(&mut self) -> Result<(), Trouble> {
        match self.has_more().await? {
            true => Err(Trouble::Long),
            false => Ok(()),
        }
    }

    /// Up to `limit` bytes, and fewer only at the end of the body.
    pub async fn read_up_to(&mut self, limit: usize) -> Result<Vec<u8>, Trouble> {
        let mut bytes = Vec::new();
        while bytes.len() < limit && self.has_more().await? {
            let len = self.unread.len().min(limit - bytes.len());
            bytes.extend_from_slice(&self.unread[..len]);
            self.unread.advance(len);
        }
        Ok(bytes)
    }

    pub async fn read(&mut self, len: usize) -> Result<Vec<u8>, Trouble> {
        let bytes = self.read_up_to(len).await?;
        (bytes.len() == len).then_some(bytes).ok_or(Trouble::Short)
    }

    pub async fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Trouble> {
        self.read(N).await?.try_into().map_err(|_| Trouble::Short)
    }

    /// Fills `range` of `place` as far as the body goes, and says where that was.
    pub async fn fill_up_to(
        &mut self,
        place: &mut Place,
        mut range: Range<usize>,
        engine: &Engine,
    ) -> Result<usize, Trouble> {
        while !range.is_empty() && self.has_more().await? {
            let len = self.unread.len().min(range.len());
            place.write(range.start, &self.unread[..len], engine);
            self.unread.advance(len);
            range.start += len;
        }
        Ok(range.start)
    }

    pub async fn fill(
        &mut self,
        place: &mut Place,
        range: Range<usize>,
        engine: &Engine,
    ) -> Result<(), Trouble> {
        let reached = self.fill_up_to(place, range.clone(), engine).await?;
        (reached == range.end).then_some(()).ok_or(Trouble::Short)
    }

    /// Lets go of the body. Closing on a sender that is still writing would lose it the answer.
    pub fn dismiss(self) {
        let mut body = self.body;
        if !body.is_end_stream() {
            tokio::spawn(timeout(LINGER, async move {
                // Asking for the body before the answer is out would invite it with `100 Continue`.
                tokio::time::sleep(Duration::from_millis(100)).await;
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}

/// A block that no peer has been told of yet.
pub struct Place {
    block: Block,
    len: usize,
}

impl Place {
    /// # Safety
    /// `block` was reserved for at least `len` bytes.
    pub unsafe fn new(block: Block, len: usize) -> Self {
        Self { block, len }
    }

    pub fn into_block(self) -> Block {
        self.block
    }

    pub fn is_cached(&self) -> bool {
        self.len <= CACHED_BYTES
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block has `len` initialised bytes, and the seals keep others from writing.
        unsafe { std::slice::from_raw_parts(self.block.start(), self.len) }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8], engine: &Engine) {
        assert!(offset <= self.len && bytes.len() <= self.len - offset);
        let copy = Op::Copy {
            dst: self.block.start().wrapping_add(offset),
            src: bytes.as_ptr(),
            len: bytes.len(),
        };
        let options = Options {
            engine: EngineChoice::Cpu,
            threads: Some(1),
            threshold: Some(usize::MAX),
            inject: self.is_cached(),
            ..Options::default()
        };
        // SAFETY: the range was just checked, and `self` is borrowed uniquely.
        unsafe { engine.run(&[copy], &options) }.expect("only a device can fail a copy");
    }
}
