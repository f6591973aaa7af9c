//! Which addresses may be dialled.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::{IpNet, Ipv4Net};

use crate::Invalid;
use crate::invalid::each;
use crate::resource::EgressSpec;

/// Link-local ranges, and the metadata services that clouds put outside them.
static BUILT_IN: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let link_local = ["169.254.0.0/16", "fe80::/10"];
    let (aws, google, alibaba) = ("fd00:ec2::/64", "fd20:ce::254/128", "100.100.100.200/32");
    let (azure, oracle) = ("168.63.129.16/32", "192.0.0.192/32");
    link_local.into_iter().chain([aws, google, alibaba, azure, oracle]).filter_map(|net| net.parse().ok()).collect()
});

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Egress {
    deny: Vec<IpNet>,
    allow: Vec<IpNet>,
}

impl Egress {
    pub(super) fn compile(spec: &EgressSpec) -> Result<Self, Invalid> {
        let rules = |field, texts| each(field, texts, 256, |text: &String| rule(text));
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

fn rule(text: &str) -> Result<IpNet, Invalid> {
    let net = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let net = net.map_err(|_| Invalid::new("", format!("{text:?} is not a CIDR, such as 10.0.0.0/8")))?;
    let unmapped = match net {
        IpNet::V6(net) => net.addr().to_ipv4_mapped().zip(net.prefix_len().checked_sub(96)),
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
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from(v6.to_bits() as u32).into()
        }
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
