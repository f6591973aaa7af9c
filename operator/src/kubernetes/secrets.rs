//! The Secrets that are generated once for an installation.

use std::io;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams};
use waystation_cluster::SealingKey;
use waystation_message::Role;

use super::scope::Scope;
use crate::keys::Keys;

/// Returns an entry of a Secret. If there is no such Secret, it is created with a random one.
async fn read_or_create(scope: &Scope, name: &str, entry: &str) -> io::Result<Vec<u8>> {
    let api = Api::<Secret>::namespaced(scope.client.clone(), &scope.namespace);
    let labels = [("app.kubernetes.io/name".into(), "waystation".into())].into();
    let fresh = Secret {
        metadata: ObjectMeta { name: Some(name.into()), labels: Some(labels), ..ObjectMeta::default() },
        string_data: Some([(entry.into(), SealingKey::generate()?)].into()),
        ..Secret::default()
    };
    let secret = match api.create(&PostParams::default(), &fresh).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() || status.is_forbidden() => api.get(name).await,
        created => created,
    };
    let secret =
        secret.map_err(|error| io::Error::other(format!("cannot create or read the Secret {name}: {error}")))?;
    let value = secret.data.and_then(|mut data| data.remove(entry));
    value.map(|value| value.0).ok_or_else(|| io::Error::other(format!("the Secret {name} has no key {entry}")))
}

/// The sealing keys in `<name>-ingest` and `<name>-dispatcher`. They are apart so that each pod mounts only its own.
pub async fn keys_in_secrets(scope: &Scope, name: &str) -> io::Result<Keys> {
    let key = async |role: Role| {
        let secret = format!("{name}-{}", role.label());
        SealingKey::new(&read_or_create(scope, &secret, &SealingKey::file_name(role)).await?)
    };
    Ok(Keys { ingest: key(Role::Ingest).await?, dispatcher: key(Role::Dispatcher).await? })
}

/// Makes sure of a Secret with a `password`.
pub async fn create_password(scope: &Scope, name: &str) -> io::Result<()> {
    read_or_create(scope, name, "password").await.map(drop)
}
