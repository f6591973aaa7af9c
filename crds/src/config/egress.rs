//! Which addresses may be dialled.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::{IpNet, Ipv4Net};

use crate::Invalid;
use crate::invalid::compile_each;
use crate::resource::EgressSpec;

/// Link-local ranges, and the metadata services that clouds put outside them.
const BUILT_IN_RULES: [&str; 7] = [
    "169.254.0.0/16",     // Link-local, IPv4
    "fe80::/10",          // Link-local, IPv6
    "fd00:ec2::/64",      // AWS
    "fd20:ce::254/128",   // Google Cloud
    "100.100.100.200/32", // Alibaba Cloud
    "168.63.129.16/32",   // Azure
    "192.0.0.192/32",     // Oracle Cloud
];

static BUILT_IN: LazyLock<[IpNet; 7]> =
    LazyLock::new(|| BUILT_IN_RULES.map(|rule| rule.parse().expect("the built-in rules are CIDRs")));

/// The first six groups of an IPv6 address that NAT64 maps to the IPv4 address in its last two.
const NAT64_PREFIX: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

/// The length of the prefix before the IPv4 address in `::ffff:a.b.c.d`.
const MAPPED_PREFIX_BITS: u8 = 96;

/// The rules for which addresses may be dialled. An `allow` rule beats every other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Egress {
    deny: Vec<IpNet>,
    allow: Vec<IpNet>,
}

impl Egress {
    pub(super) fn compile(spec: &EgressSpec) -> Result<Self, Invalid> {
        let rules = |field, texts| compile_each(field, texts, 256, |text: &String| rule(text));
        Ok(Self { deny: rules("egress.deny", &spec.deny)?, allow: rules("egress.allow", &spec.allow)? })
    }

    /// Passes an address, or says which rule denies it.
    pub fn check(&self, address: IpAddr) -> Result<(), String> {
        let reached = reached(address);
        let covers = |net: &&IpNet| net.contains(&address) || net.contains(&reached);
        if self.allow.iter().any(|net| covers(&net)) {
            Ok(())
        } else if let Some(net) = self.deny.iter().find(covers) {
            Err(format!("{address} is denied by the egress.deny rule {net}"))
        } else if let Some(net) = BUILT_IN.iter().find(covers) {
            Err(format!("{address} is denied by the built-in egress rule {net}; list it in egress.allow to permit it"))
        } else {
            Ok(())
        }
    }
}

/// Reads a CIDR or a single address. A range of mapped IPv4 addresses becomes that IPv4 range.
fn rule(text: &str) -> Result<IpNet, Invalid> {
    let Ok(net) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) else {
        return Err(Invalid::new("", format!("{text:?} is not a CIDR, such as 10.0.0.0/8")));
    };
    let unmapped = match net {
        IpNet::V6(net) => net.addr().to_ipv4_mapped().zip(net.prefix_len().checked_sub(MAPPED_PREFIX_BITS)),
        IpNet::V4(_) => None,
    };
    Ok(unmapped.and_then(|(address, prefix)| Ipv4Net::new(address, prefix).ok()).map_or(net, IpNet::V4))
}

/// Where a connection to `address` really goes: mapped and NAT64 forms carry an IPv4 address, and the kernel takes
/// the unspecified address for loopback.
fn reached(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(v4) if v4.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(v6) if v6.is_unspecified() => std::net::Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(v6) if v6.segments()[..6] == NAT64_PREFIX => Ipv4Addr::from(v6.to_bits() as u32).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn egress(deny: &[&str], allow: &[&str]) -> Egress {
        let list = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect();
        Egress::compile(&EgressSpec { deny: list(deny), allow: list(allow) }).unwrap()
    }

    #[test]
    fn link_local_and_metadata_addresses_are_denied_in_every_form() {
        let check = |address: &str| Egress::default().check(address.parse().unwrap());
        for address in [
            "169.254.169.254",
            "::ffff:169.254.169.254",
            "64:ff9b::a9fe:a9fe",
            "fe80::1",
            "fd00:ec2::254",
            "fd20:ce::254",
            "100.100.100.200",
            "168.63.129.16",
            "192.0.0.192",
        ] {
            assert!(check(address).unwrap_err().contains("built-in"), "{address}");
        }
        for address in ["10.0.0.1", "127.0.0.1", "::1", "192.0.2.1"] {
            assert_eq!(check(address), Ok(()));
        }
    }

    #[test]
    fn allow_beats_deny_and_a_denial_names_its_rule() {
        let rules = egress(&["127.0.0.0/8", "::ffff:10.0.0.0/104"], &["127.0.0.2", "169.254.1.0/24"]);
        let check = |address: &str| rules.check(address.parse().unwrap());
        assert!(check("0.0.0.0").unwrap_err().contains("127.0.0.0/8"));
        assert!(check("10.1.2.3").unwrap_err().contains("10.0.0.0/8"));
        assert_eq!((check("127.0.0.2"), check("169.254.1.1")), (Ok(()), Ok(())));
    }
}
