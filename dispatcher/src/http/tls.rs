//! Which certificates a destination's connections trust and present.

use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore,
    SignatureScheme, WantsVerifier,
};
use waystation_cluster::Credentials;

use super::error::SetupError;

/// The system's roots, which are read once for all destinations. A machine that has none can still deliver over
/// `http` and to a private authority.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// The TLS settings for an `https` URL.
pub(super) fn config(credentials: &Credentials) -> Result<ClientConfig, SetupError> {
    let builder = match &credentials.ca {
        Some(pem) => builder()?.dangerous().with_custom_certificate_verifier(Arc::new(PrivateTrust::new(pem)?)),
        None => builder()?.with_root_certificates(SYSTEM_ROOTS.clone()),
    };
    let Some((chain, key)) = &credentials.identity else { return Ok(builder.with_no_client_auth()) };
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity(chain, key)?))))
}

/// The TLS settings for an `http` URL. Given none, reqwest would read the system's roots again for each client.
pub(super) fn trusting_nobody() -> Result<ClientConfig, SetupError> {
    Ok(builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

fn provider() -> Result<Arc<CryptoProvider>, SetupError> {
    CryptoProvider::get_default().cloned().ok_or(SetupError::NoTlsProvider)
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, SetupError> {
    Ok(ClientConfig::builder_with_provider(provider()?).with_safe_default_protocol_versions()?)
}

/// The client certificate and its key. It is for the receiver to judge the certificate, so one that rustls cannot
/// parse, such as X.509 version 1, is presented too.
fn identity(chain: &str, key: &str) -> Result<CertifiedKey, SetupError> {
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
    let key = provider()?.key_provider.load_private_key(key).map_err(SetupError::ClientKey)?;
    let identity = CertifiedKey::new(certificates(chain)?, key);
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(SetupError::ClientKeyMismatch);
    }
    Ok(identity)
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect()
}

/// Trusts what `tls.caRef` holds: each certificate as an authority, and also as the receiver's own.
#[derive(Debug)]
struct PrivateTrust {
    certificates: Vec<CertificateDer<'static>>,
    as_authorities: Arc<WebPkiServerVerifier>,
}

impl PrivateTrust {
    fn new(pem: &str) -> Result<Self, SetupError> {
        let certificates = certificates(pem)?;
        let mut roots = RootCertStore::empty();
        for certificate in &certificates {
            roots.add(certificate.clone()).map_err(SetupError::Authority)?;
        }
        let as_authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()?).build()?;
        Ok(Self { certificates, as_authorities })
    }
}

impl ServerCertVerifier for PrivateTrust {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.certificates.contains(end_entity) {
            return self.as_authorities.verify_server_cert(end_entity, intermediates, name, ocsp_response, now);
        }
        // The receiver's own certificate needs no issuer, but its dates count. webpki checks those before all else.
        if let Err(error) = self.as_authorities.verify_server_cert(end_entity, &[], name, ocsp_response, now)
            && is_about_dates(&error)
        {
            return Err(error);
        }
        match rustls::client::verify_server_name(&ParsedCertificate::try_from(end_entity)?, name) {
            Err(error) if !lists_no_names(&error) => Err(error),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.as_authorities.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.as_authorities.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.as_authorities.supported_verify_schemes()
    }
}

fn is_about_dates(error: &Error) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        Error::InvalidCertificate(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
    )
}

/// Whether the certificate has no `subjectAltName`, as one from a plain `openssl req -x509` has not.
fn lists_no_names(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }) => presented.is_empty(),
        _ => false,
    }
}
