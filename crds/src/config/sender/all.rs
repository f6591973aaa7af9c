//! The hub's senders together: that no two clash, and which of them may post to a path.

use waystation_routing::path::{has_dot_segment, is_within, read_leniently};

use super::{Response, Sender};
use crate::Invalid;
use crate::config::values::check_name;
use crate::invalid::{compile_each, require};
use crate::resource::SenderSpec;

const MAX_SENDERS: usize = 100;

/// A request's path that another server could read as a different sender's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the path has a dot segment, or another spelling of a sender's path")]
pub struct AmbiguousPath;

/// Validates `ingest.senders`. A sender that has no answer of its own gets `hub_response`.
pub(crate) fn compile_all(specs: &[SenderSpec], hub_response: &Response) -> Result<Vec<Sender>, Invalid> {
    let senders = compile_each("senders", specs, MAX_SENDERS, |spec| {
        check_name("name", &spec.name)?;
        let namesakes = specs.iter().filter(|other| other.name == spec.name).count();
        require(namesakes == 1, "name", format_args!("{:?} is used twice", spec.name))?;
        Sender::compile(spec, hub_response)
    })?;
    check_overlaps(&senders)?;
    Ok(senders)
}

/// The senders that may post to a path: the one that it belongs to, or else all that have no path.
///
/// Filters and receivers get the path as it was written. So one that they could take for another sender's is refused,
/// and not rewritten.
pub fn senders_at<'a>(
    senders: &'a [Sender],
    path: &str,
) -> Result<impl Iterator<Item = &'a Sender> + Clone + use<'a>, AmbiguousPath> {
    let owned = enclosing_path(senders, path);
    let has_paths = senders.iter().any(|sender| sender.path.is_some());
    if has_paths && (has_dot_segment(path) || enclosing_path(senders, &read_leniently(path)) != owned) {
        return Err(AmbiguousPath);
    }
    Ok(senders.iter().filter(move |sender| sender.path.as_deref() == owned))
}

/// The sender's path that `path` is within. There is at most one, since they do not overlap.
fn enclosing_path<'a>(senders: &'a [Sender], path: &str) -> Option<&'a str> {
    senders.iter().filter_map(|sender| sender.path.as_deref()).find(|own| is_within(path, own))
}

/// Fails if a path would belong to two senders, or if a sender would be left with none.
fn check_overlaps(senders: &[Sender]) -> Result<(), Invalid> {
    for (position, sender) in senders.iter().enumerate() {
        for earlier in &senders[..position] {
            // A sender with no path posts to what is left, and nothing is left beside the root.
            let overlaps = match (sender.path.as_deref(), earlier.path.as_deref()) {
                (Some(one), Some(other)) => is_within(one, other) || is_within(other, one),
                (Some(path), None) | (None, Some(path)) => path.is_empty(),
                (None, None) => false,
            };
            let cause = format_args!("{} overlaps {} of the sender {}", shown(sender), shown(earlier), earlier.name);
            require(!overlaps, format_args!("senders[{position}].path"), cause)?;
        }
    }
    Ok(())
}

fn shown(sender: &Sender) -> &str {
    match sender.path.as_deref() {
        Some("") => "/",
        Some(path) => path,
        None => "every free path",
    }
}
