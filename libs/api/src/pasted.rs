//! Reading a request that someone has pasted: as it is written on the wire or in a log, or as a curl command.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Parser;
use clap::error::ContextKind;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::routing::Trial;

/// What a client encodes in a path and a query, besides all that is not ASCII.
const NOT_IN_A_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Why a pasted text is not a request.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    /// The request has no path.
    #[error("{0} must have a path that starts with /, or a URL")]
    Target(&'static str),
    /// The line with this number, or a curl option, should be a header.
    #[error("{0} is not `Name: value`; put an empty line before the body")]
    Header(String),
    /// A shell would not take the command, or would have to run for it.
    #[error("the curl command has a quote that is not closed, or uses $'…'; write it with plain quotes")]
    Quotes,
    /// This option is unknown, or lacks its value.
    #[error("the curl option {0} is not understood here; leave it out")]
    Option(String),
    /// The body is in this file.
    #[error("the curl command reads its body from {0}; paste the body in its place")]
    File(String),
}

impl Trial {
    /// Reads a request or a curl command. Each of a request's three parts may be missing.
    pub fn from_pasted(pasted: &str) -> Result<Self, Unreadable> {
        // A browser sends every line break of a text area as CRLF.
        let pasted = pasted.replace("\r\n", "\n");
        let pasted = pasted.trim_start_matches(['\u{feff}', '$']).trim_start();
        if pasted.split_whitespace().next() == Some("curl") { from_curl(pasted) } else { from_wire(pasted) }
    }

    /// A path and query as a client would send it, from one as a person reads it.
    pub fn encode_target(target: &str) -> String {
        utf8_percent_encode(target, NOT_IN_A_TARGET).to_string()
    }
}

/// The path and query in a URL, which may lack its scheme or be only a path.
fn target_of(url: &str) -> String {
    let url = url.split('#').next().unwrap_or_default();
    let after_scheme = url.split_once("://").filter(|_| !url.starts_with('/')).map_or(url, |(_, rest)| rest);
    let target = after_scheme.find(['/', '?']).map_or("", |start| &after_scheme[start..]);
    Trial::encode_target(&if target.starts_with('/') { target.into() } else { format!("/{target}") })
}

fn from_wire(pasted: &str) -> Result<Trial, Unreadable> {
    let (head, body) = match pasted.split_once("\n\n") {
        _ if pasted.starts_with(['{', '[', '<']) => ("", pasted),
        Some(parts) => parts,
        None => (pasted, ""),
    };
    let mut trial = Trial { body_base64: Some(BASE64_STANDARD.encode(body)), ..Trial::default() };
    for (place, line) in head.lines().enumerate() {
        let without_version = line.rsplit_once(" HTTP/").map_or(line, |(start, _)| start).trim();
        match without_version.split_once(' ') {
            _ if place == 0 && line.starts_with('/') => trial.path = Some(target_of(without_version)),
            Some((method, url)) if place == 0 && method.chars().all(|c| c.is_ascii_uppercase()) => {
                let url = url.trim_start();
                if !url.starts_with('/') && !url.contains("://") {
                    return Err(Unreadable::Target("line 1"));
                }
                trial.method = Some(method.into());
                trial.path = Some(target_of(url));
            }
            _ => {
                let header = line.split_once(':').filter(|_| !line.starts_with(['{', '[', '<']));
                let (name, value) = header.ok_or_else(|| Unreadable::Header(format!("line {}", place + 1)))?;
                trial.headers.push((name.trim().into(), value.trim().into()));
            }
        }
    }
    Ok(trial)
}

/// The options of curl that shape a request, and the common ones that do not.
#[derive(Parser)]
#[command(disable_help_flag = true, args_override_self = true)]
struct Curl {
    #[arg(conflicts_with = "url")]
    address: Option<String>,
    #[arg(long)]
    url: Option<String>,
    #[arg(short = 'X', long)]
    request: Option<String>,
    #[arg(short = 'H', long)]
    header: Vec<String>,
    #[arg(short, long, aliases = ["data-binary", "data-ascii"], allow_hyphen_values = true)]
    data: Vec<String>,
    #[arg(long, allow_hyphen_values = true, conflicts_with = "data")]
    data_raw: Vec<String>,
    #[arg(long, conflicts_with_all = ["data", "data_raw"])]
    json: Option<String>,
    #[arg(short, long)]
    user: Option<String>,
    #[arg(short = 'A', long)]
    user_agent: Option<String>,
    #[arg(short = 'b', long)]
    cookie: Option<String>,
    #[arg(short = 's', long = "silent", short_aliases = ['S', 'v', 'i', 'k', 'L', 'f', 'g', 'N', '4', '6'], aliases = [
        "show-error", "verbose", "include", "insecure", "location", "fail", "fail-with-body", "globoff", "compressed",
        "http1.1", "http2", "http2-prior-knowledge",
    ])]
    _ignored_flag: bool,
    #[arg(short = 'o', long = "output", short_aliases = ['w', 'm', 'x'], allow_hyphen_values = true, aliases = [
        "write-out", "max-time", "connect-timeout", "retry", "proxy", "cacert", "cert", "key", "resolve",
    ])]
    _ignored_value: Option<String>,
}

