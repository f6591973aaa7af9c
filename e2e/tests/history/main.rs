//! History: a message's story, the search, `resend`, and what happens when pods or NATS's room run out.

mod exactness;
mod faults;
mod repeats;
mod resend;
mod search;
mod stories;
mod support;
mod tickets;
