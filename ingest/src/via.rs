//! The `Via` header, which lists the hops that a message has made (RFC 9110, section 7.6.3).

/// How many times a message has passed through `hub`.
pub fn rounds(headers: &http::HeaderMap, hub: &str) -> usize {
    headers.get_all(http::header::VIA).iter().map(|value| mentions(value.as_bytes(), hub)).sum()
}

/// Whether a header value ends inside a comment, so that a hop appended to it would not count.
pub(crate) fn leaves_comment_open(value: &[u8]) -> bool {
    without_comments(&[value, b","].concat()).last() != Some(&b',')
}

/// How many hops in one header value were received by `hub`, in any case and on any port.
fn mentions(value: &[u8], hub: &str) -> usize {
    let hops = without_comments(value);
    let receivers = hops.split(|&byte| byte == b',').filter_map(received_by);
    receivers.filter(|name| name.eq_ignore_ascii_case(hub.as_bytes())).count()
}

/// The name in a hop, which has the form `PROTOCOL NAME[:PORT]`.
fn received_by(hop: &[u8]) -> Option<&[u8]> {
    let mut words = hop.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let name_and_port = words.nth(1)?;
    name_and_port.split(|&byte| byte == b':').next()
}

/// Replaces each comment with a space. Comments nest, and a backslash in one quotes the next byte. A comment that
/// never closes runs to the end.
fn without_comments(value: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(value.len());
    let mut depth = 0_usize;
    let mut bytes = value.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'(' => {
                depth += 1;
                kept.push(b' ');
            }
            b')' if depth > 0 => depth -= 1,
            b'\\' if depth > 0 => _ = bytes.next(),
            _ if depth == 0 => kept.push(byte),
            _ => {}
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_the_receivers_name_counts() {
        assert_eq!(mentions(b"1.1 hub-a, HTTP/1.0 HUB-A:8080 (x),1.1\thub-a(y)", "hub-a"), 3);
        assert_eq!(
            mentions(br"hub-a, 1.1 hub-ab, 1.1 my-hub-a, 1.1 p (q (r) \), 1.1 hub-a), 1.1 p (, 1.1 hub-a", "hub-a"),
            0
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn comments_and_similar_names_change_no_count(hops in prop::collection::vec(
            ("(HTTP/)?1\\.[01]", "(x|)(hub|HUB)(x|\\.x|)", "(:80)?", r"( ?\((, 1\.1 hub |\\\)|\(hub\)|x){0,3}\))?"),
            0..8,
        )) {
            let value: Vec<_> = hops.iter().map(|(version, name, port, comment)| format!("{version} {name}{port}{comment}")).collect();
            let expected = hops.iter().filter(|hop| hop.1.eq_ignore_ascii_case("hub")).count();
            prop_assert_eq!(mentions(value.join(", ").as_bytes(), "hub"), expected);
        }
    }
}
