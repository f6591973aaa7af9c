//! The text of XML elements, found in one pass. Entities that a document declares are never expanded.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, Event};

use super::MAX_DEPTH;
use crate::source::Path;

/// For each of `paths`, the text of the first element that has text and whose own path ends in it. A text that is not
/// XML has no values.
pub(crate) fn extract(text: &str, paths: &[Path]) -> Vec<Option<String>> {
    scan(text.trim_start(), paths).unwrap_or_else(|| vec![None; paths.len()])
}

fn scan(text: &str, paths: &[Path]) -> Option<Vec<Option<String>>> {
    if !text.starts_with('<') {
        return None;
    }
    let mut reader = Reader::from_str(text);
    let mut found = vec![None; paths.len()];
    let mut open: Vec<String> = Vec::new();
    let mut content = String::new();
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) if open.len() == MAX_DEPTH => return None,
            Event::Start(element) => {
                open.push(element.local_name().into_inner().into());
                content.clear();
            }
            Event::Text(piece) => content += &piece,
            Event::CData(piece) => content += &piece,
            Event::GeneralRef(reference) => content.push(resolve_reference(&reference)?),
            Event::End(_) => {
                for (path, slot) in paths.iter().zip(&mut found) {
                    if slot.is_none() && open.ends_with(path.steps()) && !content.trim().is_empty() {
                        *slot = Some(content.trim().to_owned());
                    }
                }
                open.pop();
                content.clear();
            }
            Event::Eof => return open.is_empty().then_some(found),
            _ => {}
        }
    }
}

/// The character behind `&#…;` or one of XML's five entities.
fn resolve_reference(reference: &BytesRef<'_>) -> Option<char> {
    reference.resolve_char_ref().ok()?.or_else(|| resolve_xml_entity(reference)?.chars().next())
}
