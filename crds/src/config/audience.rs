//! Where a destination's credentials may be sent.
//!
//! Credentials are sealed with this text, and open only while it stays the same. So whoever can change the published
//! config cannot have them sent elsewhere. What an earlier release sealed must still open, so the text for a given spec
//! must never change.

use serde_json::json;

use super::address::{Address, public_url};
use crate::resource::{AuthSpec, DestinationSpec};

/// All that decides which host and which resource get the credentials. No part of it is secret.
pub(super) fn of(address: &Address, spec: &DestinationSpec) -> String {
    let client = spec.auth.as_ref().and_then(|auth| auth.oauth2.as_ref());
    let names_identity = |auth: &&AuthSpec| {
        auth.service_account.is_some()
            || auth.aws.is_some()
            || client.is_some_and(|client| client.service_account.is_some())
    };
    let identity = spec.auth.as_deref().filter(names_identity);
    let place = match address {
        Address::Url(url) if client.is_none() && identity.is_none() && spec.request.is_none() => {
            return public_url(url);
        }
        Address::Url(url) => json!(public_url(url)),
        Address::Secret(secret) => json!([secret.name, secret.key]),
    };
    let host = spec.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host")).map(|(_, value)| value);
    let grant = client.map(|client| json!([client.token_url, client.client_id, client.scopes, client.params]));
    let request_line = spec.request.as_ref().map(|request| {
        json!([request.method, request.path, request.forward_path, request.strip_prefix, request.query])
    });
    match identity {
        None => json!([place, host, grant, request_line]).to_string(),
        Some(identity) => json!([place, host, grant, request_line, identity]).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn audience(yaml: &str) -> String {
        let spec = serde_yaml::from_str(yaml).unwrap();
        of(&Address::compile(&spec, "shop").unwrap(), &spec)
    }

    fn with_token_url(url: &str) -> String {
        format!(
            "{{url: 'http://h', auth: {{oauth2: {{tokenUrl: '{url}', clientId: c, secretRef: {{name: a, key: b}}}}}}}}"
        )
    }

    #[test]
    fn the_text_for_a_spec_never_changes() {
        assert_eq!(
            audience("{url: 'https://u:p@h:1/in?key=k', headers: {Host: a}, finalStatuses: [400]}"),
            "https://h:1/in"
        );
        assert_eq!(audience(&with_token_url("http://t")), r#"["http://h/",null,["http://t","c",[],{}],null]"#);
        let secret = "{urlSecretRef: {name: a, key: b}, request: {path: /p, text: t}}";
        assert_eq!(audience(secret), r#"[["a","b"],null,null,[null,"/p",null,null,{}]]"#);
    }

    #[test]
    fn each_way_to_send_credentials_elsewhere_changes_the_text() {
        let specs = [
            "url: http://h",
            "urlSecretRef: {name: a, key: b}",
            "{urlSecretRef: {name: a, key: b}, headers: {HOST: other}}",
            "{url: 'http://h', request: {path: /echo}}",
            "{url: 'http://h', request: {path: /other}}",
            "{url: 'http://h', request: {forwardPath: true}}",
            "{url: 'http://h', request: {query: {to: other}}}",
            &with_token_url("http://t"),
            &with_token_url("http://t?to=other"),
            &with_token_url("http://other"),
        ];
        assert_eq!(HashSet::from(specs.map(audience)).len(), specs.len());
    }
}
