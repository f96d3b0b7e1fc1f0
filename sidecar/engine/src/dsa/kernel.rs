//! The real sysfs and the real character device.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering};

use rustix::mm::{self, MapFlags, ProtFlags};

use super::descriptor::Descriptor;
use super::fork::UninheritedFd;
use super::host::{Host, PORTAL_BYTES, QueueFile};
use super::instructions;
use super::sysfs::Mode;

pub(super) struct Kernel {
    pub sysfs: PathBuf,
    pub dev: PathBuf,
}

impl Kernel {
    /// Opens `dsa/QUEUE` itself: the links under `char/` exist only where udev made them.
    pub fn open_node(&self, queue: &str) -> io::Result<UninheritedFd> {
        UninheritedFd::open(&self.dev.join("dsa").join(queue))
    }
}

impl Host for Kernel {
    fn read(&self, attribute: &Path) -> io::Result<String> {
        std::fs::read_to_string(self.sysfs.join(attribute))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        std::fs::read_dir(self.sysfs.join(directory))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn open(&self, queue: &str) -> io::Result<Box<dyn QueueFile>> {
        Ok(Box::new(CharacterDevice {
            node: self.open_node(queue)?,
            portal: AtomicPtr::default(),
        }))
    }
}

struct CharacterDevice {
    node: UninheritedFd,
    /// Null until mapped.
    portal: AtomicPtr<u8>,
}

impl CharacterDevice {
    fn slot(&self, offset: usize) -> *mut u8 {
        self.portal.load(Ordering::Relaxed).wrapping_add(offset)
    }
}

impl QueueFile for CharacterDevice {
    fn map_portal(&mut self, mode: Mode) -> io::Result<()> {
        let access = ProtFlags::WRITE;
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let portal = unsafe {
            mm::mmap(
                std::ptr::null_mut(),
                PORTAL_BYTES,
                access,
                flags,
                &self.node,
                0,
            )
        }?;
        *self.portal.get_mut() = portal.cast();
        let (available, instruction) = match mode {
            Mode::Shared => (instructions::has_enqcmd(), "ENQCMD"),
            Mode::Dedicated => (instructions::has_movdir64b(), "MOVDIR64B"),
        };
        if available {
            return Ok(());
        }
        let message = format!("the processor lacks {instruction}");
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }

    unsafe fn enqcmd(&self, offset: usize, descriptor: &Descriptor) -> bool {
        // SAFETY: `map_portal` mapped the page and found the instruction.
        unsafe { instructions::enqcmd(self.slot(offset), descriptor) }
    }

    unsafe fn movdir64b(&self, offset: usize, descriptor: &Descriptor) {
        // SAFETY: `map_portal` mapped the page and found the instruction.
        unsafe { instructions::movdir64b(self.slot(offset), descriptor) }
    }

    unsafe fn write(&self, descriptors: &[u8]) -> io::Result<usize> {
        // The kernel posts to a dedicated queue with no fence of its own.
        std::sync::atomic::fence(Ordering::SeqCst);
        Ok(rustix::io::write(self.node.as_fd(), descriptors)?)
    }
}

impl Drop for CharacterDevice {
    /// The mapping holds the file open, so it goes first; closing `node` then drains the queue.
    fn drop(&mut self) {
        let portal = *self.portal.get_mut();
        // A child of `fork` never had the mapping, and may have reused its address.
        if !portal.is_null() && !self.node.is_inherited() {
            // SAFETY: this is the mapping made in `map_portal`, and nothing uses it any more.
            let _ = unsafe { mm::munmap(portal.cast(), PORTAL_BYTES) };
        }
    }
}
