//! Reading what a resource's Secrets hold. No error repeats a value.

use std::cell::RefCell;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use waystation_cluster::{AwsKeys, Credentials, SenderSecrets};
use waystation_crds::Invalid;
use waystation_crds::config::{
    Address, Auth, AwsIdentity, ClientProof, DestinationConfig, KeyForm, SenderKey, Settings, Verification, signing_key,
};
use waystation_crds::resource::SecretRef;
use waystation_crds::secret_text::{self, Kind};
use waystation_message::Timestamp;

use super::client_key;
use crate::resources::{Resources, SECRET_LABEL};

/// The Secrets of one namespace.
pub(crate) struct Secrets<'a> {
    resources: &'a Resources,
    namespace: &'a str,
    warnings: RefCell<Vec<Invalid>>,
}

impl<'a> Secrets<'a> {
    pub(crate) fn new(resources: &'a Resources, namespace: &'a str) -> Self {
        Self { resources, namespace, warnings: RefCell::default() }
    }

    /// The likely slips in the entries that have been read. Those entries are used as they are.
    pub(crate) fn into_warnings(self) -> Vec<Invalid> {
        self.warnings.into_inner()
    }

    /// Reads an entry's text, and passes it through `check`.
    fn read<T>(
        &self,
        field: &str,
        reference: &SecretRef,
        kind: Kind,
        check: impl Fn(String) -> Result<T, String>,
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
        let about_entry = |cause: &str| invalid(format!("the key {key} of the Secret {name} {cause}"));
        let text = secret_text::read(bytes, kind).map_err(about_entry)?;
        self.warnings.borrow_mut().extend(secret_text::warning(&text, kind).map(about_entry));
        check(text).map_err(|cause| about_entry(&cause))
    }

    fn text(&self, field: &str, reference: &SecretRef, kind: Kind) -> Result<String, Invalid> {
        self.read(field, reference, kind, Ok)
    }

    fn signing_key(&self, field: &str, reference: &SecretRef) -> Result<Vec<u8>, Invalid> {
        self.read(field, reference, Kind::Token, |text| Ok(signing_key(text.as_bytes())?))
    }

    fn certificates(&self, field: &str, reference: &SecretRef) -> Result<String, Invalid> {
        self.read(field, reference, Kind::Pem, |text| {
            let found = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
            if found.is_ok_and(|found| !found.is_empty()) { Ok(text) } else { Err("holds no PEM certificate".into()) }
        })
    }

    fn identity(&self, name: &str) -> Result<(String, String), Invalid> {
        let field = "tls.clientCertificateRef";
        let entry = |key: &str| SecretRef { name: name.into(), key: key.into() };
        let chain = self.certificates(field, &entry("tls.crt"))?;
        let key = self.read(field, &entry("tls.key"), Kind::Pem, |text| {
            match PrivateKeyDer::from_pem_slice(text.as_bytes()) {
                Ok(key) => client_key::check(key, &chain).map(|()| text).map_err(Into::into),
                Err(_) if text.contains("ENCRYPTED") => {
                    Err("holds a key with a passphrase: save it without one".into())
                }
                Err(_) => Err("holds no PEM private key".into()),
            }
        })?;
        Ok((chain, key))
    }

    /// Reads a destination's credentials. `written_url` is the URL from its spec, if a part of that is secret.
    pub(crate) fn complete(
        &self,
        config: &DestinationConfig,
        written_url: Option<String>,
    ) -> Result<Credentials, Invalid> {
        let url = match &config.address {
            Address::Url(_) => written_url,
            Address::Secret(reference) => {
                Some(self.read("urlSecretRef", reference, Kind::Token, |text| config.secret_url(&text))?.into())
            }
        };
        let mut credentials = Credentials { url, ..Credentials::default() };
        if let Some(auth) = &config.auth {
            self.add_auth(auth, &mut credentials)?;
        }
        credentials.ca = config.ca.as_ref().map(|ca| self.certificates("tls.caRef", ca)).transpose()?;
        credentials.identity = config.client_certificate.as_deref().map(|name| self.identity(name)).transpose()?;
        for (position, key) in config.signing.iter().enumerate() {
            // An expired key keeps its place in the list, and needs its Secret no more.
            let field = format!("signing.secretRefs[{position}]");
            let has_expired = key.has_expired(Timestamp::now());
            credentials.signing_keys.push(if has_expired {
                Vec::new()
            } else {
                self.signing_key(&field, &key.secret)?
            });
        }
        Ok(credentials)
    }

