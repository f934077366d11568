//! Linux 6.1, the oldest kernel supported, under qemu. This very test binary runs inside.

use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{
    Agent, CommandExt, Marker, Process, RecordType, ResponseCode, Signal, eventually_within, tools,
};

use crate::faults::LEAST_PRIVILEGE;
use crate::neighbours::gets_through;
use crate::program::Program;
use crate::scene::{NAME, Scene, answered, descriptors, wait_answered, wait_metric};

const CLSACT: &str = r#"dnsxdp_hooks{kind="clsact"}"#;
const MODULES: [&str; 4] = [
    "drivers/net/veth.ko",
    "net/sched/sch_ingress.ko",
    "net/sched/cls_bpf.ko",
    "net/sched/cls_u32.ko",
];
const GUEST_TESTS: [&str; 6] = [
    "old_kernel::every_hook_answers_at_every_level",
    "old_kernel::clsact_filters_are_restored_silenced_and_swept",
    "old_kernel::clsact_leaves_other_filters_and_their_qdisc_alone",
    "neighbours::a_tc_filter_still_judges_what_is_passed_and_stays_afterwards",
    "neighbours::a_foreign_ingress_qdisc_is_kept_and_reported",
    "pass_log::each_reason_is_logged_at_a_bounded_rate",
];

