//! Whether a dispatcher could present a client certificate with its key.

use rustls::InconsistentKeys;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

/// Says what is wrong with the key, if anything is. It is for the receiver to judge the certificates in `chain`.
pub(super) fn check(key: PrivateKeyDer<'static>, chain: &str) -> Result<(), &'static str> {
    let Ok(key) = rustls::crypto::ring::sign::any_supported_type(&key) else {
        return Err("holds a key that cannot be used: give an RSA key of 2048 to 4096 bits, or a P-256, P-384 or \
                    Ed25519 key");
    };
    let certificates = CertificateDer::pem_slice_iter(chain.as_bytes()).flatten().collect();
    if CertifiedKey::new(certificates, key).keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err("is not the key of the first certificate in tls.crt");
    }
    Ok(())
}
