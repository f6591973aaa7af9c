//! Where NATS is, and how to log in to it.

use std::path::{Path, PathBuf};

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

/// How to reach NATS. It does not implement `Debug`, so that its credentials cannot be logged.
#[derive(Clone, Default)]
pub struct NatsOptions {
    /// One URL, or several with commas between.
    pub url: String,
    /// What this hub's streams and subjects start with.
    pub prefix: String,
    /// The JetStream domain, if the server reaches JetStream through one.
    pub domain: Option<String>,
    /// The user's name.
    pub user: Option<String>,
    /// The user's password.
    pub password: Option<String>,
    /// A token, in place of a user.
    pub token: Option<String>,
    /// A credentials file.
    pub credentials: Option<PathBuf>,
    /// An NKey seed.
    pub nkey: Option<String>,
    /// The CA of the server's certificate.
    pub tls_ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub tls_identity: Option<(PathBuf, PathBuf)>,
}

/// Why a connection cannot even be tried.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The parser's own error is left out, because it could repeat a password.
    #[error("--nats-url is not a NATS URL, such as nats://host:4222")]
    BadUrl,
    /// Only one of the two was given.
    #[error("--nats-user and --nats-password go together")]
    HalfALogin,
    /// A file of credentials or certificates cannot be opened.
    #[error("cannot read {}", .0.display())]
    File(PathBuf, #[source] std::io::Error),
    /// The client refused the options.
    #[error("cannot connect to NATS")]
    Client(#[from] async_nats::ConnectError),
    /// The client ended before it could listen for answers.
    #[error("cannot listen for NATS's answers")]
    Subscribe(#[from] async_nats::SubscribeError),
}

impl NatsOptions {
    pub(super) fn servers(&self) -> Result<Vec<ServerAddr>, ConnectError> {
        self.url.split(',').map(|url| url.trim().parse().or(Err(ConnectError::BadUrl))).collect()
    }

    /// The client's options, with every credential that was given.
    pub(super) async fn with_credentials(&self) -> Result<ConnectOptions, ConnectError> {
        let servers = self.servers()?;
        let in_url = |part: fn(&ServerAddr) -> Option<&str>| {
            servers.iter().find_map(part).map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned())
        };
        let user = self.user.clone().or_else(|| in_url(ServerAddr::username));
        let password = self.password.clone().or_else(|| in_url(ServerAddr::password));
        let mut connect = match (user, password) {
            (Some(user), Some(password)) => ConnectOptions::new().user_and_password(user, password),
            // A URL with a name and no password carries a token.
            (Some(token), None) if self.user.is_none() => ConnectOptions::new().token(token),
            (None, None) => ConnectOptions::new(),
            _ => return Err(ConnectError::HalfALogin),
        };
        if let Some(token) = &self.token {
            connect = connect.token(token.clone());
        }
        if let Some(seed) = &self.nkey {
            connect = connect.nkey(seed.clone());
        }
        if let Some(path) = &self.credentials {
            connect = connect.credentials_file(path).await.map_err(|error| ConnectError::File(path.clone(), error))?;
        }
        if let Some(ca) = &self.tls_ca {
            connect = connect.require_tls(true).add_root_certificates(readable(ca)?);
        }
        if let Some((certificate, key)) = &self.tls_identity {
            connect = connect.require_tls(true).add_client_certificate(readable(certificate)?, readable(key)?);
        }
        Ok(connect)
    }
}

/// The client opens these files only when it connects, and would then retry for ever without naming them.
fn readable(path: &Path) -> Result<PathBuf, ConnectError> {
    std::fs::File::open(path).map_err(|error| ConnectError::File(path.into(), error))?;
    Ok(path.into())
}
