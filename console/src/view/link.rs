//! Addresses with a query.
//!
//! Ids travel in the query and never in the path, where a browser would resolve one such as `..`.

use std::fmt;

use maud::Render;
use waystation_message::Queue;

/// A path and its parameters.
#[derive(Clone)]
pub(crate) struct Link {
    path: String,
    parameters: Vec<(&'static str, String)>,
    fragment: Option<&'static str>,
}

impl Link {
    pub(crate) fn to(path: impl Into<String>) -> Self {
        Self { path: path.into(), parameters: Vec::new(), fragment: None }
    }

    pub(crate) fn destination(id: &str) -> Self {
        Self::to("/destination").with("id", id)
    }

    /// The list of one of a destination's queues.
    pub(crate) fn queue(id: &str, queue: Queue) -> Self {
        Self::destination(id).with("queue", queue.label()).at("queues")
    }

    pub(crate) fn message(id: impl fmt::Display) -> Self {
        Self::to("/message").with("id", id)
    }

    /// Sets a parameter. An empty value removes it.
    pub(crate) fn with(&self, name: &'static str, value: impl fmt::Display) -> Self {
        let mut link = self.clone();
        link.parameters.retain(|(other, _)| *other != name);
        link.parameters.extend(Some((name, value.to_string())).filter(|(_, value)| !value.is_empty()));
        link
    }

    /// Sets a parameter if there is a value, and else removes it.
    pub(crate) fn with_some(&self, name: &'static str, value: Option<impl fmt::Display>) -> Self {
        self.with(name, value.map(|value| value.to_string()).unwrap_or_default())
    }

    /// Leads to the element with this id.
    pub(crate) fn at(&self, fragment: &'static str) -> Self {
        Self { fragment: Some(fragment), ..self.clone() }
    }

    /// The parameters, for a form that must send them too.
    pub(crate) fn parameters(&self) -> &[(&'static str, String)] {
        &self.parameters
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        if !self.parameters.is_empty() {
            write!(f, "?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).finish())?;
        }
        self.fragment.map_or(Ok(()), |fragment| write!(f, "#{fragment}"))
    }
}

impl Render for Link {
    fn render_to(&self, buffer: &mut String) {
        self.to_string().render_to(buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_value_and_an_empty_value_is_left_out() {
        let link = Link::queue("../a&b=\"c\"#", Queue::Dead).with("after", 7).with("after", "");
        assert_eq!(link.render().0, "/destination?id=..%2Fa%26b%3D%22c%22%23&amp;queue=dead#queues");
    }
}
