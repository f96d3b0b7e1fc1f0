//! Gets hugepages where it can, and knows why when it cannot.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memlane_wire::segment::{self, HUGE_PAGE, Pages};
use memlane_wire::to_usize;

use crate::api::{HugepageMode, HugepageState, HugepageStatus};
use crate::quantity::Quantity;

const PAGE: u64 = HUGE_PAGE as u64;
const SYSFS: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB";

#[derive(Clone, Debug, PartialEq)]
struct Shortfall {
    reason: String,
    remedy: String,
    /// The node's hugepages at the time, in bytes.
    total: u64,
}

/// The node's hugepages, in bytes. `None` stands for a kernel that has none of this size.
#[derive(Clone, Copy)]
struct Supply {
    total: u64,
    free: u64,
}

impl Supply {
    fn read(sysfs: &Path) -> Option<Self> {
        let bytes = |name| {
            let text = std::fs::read_to_string(sysfs.join(name)).ok()?;
            Some(text.trim().parse::<u64>().ok()?.saturating_mul(PAGE))
        };
        // The kernel may make this many more on demand.
        let spare = bytes("nr_overcommit_hugepages")?.saturating_sub(bytes("surplus_hugepages")?);
        let free = bytes("free_hugepages")?.saturating_sub(bytes("resv_hugepages")?);
        let [total, free] =
            [bytes("nr_hugepages")?, free].map(|n| n.saturating_add(spare).min(1 << 52));
        Some(Self { total, free })
    }
}

pub struct Hugepages {
    mode: HugepageMode,
    sysfs: PathBuf,
    /// Why the last attempt failed, if it did.
    shortfall: Mutex<Option<Shortfall>>,
    fallbacks: AtomicU64,
}

impl Hugepages {
    pub fn new(mode: HugepageMode) -> Result<Self, String> {
        Self::described_at(SYSFS.into(), mode)
    }

    /// Allocates one page to see: a cgroup can refuse what the node has free.
    fn described_at(sysfs: PathBuf, mode: HugepageMode) -> Result<Self, String> {
        // After a restart, the segments of the last sidecar may hold every page for now.
        let all_taken =
            Supply::read(&sysfs).is_some_and(|supply| supply.total > 0 && supply.free == 0);
        let this = Self {
            mode,
            sysfs,
            shortfall: Mutex::new(None),
            fallbacks: AtomicU64::new(0),
        };
        match this.make("memlane-probe", PAGE, PAGE) {
            Err(problem) if !all_taken => return Err(problem),
            _ => this.fallbacks.store(0, Relaxed),
        }
        Ok(this)
    }

    /// A segment of `needed` to `wanted` bytes and its size, or `None` if ordinary pages must do.
    pub fn make(
        &self,
        name: &str,
        needed: u64,
        wanted: u64,
    ) -> Result<Option<(OwnedFd, u64)>, String> {
        if self.mode == HugepageMode::Off {
            return Ok(None);
        }
        let create =
            |bytes| segment::create(name, to_usize(bytes), Pages::Huge).map(|fd| (fd, bytes));
        let made = match Supply::read(&self.sysfs).map_or(wanted, |supply| supply.free.min(wanted))
        {
            // Trying would take and clear every free page before it failed.
            likely if likely < needed => Err(io::ErrorKind::StorageFull.into()),
            likely if likely > needed => create(likely).or_else(|_| create(needed)),
            _ => create(needed),
        };
        let shortfall = match made {
            Ok(made) => {
                *self.shortfall() = None;
                return Ok(Some(made));
            }
            Err(error) => explain(&error, needed, Supply::read(&self.sysfs)),
        };
        let Shortfall { reason, remedy, .. } = &shortfall;
        let is_news = self.shortfall().replace(shortfall.clone()).is_none();
        if self.mode == HugepageMode::Required {
            return Err(format!(
                "hugepages are required, and {reason}; {remedy}, or use --hugepages auto"
            ));
        }
        if is_news {
            tracing::warn!("using ordinary pages, because {reason}; {remedy}");
        }
        self.fallbacks.fetch_add(1, Relaxed);
        Ok(None)
    }

