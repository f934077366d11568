//! Real CoreDNS, as the server behind the hooks and as the reference for answers.

use std::fs;
use std::ops::{Deref, DerefMut};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{ControlPlane, DNS_V4, DNS_V6, Netns, Process, RecordType, Resolver};

/// A running CoreDNS. It dereferences to its [`Process`].
pub struct CoreDns {
    process: Process,
    _dir: TempDir,
}

impl CoreDns {
    /// A Corefile for `cluster.local` on the node's DNS addresses, without a cache.
    ///
    /// `options` are lines for the kubernetes plugin, and `plugins` further lines for the server.
    pub fn corefile(plane: &ControlPlane, options: &str, plugins: &str) -> String {
        let kubeconfig = plane.admin_kubeconfig();
        format!(
            ".:53 {{
                bind {DNS_V4} {DNS_V6}
                errors
                kubernetes cluster.local in-addr.arpa ip6.arpa {{
                    kubeconfig {} bed
                    {options}
                }}
                {plugins}
            }}\n",
            kubeconfig.display()
        )
    }

    /// Starts CoreDNS, and waits until it serves the `kubernetes` Service of `cluster.local`.
    pub fn start(netns: &Netns, corefile: &str) -> Result<Self> {
        let mut coredns = Self::spawn(netns, corefile)?;
        let resolver = Resolver::new(netns, DNS_V4).tcp();
        coredns.wait_until("CoreDNS has synced", || {
            let reply = resolver.ask("kubernetes.default.svc.cluster.local", RecordType::A)?;
            ensure!(!reply.answers.is_empty(), "{reply}");
            Ok(())
        })?;
        Ok(coredns)
    }

    /// Starts CoreDNS without waiting, for a Corefile with another address or domain.
    pub fn spawn(netns: &Netns, corefile: &str) -> Result<Self> {
        let dir = TempDir::with_prefix("dnsxdp-coredns-")?;
        fs::write(dir.path().join("Corefile"), corefile)?;
        let mut command = netns.command("coredns")?;
        command.current_dir(&dir);
        Ok(Self {
            process: Process::spawn(command)?,
            _dir: dir,
        })
    }
}

impl Deref for CoreDns {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for CoreDns {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
