//! Stripe's `Stripe-Signature: t=<time>,v1=<hex>,…`, which signs `<time>.<body>`.

use http::HeaderMap;

use super::proof::{Fault, Proof, check_timestamp, header};

pub(super) fn read(headers: &HeaderMap, now: u64) -> Result<Proof<'_>, Fault> {
    let items = header(headers, "stripe-signature")?.split(',').map(str::trim);
    let time = items.clone().find_map(|item| item.strip_prefix("t=")).ok_or(Fault::WrongSignature)?;
    check_timestamp(time, now)?;
    let signatures = items.filter_map(|item| hex::decode(item.strip_prefix("v1=")?).ok()).collect();
    Ok(Proof::Signed { prefix: format!("{time}."), signatures })
}
