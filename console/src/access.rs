//! Who may open a page, and which pages may ask for one.
//!
//! The console listens on loopback, which every web page in the user's browser can reach too.
//! Four rules keep those out:
//!
//! 1. A request needs the session cookie, which a browser gets for the one-time token in the printed address.
//! 2. `Host` must be loopback. A page that has pointed its own name at loopback still sends that name.
//! 3. Another origin may only link to a page. Another port of localhost is another origin, though it shares cookies.
//! 4. Every change is a POST, whose `Origin` must be the console's own.

use std::net::{IpAddr, SocketAddr};

use http::uri::Authority;
use http::{HeaderMap, Method, header};
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

/// The headers of every answer. Pages may load only the console's own script, style and icon.
pub(crate) const SECURITY_HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, a browser would hide the `Origin` of the console's own forms.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cache-control", "no-store"),
];

/// Is told each new address.
pub(crate) type Announce = Box<dyn Fn(&str) + Send + Sync>;

/// The console's two secrets. It does not implement `Debug`, so that it cannot be logged.
pub(crate) struct Access {
    listening_on: SocketAddr,
    /// The token that has not been used yet.
    token: Mutex<String>,
    session: String,
    announce: Announce,
}

/// 128 random bits, in hexadecimal.
pub(crate) fn random_secret() -> String {
    hex::encode(generate::<[u8; 16]>(&SystemRandom::new()).expect("the system has random numbers").expose())
}

impl Access {
    /// With the `session` of an earlier console, the browsers that were signed in to that stay so.
    pub(crate) fn new(listening_on: SocketAddr, session: Option<String>, announce: Announce) -> Self {
        let token = Mutex::new(random_secret());
        let is_a_secret = |session: &String| hex::decode(session).is_ok_and(|bytes| bytes.len() == 16);
        Self { listening_on, token, session: session.filter(is_a_secret).unwrap_or_else(random_secret), announce }
    }

    pub(crate) fn session(&self) -> &str {
        &self.session
    }

    pub(crate) fn port(&self) -> u16 {
        self.listening_on.port()
    }

    /// The address that signs one browser in.
    pub(crate) fn address(&self) -> String {
        format!("http://{}/?token={}", self.listening_on, self.token.lock())
    }

    /// Uses up the token and returns the `Set-Cookie` for it. The address for the next browser is announced.
    pub(crate) fn sign_in(&self, given: &str) -> Option<String> {
        {
            let mut token = self.token.lock();
            if !bool::from(token.as_bytes().ct_eq(given.as_bytes())) {
                return None;
            }
            *token = random_secret();
        }
        (self.announce)(&self.address());
        Some(format!("{}; Path=/; HttpOnly; SameSite=Lax", self.cookie()))
    }

    pub(crate) fn is_signed_in(&self, headers: &HeaderMap) -> bool {
        let expected = self.cookie();
        cookies(headers).any(|cookie| cookie.ct_eq(expected.as_bytes()).into())
    }

    /// The `Set-Cookie` by which a browser remembers the page that it wanted before it was signed in. An empty
    /// `target` forgets it.
    pub(crate) fn remember(&self, target: &str) -> String {
        let seconds = if target.is_empty() { 0 } else { 600 };
        format!("{}{}; Path=/; HttpOnly; SameSite=Lax; Max-Age={seconds}", self.wanted_name(), hex::encode(target))
    }

    /// The page that a browser wanted. Another port can set the cookie, so it must be a path of the console's.
    pub(crate) fn remembered(&self, headers: &HeaderMap) -> Option<String> {
        let name = self.wanted_name();
        let target = cookies(headers).find_map(|cookie| cookie.strip_prefix(name.as_bytes()))?;
        let target = String::from_utf8(hex::decode(target).ok()?).ok()?;
        let is_own_path = target.starts_with('/') && !target[1..].starts_with(['/', '\\']);
        Some(target).filter(|target| is_own_path && target.bytes().all(|byte| byte.is_ascii_graphic()))
    }

    fn wanted_name(&self) -> String {
        format!("waystation-wanted-{}=", self.port())
    }

