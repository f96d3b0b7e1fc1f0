//! A modelled queue's character device and portal.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;

use super::decode::{self, Raw};
use super::device::{Client, Device};
use crate::dsa::descriptor::Descriptor;
use crate::dsa::fork::{Origin, UninheritedFd};
use crate::dsa::host::QueueFile;
use crate::dsa::sysfs::Mode;

pub(super) struct ModelFile {
    pub device: Arc<Device>,
    pub client: Client,
    pub may_map: bool,
    pub may_write_batches: bool,
    pub mapped: bool,
    pub origin: Origin,
    /// The real node, held open as the driver would hold it.
    pub _node: Option<UninheritedFd>,
}

impl ModelFile {
    /// Panics where the processor would raise an exception.
    fn store(&self, offset: usize, descriptor: &Descriptor, dedicated: bool) -> bool {
        assert!(
            self.mapped && !self.origin.is_inherited(),
            "a store to an unmapped portal"
        );
        assert!(
            offset < 4096 && offset.is_multiple_of(64),
            "a store outside the portal's slots"
        );
        // SAFETY: either instruction reads 64 bytes at this address, whatever they mean.
        let raw = unsafe { std::ptr::from_ref(descriptor).cast::<Raw>().read() };
        // The wrong instruction for a queue's mode submits nothing.
        dedicated == self.client.rules.dedicated && self.device.accept(self.client, &raw)
    }

    fn submit(&self, raw: &Raw) -> Result<(), Errno> {
        if decode::is_batch(raw) && !self.may_write_batches || !decode::record_is_aligned(raw) {
            return Err(Errno::INVAL);
        }
        if self.device.accept(self.client, raw) {
            Ok(())
        } else {
            Err(Errno::AGAIN)
        }
    }
}

impl QueueFile for ModelFile {
    fn map_portal(&mut self, _mode: Mode) -> io::Result<()> {
        self.mapped = self.may_map;
        if self.mapped {
            Ok(())
        } else {
            Err(Errno::PERM.into())
        }
    }

    unsafe fn enqcmd(&self, offset: usize, descriptor: &Descriptor) -> bool {
        self.store(offset, descriptor, false)
    }

    unsafe fn movdir64b(&self, offset: usize, descriptor: &Descriptor) {
        self.store(offset, descriptor, true);
    }

    unsafe fn write(&self, descriptors: &[u8]) -> io::Result<usize> {
        if self.origin.is_inherited() {
            return Err(Errno::PERM.into());
        }
        self.device.count(|tally| tally.writes += 1);
        let (whole, _ignored) = descriptors.as_chunks();
        for (taken, raw) in whole.iter().enumerate() {
            match self.submit(raw) {
                Ok(()) => {}
                Err(errno) if taken == 0 => return Err(errno.into()),
                Err(_) => {
                    self.device.count(|tally| tally.short_writes += 1);
                    return Ok(taken * size_of::<Raw>());
                }
            }
        }
        Ok(size_of_val(whole))
    }
}

impl Drop for ModelFile {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.device.detach(self.client);
        }
    }
}
