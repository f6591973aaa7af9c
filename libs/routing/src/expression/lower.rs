//! Turns the `cel` crate's tree into a [`Node`], and notes what the expression reads.

use std::collections::BTreeSet;

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, MapExpr, operators};

use super::environment::{NAMESPACES, ROOT_CONTEXT, TYPE_NAMES};
use super::functions::{Function, Style};
use super::operators::Operator;
use super::parse::{CompileError, is_binding};
use super::pattern::Precompile;
use super::suggest;
use super::tree::{Connective, Element, LoopBody, Node};
use super::variables::{Scope, Variable};
use crate::body::document::Members;

/// A tree, and what it reads of a message.
pub(super) struct Lowered {
    pub root: Node,
    pub variables: BTreeSet<Variable>,
    pub members: Members,
}

pub(super) fn lower(
    expression: &IdedExpr,
    scope: Scope,
    precompile: &mut Precompile<'_>,
) -> Result<Lowered, CompileError> {
    let mut lowering =
        Lowering { scope, precompile, variables: BTreeSet::new(), members: Members::default(), locals: Vec::new() };
    let root = lowering.node(expression)?;
    Ok(Lowered { root, variables: lowering.variables, members: lowering.members })
}

struct Lowering<'a, 'p> {
    scope: Scope,
    precompile: &'a mut Precompile<'p>,
    variables: BTreeSet<Variable>,
    members: Members,
    /// The variables of the enclosing macros, with the innermost last.
    locals: Vec<String>,
}

impl Lowering<'_, '_> {
    fn node(&mut self, expression: &IdedExpr) -> Result<Node, CompileError> {
        match &expression.expr {
            Expr::Literal(literal) => Ok(Node::Constant(literal.to_val().into_owned())),
            Expr::Ident(name) => self.identifier(name, expression),
            Expr::Select(select) => {
                let operand = self.container(&select.operand, Some(&select.field))?;
                let field = select.field.clone().into();
                Ok(if select.test { Node::Has { operand, field } } else { Node::Select { operand, field } })
            }
            Expr::List(list) => {
                let mut elements = Vec::new();
                for (position, element) in list.elements.iter().enumerate() {
                    let is_optional = list.optional_indices.contains(&position);
                    elements.push(Element { value: self.node(element)?, is_optional });
                }
                Ok(Node::List(elements))
            }
            Expr::Map(map) => self.map(map),
            Expr::Call(call) => self.operator_or_call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Struct(_) => Err(CompileError::MessageType),
            Expr::Unspecified => Err(CompileError::Malformed),
        }
    }

    fn boxed(&mut self, expression: &IdedExpr) -> Result<Box<Node>, CompileError> {
        self.node(expression).map(Box::new)
    }

    fn identifier(&mut self, name: &str, expression: &IdedExpr) -> Result<Node, CompileError> {
        if let Some(distance) = self.locals.iter().rev().position(|local| local == name) {
            return Ok(Node::Local(distance));
        }
        if TYPE_NAMES.contains(&name)
            && let Ok(named_type) = cel::Value::resolve_val(expression, &ROOT_CONTEXT)
        {
            return Ok(Node::Constant(named_type.into_owned()));
        }
        let Some(variable) = self.scope.variables().find(|variable| variable.name() == name) else {
            let names: Vec<_> = self.scope.variables().map(Variable::name).collect();
            let suggestion = suggest::question(suggest::closest(name, names.iter().copied()));
            return Err(CompileError::UnknownVariable { name: name.into(), known: names.join(", "), suggestion });
        };
        self.variables.insert(variable);
        self.members.all |= variable == Variable::Body;
        Ok(Node::Variable(variable))
    }

    /// Lowers the operand of a look-up. Where a known `key` is looked up in `body`, only that member is needed.
    fn container(&mut self, operand: &IdedExpr, key: Option<&str>) -> Result<Box<Node>, CompileError> {
        let is_body = matches!(&operand.expr, Expr::Ident(name) if name == "body" && !self.locals.contains(name));
        match key {
            Some(key) if is_body => {
                self.variables.insert(Variable::Body);
                self.members.named.insert(key.into());
                Ok(Box::new(Node::Variable(Variable::Body)))
            }
            _ => self.boxed(operand),
        }
    }

