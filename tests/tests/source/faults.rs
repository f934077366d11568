//! The API server fails in each way, while a client of each agent checks every reply.
//!
//! Each agent has its own account and its own address for the server, so a fault can strike one
//! while the cluster, CoreDNS and the others go on.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::objects::{Endpoint, Service};
use dnsxdp_tests::{
    Agent, Api, Client, CommandExt, ControlPlane, CoreDns, Netns, Node, RecordType, Shared, Signal,
    dns, eventually, eventually_within, scenarios, soak,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{address, agent_for, pod_name, swap_in};
use crate::witness::{History, KERNEL_TTL, Witness};

const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";
const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

/// The only rights that the agents get.
const ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: dnsxdp}
rules:
- {verbs: [list, watch], apiGroups: [''], resources: [services, pods, namespaces]}
- {verbs: [list, watch], apiGroups: [discovery.k8s.io], resources: [endpointslices]}
- {verbs: [list, watch], apiGroups: [networking.k8s.io], resources: [networkpolicies]}
";

fn max_stale() -> Duration {
    Duration::from_secs(if soak() { 30 } else { 5 })
}

/// The cluster's contents, and how they change.
struct World {
    api: Api,
    netns: Netns,
    history: History,
    addresses: AtomicU32,
}

impl World {
    /// Makes the Service, or moves its pod, and returns the pod's name and its new address.
    fn put(&self, service: &str) -> Result<(String, u32)> {
        let service = Service::headless("default", service);
        let (name, number) = (
            pod_name(&service),
            self.addresses.fetch_add(1, Ordering::Relaxed),
        );
        self.history
            .change(&name, Some(address(number).into()), || {
                self.api.put(&service)?;
                self.api
                    .put(&service.slice("0", [Endpoint::named("pod", address(number))]))
            })?;
        Ok((name, number))
    }

    fn remove(&self, service: &str) -> Result<String> {
        let service = Service::headless("default", service);
        let name = pod_name(&service);
        self.history
            .change(&name, None, || self.api.remove(&service.slice("0", [])))?;
        Ok(name)
    }

    fn bind(&self, account: &str) -> Result<()> {
        let binding = json!({
            "metadata": {"name": account},
            "roleRef": {"kind": "ClusterRole", "name": "dnsxdp"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
        });
        self.api.create(BINDINGS, &binding).map(drop)
    }

    /// Makes the account, and returns a token of it.
    fn sign_up(&self, account: &str) -> Result<String> {
        self.api
            .create(ACCOUNTS, &json!({"metadata": {"name": account}}))?;
        let issued = self
            .api
            .create(&format!("{ACCOUNTS}/{account}/token"), &json!({"spec": {}}))?;
        Ok(issued["status"]["token"]
            .as_str()
            .context("no token")?
            .to_owned())
    }

    /// Drops what goes to or from an address, without a reset or an ICMP error.
    fn cut(&self, server: &str) -> Result<()> {
        let rules = format!(
            "table ip cut {{ chain input {{ type filter hook input priority 0
                ip daddr {server} drop; ip saddr {server} drop; }}; }}\n"
        );
        self.netns
            .command("nft")?
            .args(["-f", "-"])
            .run_with_input(&rules)
            .map(drop)
    }

    fn mend(&self) -> Result<()> {
        self.netns.run("nft delete table ip cut").map(drop)
    }
}

/// An agent, its account and the witness on its client.
struct Subject {
    name: &'static str,
    server: String,
    token: PathBuf,
    witness: Witness,
    agent: Agent,
    client: Client,
    _folder: TempDir,
}

