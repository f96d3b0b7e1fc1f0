//! Packets with descriptors attached, over `SOCK_SEQPACKET` Unix sockets.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::fork::{self, LocalFd};

/// The most descriptors that one packet carries.
const DESCRIPTORS: usize = 2;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A connected pair of non-blocking sockets, for a channel.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        FLAGS,
        None,
    )?)
}

/// Connects a non-blocking socket to `path`.
pub fn connect(path: &Path) -> io::Result<LocalFd> {
    let socket = LocalFd::open(|| {
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
    })?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

/// Sends one packet, or fails with [`io::ErrorKind::WouldBlock`] when the peer has too many waiting.
pub fn send(socket: impl AsFd, packet: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "too many descriptors for one packet",
        ));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    match net::sendmsg(socket, &[IoSlice::new(packet)], &mut ancillary, flags) {
        Ok(_) => Ok(()),
        // Too many descriptors are in flight for this user; that passes as peers read.
        Err(Errno::TOOMANYREFS) => Err(io::ErrorKind::WouldBlock.into()),
        Err(errno) => Err(errno.into()),
    }
}

/// A packet that [`receive`] put in the caller's buffer.
#[derive(Debug)]
pub struct Packet {
    /// How much of the buffer it filled.
    pub len: usize,
    /// The descriptors that came with it.
    pub descriptors: Vec<LocalFd>,
}

/// Receives one packet; `None` once the peer has closed and everything it sent has been read. Fails
/// with [`io::ErrorKind::WouldBlock`] when nothing is waiting.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<Option<Packet>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let mut descriptors = Vec::new();
    let received = {
        let mut registry = fork::registry();
        let received = loop {
            match net::recvmsg(
                &socket,
                &mut [IoSliceMut::new(buffer)],
                &mut ancillary,
                flags,
            ) {
                // Reported once if the peer closed with packets unread; what it sent still follows.
                Err(Errno::CONNRESET | Errno::INTR) => {}
                other => break other?,
            }
        };
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                descriptors.extend(fds.map(|fd| registry.adopt(fd)));
            }
        }
        received
    };
    if received.flags.contains(ReturnFlags::TRUNC) {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "a packet is longer than the protocol allows",
        ));
    }
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::other(
            "a descriptor could not be received; raise the open-file limit (ulimit -n)",
        ));
    }
    Ok((received.bytes > 0).then_some(Packet {
        len: received.bytes,
        descriptors,
    }))
}
