//! Reading what a resource's Secrets hold. No error repeats a value.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use waystation_crds::Invalid;
use waystation_crds::config::{Auth, DestinationConfig, Settings, signing_key};
use waystation_crds::resource::{SecretRef, SenderScheme};
use waystation_queue::{Credentials, SenderSecrets};

use crate::resources::{Resources, SECRET_LABEL};

/// The published config carries every one of these, so each is bounded.
const LARGEST_TOKEN: usize = 8 << 10;
const LARGEST_PEM: usize = 256 << 10;

/// The Secrets of one namespace.
pub(crate) struct Secrets<'a> {
    pub resources: &'a Resources,
    pub namespace: &'a str,
}

impl Secrets<'_> {
    /// Reads an entry and passes it through `check`. The line break that files and `echo` end with is not part of it.
    fn read<T>(
        &self,
        field: &str,
        reference: &SecretRef,
        largest: usize,
        check: impl Fn(&str) -> Result<T, &str>,
    ) -> Result<T, Invalid> {
        let SecretRef { name, key } = reference;
        let invalid = |cause: String| Invalid::new(format!("spec.{field}"), cause);
        let secret = self.resources.secrets.get(&(self.namespace.into(), name.clone())).ok_or_else(|| {
            if self.resources.are_files() {
                invalid(format!("the Secret {name} is missing"))
            } else {
                invalid(format!("the Secret {name} is missing, or lacks the label {SECRET_LABEL}: \"true\""))
            }
        })?;
        let bytes = secret.get(key).ok_or_else(|| invalid(format!("the Secret {name} has no key {key}")))?;
        let value = match str::from_utf8(bytes).map(|text| text.trim_end_matches(['\r', '\n'])) {
            Err(_) => Err("is not UTF-8 text"),
            Ok("") => Err("is empty"),
            Ok(text) if text.len() > largest => Err("is too large"),
            Ok(text) => check(text),
        };
        value.map_err(|cause| invalid(format!("the key {key} of the Secret {name} {cause}")))
    }

    fn token(&self, field: &str, reference: &SecretRef) -> Result<String, Invalid> {
        self.read(field, reference, LARGEST_TOKEN, |text| {
            if text.contains(char::is_control) { Err("has a control character") } else { Ok(text.to_owned()) }
        })
    }

    fn signing_key(&self, field: &str, reference: &SecretRef) -> Result<Vec<u8>, Invalid> {
        self.read(field, reference, LARGEST_TOKEN, |text| signing_key(text.as_bytes()))
    }

    fn certificates(&self, field: &str, reference: &SecretRef) -> Result<String, Invalid> {
        self.read(field, reference, LARGEST_PEM, |text| {
            let found = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
            if found.is_ok_and(|found| !found.is_empty()) {
                Ok(text.to_owned())
            } else {
                Err("holds no PEM certificate")
            }
        })
    }

    fn identity(&self, name: &str) -> Result<(String, String), Invalid> {
        let field = "tls.clientCertificateRef";
        let entry = |key: &str| SecretRef { name: name.into(), key: key.into() };
        let chain = self.certificates(field, &entry("tls.crt"))?;
        let key = self.read(field, &entry("tls.key"), LARGEST_PEM, |text| {
            PrivateKeyDer::from_pem_slice(text.as_bytes()).map(|_| text.to_owned()).or(Err("holds no PEM private key"))
        })?;
        Ok((chain, key))
    }

    /// Fills in all of a destination's credentials but its URL.
    pub(crate) fn complete(&self, config: &DestinationConfig, url: Option<String>) -> Result<Credentials, Invalid> {
        let authorization = |value| (http::header::AUTHORIZATION.to_string(), value);
        let header = config.auth.as_ref().map(|auth| match auth {
            Auth::Bearer(token) => Ok(authorization(format!("Bearer {}", self.token("auth.bearer.secretRef", token)?))),
            Auth::Basic(user, password) => {
                let login = format!("{user}:{}", self.token("auth.basic.secretRef", password)?);
                Ok(authorization(format!("Basic {}", BASE64_STANDARD.encode(login))))
            }
            Auth::Header(name, value) => Ok((name.to_string(), self.token("auth.header.secretRef", value)?)),
        });
        let signing = config
            .signing
            .iter()
            .enumerate()
            .map(|(n, key)| self.signing_key(&format!("signing.secretRefs[{n}]"), key));
        Ok(Credentials {
            url,
            header: header.transpose()?,
            ca: config.ca.as_ref().map(|ca| self.certificates("tls.caRef", ca)).transpose()?,
            identity: config.client_certificate.as_deref().map(|name| self.identity(name)).transpose()?,
            signing_keys: signing.collect::<Result<_, _>>()?,
        })
    }

    /// The senders' keys that can be read, and the first that cannot.
    pub(crate) fn senders(&self, settings: &Settings) -> (SenderSecrets, Option<Invalid>) {
        let mut secrets = SenderSecrets::new();
        let mut problem = None;
        for (n, sender) in settings.senders.iter().enumerate() {
            for (k, reference) in sender.secret_refs.iter().enumerate() {
                let field = format!("ingest.senders[{n}].secretRefs[{k}]");
                let key = match sender.scheme {
                    SenderScheme::StandardWebhooks => self.signing_key(&field, reference),
                    _ => self.token(&field, reference).map(String::into_bytes),
                };
                match key {
                    Ok(key) => secrets.entry(sender.name.clone()).or_default().push(key),
                    Err(invalid) => _ = problem.get_or_insert(invalid),
                }
            }
        }
        (secrets, problem)
    }
}
