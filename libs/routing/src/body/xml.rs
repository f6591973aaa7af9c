//! The text of XML elements, found in one pass. Entities that a document declares are never expanded.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, Event};

use super::Unreadable;
use super::limits::MAX_DEPTH;
use crate::field_path::Path;

/// For each of `paths`, the text of the first element that has text of its own and whose path ends in it. The text of
/// the elements in it is part of that.
pub(crate) fn extract(text: &str, paths: &[Path]) -> Result<Vec<Option<String>>, Unreadable> {
    let text = text.trim_start();
    if !text.starts_with('<') {
        return Err(Unreadable::NotXml);
    }
    let mut reader = Reader::from_str(text);
    let mut found = vec![None; paths.len()];
    let mut open: Vec<String> = Vec::new();
    // All the text so far. Each open element has the place where its part begins, and whether any of that is its own.
    let mut content = String::new();
    let mut parts: Vec<(usize, bool)> = Vec::new();
    loop {
        let length_before = content.len();
        match reader.read_event().or(Err(Unreadable::NotXml))? {
            Event::Start(_) if open.len() == MAX_DEPTH => return Err(Unreadable::TooDeep),
            Event::Start(element) => {
                open.push(element.local_name().into_inner().into());
                parts.push((content.len(), false));
            }
            Event::Text(piece) => content += &piece,
            Event::CData(piece) => content += &piece,
            Event::GeneralRef(reference) => content.push(resolve_reference(&reference).ok_or(Unreadable::NotXml)?),
            Event::End(_) => {
                let (start, has_own_text) = parts.pop().ok_or(Unreadable::NotXml)?;
                for (path, slot) in paths.iter().zip(&mut found) {
                    if slot.is_none() && has_own_text && open.ends_with(path.steps()) {
                        *slot = Some(content[start..].trim().to_owned());
                    }
                }
                open.pop();
            }
            Event::Eof => return open.is_empty().then_some(found).ok_or(Unreadable::NotXml),
            _ => {}
        }
        if let Some((_, has_own_text)) = parts.last_mut() {
            *has_own_text |= !content[length_before..].trim_start().is_empty();
        }
    }
}

/// The character behind `&#…;` or one of XML's five entities.
fn resolve_reference(reference: &BytesRef<'_>) -> Option<char> {
    reference.resolve_char_ref().ok()?.or_else(|| resolve_xml_entity(reference)?.chars().next())
}
