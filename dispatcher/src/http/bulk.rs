//! Reading the answer of Elasticsearch's and OpenSearch's `_bulk` API, which has a status for each item.

use serde::Deserialize;
use serde_json::value::RawValue;

/// What the answer says of one item.
#[derive(Debug, PartialEq)]
pub(super) struct ItemAnswer {
    pub status: u16,
    /// Its `error`, as it was written. It is empty if there is none.
    pub error: String,
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    items: Vec<Action<'a>>,
}

#[derive(Deserialize)]
struct Action<'a> {
    #[serde(borrow)]
    create: Created<'a>,
}

#[derive(Deserialize)]
struct Created<'a> {
    status: u16,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// The answers to a request of `count` items, in order. The error never quotes the answer.
pub(super) fn read(answer: &str, count: usize) -> Result<Vec<ItemAnswer>, String> {
    let Answer { items } = serde_json::from_str(answer).or(Err("it is not JSON with a status for each item"))?;
    if items.len() != count {
        return Err(format!("it has {} items, and the request had {count}", items.len()));
    }
    let of_item = |Action { create }: Action<'_>| ItemAnswer {
        status: create.status,
        error: create.error.map(RawValue::to_string).unwrap_or_default(),
    };
    Ok(items.into_iter().map(of_item).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_with_a_status_for_every_item_is_read() {
        let answer = r#"{"errors": true, "items": [{"create": {"status": 201}}, {"create": {"status": 400, "error": {"a": 1}}}]}"#;
        let expected =
            [(201, ""), (400, r#"{"a": 1}"#)].map(|(status, error)| ItemAnswer { status, error: error.into() });
        assert_eq!(read(answer, 2).unwrap(), expected);
        assert_eq!(read(answer, 3).unwrap_err(), "it has 2 items, and the request had 3");
        for unreadable in ["", "<html>", r#"{"errors": false}"#, r#"{"items": [{"create": {}}]}"#, &answer[..70]] {
            assert!(read(unreadable, 1).is_err(), "{unreadable}");
        }
    }
}
