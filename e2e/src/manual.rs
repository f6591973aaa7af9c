//! The code blocks of the docs, for tests that do as a page says.

use crate::repository;

/// The one code block on a page of `docs/` that contains this text.
pub fn documented(page: &str, text: &str) -> String {
    let markdown = std::fs::read_to_string(repository().join("docs").join(page)).expect("a page of the docs");
    let blocks = markdown.split("```").skip(1).step_by(2);
    // A block's first line names its language.
    let mut found = blocks.filter_map(|block| Some(block.split_once('\n')?.1)).filter(|code| code.contains(text));
    let code = found.next().unwrap_or_else(|| panic!("no code block in {page} contains {text:?}"));
    assert!(found.next().is_none(), "several code blocks in {page} contain {text:?}");
    code.to_owned()
}
