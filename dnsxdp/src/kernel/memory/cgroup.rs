//! The memory limit and usage of a control group, of version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

/// The names that differ between the versions.
struct Version {
    limits: &'static [&'static str],
    usage: &'static str,
    /// In `memory.stat`: the page cache, and the part of it that processes have mapped.
    page_cache: [&'static str; 2],
    mapped: &'static str,
}

const V1: Version = Version {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    page_cache: ["total_active_file", "total_inactive_file"],
    mapped: "total_mapped_file",
};
const V2: Version = Version {
    // Above `memory.high`, the kernel stalls the group's processes.
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    page_cache: ["active_file", "inactive_file"],
    mapped: "file_mapped",
};

/// Version 1 spells "no limit" as a number near 2^63.
const UNLIMITED: usize = 1 << 62;

pub struct Cgroup {
    version: &'static Version,
    /// The group's own folder, and then those of the ancestors that are visible.
    folders: Vec<PathBuf>,
}

impl Cgroup {
    /// `None` if no memory controller is mounted in the usual place.
    pub fn of_this_process() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        Self::find(Path::new("/sys/fs/cgroup"), &memberships)
    }

    fn find(root: &Path, memberships: &str) -> Option<Self> {
        let group_with = |controller| {
            memberships.lines().find_map(|line| {
                let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
                (controllers.split(',').any(|it| it == controller)).then_some(Path::new(group))
            })
        };
        let (version, mount, group) = match group_with("memory") {
            Some(group) => (&V1, root.join("memory"), group),
            None => (&V2, root.to_owned(), group_with("")?),
        };
        // A container may have its own group mounted as the root. Then no other folder exists.
        let folders = group.ancestors().map(|group| mount.join(group));
        let folders: Vec<_> = (folders.filter(|it| it.join(version.usage).exists())).collect();
        (!folders.is_empty()).then_some(Self { version, folders })
    }

    /// The lowest limit of the group and its ancestors, in bytes.
    pub fn limit(&self) -> Option<usize> {
        let names = self.version.limits;
        let files = (self.folders.iter()).flat_map(|it| names.iter().map(|name| it.join(name)));
        let limits = files.filter_map(|file| number(&file));
        limits.min().filter(|limit| *limit < UNLIMITED)
    }

    /// The bytes that the kernel can't reclaim, or only by evicting the code that runs.
    pub fn used(&self) -> Option<usize> {
        let usage = number(&self.folders[0].join(self.version.usage))?;
        let stat = fs::read_to_string(self.folders[0].join("memory.stat")).ok()?;
        let field = |name: &str| {
            let mut values = stat.lines().filter_map(|line| line.split_once(' '));
            let value = values.find(|(found, _)| *found == name);
            value.and_then(|(_, value)| value.parse().ok()).unwrap_or(0)
        };
        let page_cache: usize = self.version.page_cache.map(field).iter().sum();
        Some(usage.saturating_sub(page_cache.saturating_sub(field(self.version.mapped))))
    }
}

fn number(file: &Path) -> Option<usize> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit and the usage that a process with these memberships finds among these files.
    fn read(memberships: &str, files: &[(&str, &str)]) -> Option<(Option<usize>, usize)> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let cgroup = Cgroup::find(root.path(), memberships)?;
        Some((cgroup.limit(), cgroup.used()?))
    }

    #[test]
    fn the_lowest_limit_of_any_ancestor_counts_and_unmapped_page_cache_does_not() {
        let stat = "anon 1\nfile_mapped 20\ninactive_file 100\nactive_file 50";
        let files = [
            ("pod/memory.current", "9000"),
            ("pod/memory.max", "4000"),
            ("pod/agent/memory.current", "1000"),
            ("pod/agent/memory.max", "max"),
            ("pod/agent/memory.high", "5000"),
            ("pod/agent/memory.stat", stat),
        ];
        assert_eq!(read("0::/pod/agent\n", &files), Some((Some(4000), 870)));
    }

    #[test]
    fn a_container_finds_its_group_at_the_root_of_the_mount() {
        let files = |limit| {
            [
                ("memory/memory.usage_in_bytes", "1000"),
                ("memory/memory.limit_in_bytes", limit),
                ("memory/memory.stat", "total_inactive_file 100"),
            ]
        };
        let hybrid = "4:cpu,memory:/kubepods/pod/cri:agent\n0::/\n";
        assert_eq!(read(hybrid, &files("4000")), Some((Some(4000), 900)));
        let unlimited = files("9223372036854771712");
        assert_eq!(read(hybrid, &unlimited), Some((None, 900)));
        assert_eq!(read(hybrid, &[]), None);
    }
}