    pub fn status(&self) -> HugepageStatus {
        let supply = Supply::read(&self.sysfs);
        // Whoever has just reserved more should not be told to do it again.
        let remedied =
            |shortfall: &mut Shortfall| supply.is_some_and(|now| now.total > shortfall.total);
        self.shortfall().take_if(remedied);
        let shortfall = self.shortfall().clone();
        let state = match (self.mode, &shortfall) {
            (HugepageMode::Off, _) => HugepageState::Off,
            (_, None) => HugepageState::Active,
            (HugepageMode::Auto, Some(_)) => HugepageState::Fallback,
            (HugepageMode::Required, Some(_)) => HugepageState::Exhausted,
        };
        let (reason, remedy) = shortfall.map(|why| (why.reason, why.remedy)).unzip();
        HugepageStatus {
            mode: self.mode,
            state,
            page_bytes: PAGE,
            free_bytes: supply.map_or(0, |supply| supply.free),
            fallbacks: self.fallbacks.load(Relaxed),
            reason,
            remedy,
        }
    }

    fn shortfall(&self) -> MutexGuard<'_, Option<Shortfall>> {
        self.shortfall
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn explain(error: &io::Error, needed: u64, supply: Option<Supply>) -> Shortfall {
    let reserve = |total: u64| {
        let pages = (total + needed).next_multiple_of(2 << 30) / PAGE;
        format!("reserve them with `sudo sysctl vm.nr_hugepages={pages}`")
    };
    let (reason, remedy) = match supply {
        None => (
            format!("this kernel offers no 2Mi hugepages ({error})"),
            "use a kernel built with CONFIG_HUGETLBFS".to_owned(),
        ),
        Some(Supply { total: 0, .. }) => {
            ("the node has no hugepages reserved".to_owned(), reserve(0))
        }
        Some(Supply { total, free }) if free < needed => (
            format!(
                "a segment needed {} of hugepages and {} was free",
                Quantity(needed),
                Quantity(free)
            ),
            reserve(total),
        ),
        Some(_) => (
            format!("the sidecar was refused hugepages that the node has free ({error})"),
            "raise its cgroup's hugetlb limit (in Kubernetes, its hugepages-2Mi resource)"
                .to_owned(),
        ),
    };
    let total = supply.map_or(0, |supply| supply.total);
    Shortfall {
        reason,
        remedy,
        total,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_of_a_shortfall_has_its_own_remedy() {
        let remedy = |supply| explain(&io::ErrorKind::StorageFull.into(), 64 << 20, supply).remedy;
        assert!(remedy(None).contains("CONFIG_HUGETLBFS"));
        assert!(remedy(Some(Supply { total: 0, free: 0 })).contains("nr_hugepages=1024"));
        assert!(
            remedy(Some(Supply {
                total: 2 << 30,
                free: PAGE
            }))
            .contains("nr_hugepages=2048")
        );
        assert!(
            remedy(Some(Supply {
                total: 2 << 30,
                free: 1 << 30
            }))
            .contains("hugetlb limit")
        );
    }

    /// A node with `total` hugepages, none of them free.
    fn full_node(total: u64) -> tempfile::TempDir {
        let sysfs = tempfile::tempdir().unwrap();
        for (name, pages) in [
            ("nr", total),
            ("free", 0),
            ("resv", 0),
            ("surplus", 0),
            ("nr_overcommit", 0),
        ] {
            std::fs::write(
                sysfs.path().join(format!("{name}_hugepages")),
                format!("{pages}\n"),
            )
            .unwrap();
        }
        sysfs
    }

    #[test]
    fn auto_falls_back_and_says_why_until_more_are_reserved() {
        let sysfs = full_node(0);
        let hugepages = Hugepages::described_at(sysfs.path().into(), HugepageMode::Auto).unwrap();
        assert!(hugepages.make("test", PAGE, PAGE).unwrap().is_none());
        let status = hugepages.status();
        assert_eq!(
            (status.state, status.fallbacks),
            (HugepageState::Fallback, 1)
        );
        assert_eq!(status.reason.unwrap(), "the node has no hugepages reserved");

        std::fs::write(sysfs.path().join("nr_hugepages"), "512\n").unwrap();
        assert_eq!(hugepages.status().state, HugepageState::Active);
    }

    #[test]
    fn required_does_not_start_without_hugepages_but_outlasts_a_shortage() {
        let (bare, busy) = (full_node(0), full_node(512));
        let start = |sysfs: &Path| Hugepages::described_at(sysfs.into(), HugepageMode::Required);
        assert!(start(bare.path()).is_err_and(|problem| problem.contains("vm.nr_hugepages")));
        let hugepages = start(busy.path()).unwrap();
        assert!(
            hugepages
                .make("test", 2 * PAGE, 2 * PAGE)
                .unwrap_err()
                .contains("needed 4Mi")
        );
        assert_eq!(hugepages.status().state, HugepageState::Exhausted);
    }
}
