//! The names that are served, and the frames that ask for them.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dnsxdp::kernel::{CacheEntry, CacheWriter, Outcome, Records, Ttls};
use dnsxdp::zone::{Domain, Level, Record, RecordKey, SrvTarget, Stem};
use dnsxdp_ebpf::layout::CacheUse;
use dnsxdp_tests::frames::{Envelope, raw_query, with_edns};
use dnsxdp_tests::{RecordType, ResponseCode, dns};
use hickory_proto::rr::{self, Name, RData, rdata::SOA};

/// What the maps hold while a case runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Load {
    pub level: Level,
    pub names: u32,
}

pub struct Case {
    pub name: String,
    pub load: Load,
    pub outcome: Outcome,
    /// The queries, each with the records that its reply must hold, as sorted text.
    pub queries: Vec<(Vec<u8>, Vec<String>)>,
}

const FEW: u32 = 1000;
/// How many names there are of each rarer kind.
const RARE: u32 = 100;

/// A stem whose name has 41 characters with the domain.
fn pod(number: u32) -> String {
    format!("web-{:03}.db{:04}.default1.svc", number % 100, number / 100)
}

/// A stem whose name has 100 characters with the domain, which the fast table can't hold.
fn long(number: u32) -> String {
    format!(
        "training-job-llm-pretrain-worker-{number:03}.training-job-llm-pretrain.ml-platform-staging.svc"
    )
}

fn shared(number: u32, addresses: u32) -> String {
    format!("pool-{number:02}.with{addresses:02}.default1.svc")
}

fn port(number: u32) -> String {
    format!("_http._tcp.db{number:04}.default1.svc")
}

fn addresses(first: u32, count: u32) -> Vec<Ipv4Addr> {
    (first..first + count)
        .map(|number| Ipv4Addr::from(0x0a80_0001 + number))
        .collect()
}

pub fn fill(records: &mut Records, load: Load) -> Result<()> {
    let mut set = |stem: String, v4| {
        let record = Record::Addresses { v4, v6: Vec::new() };
        records.set(&RecordKey::Addresses(stem.parse()?), Some(&record))
    };
    (0..load.names).try_for_each(|number| set(pod(number), addresses(number, 1)))?;
    if load.level == Level::PodA {
        return Ok(());
    }
    for number in 0..RARE {
        set(long(number), addresses(number, 1))?;
        set(shared(number, 8), addresses(number, 8))?;
        set(shared(number, 28), addresses(number, 28))?;
    }
    for number in 0..RARE {
        let pods: Vec<Stem> = (0..3)
            .map(|host| pod(number * 100 + host).parse())
            .collect::<Result<_>>()?;
        let target = |stem: &Stem| SrvTarget {
            target: stem.clone(),
            port: 80,
            weight: 33,
        };
        let record = Record::Srv {
            targets: pods.iter().map(target).collect(),
            extra: pods
                .into_iter()
                .zip(addresses(number * 100, 3).into_iter().map(Into::into))
                .collect(),
        };
        records.set(&RecordKey::Srv(port(number).parse()?), Some(&record))?;
        for stem in [
            pod(number * 100),
            long(number),
            shared(number, 8),
            shared(number, 28),
        ] {
            records.set(
                &RecordKey::Service(stem.parse::<Stem>()?.last_labels(3)),
                Some(&Record::Service),
            )?;
        }
    }
    Ok(())
}

/// A name outside the cluster, as long as the whole name of `stem`.
fn outside(stem: &str) -> String {
    stem.replace(".svc", ".cloud.example.com")
}

/// What `web-0.db.default1` becomes under the first search domain.
fn search_miss(number: u32) -> String {
    pod(number).replace(".svc", ".default1.svc")
}

/// Keeps an address for each outside name, and the kubernetes plugin's denial of each miss.
pub fn fill_cache(cache: &mut CacheWriter) -> Result<()> {
    let mut put = |name: String, address: Option<Ipv4Addr>| {
        let mut reply = dns::query(&name, RecordType::A)?.into_response();
        reply.metadata.authoritative = true;
        let query = reply.queries[0].clone();
        let (usage, ttls) = if let Some(address) = address {
            let data = RData::A(address.into());
            reply.add_answer(rr::Record::from_rdata(query.name().clone(), 30, data));
            (CacheUse::Reply, Ttls::CountDown)
        } else {
            let under = |label| Name::from_ascii(format!("{label}cluster.local."));
            let soa = SOA::new(
                under("ns.dns.")?,
                under("hostmaster.")?,
                1,
                7200,
                1800,
                86400,
                30,
            );
            reply.metadata.response_code = ResponseCode::NXDomain;
            reply.add_authority(rr::Record::from_rdata(under("")?, 30, RData::SOA(soa)));
            (CacheUse::Denial, Ttls::AsGiven)
        };
        let entry = CacheEntry::reply(&query, &reply, usage, ttls).context("no entry")?;
        let key = cache.key(&name, RecordType::A, &Domain::cluster_local());
        ensure!(
            cache.put(key, &entry, Instant::now() + Duration::from_hours(1))?,
            "no room"
        );
        Ok(())
    };
    for (number, address) in (0..FEW).zip(addresses(0, FEW)) {
        put(outside(&pod(number)), Some(address))?;
        put(format!("{}.cluster.local", search_miss(number)), None)?;
        if number < RARE {
            put(outside(&long(number)), Some(address))?;
        }
    }
    Ok(())
}

