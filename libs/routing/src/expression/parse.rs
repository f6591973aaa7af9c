//! Parsing an expression, and the limits on its size.

use cel::common::ast::{ComprehensionExpr, EntryExpr, Expr, IdedExpr};
use cel::{Env, Program};
use waystation_message::clip;

const MAX_CHARACTERS: usize = 4096;
const MAX_DEPTH: usize = 48;
const MAX_NESTED_MACROS: usize = 2;

/// The parser's messages list every token that could have come, so they are cut to this many bytes.
const MAX_SYNTAX_MESSAGE: usize = 200;

/// Why a text is not an expression. Each message reads on from the name of the field that holds the text.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    /// The text is too long.
    #[error("may have {MAX_CHARACTERS} characters")]
    TooLong,
    /// The text breaks CEL's grammar.
    #[error("is not valid CEL at {line}:{column}: {message}")]
    Syntax {
        /// The line, from 1.
        line: isize,
        /// The column, from 1.
        column: isize,
        /// The parser's own message.
        message: String,
    },
    /// The parser gave no position, or gave a tree that cannot be evaluated.
    #[error("is not valid CEL")]
    Malformed,
    /// Operators and calls nest too deeply.
    #[error("nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// Too many macros are inside each other.
    #[error("nests macros such as exists() more than {MAX_NESTED_MACROS} deep")]
    TooManyMacros,
    /// The expression builds a protocol buffer message.
    #[error("builds a message type, and there are none")]
    MessageType,
    /// An identifier is not a variable.
    #[error("reads `{name}`, and the variables are {known}{suggestion}")]
    UnknownVariable {
        /// The identifier.
        name: String,
        /// The names of all variables.
        known: String,
        /// A question that names a close variable, or nothing.
        suggestion: String,
    },
    /// The parser's thread could not be started.
    #[error("cannot be parsed: {0}")]
    NoThread(#[source] std::io::Error),
    /// The parser panicked.
    #[error("cannot be parsed")]
    ParserPanicked,
}

/// Parses `source` with the macros of `environment`. The tree is shallow enough to be walked by recursion.
pub(super) fn parse(environment: &Env, source: &str) -> Result<Program, CompileError> {
    if source.chars().count() > MAX_CHARACTERS {
        return Err(CompileError::TooLong);
    }
    let program = environment.compile(source).map_err(|errors| match errors.errors.first() {
        Some(error) => {
            let (line, column) = error.pos;
            CompileError::Syntax { line, column, message: clip(&error.msg, MAX_SYNTAX_MESSAGE).into() }
        }
        None => CompileError::Malformed,
    })?;
    check_nesting(program.expression(), 0, 0)?;
    Ok(program)
}

/// Whether a comprehension only gives a name to a value, as `sortBy` and `optMap` do, and loops over nothing.
pub(super) fn is_binding(comprehension: &ComprehensionExpr) -> bool {
    comprehension.iter_var == "#unused"
}

fn check_nesting(node: &IdedExpr, depth: usize, macros: usize) -> Result<(), CompileError> {
    if depth > MAX_DEPTH {
        return Err(CompileError::TooDeep);
    }
    let mut children: Vec<&IdedExpr> = Vec::new();
    match &node.expr {
        Expr::Call(call) => children.extend(call.target.as_deref().into_iter().chain(&call.args)),
        Expr::List(list) => children.extend(&list.elements),
        Expr::Select(select) => children.push(&select.operand),
        Expr::Map(map) => {
            for entry in &map.entries {
                if let EntryExpr::MapEntry(entry) = &entry.expr {
                    children.extend([&entry.key, &entry.value]);
                }
            }
        }
        Expr::Comprehension(binding) if is_binding(binding) => children.extend([&binding.accu_init, &binding.result]),
        Expr::Comprehension(_) if macros == MAX_NESTED_MACROS => return Err(CompileError::TooManyMacros),
        Expr::Comprehension(each) => {
            for inner in [&each.loop_cond, &each.loop_step, &each.result] {
                check_nesting(inner, depth + 1, macros + 1)?;
            }
            children.extend([&each.iter_range, &each.accu_init]);
        }
        Expr::Struct(_) | Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => {}
    }
    for child in children {
        check_nesting(child, depth + 1, macros)?;
    }
    Ok(())
}
