//! Resources from a file or a folder, in place of a cluster.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::manifest::{self, Content};
use waystation_crds::resource::{DeletionPolicy, SETTINGS_NAME};
use waystation_queue::{Error, Queue, Queues, Snapshot};

use crate::reconcile::credentials::Secrets;
use crate::reconcile::plan::id_of;
use crate::reconcile::provision::purge_deleted;
use crate::reconcile::{Outcome, Reconciler};
use crate::resources::{Reason, Resource, Resources, Verdict};
use crate::{Hub, Keys};

const LARGEST_FILE: u64 = 16 << 20;
const POLL: Duration = Duration::from_millis(250);

type Files = BTreeMap<PathBuf, Vec<u8>>;

/// The manifests under a path, as last read.
pub struct Manifests {
    path: PathBuf,
    files: Files,
    /// The last content of each file that could be parsed.
    good: Files,
    resources: Resources,
    /// The file and resource behind each uid.
    origins: HashMap<String, String>,
    problems: Vec<String>,
}

/// What validating manifests found. Each message names the file, the resource and the field.
pub struct Checked {
    pub settings: Settings,
    pub destinations: Vec<Arc<DestinationConfig>>,
    pub errors: Vec<String>,
    pub duplicates: Vec<String>,
    pub unusable_secrets: Vec<String>,
}

fn read_files(path: &Path) -> Result<Files, String> {
    let unreadable = |path: &Path, error: std::io::Error| format!("{}: {error}", path.display());
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        paths = entries.map_err(|error| unreadable(path, error))?;
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
            !name.starts_with('.')
                && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending))
                && !path.is_dir()
        });
    }
    let read = |path: &Path| match path.metadata()?.len() {
        0..=LARGEST_FILE => std::fs::read(path),
        _ => Err(std::io::Error::other("is larger than 16Mi")),
    };
    paths.into_iter().map(|path| Ok((path.clone(), read(&path).map_err(|error| unreadable(&path, error))?))).collect()
}

/// Sends each change once it has stayed the same for a moment, since an editor may leave a file half written.
async fn watch(path: PathBuf, mut last: Result<Files, String>, changes: mpsc::Sender<Result<Files, String>>) {
    loop {
        sleep(POLL).await;
        let read = read_files(&path);
        if read != last {
            sleep(POLL / 2).await;
            if read_files(&path) == read {
                last.clone_from(&read);
                _ = changes.send(read).await;
            }
        }
    }
}

impl Manifests {
    pub fn read(path: &Path) -> Result<Self, String> {
        let (files, good, resources, origins, problems) = Default::default();
        let mut manifests = Self { path: path.into(), files, good, resources, origins, problems };
        manifests.take(read_files(path)?);
        Ok(manifests)
    }

    /// A file that cannot be parsed counts as it last was, so a slip in editing removes nothing.
    fn take(&mut self, files: Files) {
        (self.resources, self.origins, self.problems) = Default::default();
        self.good.retain(|path, _| files.contains_key(path));
        for (path, bytes) in &files {
            // A redirection leaves a file so while its command runs, and for good if that fails.
            let is_emptied = bytes.is_empty() && self.good.get(path).is_some_and(|good| !good.is_empty());
            let parsed = match is_emptied {
                true => Err("is empty, so its last content stays in force; to remove that, delete the file or leave a comment in it".into()),
                false => manifest::parse(bytes),
            };
            let parsed = parsed.inspect(|_| _ = self.good.insert(path.clone(), bytes.clone()));
            let parsed = parsed.or_else(|cause| {
                self.problems.push(format!("{}: {cause}", path.display()));
                manifest::parse(self.good.get(path).map_or(&[], Vec::as_slice))
            });
            parsed.into_iter().flatten().for_each(|manifest| self.add(path, manifest));
        }
        self.files = files;
    }

