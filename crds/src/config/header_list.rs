//! Lists of header names, such as `ingest.keepHeaders`.

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE, HOST};

use super::headers::{header_name, is_hop_by_hop};
use crate::Invalid;
use crate::invalid::{compile_each, require};

const MAX_NAMES: usize = 32;

/// Header names in lower case. One that ends in `*` stands for all that start with the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeaderList(Vec<String>);

impl HeaderList {
    /// The list that has every name.
    pub(super) fn everything() -> Self {
        Self(vec!["*".into()])
    }

    /// The list of these names, which have spaces between them and need no check.
    pub(super) fn of_words(names: &str) -> Self {
        Self(names.split_whitespace().map(String::from).collect())
    }

    /// `check` judges each name that has no `*`.
    pub(super) fn compile(
        field: &str,
        names: &[String],
        check: fn(&HeaderName) -> Result<(), Invalid>,
    ) -> Result<Self, Invalid> {
        let compile = |text: &String| {
            let name = header_name("", text)?;
            let start = name.as_str().strip_suffix('*');
            require(!start.unwrap_or(name.as_str()).contains('*'), "", "may have a `*` only at its end")?;
            if start.is_none() {
                check(&name)?;
            }
            Ok(name.to_string())
        };
        compile_each(field, names, MAX_NAMES, compile).map(Self)
    }

    /// Validates `ingest.keepHeaders`.
    pub(super) fn kept(names: &[String]) -> Result<Self, Invalid> {
        Self::compile("keepHeaders", names, |name| require(!is_never_stored(name), "", "is never stored"))
    }

    /// The list with these names too.
    pub(super) fn with<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Self {
        Self(self.0.iter().cloned().chain(names.into_iter().cloned()).collect())
    }

    /// Whether the list has this header.
    pub fn has(&self, name: &HeaderName) -> bool {
        let name = name.as_str();
        self.0.iter().any(|listed| listed.strip_suffix('*').map_or(listed == name, |start| name.starts_with(start)))
    }
}

pub(super) fn is_never_stored(name: &HeaderName) -> bool {
    is_hop_by_hop(name) || [HOST, AUTHORIZATION, COOKIE].contains(name) || name.as_str().starts_with("waystation-")
}
