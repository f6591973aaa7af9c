//! An XML file as elements that know their lines.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::Problem;
use crate::routing::resolve_reference;

const DEEPEST: usize = 64;

#[derive(Default)]
pub(super) struct Element {
    pub name: String,
    pub line: usize,
    pub attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub(super) fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Element, Problem> {
    let (text, undecodable) = crate::text::decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_at = |offset: u64| line_ends.partition_point(|&end| (end as u64) < offset) + 1;
    if let Some(encoding) = undecodable {
        let line = line_at(text.find('\u{fffd}').unwrap_or(0) as u64);
        let cause =
            format!("not valid {encoding}: save the file as UTF-8, or name its code page in <?xml encoding=…?>");
        return Err(Problem { line, cause });
    }
    let mut reader = Reader::from_str(&text);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut current) = (Vec::new(), Element::default());
    loop {
        let line = line_at(reader.buffer_position());
        let malformed = |line, cause: String| Problem { line, cause: format!("not valid XML: {cause}") };
        match reader.read_event().map_err(|error| malformed(line_at(reader.error_position()), error.to_string()))? {
            Event::Start(_) if open.len() == DEEPEST => return Err(malformed(line, "it nests too deeply".into())),
            Event::Start(tag) => {
                let attributes = attributes(&tag).map_err(|cause| malformed(line, cause))?;
                let child =
                    Element { name: tag.local_name().into_inner().into(), line, attributes, ..Element::default() };
                open.push(std::mem::replace(&mut current, child));
            }
            Event::End(_) => {
                let child = std::mem::replace(&mut current, open.pop().unwrap_or_default());
                current.children.push(child);
            }
            Event::Text(piece) => current.text += &piece,
            Event::CData(piece) => current.text += &piece,
            Event::GeneralRef(name) => {
                current.text.push(
                    resolve_reference(&name).ok_or_else(|| malformed(line, format!("unknown entity &{};", &*name)))?,
                );
            }
            Event::Eof if !open.is_empty() => {
                return Err(malformed(current.line, format!("<{}> is never closed", current.name)));
            }
            Event::Eof => {
                return match <[Element; 1]>::try_from(current.children) {
                    Ok([root]) => Ok(root),
                    Err(roots) => {
                        Err(malformed(roots.get(1).map_or(1, |e| e.line), "it must have one root element".into()))
                    }
                };
            }
            _ => {}
        }
    }
}

/// All but namespace declarations and schema hints.
fn attributes(tag: &BytesStart<'_>) -> Result<Vec<(String, String)>, String> {
    let mut attributes = Vec::new();
    for attribute in tag.attributes() {
        let attribute = attribute.map_err(|error| error.to_string())?;
        let name = attribute.key.into_inner();
        if !(name.starts_with("xmlns") || name.starts_with("xsi:")) {
            let value = quick_xml::escape::unescape(&attribute.value)
                .map_err(|_| format!("the attribute {name} has a bare & or an unknown entity: write & as &amp;"))?;
            attributes.push((name.into(), value.into()));
        }
    }
    Ok(attributes)
}
