//! CEL expressions. The interpreter has no cost limit, so the expression and its input are bounded here.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use cel::common::ast::{EntryExpr, Expr, IdedExpr};
use cel::{Context, Env, Program, Value};

use super::document::{self, Members};
use super::fields::header_text;
use super::{Fields, json};
use crate::text::clip;

const VARIABLES: [&str; 7] = ["headers", "path", "query", "body", "company", "application", "sender"];
const TYPE_NAMES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const LONGEST: usize = 4096;
const DEEPEST: usize = 48;
const MOST_NESTED_MACROS: usize = 2;
/// A larger body is not turned into CEL values, which take many times its size.
const MOST_VALUES: usize = 100_000;
/// Nested macros take time by the square of this.
const WIDEST_FOR_NESTED_MACROS: usize = 1000;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// Expressions in use. Every config change compiles all destinations again, and parsing CEL is slow.
static COMPILED: LazyLock<Mutex<HashMap<String, Weak<Expression>>>> = LazyLock::new(Mutex::default);

pub(super) struct Expression {
    pub source: String,
    program: Program,
    variables: Vec<&'static str>,
    pub members: Members,
    nested_macros: usize,
}

/// The variables of one message, each bound when an expression first reads it.
#[derive(Default)]
pub(super) struct Scope(RefCell<Option<Bindings>>);

struct Bindings {
    context: Context<'static, 'static>,
    bound: Vec<&'static str>,
    widest: usize,
}

impl Expression {
    pub(super) fn compile(source: &str) -> Result<Arc<Self>, String> {
        if source.chars().count() > LONGEST {
            return Err(format!("may have {LONGEST} characters"));
        }
        let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(expression) = compiled.get(source).and_then(Weak::upgrade) {
            return Ok(expression);
        }
        // The parser recurses deeply, and a panic in it must not take the other destinations down.
        let expression = std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(256 << 20).spawn_scoped(scope, || Self::parse(source));
            parser.map_err(|error| error.to_string())?.join().map_err(|_| "cannot be parsed".to_owned())?
        });
        let expression = Arc::new(expression?);
        compiled.retain(|_, known| known.strong_count() > 0);
        compiled.insert(source.into(), Arc::downgrade(&expression));
        Ok(expression)
    }

    fn parse(source: &str) -> Result<Self, String> {
        let program = ENV.compile(source).map_err(|errors| match errors.errors.first() {
            Some(error) => format!("is not valid CEL at {}:{}: {}", error.pos.0, error.pos.1, clip(&error.msg, 200)),
            None => "is not valid CEL".into(),
        })?;
        let mut survey = Survey::default();
        survey.visit(program.expression(), 0, 0)?;
        let Survey { variables, members, nested_macros, .. } = survey;
        Ok(Self { source: source.into(), program, variables, members, nested_macros })
    }

    pub(super) fn reads(&self, variable: &str) -> bool {
        self.variables.contains(&variable)
    }

    pub(super) fn evaluate(&self, fields: &Fields<'_>) -> Result<bool, String> {
        let mut scope = fields.scope.0.borrow_mut();
        let bindings = scope.get_or_insert_with(|| Bindings {
            context: Context::with_env(ENV.clone()),
            bound: Vec::new(),
            widest: 0,
        });
        self.variables.iter().for_each(|variable| bindings.bind(variable, fields));
        if self.nested_macros > 1 && self.reads("body") && bindings.widest > WIDEST_FOR_NESTED_MACROS {
            return Err(format!("nested macros need lists of at most {WIDEST_FOR_NESTED_MACROS} entries"));
        }
        match catch_unwind(AssertUnwindSafe(|| self.program.execute(&bindings.context))) {
            Ok(Ok(Value::Bool(met))) => Ok(met),
            Ok(Ok(_)) => Err("the result is neither true nor false".into()),
            Ok(Err(error)) => Err(clip(&error.to_string(), 200).into()),
            Err(_) => Err("the interpreter failed".into()),
        }
    }
}

impl Bindings {
    fn bind(&mut self, variable: &'static str, fields: &Fields<'_>) {
        if self.bound.contains(&variable) {
            return;
        }
        let request = fields.request;
        let value: Value = match variable {
            "headers" => {
                let joined = |name| {
                    let values = request.headers.get_all(name).iter().map(|value| header_text(value.as_bytes()));
                    values.collect::<Vec<_>>().join(", ")
                };
                request.headers.keys().map(|name| (name.to_string(), joined(name))).collect::<HashMap<_, _>>().into()
            }
            "query" => {
                let mut parameters = HashMap::new();
                fields.query().into_owned().for_each(|(name, value)| _ = parameters.entry(name).or_insert(value));
                parameters.into()
            }
            "body" => match json::measure(fields.text()).filter(|shape| shape.values <= MOST_VALUES) {
                Some(shape) => {
                    self.widest = shape.widest;
                    document::build(fields.text(), &fields.plan.members)
                }
                None => Value::Null,
            },
            "path" => fields.path().into(),
            "company" => fields.company().unwrap_or_default().into(),
            "application" => fields.application().unwrap_or_default().into(),
            _ => request.sender.into(),
        };
        self.context.add_variable_from_value(variable, value);
        self.bound.push(variable);
    }
}

/// A walk over an expression that finds what it reads, and refuses what could cost too much.
#[derive(Default)]
struct Survey {
    variables: Vec<&'static str>,
    members: Members,
    locals: Vec<String>,
    nested_macros: usize,
}

impl Survey {
    fn visit(&mut self, node: &IdedExpr, depth: usize, macros: usize) -> Result<(), String> {
        if depth > DEEPEST {
            return Err(format!("nests more than {DEEPEST} levels deep"));
        }
        let children: Vec<&IdedExpr> = match &node.expr {
            Expr::Ident(name) => {
                self.members.all |= self.is_body(node);
                return self.name(name);
            }
            Expr::Select(select) if depth < DEEPEST && self.is_body(&select.operand) => {
                self.members.named.insert(select.field.clone());
                return self.name("body");
            }
            Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Select(select) => vec![&select.operand],
            Expr::Map(map) => (map.entries.iter())
                .flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                })
                .collect(),
            Expr::Comprehension(_) if macros == MOST_NESTED_MACROS => {
                return Err(format!("nests macros such as exists() more than {MOST_NESTED_MACROS} deep"));
            }
            Expr::Comprehension(each) => {
                self.nested_macros = self.nested_macros.max(macros + 1);
                let outer = self.locals.len();
                self.locals.extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned());
                for inner in [&each.loop_cond, &each.loop_step, &each.result] {
                    self.visit(inner, depth + 1, macros + 1)?;
                }
                self.locals.truncate(outer);
                vec![&each.iter_range, &each.accu_init]
            }
            Expr::Struct(_) => return Err("builds a message type, and filters have none".into()),
            Expr::Literal(_) | Expr::Unspecified => Vec::new(),
        };
        children.into_iter().try_for_each(|child| self.visit(child, depth + 1, macros))
    }

    fn is_body(&self, node: &IdedExpr) -> bool {
        matches!(&node.expr, Expr::Ident(name) if name == "body" && !self.locals.contains(name))
    }

    fn name(&mut self, name: &str) -> Result<(), String> {
        if self.locals.iter().any(|local| local == name) || TYPE_NAMES.contains(&name) {
            return Ok(());
        }
        let unknown = || format!("reads `{name}`, and the variables are {}", VARIABLES.join(", "));
        let variable = VARIABLES.into_iter().find(|variable| *variable == name).ok_or_else(unknown)?;
        if !self.variables.contains(&variable) {
            self.variables.push(variable);
        }
        Ok(())
    }
}
