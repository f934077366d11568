//! Control groups for a node, below this process's own, so that its limits still hold.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::eventually_within;

const ROOT: &str = "/sys/fs/cgroup";

/// One new group in each hierarchy. Dropping it removes them, once their processes have ended.
pub(super) struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    pub fn new(name: &str) -> Result<Self> {
        let mut groups = Self(Vec::new());
        for parent in parents()? {
            let group = parent.join(name);
            fs::create_dir(&group).with_context(|| format!("making {}", group.display()))?;
            groups.0.push(group.clone());
            // A version 1 cpuset starts empty, and then takes no process.
            if parent.join("cpuset.effective_cpus").exists() {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    fs::write(group.join(file), fs::read(parent.join(file))?)?;
                }
            }
        }
        Ok(groups)
    }

    /// The `cgroup.procs` files, to which a process writes its id to join.
    pub fn lists(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(|group| group.join("cgroup.procs"))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for group in &self.0 {
            let limit = Duration::from_secs(20);
            if let Err(error) = eventually_within(limit, "it is empty", || remove(group)) {
                eprintln!("{} is left behind: {error:#}", group.display());
            }
        }
    }
}

fn parents() -> Result<Vec<PathBuf>> {
    let unified_only = Path::new(ROOT).join("cgroup.controllers").exists();
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let parents = memberships.lines().filter_map(|line| {
        let (_, line) = line.split_once(':')?;
        let (controllers, group) = line.split_once(":/")?;
        let group = Path::new(group);
        let path = match controllers {
            // In version 2, a group that holds processes can't hand controllers down.
            "" if unified_only => group.parent().unwrap_or(group).to_owned(),
            "" => Path::new("unified").join(group),
            _ => Path::new(controllers.trim_start_matches("name=")).join(group),
        };
        Some(Path::new(ROOT).join(path)).filter(|path| path.is_dir())
    });
    Ok(parents.collect())
}

fn remove(group: &Path) -> Result<()> {
    for entry in fs::read_dir(group)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove(&entry.path())?;
        }
    }
    Ok(fs::remove_dir(group)?)
}
