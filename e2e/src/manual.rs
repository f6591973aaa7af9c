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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::{Path, PathBuf};

    use crate::repository;

    const MAX_MANUAL_WORDS: usize = 28_000;

    fn entries(folder: &Path) -> Vec<PathBuf> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn is_markdown(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "md")
    }

    /// The Markdown files under a folder, without those of tools and builds.
    fn markdown_files(folder: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for path in entries(folder) {
            let name = path.file_name().unwrap().to_string_lossy().into_owned();
            let is_hidden = name.starts_with('.') && name != ".github";
            if is_hidden || name == "target" || name == "node_modules" {
                continue;
            }
            if path.is_dir() {
                files.extend(markdown_files(&path));
            } else if is_markdown(&path) {
                files.push(path);
            }
        }
        files
    }

    /// A page's text without its code blocks.
    fn prose(markdown: &str) -> String {
        markdown.split("```").step_by(2).collect()
    }

    /// The targets of a page's links and images.
    fn targets(markdown: &str) -> Vec<String> {
        let text: String = prose(markdown).split('`').step_by(2).collect();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split_once(')'));
        let images = text.split("src=\"").skip(1).filter_map(|rest| rest.split_once('"'));
        links.chain(images).map(|(target, _)| target.to_owned()).collect()
    }

    /// Whether GitHub gives one of a page's headings this anchor.
    fn has_anchor(markdown: &str, anchor: &str) -> bool {
        prose(markdown).lines().filter(|line| line.starts_with('#')).any(|heading| {
            let mut name = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            name.retain(|letter| letter.is_alphanumeric() || letter == '-' || letter == '_');
            name == anchor
        })
    }

    fn resolves(page: &Path, target: &str) -> bool {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let path = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
        if anchor.is_empty() {
            return path.exists();
        }
        fs::read_to_string(path).is_ok_and(|markdown| has_anchor(&markdown, anchor))
    }

    #[test]
    fn every_relative_link_leads_to_a_file_and_a_heading() {
        let pages = markdown_files(repository());
        assert!(pages.iter().any(|page| page.ends_with("docs/reference/alerts.md")));
        let mut broken = Vec::new();
        for page in pages {
            for target in targets(&fs::read_to_string(&page).unwrap()) {
                // A target with a scheme is outside the repository.
                if !target.contains(':') && !resolves(&page, &target) {
                    broken.push(format!("{}: {target}", page.display()));
                }
            }
        }
        assert!(broken.is_empty(), "broken links: {broken:#?}");
    }

    #[test]
    fn a_missing_file_or_heading_is_a_broken_link() {
        assert_eq!(targets("[`a`](a.md#b), `[c](c.md)` and <img src=\"d.png\">"), ["a.md#b", "d.png"]);
        let readme = repository().join("README.md");
        assert!(resolves(&readme, "docs/deliver.md#sign-webhooks"));
        for target in ["docs/missing.md", "docs/deliver.md#missing", "#missing"] {
            assert!(!resolves(&readme, target), "{target}");
        }
    }

    #[test]
    fn the_manual_stays_short() {
        let pages = entries(&repository().join("docs")).into_iter().filter(|path| is_markdown(path));
        let words: usize = pages.map(|page| fs::read_to_string(page).unwrap().split_whitespace().count()).sum();
        assert!(words <= MAX_MANUAL_WORDS, "the manual has {words} words, and may have {MAX_MANUAL_WORDS}");
    }
}
