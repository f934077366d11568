//! What happens to a busy cluster.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use dnsxdp_tests::objects::{Endpoint, Kind, Object, Service, Slice};
use dnsxdp_tests::{Api, eventually};
use fastrand::Rng;
use serde_json::json;

use super::history::{History, Question};

const PODS: u8 = 48;
const SLICES: usize = 3;
/// Addresses are scarce, so that one pod's old address soon is another's.
const ADDRESSES: u8 = 56;
pub const CROWD: u8 = 40;

/// Changes the cluster and its history together.
pub struct Churn {
    pub api: Api,
    pub history: Arc<Mutex<History>>,
    pub rng: Rng,
}

fn service(name: &str) -> Service {
    Service::headless(
        if name == "tenant" {
            "tenant"
        } else {
            "default"
        },
        name,
    )
}

fn pod_address(number: u8) -> IpAddr {
    [10, 244, 0, number].into()
}

fn crowd() -> impl Iterator<Item = Service> {
    (1..=CROWD).map(|n| Service {
        kind: Kind::ClusterIp(vec![[10, 96, 1, n].into()]),
        ..service(&format!("crowd-{n}"))
    })
}

/// Every name that the scenarios ever make.
pub fn questions() -> Vec<Question> {
    let ask =
        |name, host: Option<&str>| Question::Addresses(service(name), host.map(str::to_owned));
    let mut questions = Vec::new();
    questions.extend((0..PODS).map(|n| ask("job", Some(&format!("job-{n}")))));
    questions.extend((1..=ADDRESSES).map(|n| Question::Ptr(pod_address(n))));
    questions.extend(crowd().map(|service| Question::Addresses(service, None)));
    for name in ["job", "steady", "pool", "db", "tenant"].repeat(8) {
        questions.extend([ask(name, None), ask(name, Some("x"))]);
    }
    questions
}

impl Churn {
    pub fn populate(&mut self) -> Result<()> {
        for name in ["job", "steady", "pool", "db"] {
            self.put_service(&service(name))?;
        }
        for (name, net) in [("steady", 1), ("pool", 2), ("db", 3)] {
            self.put_slice(&service(name).slice("0", [Endpoint::named("x", [10, 244, net, 1])]))?;
        }
        for number in 0..SLICES {
            self.put_slice(&service("job").slice(&number.to_string(), []))?;
        }
        self.pods_return_with_the_addresses_of_others()
    }

    pub fn a_third_of_the_pods_are_preempted(&mut self) -> Result<()> {
        let mut pods: Vec<_> = (0..PODS).map(|n| Some(format!("job-{n}"))).collect();
        self.rng.shuffle(&mut pods);
        pods.truncate(pods.len() / 3);
        let mut slices = self.job_slices();
        for slice in &mut slices {
            for endpoint in &mut slice.endpoints {
                endpoint.ready = Some(!pods.contains(&endpoint.hostname));
            }
            self.put_slice(slice)?;
        }
        for slice in &mut slices {
            slice
                .endpoints
                .retain(|endpoint| endpoint.ready == Some(true));
            self.put_slice(slice)?;
        }
        Ok(())
    }

    pub fn pods_return_with_the_addresses_of_others(&mut self) -> Result<()> {
        let mut slices = self.job_slices();
        let running: Vec<_> = slices
            .iter()
            .flat_map(|slice| slice.endpoints.clone())
            .collect();
        let mut free: Vec<_> = (1..=ADDRESSES).map(pod_address).collect();
        free.retain(|address| running.iter().all(|pod| pod.addresses[0] != *address));
        self.rng.shuffle(&mut free);
        for name in (0..PODS).map(|n| format!("job-{n}")) {
            if running
                .iter()
                .all(|pod| pod.hostname.as_ref() != Some(&name))
            {
                let slice = &mut slices[self.rng.usize(..SLICES)];
                slice
                    .endpoints
                    .push(Endpoint::named(&name, free.pop().unwrap()));
                self.put_slice(slice)?;
            }
        }
        Ok(())
    }

