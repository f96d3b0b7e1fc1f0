//! The process's memory as a device sees it through the IOMMU: only the pages that are mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;

const PRESENT: u64 = 1 << 63;
const SHARED_MAPPING: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

pub(super) struct PageTable {
    /// Without `/proc`, every page counts as present.
    pagemap: Option<File>,
}

impl PageTable {
    pub fn open() -> Self {
        Self {
            pagemap: File::open("/proc/self/pagemap").ok(),
        }
    }

    /// How many of the `len` bytes at `address` lie before the first page that would fault.
    ///
    /// A private page that has only been read is the shared zero page, or is shared with a parent
    /// process, so a write to it faults although it is present.
    pub fn reachable(&self, address: usize, len: usize, write: bool) -> usize {
        let Some(pagemap) = &self.pagemap else {
            return len;
        };
        let page_size = rustix::param::page_size();
        let end = address.saturating_add(len).div_ceil(page_size);
        let mut entries = [[0; 8]; 512];
        for first in (address / page_size..end).step_by(entries.len()) {
            let entries = &mut entries[..(end - first).min(512)];
            if pagemap
                .read_exact_at(entries.as_flattened_mut(), first as u64 * 8)
                .is_err()
            {
                entries.fill([0; 8]);
            }
            let missing = entries
                .iter()
                .map(|&entry| u64::from_ne_bytes(entry))
                .position(|entry| {
                    entry & PRESENT == 0 || write && entry & (SHARED_MAPPING | EXCLUSIVE) == 0
                });
            if let Some(page) = missing {
                return ((first + page) * page_size).saturating_sub(address);
            }
        }
        len
    }
}
