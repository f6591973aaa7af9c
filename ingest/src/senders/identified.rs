//! A request whose sender is known.

use waystation_crds::config::Sender;

/// The sender of a request.
pub(crate) struct Identified<'a> {
    pub sender: &'a Sender,
    /// The secret that its proof was made with, which is empty if the scheme has none.
    pub(super) key: &'a [u8],
}