    /// The name has the port in it, so that two consoles do not sign each other out.
    fn cookie(&self) -> String {
        format!("waystation-{}={}", self.listening_on.port(), self.session)
    }
}

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(header::COOKIE)
        .iter()
        .flat_map(|line| line.as_bytes().split(|&b| b == b';'))
        .map(<[u8]>::trim_ascii)
}

/// Refuses what another web page has asked for, whatever its cookies.
pub(crate) fn check_origin(method: &Method, headers: &HeaderMap) -> Result<(), &'static str> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host =
        text("host").filter(|host| is_loopback(host)).ok_or("The console answers only at a loopback address.")?;
    let is_reading = matches!(*method, Method::GET | Method::HEAD);
    let has_own_origin = text("origin").map_or(is_reading, |origin| origin.strip_prefix("http://") == Some(host));
    let is_from_elsewhere = text("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    let is_a_link = is_reading && text("sec-fetch-dest") == Some("document");
    if has_own_origin && (!is_from_elsewhere || is_a_link) {
        Ok(())
    } else {
        Err("Other pages may not use the console.")
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn headers(lines: &[(&'static str, &str)]) -> HeaderMap {
        lines.iter().map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    fn token_in(address: &str) -> &str {
        address.split_once("token=").unwrap().1
    }

    #[test]
    fn a_token_works_once_and_the_next_is_announced() {
        let (announce, announced) = mpsc::channel();
        let access = Access::new(
            ([127, 0, 0, 1], 7).into(),
            None,
            Box::new(move |next| announce.send(next.to_owned()).unwrap()),
        );
        let first = access.address();
        assert_eq!(access.sign_in(""), None);

        let set_cookie = access.sign_in(token_in(&first)).unwrap();
        let cookie = set_cookie.split(';').next().unwrap();
        assert!(access.is_signed_in(&headers(&[("cookie", &format!("other=1; {cookie}"))])));
        assert!(!access.is_signed_in(&headers(&[("cookie", &format!("waystation-7={}", token_in(&first)))])));
        assert!(!access.is_signed_in(&headers(&[])));

        assert_eq!(access.sign_in(token_in(&first)), None);
        assert!(access.sign_in(token_in(&announced.try_recv().unwrap())).is_some());
    }

    #[test]
    fn a_sign_in_leads_back_only_to_a_page_of_the_console() {
        let access = Access::new(([127, 0, 0, 1], 7).into(), None, Box::new(|_| {}));
        let back_to =
            |target| access.remembered(&headers(&[("cookie", access.remember(target).split(';').next().unwrap())]));
        assert_eq!(back_to("/destination?id=a;b").unwrap(), "/destination?id=a;b");
        assert_eq!(
            ["//example.com", "/\\example.com", "/\t/example.com", "http://example.com", ""].map(back_to),
            [const { None }; 5]
        );
    }

    #[test]
    fn another_origin_may_only_link_to_a_page() {
        let allows = |method, more: &[(&'static str, &str)]| {
            check_origin(&method, &headers(&[&[("host", "127.0.0.1:7")], more].concat())).is_ok()
        };
        let own = ("origin", "http://127.0.0.1:7");
        let other_port = ("sec-fetch-site", "same-site");
        assert!(allows(Method::GET, &[]));
        assert!(allows(Method::GET, &[other_port, ("sec-fetch-dest", "document")]));
        assert!(allows(Method::POST, &[own, ("sec-fetch-site", "same-origin")]));

        assert!(!allows(Method::POST, &[]));
        assert!(!allows(Method::POST, &[("origin", "null")]));
        assert!(!allows(Method::POST, &[("origin", "http://127.0.0.1:8")]));
        assert!(!allows(Method::POST, &[own, other_port, ("sec-fetch-dest", "document")]));
        for destination in ["empty", "iframe", "script", "image"] {
            assert!(!allows(Method::GET, &[other_port, ("sec-fetch-dest", destination)]), "{destination}");
        }
    }

    #[test]
    fn only_a_loopback_host_is_served() {
        let allows = |host| check_origin(&Method::GET, &headers(&[("host", host)])).is_ok();
        assert!(["localhost:7", "[::1]:7", "127.0.0.1"].into_iter().all(allows));
        assert!(!["console.example:7", "localhost.example", "127.0.0.1.example", ""].into_iter().any(allows));
    }
}
