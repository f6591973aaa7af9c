//! The admin API's routes. The server, the client and the OpenAPI description are all made from this one list.

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Every request must carry this header, which a web page cannot send to another origin unasked.
pub const GUARD_HEADER: &str = "waystation-admin";

macro_rules! routes {
    ($($name:ident $method:ident $path:literal $summary:literal,)*) => {
        /// One call of the admin API.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Route {
            $(#[doc = $summary] $name,)*
        }

        impl Route {
            /// Every route.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Its method.
            pub fn method(self) -> Method {
                match self { $(Self::$name => Method::$method,)* }
            }

            /// Its path, with each parameter in braces.
            pub fn path(self) -> &'static str {
                match self { $(Self::$name => $path,)* }
            }

            /// What it does or gives.
            pub fn summary(self) -> &'static str {
                match self { $(Self::$name => $summary,)* }
            }
        }
    };
}

routes! {
    Me GET "/v1/me" "Who is calling, and what they may do.",
    Status GET "/v1/status" "The hub's state, its destinations and its troubles.",
    Chart GET "/v1/chart" "Attempts over time.",
    Rates GET "/v1/rates" "Attempts a second, and their latency.",
    Explain POST "/v1/route" "What would become of a request. Nothing is sent or stored.",
    Destination GET "/v1/destinations/{id}" "A destination's config in force.",
    Messages GET "/v1/destinations/{id}/messages" "One page of a queue.",
    Message GET "/v1/destinations/{id}/messages/{message}" "A message in a queue, by its address or its place.",
    Retry POST "/v1/destinations/{id}/retry" "Probes now, and makes every retry due.",
    RetryMessages POST "/v1/destinations/{id}/retry-messages" "Makes some waiting retries due.",
    Ping POST "/v1/destinations/{id}/ping" "Sends a test request, and gives its result. Nothing is stored.",
    Enable POST "/v1/destinations/{id}/enable" "Ends a destination's being disabled.",
    Replay POST "/v1/destinations/{id}/replay" "One step of queueing dead letters again.",
    Cancel POST "/v1/destinations/{id}/cancel" "Makes waiting messages dead letters.",
    Purge POST "/v1/destinations/{id}/purge" "Deletes messages up to an end.",
    Resend POST "/v1/destinations/{id}/resend" "One step of queueing messages from history.",
    History GET "/v1/history" "What history keeps.",
    Search POST "/v1/history/search" "One page of a search of history.",
    Story GET "/v1/history/messages/{message}" "All that history knows of a message.",
    Content GET "/v1/history/messages/{message}/content" "A message's headers and body, from history.",
    Catalog GET "/v1/backup" "What a backup would hold.",
    Backup POST "/v1/destinations/{id}/backup" "One step of a backup. The answer is a line of JSON, and then frames.",
    RestoreProgress GET "/v1/destinations/{id}/restore" "How far a file has been restored.",
    Restore POST "/v1/destinations/{id}/restore" "Restores some frames of a file.",
    ForgetRestore DELETE "/v1/destinations/{id}/restore" "Forgets how far a file has been restored.",
}

impl Route {
    /// Its path with these values for its parameters, in order. Each value stays one segment.
    pub fn path_with(self, values: &[&str]) -> String {
        let mut values = values.iter().map(|value| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string());
        let fill =
            |segment: &str| if segment.starts_with('{') { values.next().unwrap_or_default() } else { segment.into() };
        Vec::from_iter(self.path().split('/').map(fill)).join("/")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_segment() {
        assert_eq!(
            Route::Message.path_with(&["team/{id}", "dead:1"]),
            "/v1/destinations/team%2F%7Bid%7D/messages/dead%3A1"
        );
    }
}
