//! The web console. It knows the hub only through the admin API, whose client it is given.
//!
//! Pages are rendered here, by templates that escape all that they are given. Every link and form works without
//! scripts. `assets/console.js` only fetches the page again, and patches what has changed.
//!
//! | Module | Job |
//! |---|---|
//! | `server` | The routes |
//! | `access` | Who may open a page, and which pages may ask for one |
//! | `admin` | What pages need beyond the admin API's client |
//! | `offers` | What the reader may do, and so is offered |
//! | `pages` | A file for each page, or for a large part of one |
//! | `actions` | Counting, confirming and carrying out a change |
//! | `view` | What pages are made of: the frame, links, numbers, charts and bodies |

mod access;
mod actions;
mod admin;
mod filter;
mod offers;
mod pages;
mod recent;
mod server;
mod state;
mod view;

pub use server::{Options, Server};
pub use state::Admits;