impl Subject {
    fn start(name: &'static str, flags: &[&str], cluster: &Cluster) -> Result<Self> {
        let Cluster {
            node, plane, world, ..
        } = cluster;
        let (folder, client) = (TempDir::new()?, node.add_client()?);
        let server = format!("127.0.1.{}", client.v4.octets()[2] + 1);
        let (token, path) = (
            folder.path().join("token"),
            folder.path().join("kubeconfig"),
        );
        fs::write(&token, world.sign_up(name)?)?;
        world.bind(name)?;
        let mut config: Value = serde_json::from_slice(&fs::read(plane.admin_kubeconfig())?)?;
        config["clusters"][0]["cluster"]["server"] = format!("https://{server}:6443").into();
        config["users"][0]["user"] = json!({"tokenFile": token});
        fs::write(&path, config.to_string())?;

        let agent = agent_for(node, &client)?
            .kubeconfig(path)
            .args([
                format!("--ttl={KERNEL_TTL}"),
                format!("--max-stale={:?}", max_stale()),
            ])
            // The audit would stand a stale agent down, and hide a lease that fails to.
            .args(["--cluster-domain=cluster.local", "--audit-interval=1h"])
            .args(flags)
            .start()?;
        let steady = pod_name(&Service::headless("default", "steady"));
        Ok(Self {
            witness: Witness::start(client.dns(), &world.history, &steady),
            name,
            server,
            token,
            agent,
            client,
            _folder: folder,
        })
    }

    /// The address that the kernel gives a name, if it answers.
    fn answer(&self, name: &str) -> Result<Vec<std::net::IpAddr>> {
        let mut reply = self.client.dns().ask(name, RecordType::A)?;
        reply.answers.retain(|record| record.ttl == KERNEL_TTL);
        Ok(dns::addresses(&reply))
    }

    fn learns(&self, (name, number): &(String, u32)) -> Result<()> {
        eventually(&format!("{} answers {name}", self.name), || {
            ensure!(
                self.answer(name)? == [address(*number)],
                "{}",
                self.agent.logs()
            );
            Ok(())
        })
    }

    /// Waits until queries pass, and returns when the last was answered.
    fn lapses(&self) -> Result<Instant> {
        let what = format!("the lease of {} has run out", self.name);
        eventually_within(max_stale() * 2 + Duration::from_mins(1), &what, || {
            let seen = self.witness.seen();
            ensure!(seen.passed > seen.answered, "{}", self.agent.logs());
            seen.answered.context("it never answered")
        })
    }

    /// Lets the lease run out, which must happen in time if the fault is total from `since`.
    fn lapses_in_time(&self, fault: &str, since: Instant) -> Result<()> {
        let served = self.lapses()?.saturating_duration_since(since);
        println!("{fault}: {} answered for {served:.1?} more", self.name);
        ensure!(
            served <= max_stale(),
            "{fault}: answers went on for {served:?}"
        );
        Ok(())
    }

    /// Changes the cluster behind the agent's back, calls `mend`, and sees it catch up.
    fn catches_up(&self, world: &World, mend: impl FnOnce() -> Result<()>) -> Result<()> {
        let gone = world.remove(&format!("{}-gone", self.name))?;
        let moved = world.put(&format!("{}-moved", self.name))?;
        mend()?;
        let mended = Instant::now();
        self.learns(&moved)?;
        println!(
            "{} answered again after {:.1?}",
            self.name,
            mended.elapsed()
        );
        ensure!(self.answer(&gone)?.is_empty(), "{gone} wasn't swept");
        Ok(())
    }

    /// Fails if the witness lost a query, or saw an answer staler than the lease allows.
    fn finish(mut self) -> Result<()> {
        let (name, seen) = (self.name, self.witness.finish()?);
        println!(
            "{name}: {} queries, at most {:.1?} stale",
            seen.queries, seen.staleness
        );
        ensure!(seen.staleness <= max_stale(), "{name}: {seen:?}");
        Ok(())
    }

    /// Makes the Services that [`catches_up`](Self::catches_up) changes.
    fn prepare(&self, world: &World) -> Result<()> {
        self.learns(&world.put(&format!("{}-gone", self.name))?)?;
        self.learns(&world.put(&format!("{}-moved", self.name))?)
    }
}

struct Cluster {
    world: World,
    /// The name that never changes, and its address.
    steady: (String, u32),
    _coredns: CoreDns,
    plane: ControlPlane,
    node: Node,
}

static CLUSTER: Shared<Cluster> = Shared::new(|| {
    let node = Node::new()?;
    let plane = ControlPlane::start(&node.netns)?;
    plane.apply(ROLE)?;
    let world = World {
        api: plane.api.clone(),
        netns: node.netns.clone(),
        history: History::default(),
        addresses: AtomicU32::new(1),
    };
    Ok(Cluster {
        steady: world.put("steady")?,
        _coredns: CoreDns::start(&node.netns, &CoreDns::corefile(&plane, "", ""))?,
        world,
        plane,
        node,
    })
});

