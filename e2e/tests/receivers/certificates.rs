//! Certificates as people make them, with the `openssl` command.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{output, tool};

use crate::support::secret;

pub const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
pub const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
pub const FOR_LOOPBACK: &str = "-addext subjectAltName=IP:127.0.0.1";

/// A folder of `NAME.crt` and `NAME.key` files.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Runs `openssl req -x509` with these options. The certificate is self-signed, unless they name an issuer.
    pub async fn make(&self, name: &str, options: &[&str]) {
        let options = options.join(" ");
        let authority = if options.contains("-CA ") { "CA:FALSE" } else { "CA:TRUE" };
        let request = format!("{} -addext basicConstraints=critical,{authority}", self.request(name));
        self.openssl(&format!("{request} -x509 {options} -out {name}.crt")).await;
    }

    /// Makes an X.509 version 1 certificate. OpenSSL did that by default before 3.2, and has had a flag for it since.
    pub async fn make_version_1(&self, name: &str, issuer: &str) {
        let request = self.request(name);
        let issuer = issued_by(issuer);
        if self.openssl("req -help").await.contains("-x509v1") {
            self.openssl(&format!("{request} {P256} -x509v1 {issuer} -out {name}.crt")).await;
        } else {
            self.openssl(&format!("{request} {P256} -out {name}.csr")).await;
            self.openssl(&format!("x509 -req -in {name}.csr {issuer} -out {name}.crt")).await;
        }
        assert!(self.openssl(&format!("x509 -in {name}.crt -text")).await.contains("Version: 1 "));
    }

    /// Makes a self-signed authority's certificate that expired long ago.
    pub fn make_expired(&self, name: &str) {
        let key = rcgen::KeyPair::generate().expect("a key");
        let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).expect("a valid name");
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(2001, 2, 3);
        let certificate = params.self_signed(&key).expect("a certificate");
        std::fs::write(self.file(name, "crt"), certificate.pem()).expect("the certificate is written");
        std::fs::write(self.file(name, "key"), key.serialize_pem()).expect("the key is written");
    }

    /// A Secret of the same name, with the certificate and its key.
    pub fn secret(&self, name: &str) -> Value {
        let read = |ending| std::fs::read_to_string(self.file(name, ending)).expect("a PEM file");
        secret(name, json!({"tls.crt": read("crt"), "tls.key": read("key")}))
    }

    fn file(&self, name: &str, ending: &str) -> PathBuf {
        self.folder().join(format!("{name}.{ending}"))
    }

    /// The start of a command that makes a key. The machine's own config is left out, since it adds extensions.
    fn request(&self, name: &str) -> String {
        std::fs::write(self.file("openssl", "cnf"), "[req]\ndistinguished_name = dn\n[dn]\n").expect("a config");
        format!("req -config openssl.cnf -new -nodes -subj /CN={name} -keyout {name}.key")
    }

    async fn openssl(&self, arguments: &str) -> String {
        let mut command = Command::new(tool("openssl"));
        command.current_dir(self.folder()).args(arguments.split_whitespace());
        output(command).await.success().text()
    }
}

/// The options that have this certificate issue a new one.
pub fn issued_by(name: &str) -> String {
    format!("-CA {name}.crt -CAkey {name}.key")
}
