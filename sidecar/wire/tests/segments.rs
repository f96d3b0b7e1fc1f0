//! What the kernel's seals guarantee, and what a forked child inherits.
#![cfg(not(loom))]

use std::os::fd::{AsFd, OwnedFd};

use memlane_wire::fork::LocalFd;
use memlane_wire::segment::{self, Pages, Segment};
use memlane_wire::socket;
use rustix::fs::{self, FallocateFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

const LEN: usize = 1 << 20;

fn created() -> OwnedFd {
    segment::create("test", LEN, Pages::Ordinary).unwrap()
}

fn duplicate(fd: impl AsFd) -> LocalFd {
    fd.as_fd().try_clone_to_owned().unwrap().into()
}

fn punch(fd: impl AsFd) -> rustix::io::Result<()> {
    fs::fallocate(
        fd,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        0,
        LEN as u64 / 2,
    )
}

/// The permissions of the mapping that starts at `address`, if it is a segment's.
fn permissions(process: libc::pid_t, address: usize) -> Option<String> {
    let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
    let line = maps
        .lines()
        .find(|line| line.starts_with(&format!("{address:x}-")) && line.contains("memfd:"))?;
    line.split(' ').nth(1).map(String::from)
}

#[test]
fn a_reader_sees_the_writers_bytes_and_can_change_nothing() {
    let writer = Segment::map_as_writer(created().into()).unwrap();
    let reader = Segment::map_as_reader(duplicate(&writer)).unwrap();
    // SAFETY: both mappings are at least one byte long, and no other thread has them.
    let seen = unsafe {
        writer.start().write(42);
        reader.start().read_volatile()
    };
    assert_eq!((seen, reader.size()), (42, LEN));

    // SAFETY: the kernel picks the address, and must refuse in any case.
    let second_writer = unsafe {
        mm::mmap(
            std::ptr::null_mut(),
            LEN,
            ProtFlags::WRITE,
            MapFlags::SHARED,
            &reader,
            0,
        )
    };
    assert!(second_writer.is_err());
    assert!(rustix::io::pwrite(&reader, b"x", 0).is_err());
    assert!(fs::ftruncate(&reader, 0).is_err());
    assert!(punch(&reader).is_err());
}

#[test]
fn a_reader_refuses_what_could_raise_sigbus() {
    let refusal = |fd: OwnedFd| Segment::map_as_reader(fd.into()).unwrap_err().to_string();
    assert!(refusal(created()).contains("not a sealed memfd"));
    assert!(refusal(socket::pair().unwrap().0).contains("not a sealed memfd"));

    let holed = created();
    punch(&holed).unwrap();
    fs::fcntl_add_seals(&holed, SealFlags::FUTURE_WRITE).unwrap();
    assert!(refusal(holed).contains("missing pages"));
}

#[test]
fn a_forked_child_keeps_only_viewed_segments_read_only_and_no_socket() {
    let [viewed, idle] = [(); 2].map(|()| Segment::map_as_writer(created().into()).unwrap());
    viewed.pin();
    let (ours, theirs) = socket::pair().unwrap();
    let ours = LocalFd::from(ours);

    // SAFETY: the child only stops itself and exits, both of which are safe after a fork.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::raise(libc::SIGSTOP);
            libc::_exit(0);
        }
        libc::waitpid(child, std::ptr::null_mut(), libc::WUNTRACED);
        child
    };
    drop(ours);
    let closed = socket::receive(&theirs, &mut [0]).map(|packet| packet.is_none());
    let mapped = [&viewed, &idle].map(|segment| permissions(child, segment.start().addr().get()));
    // SAFETY: the child is this test's own, and has not been reaped.
    unsafe {
        libc::kill(child, libc::SIGKILL);
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }

    assert!(closed.unwrap(), "the child kept its parent's socket open");
    assert_eq!(mapped, [Some("r--s".into()), None]);
}
