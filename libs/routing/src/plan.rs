//! Everything that one config may ask of a body, gathered so that a single pass can find it all.

use crate::body::document::Members;
use crate::field_path::Path;
use crate::source::{HubSources, Source};

/// The places in a body that some rule reads.
pub(crate) struct Plan {
    pub sources: HubSources,
    pub json_pointers: Vec<Path>,
    pub xml_paths: Vec<Path>,
    pub form_fields: Vec<FormField>,
    /// The members of `body` that the filters or the template read.
    pub members: Members,
    /// The members of `body` that the expressions of field sources read.
    pub source_members: Members,
}

/// A form field that some source reads, and the JSON pointers that are read in it.
pub(crate) struct FormField {
    pub name: String,
    pub pointers: Vec<Path>,
}

impl Plan {
    /// Plans for the hub's own sources and for the sources of all ordering keys.
    pub(crate) fn new<'a>(sources: &'a HubSources, keys: impl Iterator<Item = &'a Source>, members: Members) -> Self {
        let mut plan = Self {
            sources: sources.clone(),
            json_pointers: Vec::new(),
            xml_paths: Vec::new(),
            form_fields: Vec::new(),
            members,
            source_members: Members::default(),
        };
        let idempotency_keys = sources.idempotency_key_by_sender.values().flatten().chain(&sources.idempotency_key);
        for source in
            keys.chain(&sources.kept).chain(idempotency_keys).chain(&sources.company).chain(&sources.application)
        {
            plan.add(source);
        }
        plan
    }

    fn add(&mut self, source: &Source) {
        match source {
            Source::Json(pointer) => add_once(&mut self.json_pointers, pointer),
            Source::Xml(path) => add_once(&mut self.xml_paths, path),
            Source::Form { field, pointer } => {
                let position = self.form_position(field).unwrap_or_else(|| {
                    self.form_fields.push(FormField { name: field.clone(), pointers: Vec::new() });
                    self.form_fields.len() - 1
                });
                if let Some(pointer) = pointer {
                    add_once(&mut self.form_fields[position].pointers, pointer);
                }
            }
            Source::Cel(expression) => self.source_members.add(expression.members()),
            Source::Header(_) | Source::Query(_) | Source::Company | Source::Application => {}
        }
    }

    /// The position of a field in [`Plan::form_fields`].
    pub(crate) fn form_position(&self, name: &str) -> Option<usize> {
        self.form_fields.iter().position(|field| field.name == name)
    }
}

fn add_once(paths: &mut Vec<Path>, path: &Path) {
    if !paths.contains(path) {
        paths.push(path.clone());
    }
}
