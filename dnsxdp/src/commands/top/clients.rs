//! Who is behind a sample's interface and address.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use nix::net::if_::if_nametoindex;
use serde::Serialize;

use crate::hooks::{InterfaceRole, InterfaceStatus};
use crate::kernel::EGRESS;

const MAX_ADDRESSES: usize = 4;

/// For each interface index, `NAMESPACE/POD` or else the interface's name, which can't hold a slash.
/// Interfaces that are gone stay, as their samples do.
#[derive(Default)]
pub struct Owners(HashMap<u32, String>);

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct ClientRow {
    /// The busiest of `addresses`.
    client: IpAddr,
    pub addresses: Vec<IpAddr>,
    pub via: String,
    pub samples: u64,
}

impl Owners {
    pub fn update(&mut self, interfaces: &[InterfaceStatus]) {
        for InterfaceStatus {
            name, role, pod, ..
        } in interfaces
        {
            // In another network namespace than the agent's, the interface isn't found.
            let Ok(index) = if_nametoindex(name.as_str()) else {
                continue;
            };
            let owner = self.0.entry(index).or_insert_with(|| name.clone());
            if let (InterfaceRole::Pod, Some(pod)) = (role, pod) {
                owner.clone_from(pod);
            }
        }
    }

    pub fn via(&self, index: u32) -> String {
        match self.0.get(&index) {
            _ if index & EGRESS != 0 => "hostNetwork".to_owned(),
            Some(owner) => owner.clone(),
            None => format!("#{index}"),
        }
    }

    /// One row for each pod, whatever its addresses, and one for each address of other clients.
    /// `counts` has the busiest first, and so has the result.
    pub fn rows<'a>(
        &self,
        counts: impl Iterator<Item = (&'a (u32, IpAddr), u64)>,
    ) -> Vec<ClientRow> {
        let mut rows = BTreeMap::new();
        for (&(interface, client), samples) in counts {
            let via = self.via(interface);
            let key = (via.clone(), (!via.contains('/')).then_some(client));
            let row = rows.entry(key).or_insert_with(|| ClientRow {
                client,
                addresses: Vec::new(),
                via,
                samples: 0,
            });
            row.samples += samples;
            // A pod can forge any number of sources.
            if row.addresses.len() < MAX_ADDRESSES && !row.addresses.contains(&client) {
                row.addresses.push(client);
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| Reverse(row.samples));
        rows
    }
}

impl ClientRow {
    pub fn address_list(&self) -> String {
        let texts: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
        texts.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_has_one_row_and_each_client_of_an_uplink_its_own() {
        let owners = Owners([(1, "shop/web-0".to_owned()), (2, "eth0".to_owned())].into());
        let counts = [
            (2, "10.0.0.1", 5),
            (1, "fd00::7", 4),
            (1, "10.1.0.7", 3),
            (2, "10.0.0.2", 1),
        ]
        .map(|(index, address, count)| ((index, address.parse().unwrap()), count));
        let rows = owners.rows(counts.iter().map(|(key, count)| (key, *count)));
        let text = |row: &ClientRow| format!("{} {} {}", row.samples, row.via, row.address_list());
        let expected = [
            "7 shop/web-0 fd00::7, 10.1.0.7",
            "5 eth0 10.0.0.1",
            "1 eth0 10.0.0.2",
        ];
        assert_eq!(rows.iter().map(text).collect::<Vec<_>>(), expected);
    }
}
