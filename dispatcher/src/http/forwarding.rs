//! Taking out of a request the sender's headers that its destination does not get.

use http::header::VIA;
use http::{HeaderMap, HeaderName, HeaderValue};
use waystation_crds::config::Forwarding;

/// A generated name of a hub starts with this. Any other is followed by [`HUB_COMMENT`] in a `Via` that has only hubs.
const GENERATED: &str = "waystation";
const HUB_COMMENT: &str = "(waystation)";

pub(super) fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let unwanted: Vec<HeaderName> = headers.keys().filter(|name| is_unwanted(name)).cloned().collect();
    for name in unwanted {
        headers.remove(name);
    }
}

pub(super) fn apply(forwarding: &Forwarding, headers: &mut HeaderMap) {
    remove_where(headers, |name| forwarding.why_withheld(name).is_some());
    if forwarding.is_listed_only()
        && let Some(hubs) = hubs_in_via(headers)
    {
        headers.insert(VIA, hubs);
    }
}

/// The hops in `Via` that were hubs, which need them to find a loop. The last hop is this hub's own.
pub(super) fn hubs_in_via(headers: &HeaderMap) -> Option<HeaderValue> {
    let lines: Vec<_> = headers.get_all(VIA).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
    let hops: Vec<Vec<&str>> =
        lines.iter().flat_map(|line| line.split(',')).map(|hop| hop.split_whitespace().collect()).collect();
    let own_name = *hops.last()?.get(1)?;
    let of_hub = |hop: &Vec<&str>| match hop[..] {
        [version, name] if name.starts_with(GENERATED) => Some(format!("{version} {name}")),
        [version, name] if name.eq_ignore_ascii_case(own_name) => Some(format!("{version} {name} {HUB_COMMENT}")),
        [version, name, HUB_COMMENT] => Some(format!("{version} {name} {HUB_COMMENT}")),
        _ => None,
    };
    hops.iter().filter_map(of_hub).collect::<Vec<_>>().join(", ").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hubs_stay_in_via_and_each_can_still_count_its_rounds() {
        let via = "1.1 gateway.internal (v2), 2 waystation-0a, 1.1 other (waystation), 1.1 edge, 1.1 google, 1.1 edge";
        let headers = HeaderMap::from_iter([(VIA, HeaderValue::from_static(via))]);
        let expected = "2 waystation-0a, 1.1 other (waystation), 1.1 edge (waystation), 1.1 edge (waystation)";
        assert_eq!(hubs_in_via(&headers).unwrap(), expected);
    }
}
