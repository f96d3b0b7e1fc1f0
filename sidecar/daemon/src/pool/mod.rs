//! The memory itself: making segments, placing them, and recognising them.

mod hugepages;
mod placement;
mod watch;

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use memlane_engine::numa::{self, Topology};
use memlane_wire::segment::{self, Pages};
use memlane_wire::to_usize;
use rustix::fs::{self, SealFlags};

use self::hugepages::Hugepages;
pub use self::watch::{Watch, Watcher};
use crate::api::{Account, HugepageMode, HugepageStatus};
use crate::broker::{Found, Order};
use crate::notice::Notice;
use crate::quantity::Quantity;

/// A new segment, with every page allocated and its size sealed.
pub struct Made {
    pub fd: OwnedFd,
    pub bytes: u64,
    pub huge: bool,
}

/// Makes segments. It takes milliseconds, so it is shared with threads off the event loop.
pub struct Pool {
    hugepages: Hugepages,
    topology: Topology,
    misplaced: Notice,
}

impl Pool {
    pub fn new(mode: HugepageMode) -> Result<Self, String> {
        Ok(Self {
            hugepages: Hugepages::new(mode)?,
            topology: Topology::detect(),
            misplaced: Notice::default(),
        })
    }

    pub fn hugepage_status(&self) -> HugepageStatus {
        self.hugepages.status()
    }

    /// Why the last segment that missed the NUMA node of its policy did so.
    pub fn placement_problem(&self) -> Option<String> {
        self.misplaced.last()
    }

    /// The error is for the process that asked: the cause and the remedy.
    pub fn make(&self, order: &Order) -> Result<Made, String> {
        let make = || self.make_here(order);
        let placed = placement::choose(&self.topology, order).and_then(|node| match node {
            Some(node) => numa::prefer_node(node, make).map_err(|error| error.to_string()),
            None => Ok(make()),
        });
        placed.unwrap_or_else(|problem| {
            self.misplaced.raise(problem);
            make()
        })
    }

    fn make_here(&self, order: &Order) -> Result<Made, String> {
        let name = name_of(order.account);
        if let Some((fd, bytes)) = self.hugepages.make(&name, order.needed, order.bytes)? {
            return Ok(Made {
                fd,
                bytes,
                huge: true,
            });
        }
        // Asking for more than there is would wake the OOM killer rather than fail.
        let available = available_memory().unwrap_or(u64::MAX);
        let bytes = if order.bytes <= available / 2 {
            order.bytes
        } else {
            order.needed
        };
        if bytes > available {
            let (bytes, available) = (Quantity(bytes), Quantity(available));
            return Err(format!(
                "no room for {bytes}: the node has only {available} of memory available; free some, \
                 or send less at once"
            ));
        }
        match segment::create(&name, to_usize(bytes), Pages::Ordinary) {
            Ok(fd) => Ok(Made {
                fd,
                bytes,
                huge: false,
            }),
            Err(error) => Err(format!(
                "the sidecar could not allocate {}: {error}; check its limits on memory and open files",
                Quantity(bytes)
            )),
        }
    }
}

/// Shows in `/proc/PID/maps`, and tells a later sidecar the account of a presented segment.
fn name_of(account: Account) -> String {
    format!("memlane-{account}")
}

/// Describes a presented descriptor, if it looks like a sidecar's segment. One with missing pages is
/// refused: it would take up the pool at no cost to whoever made it.
pub fn recognise(fd: BorrowedFd) -> Option<Found> {
    if !fs::fcntl_get_seals(fd)
        .ok()?
        .contains(SealFlags::SHRINK | SealFlags::GROW)
    {
        return None;
    }
    let link = std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).ok()?;
    let name = link
        .to_str()?
        .strip_prefix("/memfd:")?
        .strip_suffix(" (deleted)")?;
    let account = Account::ALL
        .into_iter()
        .find(|account| name_of(*account) == name)?;
    let stat = fs::fstat(fd).ok()?;
    let bytes = to_usize(u64::try_from(stat.st_size).ok()?);
    let whole = stat.st_blocks.saturating_mul(512) >= stat.st_size;
    let huge = usize::try_from(fs::fstatfs(fd).ok()?.f_bsize) == Ok(segment::HUGE_PAGE);
    (whole && bytes >= segment::HUGE_PAGE).then_some(Found {
        bytes: bytes as u64,
        huge,
        account,
    })
}

fn available_memory() -> Option<u64> {
    let info = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = info
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn only_a_whole_sealed_segment_is_recognised() {
        let create = |name| segment::create(name, segment::HUGE_PAGE, Pages::Ordinary).unwrap();
        let replies = create("memlane-reply-snapshots");
        let found = recognise(replies.as_fd()).unwrap();
        assert_eq!(
            (found.bytes, found.huge, found.account),
            (2 << 20, false, Account::ReplySnapshots)
        );

        let punch = fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE;
        fs::fallocate(&replies, punch, 0, 2 << 20).unwrap();
        assert!(recognise(replies.as_fd()).is_none());
        assert!(recognise(create("something-else").as_fd()).is_none());
        assert!(recognise(tempfile::tempfile().unwrap().as_fd()).is_none());
    }
}
