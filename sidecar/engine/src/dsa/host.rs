//! Everything that the driver asks of the kernel and the processor. The device model stands in
//! here, and nowhere else.

use std::io;
use std::path::Path;

use super::descriptor::Descriptor;
use super::sysfs::Mode;

/// The size of a queue's portal, in which any 64-byte slot takes a descriptor.
pub(super) const PORTAL_BYTES: usize = 4096;

/// A machine's sysfs and device nodes.
pub(super) trait Host: Send + Sync {
    /// An attribute's text. Paths are relative to the sysfs root.
    fn read(&self, attribute: &Path) -> io::Result<String>;

    /// The names in a sysfs directory.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;

    /// Opens the node of a queue such as `wq0.1`, which binds this address space to its device.
    fn open(&self, queue: &str) -> io::Result<Box<dyn QueueFile>>;
}

/// An open queue. Dropping it blocks until the device has finished all that it accepted.
///
/// # Safety
/// Each submitting method lets the device reach the descriptor's buffers, record and list, which
/// the caller keeps valid until the record is written or the file's drop has returned.
pub(super) trait QueueFile: Send + Sync {
    /// Maps the portal of a queue in this `mode`.
    fn map_portal(&mut self, mode: Mode) -> io::Result<()>;

    /// Offers a descriptor at `offset` in a shared queue's mapped portal; false means full.
    unsafe fn enqcmd(&self, offset: usize, descriptor: &Descriptor) -> bool;

    /// Posts a descriptor at `offset` in a dedicated queue's mapped portal.
    unsafe fn movdir64b(&self, offset: usize, descriptor: &Descriptor);

    /// Submits whole descriptors by system call, and returns how many bytes were taken.
    unsafe fn write(&self, descriptors: &[u8]) -> io::Result<usize>;
}
