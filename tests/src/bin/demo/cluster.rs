//! A whole node with the chart installed, for a person to try.

use anyhow::Result;
use dnsxdp_tests::cluster::{Cluster, Cni, QueryLog, Setup, etcd};
use dnsxdp_tests::tools;

use crate::stop;

pub fn keep() -> Result<()> {
    println!("Starting Kubernetes, CoreDNS and a StatefulSet, in namespaces with no route out.");
    let cluster = Cluster::start_with(Setup {
        cache: true,
        ..Setup::new(Cni::Ptp, QueryLog::On)
    })?;
    println!("Installing the chart with answer=cluster.");
    cluster.install(&["answer=cluster"])?;
    println!("Starting the three members of deploy/examples/etcd.yaml.");
    etcd::start(&cluster)?;
    println!("Replacing etcd-2, while two pods look for it. CoreDNS has its usual `cache 30`.");
    let found = etcd::replace(&cluster, 2)?;
    println!(
        "  web-1, which dnsxdp answers, had the new address after {:.1?}
  web-0, which opts out and asks CoreDNS, had it after {:.1?}",
        found.with_dnsxdp, found.without
    );

    println!("\n{}", cluster.plane.kubectl("get pods --all-namespaces")?);
    println!("In another terminal:\n");
    let (netns, kubeconfig) = (cluster.netns.path(), cluster.plane.admin_kubeconfig());
    for program in ["kubectl", "helm"] {
        println!(
            "  alias {program}='sudo nsenter --net={} {} --kubeconfig {}'",
            netns.display(),
            tools::find(program)?.display(),
            kubeconfig.display()
        );
    }
    println!(
        "
  kubectl exec web-1 -- lookup-glibc web-0.nginx
  kubectl exec web-1 -- lookup-musl api.example.com
  kubectl -n kube-system logs deploy/coredns    # only what the kernel passed
  kubectl -n kube-system exec ds/dnsxdp -- dnsxdp status
  kubectl -n kube-system exec -it ds/dnsxdp -- dnsxdp top
  helm -n kube-system upgrade dnsxdp deploy/chart --reuse-values --set podHook=xdp"
    );
    stop::wait();
    Ok(())
}
