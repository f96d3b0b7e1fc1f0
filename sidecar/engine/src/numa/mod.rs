//! NUMA nodes: which exist, where a CPU or a page is, and how to make pages land on one.

mod preference;
mod topology;

use std::ffi::{c_int, c_ulong};
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub use self::preference::prefer_node;
pub use self::topology::{Node, Topology};

/// The node of the CPU that the calling thread is on.
pub fn current_node() -> Option<u32> {
    let mut node = 0u32;
    // SAFETY: the kernel writes one integer, and accepts null for the other arguments.
    let result = unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) };
    (result == 0).then_some(node)
}

/// The node that holds the page at `address`. `None` if nothing is mapped there, or if the call is
/// filtered, as it is in a container without `SYS_NICE`.
pub fn node_of_address(address: *const u8) -> Option<u32> {
    const NODE_OF_ADDRESS: c_ulong = 1 | 2; // MPOL_F_NODE | MPOL_F_ADDR
    let mut node: c_int = -1;
    // SAFETY: the kernel writes one integer, and checks `address` itself.
    let result = unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut node,
            0usize,
            0usize,
            address.addr(),
            NODE_OF_ADDRESS,
        )
    };
    u32::try_from(node).ok().filter(|_| result == 0)
}

/// The node that holds the allocated page at `offset` of a memfd, hugetlb or not.
pub fn node_of_file(file: BorrowedFd<'_>, offset: u64) -> Option<u32> {
    // The block size of these file systems is their page size, which a mapping must respect.
    let page = usize::try_from(rustix::fs::fstatfs(file).ok()?.f_bsize).ok()?;
    let start = offset - offset.checked_rem(page as u64)?;
    // SAFETY: a new mapping, which only the kernel looks at and which is removed at once.
    unsafe {
        let mapping = mmap(
            ptr::null_mut(),
            page,
            ProtFlags::READ,
            MapFlags::SHARED,
            file,
            start,
        )
        .ok()?;
        let node = node_of_address(mapping.cast());
        munmap(mapping, page).ok()?;
        node
    }
}
