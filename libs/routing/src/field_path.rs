//! The way to a value in a JSON or XML body.

/// The steps of a JSON pointer, or the names at the end of an XML element's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path(Vec<String>);

impl Path {
    /// Reads a JSON pointer, such as `/app/id`.
    pub fn from_json_pointer(pointer: &str) -> Self {
        Self(pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
    }

    /// Reads the end of an element's path, such as `Order/Id`.
    pub fn from_element_names(names: &str) -> Self {
        Self(names.trim_start_matches('/').split('/').map(String::from).collect())
    }

    /// The steps, from the outermost.
    pub fn steps(&self) -> &[String] {
        &self.0
    }
}