/// An agent with several namespaces has another way to find the objects that a new list lacks.
const NAMESPACES: &[&str] = &["--namespace=default,kube-public"];

scenarios! { { soak: one_agent("cut", &[]) } an_agent_is_cut_off_silently }
scenarios! { { soak: one_agent("forbidden", NAMESPACES) } an_agent_loses_its_role }
scenarios! { { soak: one_agent("throttled", &[]) } an_agent_is_told_to_slow_down }
scenarios! { { soak: one_agent("rotated", &[]) } an_agent_has_its_token_rotated }
scenarios! { { soak: one_agent("healthy", &[]) } an_agent_is_idle_and_keeps_its_lease }
scenarios! { { soak: two_agents(["frozen", "frozen-some"]) } the_server_freezes }
scenarios! { { soak: two_agents(["killed", "killed-some"]) } the_server_is_killed_and_forgets_its_history }

/// For a fault that strikes one agent.
fn one_agent(
    name: &'static str,
    flags: &[&str],
    scenario: fn(&Subject, &World) -> Result<()>,
) -> Result<()> {
    CLUSTER.concurrently(|cluster| {
        let subject = Subject::start(name, flags, cluster)?;
        subject.learns(&cluster.steady)?;
        scenario(&subject, &cluster.world)?;
        subject.finish()
    })
}

/// For a fault of the whole server. The second agent watches only some namespaces.
fn two_agents(
    [all, some]: [&'static str; 2],
    scenario: fn(&mut Cluster, &[Subject]) -> Result<()>,
) -> Result<()> {
    CLUSTER.exclusively(|cluster| {
        let subjects = [
            Subject::start(all, &[], cluster)?,
            Subject::start(some, NAMESPACES, cluster)?,
        ];
        for subject in &subjects {
            eventually("the witness has an answer", || {
                subject.witness.seen().answered.context("it has none")
            })?;
        }
        scenario(cluster, &subjects)?;
        subjects.into_iter().try_for_each(Subject::finish)
    })
}

/// Three of the agent's watches see no event in all this time.
fn an_agent_is_idle_and_keeps_its_lease(subject: &Subject, _: &World) -> Result<()> {
    thread::sleep(max_stale() * if soak() { 6 } else { 3 });
    ensure!(
        subject.witness.seen().passed.is_none(),
        "{}",
        subject.agent.logs()
    );
    ensure!(
        subject.agent.metric("dnsxdp_watch_errors_total")? == 0,
        "{}",
        subject.agent.logs()
    );
    Ok(())
}

fn the_server_freezes(cluster: &mut Cluster, subjects: &[Subject]) -> Result<()> {
    cluster.plane.apiserver.signal(Signal::SIGSTOP)?;
    let frozen = Instant::now();
    subjects
        .iter()
        .try_for_each(|one| one.lapses_in_time("frozen", frozen))?;
    cluster.plane.apiserver.signal(Signal::SIGCONT)?;
    let thawed = Instant::now();
    subjects
        .iter()
        .try_for_each(|one| one.learns(&cluster.steady))?;
    println!("all answered again after {:.1?}", thawed.elapsed());
    Ok(())
}

fn an_agent_is_cut_off_silently(subject: &Subject, world: &World) -> Result<()> {
    subject.prepare(world)?;
    world.cut(&subject.server)?;
    let since = Instant::now();
    // The witness sees how long the old address is served.
    world.put("cut-moved")?;
    subject.lapses_in_time("cut off", since)?;
    subject.agent.wait_for_log("didn't answer in time")?;
    subject.catches_up(world, || world.mend())
}

fn an_agent_loses_its_role(subject: &Subject, world: &World) -> Result<()> {
    subject.prepare(world)?;
    world.api.delete(&format!("{BINDINGS}/{}", subject.name))?;
    subject.agent.wait_for_log("RBAC forbids reading")?;
    subject.lapses_in_time("403", Instant::now())?;
    subject
        .agent
        .wait_for_log("allows list and watch on endpointslices")?;
    subject.catches_up(world, || world.bind(subject.name))
}

fn an_agent_is_told_to_slow_down(subject: &Subject, world: &World) -> Result<()> {
    subject.prepare(world)?;
    let no_seats = json!({"metadata": {"name": "no-seats"}, "spec": {"type": "Limited", "limited": {
        "nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"},
    }}});
    let schema = json!({"metadata": {"name": "no-seats"}, "spec": {
        "priorityLevelConfiguration": {"name": "no-seats"},
        "matchingPrecedence": 2,
        "rules": [{
            "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": "default", "name": subject.name}}],
            "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true}],
        }],
    }});
    world.api.create(
        &format!("{FLOW_CONTROL}/prioritylevelconfigurations"),
        &no_seats,
    )?;
    world
        .api
        .create(&format!("{FLOW_CONTROL}/flowschemas"), &schema)?;
    let schema = format!("{FLOW_CONTROL}/flowschemas/no-seats");
    eventually("the FlowSchema is in force", || {
        ensure!(world.api.get(&schema)?["status"]["conditions"].is_array());
        Ok(())
    })?;

    // Even so, one request at a time gets through. kubectl takes that seat, with an endless body.
    // Each kubectl ends when its input is closed.
    let review = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let mut kubectl = world.netns.command("kubectl")?;
    kubectl.env("KUBECONFIG", subject.token.with_file_name("kubeconfig"));
    kubectl.args(["create", "--filename=-", "--raw", review]);
    kubectl.stdin(Stdio::piped()).stderr(Stdio::null());
    let (mut hogs, mut next_try) = (Vec::new(), Instant::now());
    eventually("the lease has run out", || {
        // One kubectl may lose the seat to a watch and can't tell, so start another now and then.
        if Instant::now() >= next_try {
            hogs.push(kubectl.spawn()?);
            next_try = Instant::now() + Duration::from_secs(4);
        }
        let seen = subject.witness.seen();
        ensure!(seen.passed > seen.answered, "{}", subject.agent.logs());
        Ok(())
    })?;
    subject.agent.wait_for_log("asks us to slow down (429)")?;
    subject.catches_up(world, || {
        world.api.delete(&schema)?;
        for mut hog in hogs {
            hog.kill()?;
            hog.wait()?;
        }
        Ok(())
    })
}

