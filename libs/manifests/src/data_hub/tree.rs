//! An XML file as elements that know their lines.

use roxmltree::{Document, Error, Node, ParsingOptions};
use waystation_routing::text::{Decoded, decode_xml};

/// The importer walks elements by recursion, so their depth is limited.
const MAX_DEPTH: usize = 64;

/// Attributes in this namespace only point editors to a schema.
const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// A rule that the file breaks.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Problem {
    /// The line, from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
}

/// An element, by its local name.
pub(super) struct Element {
    pub name: String,
    pub line: usize,
    /// The names and values of its attributes, without namespace declarations and schema hints.
    pub attributes: Vec<(String, String)>,
    /// The text that stands directly in it.
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub(super) fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// Reads a file, and returns its root element.
pub(super) fn parse(bytes: &[u8]) -> Result<Element, Problem> {
    let Decoded { text, malformed_in } = decode_xml(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // XML allows nothing before its declaration, but a file that was pasted often starts with a blank line.
    let xml = text.trim_start();
    let lines = Lines {
        skipped: text[..text.len() - xml.len()].matches('\n').count(),
        ends: xml.match_indices('\n').map(|(offset, _)| offset).collect(),
    };
    if let Some(encoding) = malformed_in {
        let line = lines.at(xml.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        let cause =
            format!("not valid {encoding}: save the file as UTF-8, or name its code page in <?xml encoding=…?>");
        return Err(Problem { line, cause });
    }
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml, options).map_err(|error| syntax_problem(&error, &lines))?;
    element(document.root_element(), 1, &lines)
}

/// Finds lines by a binary search. roxmltree counts them from the start of the file at every call.
struct Lines {
    /// The blank lines before the XML.
    skipped: usize,
    /// The offset in the XML of each line break.
    ends: Vec<usize>,
}

impl Lines {
    fn at(&self, offset: usize) -> usize {
        self.skipped + self.ends.partition_point(|&end| end < offset) + 1
    }
}

fn syntax_problem(error: &Error, lines: &Lines) -> Problem {
    let position = error.pos();
    let line = match error {
        Error::UnclosedRootNode | Error::UnexpectedEndOfStream => lines.skipped + lines.ends.len().max(1),
        _ => lines.skipped + position.row as usize,
    };
    let cause = match error {
        Error::MalformedEntityReference(_) | Error::UnknownEntityReference(..) => {
            "there is a bare & or an unknown entity: write & as &amp;".into()
        }
        _ => error.to_string().replace(&format!(" at {position}"), ""),
    };
    Problem { line, cause: format!("not valid XML: {cause}") }
}

fn element(node: Node<'_, '_>, depth: usize, lines: &Lines) -> Result<Element, Problem> {
    let line = lines.at(node.range().start);
    if depth > MAX_DEPTH {
        return Err(Problem { line, cause: "not valid XML: it nests too deeply".into() });
    }
    let mut attributes = Vec::new();
    for attribute in node.attributes() {
        // An attribute of another namespace keeps its prefix, so that it is not taken for one of the Data Hub's.
        let name = match attribute.namespace() {
            Some(SCHEMA_INSTANCE) => continue,
            Some(namespace) => format!("{}:{}", node.lookup_prefix(namespace).unwrap_or_default(), attribute.name()),
            None => attribute.name().into(),
        };
        attributes.push((name, attribute.value().into()));
    }
    let text = node.children().filter(Node::is_text).filter_map(|child| child.text()).collect();
    let children = node.children().filter(Node::is_element).map(|child| element(child, depth + 1, lines));
    let children = children.collect::<Result<_, _>>()?;
    Ok(Element { name: node.tag_name().name().into(), line, attributes, text, children })
}
