//! Measuring the patterns of `matches` before their expressions are compiled.
//!
//! A compiled expression keeps its literal patterns, and a pattern of a few characters can take a mebibyte. So the size
//! of a spec says little about the memory that it takes in every pod.

use serde_json::Value;

use super::pattern::Pattern;
use super::{Expression, Scope, compile_thread};
use crate::template::expressions_in;

/// The memory that the literal patterns of some expressions may take together.
pub struct PatternBudget {
    bytes_left: usize,
}

/// The patterns need more than their budget.
#[derive(Debug, PartialEq, Eq)]
pub struct PatternsTooLarge;

impl PatternBudget {
    /// A budget of this many bytes. Measuring never compiles a pattern beyond it.
    pub fn new(bytes: usize) -> Self {
        Self { bytes_left: bytes }
    }

    /// Counts the patterns of a filter's expression.
    pub fn spend_on_filter(&mut self, source: &str) -> Result<(), PatternsTooLarge> {
        self.spend(Scope::Filter, source)
    }

    /// Counts the patterns of a condition on an answer.
    pub fn spend_on_answer(&mut self, source: &str) -> Result<(), PatternsTooLarge> {
        self.spend(Scope::Answer, source)
    }

    /// Counts the patterns in every string of a template, and in the names of its members.
    pub fn spend_on_template(&mut self, template: &Value) -> Result<(), PatternsTooLarge> {
        match template {
            Value::String(text) => self.spend_on_text(text)?,
            Value::Array(elements) => {
                for element in elements {
                    self.spend_on_template(element)?;
                }
            }
            Value::Object(members) => {
                for (name, value) in members {
                    self.spend_on_text(name)?;
                    self.spend_on_template(value)?;
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        Ok(())
    }

    fn spend_on_text(&mut self, text: &str) -> Result<(), PatternsTooLarge> {
        for source in expressions_in(text) {
            self.spend(Scope::Template, source)?;
        }
        Ok(())
    }

    fn spend(&mut self, scope: Scope, source: &str) -> Result<(), PatternsTooLarge> {
        if !source.contains("matches") {
            return Ok(());
        }
        let source = source.to_owned();
        // An expression that cannot be parsed is refused when it is compiled.
        let patterns = compile_thread::run(move || literal_patterns(scope, &source)).unwrap_or_default();
        for pattern in patterns {
            self.bytes_left -= Pattern::compiled_size(&pattern, self.bytes_left).ok_or(PatternsTooLarge)?;
        }
        Ok(())
    }
}

/// The literal patterns of an expression. Of an invalid one, they are those that would be built before its fault.
fn literal_patterns(scope: Scope, source: &str) -> Vec<String> {
    let mut patterns = Vec::new();
    _ = Expression::build(scope, source, &mut |pattern| {
        patterns.push(pattern.to_owned());
        Ok(None)
    });
    patterns
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SMALL: usize = 16 << 10;

    #[test]
    fn each_pattern_counts_by_its_compiled_size() {
        let mut budget = PatternBudget::new(3 * SMALL);
        assert_eq!(budget.spend_on_filter("path.matches('^/a') || matches(path, '[a-z]+')"), Ok(()));
        assert_eq!(budget.spend_on_filter("path == 'matches' || path.matches('(') || path.matches(sender)"), Ok(()));
        assert_eq!(budget.bytes_left, SMALL);
        assert_eq!(budget.spend_on_filter(r"path.matches(r'\w{20}')"), Err(PatternsTooLarge));
        assert_eq!(budget.spend_on_filter(r"path.matches(r'\w{20}') && unknown"), Err(PatternsTooLarge));
    }

    #[test]
    fn every_expression_of_a_template_counts() {
        let mut budget = PatternBudget::new(4 * SMALL);
        let template = json!({
            "text": "$${path.matches('escaped')} ${id.matches('}')} and ${path.matches('a')}",
            "json": [{"${string(path.matches('b'))}": 1}],
        });
        assert_eq!(budget.spend_on_template(&template), Ok(()));
        assert_eq!(budget.bytes_left, SMALL);
    }
}