/// The old token is revoked before the new one is written, which is the worst order.
fn an_agent_has_its_token_rotated(subject: &Subject, world: &World) -> Result<()> {
    subject.prepare(world)?;
    world.api.delete(&format!("{ACCOUNTS}/{}", subject.name))?;
    let token = world.sign_up(subject.name)?;
    subject
        .agent
        .wait_for_log("rejects our credentials (401)")?;
    subject.lapses_in_time("401", Instant::now())?;
    subject.catches_up(world, || swap_in(&subject.token, token))
}

/// A new server keeps no history from before its start, so an agent that missed a change gets 410.
fn the_server_is_killed_and_forgets_its_history(
    cluster: &mut Cluster,
    subjects: &[Subject],
) -> Result<()> {
    let Cluster { plane, world, .. } = cluster;
    let doomed = world.put("doomed")?;
    subjects.iter().try_for_each(|one| one.learns(&doomed))?;
    world.cut("127.0.1.0/24")?;
    let since = Instant::now();
    let gone = world.remove("doomed")?;
    let new = world.put("new")?;
    plane.apiserver.stop(Signal::SIGKILL)?;
    world.mend()?;
    let requests = |one: &Subject| one.agent.metric("dnsxdp_api_requests_total");
    let before = requests(&subjects[0])?;
    subjects
        .iter()
        .try_for_each(|one| one.lapses_in_time("killed", since))?;
    plane.restart_apiserver()?;
    world.api = plane.api.clone();
    let (restarted, retries) = (Instant::now(), requests(&subjects[0])? - before);
    // Each of 5 watches waits at least 1.5 s between tries, once it has made 4.
    let most = 5 * (6 + since.elapsed().as_secs());
    ensure!(
        retries <= most,
        "{retries} requests in {:?}",
        since.elapsed()
    );

    for subject in subjects {
        subject.learns(&new)?;
        ensure!(
            subject.answer(&gone)?.is_empty(),
            "{} kept {gone}",
            subject.name
        );
        subject.agent.wait_for_log("listing again")?;
    }
    println!("all answered again after {:.1?}", restarted.elapsed());
    Ok(())
}
