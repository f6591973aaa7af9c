//! Verifies JSON Web Tokens against an issuer's public keys. Nothing here does I/O.

mod crypto;
mod key_set;
#[cfg(test)]
mod tests;

pub use key_set::{Claims, InvalidKeySet, InvalidToken, KeySet, is_jwt};
