//! What the process's cgroups and affinity mask let it use.

use std::fs;
use std::path::Path;

/// How many CPUs the process can keep busy: the smaller of its affinity mask and its cgroup's
/// quota (v1 or v2, ancestors included). A fractional quota rounds down, because a thread more
/// would have the whole group throttled. At least 1.
pub fn usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How much more memory the process may use before its cgroup's limit, if it has one.
pub(crate) fn spare_memory() -> Option<usize> {
    spare_memory_in(
        Path::new("/sys/fs/cgroup"),
        &fs::read_to_string("/proc/self/cgroup").ok()?,
    )
}

fn spare_memory_in(mount: &Path, memberships: &str) -> Option<usize> {
    let read = |file: &Path| fs::read_to_string(file).ok()?.trim().parse::<usize>().ok();
    let spare = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, limit, usage) = match controllers {
            "" => (mount.to_owned(), "memory.max", "memory.current"),
            "memory" => (
                mount.join("memory"),
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
            ),
            _ => return None,
        };
        let groups = Path::new(group).ancestors().map(|group| root.join(group));
        groups
            .filter_map(|group| {
                Some(read(&group.join(limit))?.saturating_sub(read(&group.join(usage))?))
            })
            .min()
    });
    spare.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spare(memberships: &str, files: &[(&str, &str)]) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = mount.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        spare_memory_in(mount.path(), memberships)
    }

    #[test]
    fn the_tightest_ancestor_sets_the_spare_memory() {
        let files = [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "400\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.current", "100\n"),
        ];
        assert_eq!(spare("0::/pod/app\n", &files), Some(600));
        assert_eq!(spare("0::/other\n", &files), None);
    }

    #[test]
    fn a_v1_container_finds_its_limit_at_the_root_of_its_mount() {
        let files = [
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "1\n"),
        ];
        assert_eq!(spare("4:memory:/docker/abc\n1:cpu:/\n", &files), Some(999));
    }

    #[test]
    fn the_affinity_mask_bounds_the_usable_cpus() {
        let pinned = std::thread::spawn(|| {
            let mut one = rustix::thread::CpuSet::new();
            one.set(rustix::thread::sched_getcpu());
            rustix::thread::sched_setaffinity(None, &one).unwrap();
            usable_cpus()
        });
        assert_eq!(pinned.join().unwrap(), 1);
    }
}