    /// Each endpoint is in both slices for a moment, so its name exists throughout.
    pub fn endpoints_move_between_slices(&mut self) -> Result<()> {
        for _ in 0..10 {
            let mut slices = self.job_slices();
            self.rng.shuffle(&mut slices);
            let half = slices[0].endpoints.len() / 2;
            let moved = slices[0].endpoints.split_off(half);
            slices[1].endpoints.extend(moved);
            self.put_slice(&slices[1])?;
            self.put_slice(&slices[0])?;
        }
        Ok(())
    }

    /// The sizes lie on both sides of each step in how the kernel stores a name.
    pub fn a_record_grows_and_shrinks(&mut self) -> Result<()> {
        for size in [2, 4, 5, 60, 1, 30, 5, 4, 1].repeat(3) {
            let first = self.rng.u8(1..100);
            let pods = (first..first + size).map(|n| Endpoint::named("x", [10, 244, 2, n]));
            self.put_slice(&service("pool").slice("0", pods))?;
        }
        Ok(())
    }

    /// Changes the Service `db` from headless to a cluster IP, or back.
    pub fn a_service_is_recreated_as_the_other_kind(&mut self) -> Result<()> {
        let mut db = Service::clone(&self.history.lock().unwrap().services.now()["db"]);
        self.remove_service(&db)?;
        db.kind = match db.kind {
            Kind::Headless => Kind::ClusterIp(vec![[10, 96, 2, self.rng.u8(1..)].into()]),
            _ => Kind::Headless,
        };
        self.put_service(&db)
    }

    pub fn a_namespace_comes(&mut self) -> Result<()> {
        self.api.create(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": "tenant"}}),
        )?;
        self.put_service(&service("tenant"))?;
        // This endpoint shares an address with a pod of the job.
        self.put_slice(&service("tenant").slice("0", [Endpoint::named("x", pod_address(1))]))
    }

    /// The real namespace controller deletes what is in it.
    pub fn the_namespace_goes(&mut self) -> Result<()> {
        self.record(|history| {
            history.services.begin("tenant", None);
            history.slices.begin("tenant-0", None);
        });
        self.api.delete("/api/v1/namespaces/tenant")?;
        eventually("the namespace is gone", || {
            let namespaces = self
                .api
                .get("/api/v1/namespaces?fieldSelector=metadata.name=tenant")?;
            ensure!(namespaces["items"] == json!([]), "{namespaces}");
            Ok(())
        })?;
        self.commit();
        Ok(())
    }

    pub fn many_services_come(&mut self) -> Result<()> {
        crowd().try_for_each(|service| self.put_service(&service))
    }

    pub fn those_services_go(&mut self) -> Result<()> {
        crowd().try_for_each(|service| self.remove_service(&service))
    }

    fn job_slices(&self) -> Vec<Slice> {
        let history = self.history.lock().unwrap();
        let slices = history
            .slices
            .now()
            .values()
            .filter(|slice| slice.service == "job");
        slices.map(|slice| Slice::clone(slice)).collect()
    }

    fn put_slice(&self, slice: &Slice) -> Result<()> {
        self.record(|history| history.slices.begin(slice.name(), Some(slice.clone())));
        self.api.put(slice).map(|()| self.commit())
    }

    fn put_service(&self, service: &Service) -> Result<()> {
        self.record(|history| {
            history
                .services
                .begin(service.name(), Some(service.clone()));
        });
        self.api.put(service).map(|()| self.commit())
    }

    fn remove_service(&self, service: &Service) -> Result<()> {
        self.record(|history| history.services.begin(service.name(), None));
        self.api.remove(service).map(|()| self.commit())
    }

    fn commit(&self) {
        self.record(|history| {
            history.services.commit();
            history.slices.commit();
        });
    }

    fn record(&self, change: impl FnOnce(&mut History)) {
        change(&mut self.history.lock().unwrap());
    }
}
