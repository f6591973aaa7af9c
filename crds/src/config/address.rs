//! Where a destination is: its `url`, `serviceRef` or `urlSecretRef`.

use url::Url;

use super::values::{count, secret_ref};
use crate::Invalid;
use crate::invalid::require;
use crate::resource::{DestinationSpec, Scheme, SecretRef, ServiceRef};

/// Where messages are sent. It does not implement `Debug`, since the URL may hold credentials.
#[derive(Clone)]
pub enum Address {
    /// A URL that is written in the spec. A `serviceRef` has been turned into one.
    Url(Url),
    /// The entry of a Secret that holds the URL. The pods find that URL among the sealed credentials.
    Secret(SecretRef),
}

impl Address {
    pub(super) fn compile(spec: &DestinationSpec, namespace: &str) -> Result<Self, Invalid> {
        match (&spec.url, &spec.service_ref, &spec.url_secret_ref) {
            (Some(url), None, None) => http_url(url).map(Self::Url).map_err(|cause| Invalid::new("url", cause)),
            (None, Some(service), None) => {
                service_url(service, namespace).map(Self::Url).map_err(|invalid| invalid.under("serviceRef"))
            }
            (None, None, Some(reference)) => {
                let is_url = reference.name.contains("://") || reference.key.contains("://");
                require(!is_url, "urlSecretRef", "must name a Secret and the key in it that holds the URL")?;
                secret_ref(reference).map(Self::Secret).map_err(|invalid| invalid.under("urlSecretRef"))
            }
            _ => Err(Invalid::new("url", "give exactly one of url and serviceRef, or else urlSecretRef")),
        }
    }

    /// The URL, unless it is in a Secret.
    pub fn url(&self) -> Option<&Url> {
        match self {
            Self::Url(url) => Some(url),
            Self::Secret(_) => None,
        }
    }
}

/// The URL without its user, password and query, which is all of it that may be shown or stored in clear.
pub fn public_url(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub(super) fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// Parses a destination's URL. No error repeats the URL, which may hold credentials.
pub fn http_url(text: &str) -> Result<Url, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https")) {
        return Err("must start with http:// or https://".into());
    }
    let url = Url::parse(text).map_err(|error| format!("is not a URL: {error}"))?;
    // The pods read the URL again in its encoded form, so that is the form that must fit.
    if url.as_str().len() > 2048 {
        return Err("may have 2048 characters, once it is percent-encoded".into());
    }
    url.as_str().parse::<http::Uri>().map_err(|error| format!("is not a URL: {error}"))?;
    Ok(url)
}

fn service_url(service: &ServiceRef, namespace: &str) -> Result<Url, Invalid> {
    let ServiceRef { name, port, path, scheme } = service;
    let is_label = (1..=63).contains(&name.len()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    require(is_label, "name", format_args!("{name:?} is not a Service's name"))?;
    let (scheme, default_port) = match scheme {
        Some(Scheme::Https) => ("https", 443),
        Some(Scheme::Http) | None => ("http", 80),
    };
    let port = count("port", *port, default_port, 1..=65535)?;
    let path = path.as_deref().unwrap_or("/");
    require(path.starts_with('/'), "path", "must start with /")?;
    http_url(&format!("{scheme}://{name}.{namespace}.svc:{port}{path}")).map_err(|cause| Invalid::new("", cause))
}
