//! The memory itself: making segments, placing them, and recognising them.

mod hugepages;
mod placement;
mod watch;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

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
        self.make_placed(order).unwrap_or_else(|problem| {
            self.misplaced.raise(problem);
            self.make_here(order)
        })
    }

    /// The outer error says why no attempt could be made on the node that the policy asks for.
    fn make_placed(&self, order: &Order) -> Result<Result<Made, String>, String> {
        let Some(node) = placement::choose(&self.topology, order)? else {
            return Ok(self.make_here(order));
        };
        let made = numa::prefer_node(node, || self.make_here(order)).map_err(|e| e.to_string())?;
        // A node that fills up sends the remaining pages elsewhere, so the last one tells.
        if let Ok(made) = &made
            && let Some(actual) = numa::node_of_file(made.fd.as_fd(), made.bytes - 1)
            && actual != node
        {
            self.misplaced.raise(format!(
                "a segment meant for NUMA node {node} landed on node {actual}; free memory on node \
                 {node}, or reserve hugepages in /sys/devices/system/node/node{node}/hugepages"
            ));
        }
        Ok(made)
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

/// Whether a sidecar made this memory. A memfd belongs to the user who made it, so another user
/// cannot fill the pool's books with memory of their own.
pub fn is_ours(fd: BorrowedFd) -> bool {
    fs::fstat(fd).is_ok_and(|stat| stat.st_uid == rustix::process::geteuid().as_raw())
}

/// Describes a presented descriptor, if it is a sidecar's segment, whole and sealed by its writer.
pub fn recognise(fd: BorrowedFd) -> Option<Found> {
    let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE;
    if !fs::fcntl_get_seals(fd).ok()?.contains(seals) || !is_ours(fd) {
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
    use super::*;

    #[test]
    fn only_a_whole_sealed_segment_is_recognised() {
        let create = |name| segment::create(name, segment::HUGE_PAGE, Pages::Ordinary).unwrap();
        let seal = |fd: OwnedFd| {
            fs::fcntl_add_seals(&fd, SealFlags::FUTURE_WRITE)
                .map(|()| fd)
                .unwrap()
        };
        let found = recognise(seal(create("memlane-reply-snapshots")).as_fd()).unwrap();
        assert_eq!(
            (found.bytes, found.huge, found.account),
            (2 << 20, false, Account::ReplySnapshots)
        );

        let hollow = create("memlane-requests");
        let punch = fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE;
        fs::fallocate(&hollow, punch, 0, 2 << 20).unwrap();
        let file = tempfile::tempfile().unwrap().into();
        for fd in [
            seal(hollow),
            create("memlane-requests"),
            seal(create("something-else")),
            file,
        ] {
            assert!(recognise(fd.as_fd()).is_none());
        }
    }
}