fn query(stem: &str, kind: RecordType) -> Vec<u8> {
    let name = format!("{stem}.cluster.local");
    raw_query(name.split('.').map(str::as_bytes), kind.into())
}

fn frame(stem: &str, kind: RecordType) -> Vec<u8> {
    Envelope::IPV4.around(&query(stem, kind))
}

fn text(first: u32, count: u32) -> Vec<String> {
    let mut text: Vec<_> = addresses(first, count)
        .iter()
        .map(ToString::to_string)
        .collect();
    text.sort();
    text
}

/// A TCP segment, as far as any of the programs looks.
pub fn other_traffic() -> Vec<u8> {
    let mut frame = frame(&pod(0), RecordType::A);
    frame[23] = 6;
    frame
}

pub fn all(sizes: &[u32]) -> Vec<Case> {
    use Outcome::{Cached, NoData, NoRecord, NxDomain, Records};
    use RecordType::{A, AAAA, SRV};

    let mut cases = Vec::new();
    let mut add =
        |name: &str, load, outcome, count, each: &dyn Fn(u32) -> (Vec<u8>, Vec<String>)| {
            let (name, queries) = (name.to_owned(), (0..count).map(each).collect());
            cases.push(Case {
                name,
                load,
                outcome,
                queries,
            });
        };
    let hit = |number| (frame(&pod(number), A), text(number, 1));
    for &names in sizes {
        add(
            &format!("hit, {names} names"),
            Load {
                level: Level::PodA,
                names,
            },
            Records,
            names,
            &hit,
        );
    }
    let load = Load {
        level: Level::PodA,
        names: FEW,
    };
    add("miss", load, NoRecord, FEW, &|n| {
        (frame(&pod(n + FEW), A), vec![])
    });
    add("EDNS", load, Records, FEW, &|n| {
        let query = with_edns(query(&pod(n), A), 1232, &[]);
        (Envelope::IPV4.around(&query), text(n, 1))
    });
    add("EDNS with a cookie", load, Records, FEW, &|n| {
        let query = with_edns(query(&pod(n), A), 1232, &[(10, b"8 bytes.")]);
        (Envelope::IPV4.around(&query), text(n, 1))
    });
    add("IPv6", load, Records, FEW, &|n| {
        (Envelope::IPV6.around(&query(&pod(n), A)), text(n, 1))
    });

    let load = Load {
        level: Level::Cluster,
        names: FEW,
    };
    add("hit at cluster", load, Records, FEW, &hit);
    add("NODATA", load, NoData, FEW, &|n| {
        (frame(&pod(n), AAAA), vec![])
    });
    add("NXDOMAIN", load, NxDomain, FEW, &|n| {
        (frame(&search_miss(n), A), vec![])
    });
    add("long name", load, Records, RARE, &|n| {
        (frame(&long(n), A), text(n, 1))
    });
    add("8 addresses", load, Records, RARE, &|n| {
        (frame(&shared(n, 8), A), text(n, 8))
    });
    add("28 addresses", load, Records, RARE, &|n| {
        (frame(&shared(n, 28), A), text(n, 28))
    });
    add("SRV with 3 targets", load, Records, RARE, &|n| {
        let target = |host| format!("0 33 80 {}.cluster.local.", pod(n * 100 + host));
        (frame(&port(n), SRV), (0..3).map(target).collect())
    });

    let load = Load {
        level: Level::All,
        names: FEW,
    };
    let cached = |stem: String, n| {
        let query = raw_query(outside(&stem).split('.').map(str::as_bytes), A.into());
        (Envelope::IPV4.around(&query), text(n, 1))
    };
    add("confirmed NXDOMAIN", load, NxDomain, FEW, &|n| {
        (frame(&search_miss(n), A), vec![])
    });
    add("cached", load, Cached, FEW, &|n| cached(pod(n), n));
    add("cached, long name", load, Cached, RARE, &|n| {
        cached(long(n), n)
    });
    cases
}