    fn add_auth(&self, auth: &Auth, credentials: &mut Credentials) -> Result<(), Invalid> {
        let authorization = |value| Some((http::header::AUTHORIZATION.to_string(), value));
        match auth {
            Auth::Bearer(token) => {
                let token = self.text("auth.bearer.secretRef", token, Kind::BearerToken)?;
                credentials.header = authorization(format!("Bearer {token}"));
            }
            Auth::Basic(user, password) => {
                let login = format!("{user}:{}", self.text("auth.basic.secretRef", password, Kind::Password)?);
                credentials.header = authorization(format!("Basic {}", BASE64_STANDARD.encode(login)));
            }
            Auth::Header(name, value) => {
                credentials.header = Some((name.to_string(), self.text("auth.header.secretRef", value, Kind::Token)?));
            }
            Auth::OAuth2(client) if let ClientProof::Secret(secret, _) = &client.proof => {
                credentials.client_secret = Some(self.text("auth.oauth2.secretRef", secret, Kind::Token)?);
            }
            Auth::Aws(aws) if let AwsIdentity::Secret(name) = &aws.identity => {
                credentials.aws = Some(self.aws_keys(name)?);
            }
            Auth::OAuth2(_) | Auth::Aws(_) | Auth::ServiceAccount(_) => {}
        }
        Ok(())
    }

    fn aws_keys(&self, name: &str) -> Result<AwsKeys, Invalid> {
        const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
        let entry =
            |key: &str| self.text("auth.aws.secretRef", &SecretRef { name: name.into(), key: key.into() }, Kind::Token);
        let secret = self.resources.secrets.get(&(self.namespace.into(), name.into()));
        let is_temporary = secret.and_then(|secret| secret.get(SESSION_TOKEN)).is_some_and(|token| !token.is_empty());
        Ok(AwsKeys {
            id: entry("AWS_ACCESS_KEY_ID")?,
            secret: entry("AWS_SECRET_ACCESS_KEY")?,
            session_token: is_temporary.then(|| entry(SESSION_TOKEN)).transpose()?,
        })
    }

    fn sender_key(
        &self,
        field: &str,
        reference: &SecretRef,
        verification: &Verification,
    ) -> Result<SenderKey, Invalid> {
        let form = verification.key_form();
        let kind = match verification {
            Verification::Bearer => Kind::BearerToken,
            _ if form != KeyForm::Text || verification.token_place().is_some() => Kind::Token,
            _ => Kind::Password,
        };
        self.read(field, reference, kind, |text| Ok(form.read(&text)?))
    }

    /// The senders' keys that can be read, and the first that cannot.
    pub(crate) fn senders(&self, settings: &Settings) -> (SenderSecrets, Option<Invalid>) {
        let mut secrets = SenderSecrets::new();
        let mut problem = None;
        for (n, sender) in settings.senders.iter().enumerate() {
            let mut keep = |name: String, key: Result<SenderKey, Invalid>| match key {
                Ok(SenderKey::Secret(key)) => secrets.entry(name).or_default().push(key),
                Ok(SenderKey::Public(key)) => secrets.entry(sender.public_keys_name()).or_default().push(key),
                Err(invalid) => _ = problem.get_or_insert(invalid),
            };
            for (k, reference) in sender.secret_refs.iter().enumerate() {
                let field = format!("ingest.senders[{n}].secretRefs[{k}]");
                keep(sender.name.clone(), self.sender_key(&field, reference, &sender.verification));
            }
            if let Some(reference) = &sender.verify_token_ref {
                let token = self.text(&format!("ingest.senders[{n}].verifyTokenRef"), reference, Kind::Token);
                keep(sender.verify_token_name(), token.map(|token| SenderKey::Secret(token.into())));
            }
        }
        (secrets, problem)
    }
}
