//! Which certificates a destination's connections trust and present.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use waystation_queue::Credentials;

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
    let roots = match &credentials.ca {
        Some(authority) => Arc::new(private_roots(authority)?),
        None => SYSTEM_ROOTS.clone(),
    };
    let builder = builder()?.with_root_certificates(roots);
    let Some((chain, key)) = &credentials.identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
    Ok(builder.with_client_auth_cert(certificates(chain)?, key)?)
}

/// The TLS settings for an `http` URL. Given none, reqwest would read the system's roots again for each client.
pub(super) fn trusting_nobody() -> Result<ClientConfig, SetupError> {
    Ok(builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, SetupError> {
    let provider = CryptoProvider::get_default().ok_or(SetupError::NoTlsProvider)?;
    Ok(ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?)
}

fn private_roots(pem: &str) -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate)?;
    }
    Ok(roots)
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect()
}