    fn map(&mut self, map: &MapExpr) -> Result<Node, CompileError> {
        let mut entries = Vec::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return Err(CompileError::MessageType) };
            let key = self.node(&entry.key)?;
            entries.push((key, Element { value: self.node(&entry.value)?, is_optional: entry.optional }));
        }
        Ok(Node::Map(entries))
    }

    /// The crate's tree has operators as calls with special names.
    fn operator_or_call(&mut self, call: &CallExpr) -> Result<Node, CompileError> {
        let name = call.func_name.as_str();
        if let (Some(operator), [left, right]) = (Operator::from_function(name), &call.args[..]) {
            return Ok(Node::Binary { operator, left: self.boxed(left)?, right: self.boxed(right)? });
        }
        if let (Some(connective), [left, right]) = (connective(name), &call.args[..]) {
            return Ok(Node::Logic { connective, left: self.boxed(left)?, right: self.boxed(right)? });
        }
        Ok(match (name, &call.args[..]) {
            (operators::LOGICAL_NOT, [operand]) => Node::Not(self.boxed(operand)?),
            (operators::NEGATE, [operand]) => Node::Negate(self.boxed(operand)?),
            (operators::CONDITIONAL, [condition, then, otherwise]) => Node::Conditional {
                condition: self.boxed(condition)?,
                then: self.boxed(then)?,
                otherwise: self.boxed(otherwise)?,
            },
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                let key = self.boxed(key)?;
                let operand = self.container(operand, key.as_literal_text())?;
                Node::Index { operand, key, is_optional: name != operators::INDEX }
            }
            _ => self.call(call)?,
        })
    }

    fn call(&mut self, call: &CallExpr) -> Result<Node, CompileError> {
        let mut name = call.func_name.clone();
        let mut style = Style::Global;
        let mut arguments = Vec::new();
        if let Some(target) = &call.target {
            match &target.expr {
                Expr::Ident(prefix) if NAMESPACES.contains(&prefix.as_str()) && !self.locals.contains(prefix) => {
                    name = format!("{prefix}.{name}");
                }
                _ => {
                    style = Style::Method;
                    arguments.push(self.node(target)?);
                }
            }
        }
        for argument in &call.args {
            arguments.push(self.node(argument)?);
        }
        let mut function = Box::new(Function::new(name, style, arguments.len()));
        if function.name == "xml" {
            self.variables.insert(Variable::Raw);
        }
        if function.name == "matches"
            && let [_, pattern] = &arguments[..]
            && let Some(source) = pattern.as_literal_text()
        {
            function.pattern = (self.precompile)(source);
        }
        Ok(Node::Call { function, arguments })
    }

    /// The parser expands each macro into a general fold. This finds the macro again by the shape of the fold's step.
    fn comprehension(&mut self, fold: &ComprehensionExpr) -> Result<Node, CompileError> {
        if is_binding(fold) {
            let value = self.boxed(&fold.accu_init)?;
            self.locals.push(fold.accu_var.clone());
            let body = self.boxed(&fold.result)?;
            self.locals.pop();
            return Ok(Node::Bind { value, body });
        }
        let range = self.boxed(&fold.iter_range)?;
        self.locals.push(fold.iter_var.clone());
        let body = Box::new(self.loop_body(fold)?);
        self.locals.pop();
        Ok(Node::Loop { range, body })
    }

    fn loop_body(&mut self, fold: &ComprehensionExpr) -> Result<LoopBody, CompileError> {
        let Expr::Call(step) = &fold.loop_step.expr else { return Err(CompileError::Malformed) };
        let is_counting = matches!(fold.accu_init.expr, Expr::Literal(LiteralValue::Int(_)));
        Ok(match (connective(&step.func_name), &step.args[..]) {
            // The step is `result && condition` or `result || condition`.
            (Some(connective), [_, condition]) => LoopBody::Join { connective, condition: self.node(condition)? },
            // The step is `condition ? result + 1 : result`.
            (None, [condition, _, _]) if is_counting => LoopBody::ExactlyOne { condition: self.node(condition)? },
            // The step is `condition ? result + [element] : result`.
            (None, [condition, append, _]) => {
                LoopBody::Collect { condition: Some(self.node(condition)?), element: self.appended(append)? }
            }
            _ => LoopBody::Collect { condition: None, element: self.appended(&fold.loop_step)? },
        })
    }

    /// Lowers the `element` of `result + [element]`.
    fn appended(&mut self, append: &IdedExpr) -> Result<Node, CompileError> {
        if let Expr::Call(call) = &append.expr
            && let [_, IdedExpr { expr: Expr::List(list), .. }] = &call.args[..]
            && let [element] = &list.elements[..]
        {
            return self.node(element);
        }
        Err(CompileError::Malformed)
    }
}

fn connective(function: &str) -> Option<Connective> {
    match function {
        operators::LOGICAL_AND => Some(Connective::And),
        operators::LOGICAL_OR => Some(Connective::Or),
        _ => None,
    }
}
