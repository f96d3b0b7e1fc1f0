//! The framing of Arrow IPC streams. What the messages mean is for the receiver to check.

pub const FILE_MAGIC: &[u8] = b"ARROW1\0\0";
const CONTINUATION: [u8; 4] = [0xff; 4];
/// Enough to find a wrong file, without letting a crafted one keep the bridge busy.
const MESSAGES_CHECKED: usize = 1 << 16;

/// Whether `stream` is one or more messages, none of them cut short.
pub fn is_whole_stream(mut stream: &[u8]) -> bool {
    for seen in 0..MESSAGES_CHECKED {
        let len = match (bytes_at(stream, 0), bytes_at(stream, 4)) {
            _ if stream.is_empty() => 0,
            (Some(CONTINUATION), Some(len)) => u32::from_le_bytes(len) as usize,
            _ => return false,
        };
        if len == 0 {
            return seen > 0;
        }
        let after = (stream[8..].split_at_checked(len))
            .and_then(|(message, rest)| rest.get(body_len(message)?..));
        let Some(after) = after else { return false };
        stream = after;
    }
    true
}

/// `bodyLength`, the fourth field of the FlatBuffers table `Message`.
fn body_len(message: &[u8]) -> Option<usize> {
    const ENTRY: usize = 4 + 2 * 3;
    let table = u32::from_le_bytes(bytes_at(message, 0)?) as usize;
    let back = i32::from_le_bytes(bytes_at(message, table)?) as isize;
    let vtable = table.checked_add_signed(-back)?;
    let entry = |at| Some(usize::from(u16::from_le_bytes(bytes_at(message, at)?)));
    if entry(vtable)? <= ENTRY {
        return Some(0);
    }
    match entry(vtable + ENTRY)? {
        0 => Some(0),
        field => usize::try_from(i64::from_le_bytes(bytes_at(message, table + field)?)).ok(),
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
