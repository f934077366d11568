use hickory_proto::op::{OpCode, ResponseCode};
use hickory_proto::rr::rdata::A;
use hickory_proto::rr::{Name, RData, Record};

use super::*;
use crate::k8s::objects::{Change, Host, ServiceKind};
use crate::zone::Level;
use crate::zone::tests::{endpoint, rules, service, slice};

const PACE: Pace = Pace {
    lag: Duration::from_secs(30),
    recheck: Duration::from_mins(1),
};

/// An audit of Services `s0`, `s1` and so on, each with the pod `p` at 10.0.0.1.
struct Scene {
    audit: Audit,
    zone: Zone,
    start: Instant,
}

impl Scene {
    fn new(services: usize) -> Self {
        let names: Vec<_> = (0..services).map(|number| format!("s{number}")).collect();
        let headless = names
            .iter()
            .map(|name| service(name, ServiceKind::Headless));
        let mut scene = Self {
            audit: Audit::default(),
            zone: Zone::new(rules(Level::Headless), headless.collect(), Vec::new()),
            start: Instant::now(),
        };
        (0..services).for_each(|number| scene.put_pod(number, "p", 1));
        scene
    }

    fn put_pod(&mut self, service: usize, pod: &str, host: u8) {
        let pod = endpoint(&format!("10.0.0.{host}"), Host::Hostname(pod.into()));
        let (name, mut touched) = (format!("s{service}"), Vec::new());
        (self.zone).apply_slices(Change::Apply(slice(&name, &name, vec![pod])), &mut touched);
        self.audit.follow(&touched, &self.zone);
    }

    /// The cluster's DNS gives the pod the address 10.0.0.`host`, or else SERVFAIL.
    fn hear(&mut self, second: u64, service: usize, pod: &str, host: Option<u8>) {
        let status = host.map_or(ResponseCode::ServFail, |_| ResponseCode::NoError);
        let mut reply = Message::error_msg(1, OpCode::Query, status);
        let address = host.map(|host| RData::A(A::new(10, 0, 0, host)));
        reply.add_answers(address.map(|it| Record::from_rdata(Name::root(), 5, it)));
        let now = self.start + Duration::from_secs(second);
        (self.audit).hear(&lookup(service, pod), &reply, &self.zone, PACE, now);
    }

    fn due(&mut self, second: u64) -> Vec<Lookup> {
        (self.audit).due(&self.zone, PACE, self.start + Duration::from_secs(second))
    }

    fn set_aside(&self) -> Vec<String> {
        let subjects = self.audit.set_aside();
        subjects
            .map(|((service, kind), _)| format!("{kind} {service}"))
            .collect()
    }
}

fn lookup(service: usize, pod: &str) -> Lookup {
    Lookup::new(
        format!("{pod}.s{service}.ns.svc.cluster.local"),
        RecordType::A,
    )
}

#[test]
fn a_difference_that_outlasts_the_ttl_sets_aside_one_service_and_type_until_it_agrees() {
    let mut scene = Scene::new(2);
    scene.hear(0, 0, "p", Some(9));
    scene.hear(0, 1, "p", Some(1));
    scene.hear(34, 0, "p", Some(9));
    assert_eq!((scene.due(34), scene.set_aside()), (vec![], vec![]));

    assert_eq!(scene.due(35), [lookup(0, "p")]);
    scene.hear(35, 0, "p", None);
    assert!(scene.set_aside().is_empty());
    assert_eq!(scene.due(40), [lookup(0, "p")]);
    scene.hear(40, 0, "p", Some(9));
    assert_eq!(scene.set_aside(), ["A ns/s0"]);

    assert_eq!(
        (scene.due(99), scene.due(100)),
        (vec![], vec![lookup(0, "p")])
    );
    scene.hear(100, 0, "p", Some(1));
    assert!(scene.set_aside().is_empty());
}

#[test]
fn lagging_behind_a_moving_pod_is_no_difference_but_an_address_that_it_never_had_is() {
    for (heard, expected) in [(2, 0), (9, 1)] {
        let mut scene = Scene::new(1);
        scene.hear(0, 0, "p", Some(9));
        (2..5).for_each(|host| scene.put_pod(0, "p", host));
        scene.hear(35, 0, "p", Some(heard));
        assert_eq!(scene.set_aside().len(), expected, "10.0.0.{heard}");
    }
}

#[test]
fn a_service_stays_aside_when_the_pod_that_differed_is_replaced() {
    let mut scene = Scene::new(1);
    scene.hear(0, 0, "p", Some(9));
    scene.hear(35, 0, "p", Some(9));
    scene.put_pod(0, "q", 2);
    assert_eq!(scene.due(95), [lookup(0, "q")]);
    assert_eq!(scene.set_aside(), ["A ns/s0"]);

    let gone = Change::Replace(Vec::new());
    scene.zone.apply_services(gone, &mut Vec::new());
    assert_eq!((scene.due(155), scene.set_aside()), (vec![], vec![]));
}

#[test]
fn only_many_services_stand_a_type_down() {
    let mut scene = Scene::new(MANY);
    for service in 0..MANY {
        assert_eq!(scene.audit.stood_down().count(), 0);
        scene.hear(0, service, "p", Some(9));
        scene.hear(35, service, "p", Some(9));
    }
    for service in 0..MANY / 2 {
        assert!(scene.audit.stood_down().eq([RecordType::A]));
        scene.hear(95, service, "p", Some(1));
    }
    assert_eq!(scene.audit.stood_down().count(), 0);
}
