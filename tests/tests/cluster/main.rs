//! What is shipped: the tarball, the chart and the image, on a whole node.

mod chart;
mod lifecycle;
mod lookups;
mod monitoring;
mod observe;
mod operating;
mod tarball;

use anyhow::{Context, Result};
use dnsxdp_tests::cluster::{Cluster, Cni, QueryLog};

use crate::lifecycle::Footprint;

/// Runs scenarios in order, and names the one that fails. They share a node, which is slow to start.
macro_rules! scenarios {
    ($cluster:expr => $($scenario:path),+ $(,)?) => {$(
        println!("{}", stringify!($scenario));
        let outcome = $scenario($cluster).context(stringify!($scenario));
        outcome.with_context(|| $cluster.describe())?;
    )+};
}

#[test]
fn the_chart_serves_a_node_with_the_ptp_plugin() -> Result<()> {
    from_install_to_uninstall(Cni::Ptp, "privileged=true", "privileged=false")
}

#[test]
fn the_chart_serves_a_node_with_the_bridge_plugin() -> Result<()> {
    from_install_to_uninstall(Cni::Bridge, "privileged=false", "privileged=true")
}

/// Between them, the two tests try each hook with each plugin, and with each set of privileges.
fn from_install_to_uninstall(cni: Cni, with_tc: &str, with_xdp: &str) -> Result<()> {
    let cluster = &Cluster::start(cni, QueryLog::On)?;
    let mut footprint = Footprint::default();

    cluster.install(&[with_tc])?;
    scenarios!(cluster =>
        lookups::peers_resolve_each_other_in_the_kernel,
        lookups::other_names_and_traffic_work_as_before,
        lookups::a_pod_with_limited_bandwidth_starts_and_is_answered,
        lookups::replies_get_past_a_firewall_toward_the_pod,
        lookups::a_pods_name_goes_and_comes_back_with_it,
        lookups::an_egress_policy_decides_whether_a_pod_is_answered,
        operating::the_commands_work_through_kubectl_exec,
        operating::logs_are_json_and_free_of_errors,
        monitoring::alerts_and_dashboard_use_only_series_that_exist,
    );
    footprint.note(cluster)?;

    lifecycle::losing_no_query(cluster, || {
        scenarios!(cluster => lifecycle::a_killed_agent_comes_back);
        footprint.note(cluster)?;

        let xdp = [with_xdp, "uplinks={auto}", "podHook=xdp"];
        cluster.install(&xdp)?;
        scenarios!(cluster =>
            lookups::peers_resolve_each_other_in_the_kernel,
            lookups::pods_are_hooked_with_generic_xdp,
            lookups::a_client_off_the_node_is_answered_by_native_xdp,
            lookups::other_names_and_traffic_work_as_before,
            operating::the_commands_work_through_kubectl_exec,
        );
        footprint.note(cluster)?;

        let upgraded = [&xdp[..], &["flowSchema.enabled=true"], &["answer=headless"]].concat();
        lifecycle::keeping_the_uplink_attached(cluster, || cluster.install(&upgraded))?;
        scenarios!(cluster =>
            lookups::a_client_off_the_node_is_answered_by_native_xdp,
            operating::the_agent_has_its_own_share_of_the_api_server,
        );
        footprint.note(cluster)?;
        cluster.uninstall()
    })?;
    footprint.ensure_gone(cluster)?;

    lifecycle::apply_the_plain_manifest(cluster)?;
    scenarios!(cluster => lookups::whole_lookups_need_no_coredns);
    footprint.note(cluster)?;
    lifecycle::delete_the_plain_manifest(cluster)?;
    footprint.ensure_gone(cluster)
}