fn from_curl(command: &str) -> Result<Trial, Unreadable> {
    let words = shlex::split(&command.replace("\\\n", "")).filter(|_| !command.contains(" $'"));
    let words = words.ok_or(Unreadable::Quotes)?.into_iter().take_while(|word| word != "|");
    let curl = Curl::try_parse_from(words).map_err(|error| {
        Unreadable::Option(error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default())
    })?;
    if let Some(file) = curl.data.iter().chain(&curl.json).find(|data| data.starts_with('@')) {
        return Err(Unreadable::File(file.clone()));
    }

    let mut headers = Vec::new();
    for header in &curl.header {
        let (name, value) = header.split_once(':').ok_or_else(|| Unreadable::Header(format!("-H {header:?}")))?;
        headers.push((name.trim().to_owned(), value.trim().to_owned()));
    }
    let content_type = if curl.json.is_some() { "application/json" } else { "application/x-www-form-urlencoded" };
    let parts = [curl.data, curl.data_raw, Vec::from_iter(curl.json)].concat();
    let implied = [
        ("Content-Type", (!parts.is_empty()).then(|| content_type.to_owned())),
        ("Authorization", curl.user.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)))),
        ("User-Agent", curl.user_agent),
        ("Cookie", curl.cookie),
    ];
    for (name, value) in implied {
        if !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
            headers.extend(value.map(|value| (name.to_owned(), value)));
        }
    }
    // curl leaves out a header that is given with no value.
    headers.retain(|(_, value)| !value.is_empty());
    Ok(Trial {
        method: curl.request.or_else(|| Some(if parts.is_empty() { "GET" } else { "POST" }.into())),
        path: Some(target_of(&curl.address.or(curl.url).ok_or(Unreadable::Target("the curl command"))?)),
        sender: None,
        headers,
        body_base64: Some(BASE64_STANDARD.encode(parts.join("&"))),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The path, the headers and the body, with a bar between them.
    fn parts(pasted: &str) -> Result<String, String> {
        let trial = Trial::from_pasted(pasted).map_err(|error| error.to_string())?;
        let headers: Vec<_> = trial.headers.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let body = String::from_utf8(BASE64_STANDARD.decode(trial.body_base64.unwrap()).unwrap()).unwrap();
        Ok(format!("{}|{}|{body}", trial.path.unwrap_or_default(), headers.join(",")))
    }

    fn method(pasted: &str) -> String {
        Trial::from_pasted(pasted).unwrap().method.unwrap()
    }

    #[test]
    fn each_part_of_a_request_may_be_missing() {
        assert_eq!(parts("\r\nPOST /a?b=1 HTTP/1.1\r\nX-A: 1:2\r\n\r\nx\r\n\r\ny").unwrap(), "/a?b=1|X-A=1:2|x\n\ny");
        assert_eq!(parts("POST https://hub.example/a").unwrap(), "/a||");
        assert_eq!(parts("/a\n\nx").unwrap(), "/a||x");
        assert_eq!(method("PUT /a"), "PUT");
        assert_eq!(parts("ID: 1").unwrap(), "|ID=1|");
        assert_eq!(parts("{\"a\":\n\n1}").unwrap(), "||{\"a\":\n\n1}");
        assert_eq!(parts("POST /café au lait HTTP/1.1").unwrap(), "/caf%C3%A9%20au%20lait||");
    }

    #[test]
    fn a_curl_command_gives_the_request_that_curl_would_send() {
        let form = "/invoices|Content-Type=application/x-www-form-urlencoded|";
        assert_eq!(
            parts(r#"$ curl http://127.0.0.1:8080/invoices -d '{"a": 1}'"#).unwrap(),
            format!(r#"{form}{{"a": 1}}"#)
        );
        assert_eq!(parts("curl -sSL hub/invoices -d a=1 -d b=2 | jq .").unwrap(), format!("{form}a=1&b=2"));
        let long =
            "curl -XPUT --url 'https://hub?a=b' \\\r\n  -H 'content-type: text/plain' \\\n  -u a:b --data-raw @x";
        assert_eq!(parts(long).unwrap(), "/?a=b|content-type=text/plain,Authorization=Basic YTpi|@x");
        assert_eq!(parts("curl hub --json '[1]' -o /dev/null").unwrap(), "/|Content-Type=application/json|[1]");
        assert_eq!([long, "curl hub", "curl hub -d ''"].map(method), ["PUT", "GET", "POST"]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (pasted, said) in [
            ("POST a", "line 1"),
            ("POST /a\n{\"a\": 1}", "line 2"),
            ("curl hub -d @order.json", "@order.json"),
            ("curl hub -F a=1", "-F"),
            ("curl hub -d 'a", "quote"),
            ("curl hub -d $'a\\n'", "$'"),
            ("curl -d a", "URL"),
        ] {
            assert!(parts(pasted).unwrap_err().contains(said), "{pasted}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_body_comes_through_whole(path in "/[a-z?=:]{0,8}", body in "[^\r]{0,40}") {
            prop_assert_eq!(parts(&format!("POST {path}\nA: b\n\n{body}")), Ok(format!("{path}|A=b|{body}")));
        }

        #[test]
        fn any_quoted_body_of_a_curl_command_comes_through_whole(body in "[ -#%-~é]{0,40}") {
            let command = format!("curl hub -H 'Content-Type:' --data-raw {}", shlex::try_quote(&body).unwrap());
            prop_assert_eq!(parts(&command), Ok(format!("/||{body}")));
        }
    }
}