    fn add(&mut self, path: &Path, manifest: manifest::Manifest) {
        let origin = format!("{}: {manifest}", path.display());
        let (uid, manifest::Manifest { namespace, name, content, .. }) =
            (format!("{}/{}/{}", manifest.kind(), manifest.namespace, manifest.name), manifest);
        let twin = self.origins.get(&uid).or(match (&content, &self.resources.settings) {
            (Content::Settings(_), Some(settings)) if name == SETTINGS_NAME => self.origins.get(&settings.uid),
            _ => None,
        });
        if let Some(twin) = twin {
            return self.problems.push(format!("{origin}: metadata.name: is already defined by {twin}"));
        }
        self.origins.insert(uid.clone(), origin.clone());
        match content {
            Content::Settings(_) if name != SETTINGS_NAME => {
                self.problems.push(format!("{origin}: metadata.name: only the settings named {SETTINGS_NAME} count"));
            }
            Content::Settings(spec) => {
                self.resources.settings = Some(Resource { namespace, name, uid, deleting: false, spec: *spec })
            }
            Content::Destination(spec) => {
                self.resources.destinations.push(Resource { namespace, name, uid, deleting: false, spec: *spec })
            }
            Content::Secret(Ok(data)) => _ = self.resources.secrets.insert((namespace, name), data),
            Content::Secret(Err(invalid)) => self.problems.push(format!("{origin}: {invalid}")),
        }
    }

    pub fn check(&self) -> Checked {
        let (settings, destinations, duplicates, unusable_secrets) = Default::default();
        let mut checked =
            Checked { settings, destinations, errors: self.problems.clone(), duplicates, unusable_secrets };
        let secrets = |namespace| Secrets { resources: &self.resources, namespace };
        if let Some(Resource { namespace, uid, spec, .. }) = &self.resources.settings {
            match spec.clone().and_then(|spec| Settings::compile(&spec)) {
                Ok(settings) => checked.settings = settings,
                Err(invalid) => checked.errors.push(format!("{}: {invalid}", self.origins[uid])),
            }
            let unusable = secrets(namespace).senders(&checked.settings).1;
            checked.unusable_secrets.extend(unusable.map(|invalid| format!("{}: {invalid}", self.origins[uid])));
        }
        let mut holders = HashMap::new();
        for Resource { namespace, name, uid, spec, .. } in &self.resources.destinations {
            let origin = &self.origins[uid];
            match spec.clone().and_then(|spec| DestinationConfig::compile(namespace, name, &spec, &checked.settings)) {
                Ok(config) => {
                    let holder = *holders.entry(config.id.folded().to_owned()).or_insert(origin);
                    let unusable = secrets(namespace).complete(&config, None).err();
                    checked.unusable_secrets.extend(unusable.map(|invalid| format!("{origin}: {invalid}")));
                    match holder == origin {
                        true => checked.destinations.push(Arc::new(config)),
                        false => checked.duplicates.push(format!(
                            "{origin}: spec.id: DuplicateId: {:?} is held by {holder}",
                            config.id.as_str()
                        )),
                    }
                }
                Err(invalid) => checked.errors.push(format!("{origin}: {invalid}")),
            }
        }
        checked
    }

    /// A path that cannot be read changes nothing.
    fn apply(&mut self, read: Result<Files, String>) {
        info!("the manifests have changed");
        self.take(read.clone().unwrap_or_else(|_| self.files.clone()));
        self.problems.extend(read.err());
    }

    /// The destinations that the last run had and these manifests lack, each with its undelivered messages.
    /// With `purge`, those messages are deleted instead.
    pub async fn removed(&self, hub: &Hub, purge: bool) -> Result<Vec<(String, u64)>, Error> {
        let snapshot = match Snapshot::load(&hub.nats).await {
            Err(Error::NoStream) => None,
            other => other?,
        };
        let (present, mut removed) = (self.check().destinations, Vec::new());
        for entry in snapshot
            .iter()
            .flat_map(|(snapshot, _)| &snapshot.destinations)
            .filter(|entry| !self.origins.contains_key(&entry.uid))
        {
            let Some(id) = id_of(entry).filter(|id| !present.iter().any(|config| config.id == *id)) else { continue };
            let (queues, mut messages) = (Queues::of(&hub.nats, &id), 0);
            if purge || entry.spec.deletion_policy == Some(DeletionPolicy::Purge) {
                purge_deleted(&queues, id.as_str()).await?;
            }
            for queue in [Queue::Queue, Queue::Retry] {
                messages += queues.stream(queue).messages().await?;
            }
            removed.extend((messages > 0).then(|| (id.to_string(), messages)));
        }
        Ok(removed)
    }

