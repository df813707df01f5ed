//! An expression whose names and types are settled.

use std::ops::Range;

use weir_core::records::{Column, ColumnBuilder, Value};

use crate::{
    error::{Mistake, Result},
    kernel::Kernel,
    types::Type,
};

/// The label of a constant.
pub(crate) const LITERAL: &str = "a literal";

pub(crate) struct Expr {
    pub node: Node,
    pub kind: Type,
    /// Text or JSON that nobody has given a type: a quoted literal, or a part of a message.
    pub is_raw: bool,
    /// What a row's failure calls the value.
    pub label: String,
    /// The bytes of the text that it was made from.
    pub span: Range<usize>,
}

/// Only the rows that need an operand of `Logic`, `Coalesce`, `Case` or `Switch` are run through it.
pub(crate) enum Node {
    Input(usize),
    /// It has one row.
    Constant(Column),
    Call(Kernel, Vec<Expr>),
    /// `OR` if the flag, which is the value that decides a row, is true. Otherwise `AND`.
    Logic(bool, Vec<Expr>),
    Coalesce(Vec<Expr>),
    /// The conditions, and a result for each and then for `ELSE`.
    Case(Vec<Expr>, Vec<Expr>),
    /// The index of each row's result, and the results. The last is for any other index.
    Switch(Box<Expr>, Vec<Expr>),
}

impl Expr {
    pub fn new(label: &str, kind: Type, node: Node) -> Self {
        let operands: [&[Self]; 2] = match &node {
            Node::Input(_) | Node::Constant(_) => [&[], &[]],
            Node::Call(_, all) | Node::Logic(_, all) | Node::Coalesce(all) => [all, &[]],
            Node::Case(conditions, results) => [conditions, results],
            Node::Switch(index, results) => [std::slice::from_ref(index), results],
        };
        Self {
            span: span_of(operands.into_iter().flatten()),
            node,
            kind,
            is_raw: false,
            label: label.to_owned(),
        }
    }

    pub fn literal(kind: Type, value: Value<'_>) -> Self {
        let column = ColumnBuilder::collect(kind.storage(), [value]);
        Self::new(LITERAL, kind, Node::Constant(column))
    }

    pub fn null() -> Self {
        Self::literal(Type::Null, Value::Null)
    }

    /// Extends its place in the text over `span`.
    pub fn spanning(mut self, span: Range<usize>) -> Self {
        self.span = union(self.span, span);
        self
    }

    pub fn constant(&self) -> Option<Value<'_>> {
        match &self.node {
            Node::Constant(column) => Some(column.value(0)),
            _ => None,
        }
    }

    /// The text of an argument that says how to work, such as a pattern. No message may supply that.
    pub fn setting(&self, what: &str) -> Result<&str> {
        match self.constant() {
            Some(Value::String(text)) => Ok(text),
            _ => Err(self.mistake(
                format!("{what} cannot come from a message"),
                "write it as text in single quotes",
            )),
        }
    }

    /// Whether it is converted to the type that its place in the expression asks for.
    pub fn is_untyped(&self) -> bool {
        self.is_raw || self.kind == Type::Json
    }

    pub fn mistake(&self, message: impl Into<String>, fix: impl Into<String>) -> Mistake {
        Mistake::new(message, fix).at(&self.span)
    }
}

pub(crate) fn span_of<'a>(all: impl IntoIterator<Item = &'a Expr>) -> Range<usize> {
    all.into_iter().map(|it| it.span.clone()).fold(0..0, union)
}

fn union(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b,
        (_, true) => a,
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}
