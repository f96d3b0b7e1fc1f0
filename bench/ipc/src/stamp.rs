//! A 64-byte request that changes with every call, and the reply that proves it was read.

pub type Request = [u8; 64];

pub fn request(stamp: u64) -> Request {
    let mut request = [0; 64];
    request.as_chunks_mut().0.fill(stamp.to_ne_bytes());
    request
}

/// The server's handler: the sum of the request's words.
pub fn digest(request: &[u8]) -> u64 {
    let words = request.as_chunks().0.iter().copied();
    words.map(u64::from_ne_bytes).fold(0, u64::wrapping_add)
}
