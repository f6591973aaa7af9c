//! The resources in a set of files. A slip in editing removes nothing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use waystation_crds::resource::SETTINGS_NAME;
use waystation_manifests::{Content, Manifest};

use super::paths::{Files, Paths, ReadError};
use crate::resources::{Resource, Resources};

const EMPTIED: &str =
    "is empty, so its last content stays in force; to remove that, delete the file or leave a comment in it";

/// The manifests under some paths, as last read.
#[derive(Default)]
pub struct Manifests {
    pub(super) paths: Paths,
    pub(super) files: Files,
    /// The last content of each file that could be parsed.
    last_good: Files,
    pub(super) resources: Resources,
    /// The file and resource behind each uid.
    pub(super) origins: HashMap<String, String>,
    /// The `RouteTest`s, each with its file. Only `waystation test` looks at them.
    tests: Vec<(PathBuf, Manifest)>,
    /// What is wrong beyond one resource's spec.
    pub(super) problems: Vec<String>,
    /// What is valid, and probably not meant.
    pub(super) warnings: Vec<String>,
}

impl Manifests {
    /// Reads files and folders. The path `-` is standard input.
    pub fn read(paths: &[PathBuf]) -> Result<Self, ReadError> {
        let mut manifests = Self { paths: Paths::open(paths)?, ..Self::default() };
        manifests.replace(manifests.paths.read()?);
        Ok(manifests)
    }

    /// Each `RouteTest`, with the path and the content of its file.
    pub fn tests(&self) -> impl Iterator<Item = (&Path, &[u8], &Manifest)> {
        self.tests.iter().map(|(path, test)| (path.as_path(), self.files[path].as_slice(), test))
    }

    /// Takes the files' new content. A file that cannot be parsed counts as it last was.
    pub(super) fn replace(&mut self, files: Files) {
        self.resources = Resources::default();
        self.origins.clear();
        self.tests.clear();
        self.problems.clear();
        self.warnings.clear();
        self.last_good.retain(|path, _| files.contains_key(path));
        let mut files_in_use = Vec::new();
        for (path, content) in &files {
            let manifests = self.parse(path, content);
            files_in_use.extend((!manifests.is_empty()).then_some(path));
            for manifest in manifests {
                self.add(path, manifest);
            }
        }
        for path in self.paths.given().filter(|path| !files_in_use.iter().any(|file| file.starts_with(path))) {
            self.warnings.push(format!(
                "{}: has no manifests of the hub; in a folder, only .yaml, .yml and .json files count, and no subfolder",
                path.display()
            ));
        }
        self.files = files;
    }

    fn parse(&mut self, path: &Path, content: &[u8]) -> Vec<Manifest> {
        let last_good = self.last_good.get(path).map_or(&[][..], Vec::as_slice);
        // A redirection leaves a file empty while its command runs, and for good if that fails.
        let is_emptied = content.is_empty() && !last_good.is_empty();
        match if is_emptied { Err(EMPTIED.into()) } else { waystation_manifests::parse(content) } {
            Ok(manifests) => {
                self.last_good.insert(path.into(), content.into());
                manifests
            }
            Err(cause) => {
                self.problems.push(format!("{}: {cause}", path.display()));
                waystation_manifests::parse(last_good).unwrap_or_default()
            }
        }
    }

    fn add(&mut self, path: &Path, manifest: Manifest) {
        if let Content::RouteTest(_) = manifest.content {
            return self.tests.push((path.into(), manifest));
        }
        let origin = format!("{}: {manifest}", path.display());
        let uid = format!("{}/{}/{}", manifest.kind(), manifest.namespace, manifest.name);
        let Manifest { namespace, name, content, warnings, .. } = manifest;
        // There is one set of settings, whatever its namespace.
        let is_the_settings = matches!(content, Content::Settings(_)) && name == SETTINGS_NAME;
        let rival = self.resources.settings.as_ref().filter(|_| is_the_settings).map_or(&uid, |settings| &settings.uid);
        if let Some(twin) = self.origins.get(rival) {
            self.problems.push(format!("{origin}: metadata.name: is already defined by {twin}"));
            return;
        }
        self.origins.insert(uid.clone(), origin.clone());
        self.warnings.extend(warnings.iter().map(|warning| format!("{origin}: {warning}")));
        match content {
            Content::Settings(spec) if is_the_settings => {
                self.resources.settings = Some(Resource::new(namespace, name, uid, *spec));
            }
            Content::Settings(_) => {
                self.problems.push(format!("{origin}: metadata.name: only the settings named {SETTINGS_NAME} count"));
            }
            Content::Destination(spec) => self.resources.destinations.push(Resource::new(namespace, name, uid, *spec)),
            Content::Secret(Ok(data)) => {
                self.resources.secrets.insert((namespace, name), data);
            }
            Content::RouteTest(_) => {}
            Content::Secret(Err(invalid)) => self.problems.push(format!("{origin}: {invalid}")),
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
        let mut manifests = Manifests::default();
        for (content, destinations, problems) in [(good, 1, 0), ("{", 1, 1), ("", 1, 1), ("# none", 0, 0)] {
            manifests.replace([("hub.yaml".into(), content.into())].into());
            assert_eq!(manifests.resources.destinations.len(), destinations, "{content}");
            assert_eq!(manifests.problems.len(), problems, "{content}");
        }
    }
}