    /// Keeps the hub as the files say, for as long as it is polled.
    pub async fn operate(mut self, hub: Arc<Hub>, keys: Keys) {
        let (mut reconciler, mut said) = (Reconciler::new(hub.clone(), Arc::new(keys)), Vec::new());
        let (changed, mut changes) = mpsc::channel(1);
        let _watcher = AbortOnDropHandle::new(tokio::spawn(watch(self.path.clone(), Ok(self.files.clone()), changed)));
        loop {
            let outcome = reconciler.reconcile(&self.resources).await;
            let mut problems = self.problems.clone();
            match &outcome {
                Ok(outcome) => self.report(&hub, outcome, &mut problems),
                Err(Error::Disconnected) => {}
                Err(error) => warn!(%error, "cannot reconcile"),
            }
            problems.iter().filter(|problem| !said.contains(*problem)).for_each(|problem| warn!("{problem}"));
            said = problems;
            tokio::select! {
                () = reconciler.due(outcome.is_ok()) => {}
                Some(read) = changes.recv() => self.apply(read),
            }
        }
    }

    fn report(&self, hub: &Hub, outcome: &Outcome, log: &mut Vec<String>) {
        let mut hub_problems = self.problems.clone();
        if outcome.settings.reason.is_stalled() {
            let origin =
                self.resources.settings.as_ref().map_or("the settings", |settings| &self.origins[&settings.uid]);
            hub_problems.push(format!("{origin}: {}", outcome.settings.message));
            log.extend(hub_problems.last().cloned());
        }
        let mut verdicts = Vec::new();
        for (uid, finding) in &outcome.findings {
            let holder = outcome.holders.get(uid).map(|&place| &outcome.status.destinations[place]);
            let resource = self.resources.destinations.iter().find(|resource| resource.uid == *uid);
            let Some((namespace, name, id)) = holder.map(|d| (&d.namespace, &d.name, &d.id)).or(resource.map(|r| {
                (&r.namespace, &r.name, r.spec.as_ref().ok().and_then(|spec| spec.id.as_ref()).unwrap_or(&r.name))
            })) else {
                continue;
            };
            if finding.reason.is_stalled() {
                log.push(format!("{}: {}", self.origins.get(uid).unwrap_or(id), finding.message));
            }
            let (namespace, name, id) = (namespace.clone(), name.clone(), id.clone());
            verdicts.push(Verdict {
                namespace,
                name,
                id,
                reason: finding.reason.label(),
                message: finding.message.clone(),
            });
        }
        *hub.verdicts.lock() = Box::new(move || (verdicts.clone(), hub_problems.clone()));
        if outcome.findings.values().chain([&outcome.settings]).all(|finding| finding.reason != Reason::Progressing) {
            hub.ready.store(true, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_broken_or_emptied_removes_nothing() {
        let good =
            "{apiVersion: waystation.dev/v1alpha1, kind: Destination, metadata: {name: d}, spec: {url: 'http://h'}}";
        let (path, files, kept, resources, origins, problems) = Default::default();
        let mut manifests = Manifests { path, files, good: kept, resources, origins, problems };
        for (content, expected) in [(good, (1, 0)), ("{", (1, 1)), ("", (1, 1)), ("# none", (0, 0))] {
            manifests.take([("hub.yaml".into(), content.into())].into());
            assert_eq!((manifests.resources.destinations.len(), manifests.problems.len()), expected, "{content}");
        }
    }
}
