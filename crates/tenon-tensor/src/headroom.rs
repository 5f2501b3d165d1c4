//! How much more memory this process can take before the system kills it or refuses.

use std::path::Path;

use crate::{Result, ensure, error};

/// Less than this is taken without asking the system what it has.
const UNASKED: usize = 64 << 20;

/// Fails if `bytes` more would not fit. Linux grants more than it has, and then kills the process.
pub fn admit(bytes: usize) -> Result<()> {
    let Some(headroom) = (bytes > UNASKED).then(Headroom::now).flatten() else { return Ok(()) };
    let ([needed, left], owner) = ([bytes, headroom.bytes].map(|bytes| bytes / 1_000_000), headroom.owner);
    ensure!(bytes <= headroom.bytes, Memory,
        "this needs {needed} MB of memory, but {owner} has only {left} MB left";
        "use a smaller batch, input or model");
    Ok(())
}

/// An empty vector with room for `len` items, for a length that comes from a file.
pub fn room_for<T>(len: usize) -> Result<Vec<T>> {
    admit(len.saturating_mul(size_of::<T>()))?;
    let mut items = Vec::new();
    let refusal = |_| error!(Memory, "can't allocate {len} items"; "use a smaller batch, input or model");
    items.try_reserve_exact(len).map_err(refusal).map(|()| items)
}

/// The tightest of the limits on a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headroom {
    /// What is left under it.
    pub bytes: usize,
    /// Whose limit it is, as in "the machine".
    pub owner: &'static str,
}

impl Headroom {
    /// `None` where the system doesn't tell.
    pub fn now() -> Option<Self> {
        Self::under(Path::new("/"))
    }

    /// Fails if a run that needs so many `bytes` would not fit.
    pub fn admit_run(self, bytes: usize) -> Result<()> {
        let ([needed, left], owner) = ([bytes, self.bytes].map(|bytes| bytes / 1_000_000), self.owner);
        ensure!(bytes <= self.bytes, Memory, "the run needs {needed} MB of memory, but {owner} has only {left} MB left";
            "use a smaller batch, or smaller inputs");
        Ok(())
    }

    fn under(root: &Path) -> Option<Self> {
        let read = |path: &str| std::fs::read_to_string(root.join(path)).ok();
        let machine = || field(&read("proc/meminfo")?, "MemAvailable:")?.checked_mul(1024);
        let address_space = || {
            let used = field(&read("proc/self/status")?, "VmSize:")?.checked_mul(1024)?;
            Some(field(&read("proc/self/limits")?, "Max address space")?.saturating_sub(used))
        };
        let groups = read("proc/self/cgroup").unwrap_or_default();
        let limits = [
            ("the machine", machine()),
            ("the process's cgroup", groups.lines().filter_map(|line| in_cgroup(root, line)).min()),
            ("the process's `ulimit -v`", address_space()),
        ];
        let known = limits.into_iter().filter_map(|(owner, bytes)| Some(Self { bytes: bytes?, owner }));
        known.min_by_key(|headroom| headroom.bytes)
    }
}

/// The number after `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The least that is left in the group on this line of `/proc/self/cgroup`, or in any group above it.
fn in_cgroup(root: &Path, line: &str) -> Option<usize> {
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    let (mount, limit, usage, prefix) = match controllers {
        "" => ("sys/fs/cgroup", "memory.max", "memory.current", ""),
        _ if controllers.split(',').any(|name| name == "memory") => {
            ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
        }
        _ => return None,
    };
    // In a container the mount is the group itself, and the folders that the line names don't exist.
    let left = Path::new(group.trim_start_matches('/')).ancestors().filter_map(|group| {
        let read = |file: &str| std::fs::read_to_string(root.join(mount).join(group).join(file)).ok();
        let (limit, usage) = (field(&read(limit)?, "")?, field(&read(usage)?, "")?);
        // The kernel drops cached files before it kills.
        let statistics = read("memory.stat").unwrap_or_default();
        let cached =
            ["active_file ", "inactive_file "].map(|name| field(&statistics, &format!("{prefix}{name}")));
        Some(limit.saturating_sub(usage.saturating_sub(cached.into_iter().flatten().sum())))
    });
    left.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headroom(files: &[(&str, &str)]) -> Option<(usize, &'static str)> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:    100 kB\n")].iter().chain(files)
        {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), text).unwrap();
        }
        Headroom::under(root.path()).map(|headroom| (headroom.bytes, headroom.owner))
    }

    #[test]
    fn the_tightest_limit_counts() {
        assert_eq!(headroom(&[]), Some((102_400, "the machine")));
        let nested = [
            ("proc/self/cgroup", "0::/jobs/mine\n"),
            ("sys/fs/cgroup/jobs/mine/memory.max", "max\n"),
            ("sys/fs/cgroup/jobs/mine/memory.current", "10\n"),
            ("sys/fs/cgroup/jobs/memory.max", "5000\n"),
            ("sys/fs/cgroup/jobs/memory.current", "4000\n"),
            ("sys/fs/cgroup/jobs/memory.stat", "anon 3000\ninactive_file 700\nactive_file 300\n"),
        ];
        assert_eq!(headroom(&nested), Some((2000, "the process's cgroup")));
        let container = [
            ("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "900\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
        ];
        assert_eq!(headroom(&container), Some((700, "the process's cgroup")));
        let capped = [
            ("proc/self/status", "VmSize:\t  2 kB\n"),
            (
                "proc/self/limits",
                "Max address space         3000                 unlimited            bytes\n",
            ),
        ];
        assert_eq!(headroom(&capped), Some((952, "the process's `ulimit -v`")));
    }
}