#[test]
fn the_agent_works_on_linux_6_1() -> Result<()> {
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
    qemu.args("-accel tcg -m 1024 -nic none -display none -serial stdio -no-reboot".split(' '));
    qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]);
    (qemu.arg("-kernel")).arg(debian.join(format!("boot/vmlinuz-{release}")));
    qemu.arg("-initrd").arg(initramfs);
    let mut qemu = Process::spawn(qemu)?;
    let ended = eventually_within(Duration::from_mins(10), "the machine powers off", || {
        ensure!(qemu.ensure_running().is_err());
        Ok(())
    });
    let console = qemu.logs();
    println!("{console}");
    ended?;
    let all_passed = format!("test result: ok. {} passed", GUEST_TESTS.len());
    assert!(console.contains("Linux 6.1.") && console.contains(&all_passed));
    Ok(())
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
        // It fails for a static program, which needs nothing.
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
    let (modules, tests) = (MODULES.join(" "), GUEST_TESTS.join(" "));
    let init = format!(
        "#!/bin/sh
         export PATH=/bin TESTBED_AGENT=/bin/dnsxdp
         busybox mkdir -p /proc /sys /dev /tmp
         busybox mount -t proc proc /proc
         busybox mount -t sysfs sysfs /sys
         # The agent must do without the kernel's BTF.
         busybox mount -t tmpfs none /sys/kernel/btf
         busybox mount -t devtmpfs dev /dev
         for module in {modules}; do busybox insmod /modules/$module; done
         busybox uname -sr
         suite --nocapture --color=never --test-threads=1 --include-ignored --exact {tests}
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

#[test]
#[ignore = "runs in the machine that the_agent_works_on_linux_6_1 boots"]
fn every_hook_answers_at_every_level() -> Result<()> {
    use RecordType::{A, AAAA, PTR, SRV};
    use ResponseCode::{NXDomain, NoError};
    const SERVICE: &str = "store.statefulset.svc.cluster.local";
    // The first level that answers it, the question, and the status and number of answers.
    let questions = [
        (0, NAME, A, NoError, 1),
        (1, NAME, AAAA, NoError, 0),
        (1, SERVICE, A, NoError, 3),
        (1, SERVICE, SRV, NoError, 6),
        (1, "1.1.244.10.in-addr.arpa", PTR, NoError, 1),
        (2, "example.com.svc.cluster.local", A, NXDomain, 0),
    ];
    let scene = Scene::new()?;
    let clients = [
        scene.add_client()?,
        scene.add_client()?,
        scene.add_client()?,
    ];
    // Starts are slow here. With XDP taken on one veth, a single agent uses all three hooks.
    let pin = Program::xdp(Program::XDP_PASS)?.pin(&scene, "theirs")?;
    (scene.netns).ip(&format!("link set veth2 xdpgeneric pinned {pin}"))?;
    for (level, name) in ["pod-a", "headless", "cluster"].into_iter().enumerate() {
        let flags = format!("--answer={name} --interface=veth0 --pod-interfaces=* --pod-hook=xdp");
        let mut agent = scene.wrapped_agent(&LEAST_PRIVILEGE, &flags)?.start()?;
        for kind in ["xdp-native", "xdp-generic", "clsact"] {
            assert_eq!(
                agent.metric(&format!(r#"dnsxdp_hooks{{kind="{kind}"}}"#))?,
                1
            );
        }
        for client in &clients {
            // With offload off, the client's kernel checks the replies' sums.
            let ways = [
                (true, client.dns()),
                (false, client.dns()),
                (false, client.dns6()),
            ];
            for (offload, resolver) in ways {
                client.set_offload(offload)?;
                for (from, question, kind, status, count) in questions {
                    let reply = resolver.clone().edns(1232).ask(question, kind)?;
                    let context = format!("{name} on {}: {reply}", client.interface);
                    assert_eq!(Marker::sent(&reply), level < from, "{context}");
                    let found = (reply.metadata.response_code, reply.answers.len());
                    assert!(level < from || found == (status, count), "{context}");
                }
            }
        }
        scene.stop_cleanly(&mut agent)?;
    }
    assert!(!scene.netns.run("tc qdisc show")?.contains("clsact"));
    Ok(())
}

#[test]
#[ignore = "runs in the machine that the_agent_works_on_linux_6_1 boots"]
fn clsact_filters_are_restored_silenced_and_swept() -> Result<()> {
    let scene = Scene::new()?;
    let (uplink, pod) = (scene.add_client()?, scene.add_client()?);
    let filters = || {
        let shown = scene.netns.run("tc filter show dev veth1 ingress")?;
        anyhow::Ok(shown.lines().filter(|it| it.contains("dnsxdp_tc")).count())
    };
    let flags = "--interface=veth0 --keep-attached --pod-interfaces=veth1 --max-stale=3s";
    let start = || scene.wrapped_agent(&LEAST_PRIVILEGE, flags)?.start();
    let mut agent = start()?;
    let mut programs = descriptors(&agent, "prog_id")?;
    for removal in [
        "qdisc delete dev veth1 clsact",
        "filter delete dev veth1 ingress",
    ] {
        scene.netns.run(&format!("tc {removal}"))?;
        wait_answered(&pod, true)?;
    }

    agent.stop(Signal::SIGKILL)?;
    assert_eq!(filters()?, 1);
    wait_answered(&pod, false)?;
    wait_answered(&uplink, false)?;

    agent = start()?;
    programs.extend(descriptors(&agent, "prog_id")?);
    assert_eq!(filters()?, 1);
    wait_answered(&pod, true)?;
    wait_answered(&uplink, true)?;

    agent.stop(Signal::SIGKILL)?;
    Agent::command(&scene)?.arg("detach").run()?;
    scene.wait_freed(&programs)?;
    assert!(!scene.netns.run("tc qdisc show")?.contains("clsact"));
    Ok(())
}

#[test]
#[ignore = "runs in the machine that the_agent_works_on_linux_6_1 boots"]
fn clsact_leaves_other_filters_and_their_qdisc_alone() -> Result<()> {
    let scene = Scene::new()?;
    let (early, late, gone) = (
        scene.add_client()?,
        scene.add_client()?,
        scene.add_client()?,
    );
    let add_filter = |place: &str| {
        let matching_nothing = "prio 1 protocol ip u32 match ip dst 192.0.2.1/32";
        (scene.netns).run(&format!("tc filter add dev {place} {matching_nothing}"))
    };
    scene.netns.run("tc qdisc add dev veth0 clsact")?;
    add_filter("veth0 ingress")?;
    let mut agent = scene.agent("")?.start()?;
    agent.wait_for_log("another program's tc filter runs first")?;
    assert!(answered(&early)? && answered(&late)? && gets_through(&scene, &early));
    drop(gone);
    wait_metric(&agent, CLSACT, 2)?;

    // This one lands on the agent's own qdisc.
    add_filter("veth1 egress")?;
    scene.stop_cleanly(&mut agent)?;
    for place in ["veth0 ingress", "veth1 egress"] {
        let filters = scene.netns.run(&format!("tc filter show dev {place}"))?;
        assert!(filters.contains("u32"), "{place}: {filters}");
    }
    Ok(())
}
