//! Standard Webhooks' `Webhook-Signature: v1,<base64> …`, which signs `<id>.<time>.<body>`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;

use super::proof::{Fault, Proof, check_timestamp, header};

pub(super) fn read(headers: &HeaderMap, now: u64) -> Result<Proof<'_>, Fault> {
    let id = header(headers, "webhook-id")?;
    let time = header(headers, "webhook-timestamp")?;
    let items = header(headers, "webhook-signature")?.split(' ');
    check_timestamp(time, now)?;
    let signatures = items.filter_map(|item| BASE64_STANDARD.decode(item.strip_prefix("v1,")?).ok()).collect();
    Ok(Proof::Signed { prefix: format!("{id}.{time}."), signatures })
}
