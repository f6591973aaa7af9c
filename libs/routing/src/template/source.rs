//! A template as it was written.

use http::HeaderName;

/// A template as it was written. The default changes nothing of a message.
#[derive(Default)]
pub struct TemplateSource<'a> {
    /// The method, which is `POST` if there is none.
    pub method: Option<&'a str>,
    /// What is appended to the URL's path.
    pub path: Option<PathSource<'a>>,
    /// The names and values of query parameters to add.
    pub query: Vec<(&'a str, &'a str)>,
    /// The headers to set. The caller decides which names are allowed.
    pub headers: Vec<HeaderSource<'a>>,
    /// A body to send in place of the sender's.
    pub body: Option<BodySource<'a>>,
}

/// What is appended to the URL's path.
pub enum PathSource<'a> {
    /// A text, each of whose values is percent-encoded.
    Text(&'a str),
    /// The path and the query that the sender used.
    Forwarded {
        /// The segments to take off the start of that path.
        strip_prefix: Option<&'a str>,
    },
}

/// A header to set.
pub struct HeaderSource<'a> {
    /// The field that errors name, such as `headers["X-Kind"]`.
    pub field: String,
    /// The header's name.
    pub name: HeaderName,
    /// The header's value, as a text.
    pub value: &'a str,
}

/// A new body.
pub enum BodySource<'a> {
    /// A JSON document whose strings are texts.
    Json(&'a serde_json::Value),
    /// A text.
    Text(&'a str),
    /// The names and values of a URL-encoded form. Each value is a text.
    Form(Vec<(&'a str, &'a str)>),
}
