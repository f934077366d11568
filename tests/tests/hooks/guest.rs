//! A virtual machine with Linux 6.1, in which this very test binary runs the tests that it is told.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use dnsxdp_tests::{CommandExt, Process, Shared, tools};
use tempfile::TempDir;

/// The variable that tells the test binary that it runs in the guest.
const IN_GUEST: &str = "TESTBED_IN_GUEST";
/// The line that the guest prints when it waits for a test's name.
const PROMPT: &str = "next-test?";
const MODULES: [&str; 4] = [
    "drivers/net/veth.ko",
    "net/sched/sch_ingress.ko",
    "net/sched/cls_bpf.ko",
    "net/sched/cls_u32.ko",
];

static GUEST: Shared<Guest> = Shared::new(Guest::boot);

/// On the host, has the guest run the calling test. In the guest, runs `scenario`.
pub fn in_the_guest(scenario: fn() -> Result<()>) -> Result<()> {
    if env::var_os(IN_GUEST).is_some() {
        return scenario();
    }
    // libtest names each test's thread after the test.
    let thread = thread::current();
    let test = thread.name().context("not on a test's thread")?;
    GUEST.exclusively(|guest| {
        writeln!(guest.console.get_mut(), "{test}")?;
        let printed = guest.read_to_prompt()?;
        ensure!(printed.contains("test result: ok. 1 passed"), "{printed}");
        Ok(())
    })
}

struct Guest {
    console: BufReader<UnixStream>,
    _qemu: Process,
    _folder: TempDir,
}

impl Guest {
    fn boot() -> Result<Self> {
        let debian = tools::cache().join("debian");
        let releases = fs::read_dir(debian.join("lib/modules"));
        let release = (releases.into_iter().flatten().flatten())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| name.starts_with("6.1."))
            .max()
            .context("Linux 6.1 is missing; `cargo xtask test` installs it")?;
        let folder = tempfile::tempdir()?;
        let modules = debian.join(format!("lib/modules/{release}/kernel"));
        let initramfs = build_initramfs(folder.path(), &modules)?;

        let mut qemu = tools::command("qemu-system-x86_64")?;
        qemu.args("-accel tcg -m 1024 -nic none -display none -no-reboot".split(' '));
        let socket = folder.path().join("console");
        qemu.args(["-serial", &format!("unix:{},server=on", socket.display())]);
        qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]);
        (qemu.arg("-kernel")).arg(debian.join(format!("boot/vmlinuz-{release}")));
        qemu.arg("-initrd").arg(initramfs);
        let mut qemu = Process::spawn(qemu)?;
        let console = qemu.wait_until("qemu listens", || Ok(UnixStream::connect(&socket)?))?;
        console.set_read_timeout(Some(Duration::from_mins(10)))?;
        let mut guest = Self {
            console: BufReader::new(console),
            _qemu: qemu,
            _folder: folder,
        };
        let printed = guest.read_to_prompt()?;
        ensure!(printed.contains("Linux 6.1."), "{printed}");
        Ok(guest)
    }

    fn read_to_prompt(&mut self) -> Result<String> {
        let mut printed = String::new();
        while !printed.trim_end().ends_with(PROMPT) {
            match self.console.read_line(&mut printed) {
                Ok(0) => bail!("the guest has ended:\n{printed}"),
                Ok(_) => {}
                Err(error) => bail!("reading the guest's console: {error}\n{printed}"),
            }
        }
        Ok(printed)
    }
}

fn build_initramfs(folder: &Path, modules: &Path) -> Result<PathBuf> {
    let root = folder.join("root");
    let mut copied = BTreeSet::new();
    let mut copy = |from: &Path, to: &Path| {
        let to = root.join(to.strip_prefix("/")?);
        fs::create_dir_all(to.parent().context("no parent")?)?;
        if copied.insert(to.clone()) {
            fs::copy(from, to).with_context(|| format!("copying {}", from.display()))?;
        }
        anyhow::Ok(())
    };
    let mut programs = vec![
        ("suite", env::current_exe()?),
        ("dnsxdp", tools::agent()?.to_owned()),
    ];
    for name in ["busybox", "ip", "tc", "ethtool", "setpriv"] {
        programs.push((name, tools::find(name)?));
    }
    for (name, program) in programs {
        copy(&program, &Path::new("/bin").join(name))?;
        // `ldd` fails for a static program, which needs no library.
        let libraries = tools::command("ldd")?.arg(&program).run();
        let libraries = libraries.unwrap_or_default();
        for library in libraries
            .split_whitespace()
            .filter(|it| it.starts_with('/'))
        {
            copy(library.as_ref(), library.as_ref())?;
        }
    }
    for module in MODULES {
        copy(&modules.join(module), &Path::new("/modules").join(module))?;
    }
    let manifest = tools::cases().join("statefulset.yaml");
    copy(&manifest, &manifest)?;

    symlink("busybox", root.join("bin/sh"))?;
    let modules = MODULES.join(" ");
    let init = format!(
        "#!/bin/sh
         export PATH=/bin TESTBED_AGENT=/bin/dnsxdp {IN_GUEST}=1
         busybox mkdir -p /proc /sys /dev /tmp
         busybox mount -t proc proc /proc
         busybox mount -t sysfs sysfs /sys
         busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup
         echo +memory > /sys/fs/cgroup/cgroup.subtree_control
         # The agent must do without the kernel's BTF.
         busybox mount -t tmpfs none /sys/kernel/btf
         busybox mount -t devtmpfs dev /dev
         for module in {modules}; do busybox insmod /modules/$module; done
         busybox uname -sr
         while echo {PROMPT} && read test; do suite --nocapture --color=never --exact $test; done
         busybox poweroff -f\n"
    );
    fs::write(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;

    let (busybox, archive) = (|| tools::command("busybox"), folder.join("initramfs"));
    let files = busybox()?.current_dir(&root).arg("find").run()?;
    let mut cpio = busybox()?;
    cpio.current_dir(&root)
        .args(["cpio", "-o", "-H", "newc", "-F"]);
    cpio.arg(&archive).run_with_input(&files)?;
    Ok(archive)
}
