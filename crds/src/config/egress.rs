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

/// The ranges that the public internet does not route to, and so may be a cluster's own.
const PRIVATE_RULES: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
/// Google Kubernetes Engine gives its Services addresses from this range.
const GKE_SERVICES: &str = "34.118.224.0/20";

static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    PRIVATE_RULES.split_whitespace().chain([GKE_SERVICES]).map(|rule| rule.parse().expect("a CIDR")).collect()
});

/// The first six groups of an IPv6 address that NAT64 maps to the IPv4 address in its last two.
const NAT64_PREFIX: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

/// The length of the prefix before the IPv4 address in `::ffff:a.b.c.d`.
const MAPPED_PREFIX_BITS: u8 = 96;

/// The rules for which addresses may be dialled. An `allow` rule beats every other of the hub's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Egress {
    deny: Vec<IpNet>,
    allow: Vec<IpNet>,
    /// For a tenant's destination, the only private addresses that it may reach.
    private: Option<Vec<IpNet>>,
}

impl Egress {
    pub(super) fn compile(spec: &EgressSpec) -> Result<Self, Invalid> {
        Ok(Self { deny: rules("egress.deny", &spec.deny)?, allow: rules("egress.allow", &spec.allow)?, private: None })
    }

    /// The same rules for a tenant's destination, which may reach no private address but these.
    pub(super) fn confined_to(&self, private: impl IntoIterator<Item = IpNet>) -> Self {
        Self { private: Some(private.into_iter().collect()), ..self.clone() }
    }

    /// Passes an address, or says which rule denies it.
    pub fn check(&self, address: IpAddr) -> Result<(), String> {
        self.check_for_hub(address)?;
        let has = |nets: &[IpNet]| nets.iter().any(|net| net.contains(&reached(address)));
        match &self.private {
            Some(allowed) if has(&PRIVATE) && !has(allowed) => Err(format!(
                "{address} is denied, since it is not public: a tenant reaches its own Services by serviceRef, and \
                 other private addresses only if tenants[].egress.allow lists them"
            )),
            _ => Ok(()),
        }
    }

    fn check_for_hub(&self, address: IpAddr) -> Result<(), String> {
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

pub(super) fn rules(field: &str, texts: &[String]) -> Result<Vec<IpNet>, Invalid> {
    compile_each(field, texts, 256, |text| rule(text))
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
        Egress::compile(&EgressSpec { deny: list(deny), allow: list(allow), ..EgressSpec::default() }).unwrap()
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
    fn a_tenant_reaches_public_addresses_and_its_own_list_and_cannot_open_what_the_hub_denies() {
        let own = rules("", &["10.20.0.0/16".into(), "169.254.0.0/16".into()]).unwrap();
        let tenant = egress(&["10.20.1.0/24"], &["127.0.0.0/8"]).confined_to(own);
        let is_allowed = |address: &&str| tenant.check(address.parse().unwrap()).is_ok();
        let denied = "10.0.0.1 10.20.1.1 127.0.0.1 0.0.0.0 172.31.0.1 192.168.0.1 100.64.0.1 240.0.0.1 169.254.1.1 \
            34.118.224.1 ::1 :: fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        assert_eq!(denied.split_whitespace().find(is_allowed), None);
        let allowed = ["10.20.2.1", "::ffff:10.20.2.1", "93.184.216.34", "64:ff9b::5db8:d822", "2606:2800::1"];
        assert_eq!(allowed.into_iter().find(|address| !is_allowed(address)), None);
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
