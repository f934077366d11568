//! A whole node with the chart installed, for a person to try.

use anyhow::Result;
use dnsxdp_tests::cluster::{Cluster, Cni, QueryLog};
use dnsxdp_tests::tools;

use crate::stop;

pub fn keep() -> Result<()> {
    println!("Starting Kubernetes, CoreDNS and a StatefulSet, in namespaces with no route out.");
    let cluster = Cluster::start(Cni::Ptp, QueryLog::On)?;
    println!("Installing the chart with answer=cluster.");
    cluster.install(&["answer=cluster"])?;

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
