//! Learns from the kernel when a segment is really gone, so that accounting trusts no client.
//!
//! An inotify `IN_DELETE_SELF` watch on a memfd fires once its last descriptor and mapping anywhere
//! have closed. The watch itself does not keep the memory alive.

use std::collections::BTreeSet;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

/// Identifies a segment: every descriptor of one memfd gives the same watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch(pub(crate) i32);

/// The segments that the kernel has not freed yet.
pub struct Watcher {
    inotify: OwnedFd,
    watched: BTreeSet<Watch>,
}

impl Watcher {
    /// Fails unless this kernel reports a memfd as freed at its last close, and no sooner.
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(|e| {
            io::Error::other(format!(
                "inotify is unavailable ({e}); raise fs.inotify.max_user_instances"
            ))
        })?;
        let mut watcher = Self {
            inotify,
            watched: BTreeSet::new(),
        };

        let first = memfd_create("memlane-probe", MemfdFlags::CLOEXEC)?;
        let watch = watcher.watch(first.as_fd())?;
        let second = first.try_clone()?;
        drop(first);
        let early = !watcher.freed()?.is_empty();
        drop(second);
        // A child that another thread is spawning holds a copy until it calls exec.
        let mut ready = [rustix::event::PollFd::new(
            &watcher.inotify,
            rustix::event::PollFlags::IN,
        )];
        let second = rustix::time::Timespec {
            tv_sec: 1,
            tv_nsec: 0,
        };
        rustix::event::poll(&mut ready, Some(&second))?;
        if early || watcher.freed()? != [watch] {
            return Err(io::Error::other(
                "this kernel does not report when a memfd is freed, which quotas depend on; \
                 run the sidecar on Linux itself, outside sandboxes such as gVisor",
            ));
        }
        Ok(watcher)
    }

    /// Starts watching `segment`, or finds the watch that it has.
    pub fn watch(&mut self, segment: BorrowedFd) -> io::Result<Watch> {
        let path = format!("/proc/self/fd/{}", segment.as_raw_fd());
        let watch =
            inotify::add_watch(&self.inotify, path, WatchFlags::DELETE_SELF).map_err(|e| {
                io::Error::other(match e {
                    Errno::NOSPC => {
                        "no inotify watch is left; raise fs.inotify.max_user_watches".into()
                    }
                    _ => format!("cannot watch a segment through /proc/self/fd ({e}); mount /proc"),
                })
            })?;
        self.watched.insert(Watch(watch));
        Ok(Watch(watch))
    }

    /// Stops watching a descriptor that was refused.
    pub fn forget(&mut self, watch: Watch) {
        self.watched.remove(&watch);
        let _ = inotify::remove_watch(&self.inotify, watch.0);
    }

    /// The segments freed since the last call. Never blocks.
    pub fn freed(&mut self) -> io::Result<Vec<Watch>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut freed = Vec::new();
        loop {
            match events.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    freed.extend(self.watched.difference(&self.kernel_watches()?));
                }
                Ok(event) => freed.push(Watch(event.wd())),
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        freed.retain(|watch| self.watched.remove(watch));
        Ok(freed)
    }

    /// The kernel drops a watch with its segment, so this list stands in for lost events.
    fn kernel_watches(&self) -> io::Result<BTreeSet<Watch>> {
        let info =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.inotify.as_raw_fd()))?;
        let watches = info.lines().filter_map(|line| {
            let number = line.strip_prefix("inotify wd:")?.split(' ').next()?;
            i32::from_str_radix(number, 16).ok().map(Watch)
        });
        Ok(watches.collect())
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memfd() -> OwnedFd {
        memfd_create("test", MemfdFlags::CLOEXEC).unwrap()
    }

    #[test]
    fn a_segment_is_freed_once_when_its_last_descriptor_closes() {
        let mut watcher = Watcher::new().unwrap();
        let first = memfd();
        let second = first.try_clone().unwrap();
        let watch = watcher.watch(first.as_fd()).unwrap();
        assert_eq!(watcher.watch(second.as_fd()).unwrap(), watch);
        drop(first);
        assert_eq!(watcher.freed().unwrap(), []);
        drop(second);
        assert_eq!(watcher.freed().unwrap(), [watch]);
        assert_eq!(watcher.freed().unwrap(), []);
    }

    #[test]
    fn no_segment_is_missed_when_the_event_queue_overflows() {
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        let count = limit.trim().parse::<usize>().unwrap() / 2 + 100;
        let mut watcher = Watcher::new().unwrap();
        let kept = memfd();
        let kept_watch = watcher.watch(kept.as_fd()).unwrap();
        // Each makes two events: the deletion, and the end of its watch.
        for _ in 0..count {
            watcher.watch(memfd().as_fd()).unwrap();
        }
        let freed = watcher.freed().unwrap();
        assert_eq!(freed.len(), count);
        assert!(!freed.contains(&kept_watch));
    }
}
