//! Making a thread's new pages land on one node.

use std::ffi::{c_int, c_ulong};
use std::{io, ptr};

/// Runs `allocate` with the calling thread preferring `node`, so that the pages which it
/// allocates, such as a memfd's by `fallocate`, land there. That holds for hugetlb and ordinary
/// pages alike. When the node is full they land elsewhere: [`node_of_file`](super::node_of_file) tells.
///
/// Fails without running `allocate` if the kernel refuses the node or the call.
pub fn prefer_node<T>(node: u32, allocate: impl FnOnce() -> T) -> io::Result<T> {
    let refused = |error: io::Error| {
        let remedy = match error.raw_os_error() {
            Some(libc::EPERM) => "give the container the SYS_NICE capability",
            _ => "check that the node has memory and is in the cgroup's cpuset.mems",
        };
        io::Error::new(
            error.kind(),
            format!("cannot place memory on NUMA node {node}: {error}; {remedy}"),
        )
    };
    let mut preferred = Policy {
        mode: libc::MPOL_PREFERRED,
        nodes: [0; Policy::WORDS],
    };
    let word = preferred.nodes.get_mut((node / c_ulong::BITS) as usize);
    *word.ok_or_else(|| refused(io::ErrorKind::InvalidInput.into()))? = 1 << (node % c_ulong::BITS);
    let _restore = Restore(Policy::current().map_err(refused)?);
    preferred.apply().map_err(refused)?;
    Ok(allocate())
}

/// A thread's memory policy.
struct Policy {
    mode: c_int,
    nodes: [c_ulong; Self::WORDS],
}

impl Policy {
    /// The most nodes that Linux can be built for.
    const NODES: usize = 1024;
    const WORDS: usize = Self::NODES / c_ulong::BITS as usize;

    fn current() -> io::Result<Self> {
        let mut policy = Self {
            mode: 0,
            nodes: [0; Self::WORDS],
        };
        let (mode, nodes) = (&raw mut policy.mode, policy.nodes.as_mut_ptr());
        // SAFETY: the kernel writes one integer and at most `NODES` bits.
        let result = unsafe {
            libc::syscall(
                libc::SYS_get_mempolicy,
                mode,
                nodes,
                Self::NODES,
                ptr::null::<u8>(),
                0usize,
            )
        };
        if result == 0 {
            Ok(policy)
        } else {
            Err(io::Error::last_os_error())
        }
    }

    fn apply(&self) -> io::Result<()> {
        // SAFETY: the kernel reads one bit fewer than it is told, which is `NODES`.
        let result = unsafe {
            libc::syscall(
                libc::SYS_set_mempolicy,
                self.mode,
                self.nodes.as_ptr(),
                Self::NODES + 1,
            )
        };
        if result == 0 {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    }
}

struct Restore(Policy);

impl Drop for Restore {
    fn drop(&mut self) {
        // The kernel gave us this policy a moment ago.
        let _ = self.0.apply();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_does_not_exist_is_refused_with_a_remedy() {
        for node in [1000, u32::MAX] {
            let error = prefer_node(node, || panic!("must not run"))
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(&format!("node {node}")) && error.contains("; "),
                "{error}"
            );
        }
    }
}
