//! Turns the parser's tree into a typed one.

use sqlparser::ast::{
    self, AccessExpr, BinaryOperator as Operator, CastKind, CeilFloorKind, DateTimeField,
    FunctionArg, FunctionArgExpr, FunctionArguments, Ident, InTarget, Subscript, TrimWhereField,
    UnaryOperator,
};
use weir_core::records::{FieldType, Value};
use weir_manifest::Problem;

use crate::{
    arithmetic::{Arithmetic, negate},
    cast::{cast, coerce_all},
    compare::{self, Comparison},
    error::{Mistake, Result},
    functions::{self, Patterns, conditional, json, text},
    literal,
    parse::{Offsets, parse, too_deep},
    tree::{Expr, Node, span_of},
    types::Type,
};

/// A chain such as `a + b + c` nests without brackets, so the parser's limit does not cover it.
const MAX_DEPTH: usize = 64;

/// Gives the names in an expression their meaning.
pub trait Scope {
    /// `has_parts` says that the expression takes a member or an item of the value.
    fn find(&mut self, name: &str, has_parts: bool) -> std::result::Result<Input, Problem>;
}

#[derive(Clone, Copy)]
pub struct Input {
    /// Among the columns that [`crate::Projection::apply`] will get.
    pub column: usize,
    pub kind: FieldType,
    /// Nothing gives it a type, so as a string it may hold a number or a time.
    pub is_untyped: bool,
    /// It is a member of a body, which may have members of any name.
    pub is_member: bool,
    /// It is such a body, so its name could also mean one of its members.
    pub is_body: bool,
}

pub(crate) fn compile(text: &str, scope: &mut dyn Scope, patterns: &mut Patterns) -> Result<Expr> {
    let (parsed, offsets) = parse(text)?;
    let mut compiler = Compiler {
        scope,
        patterns,
        offsets,
        depth: 0,
    };
    compiler.compile(&parsed)
}

struct Compiler<'a> {
    scope: &'a mut dyn Scope,
    patterns: &'a mut Patterns,
    offsets: Offsets,
    depth: usize,
}

impl Compiler<'_> {
    fn compile(&mut self, expr: &ast::Expr) -> Result<Expr> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let compiled = match expr {
            ast::Expr::Nested(inner) => self.compile(inner),
            ast::Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            ast::Expr::Function(function) => self.function(function),
            _ => self.value(expr),
        };
        self.depth -= 1;
        compiled
    }

    fn all<'e>(&mut self, all: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Expr>> {
        all.into_iter().map(|it| self.compile(it)).collect()
    }

    fn value(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        match expr {
            Sql::Identifier(name) => self.name(name, false),
            Sql::CompoundIdentifier(names) => {
                let root = self.name(&names[0], true)?;
                (names[1..].iter()).try_fold(root, |value, name| self.member(value, name))
            }
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Sql::Value(value) => self.literal(value, literal::value),
            Sql::TypedString(it) => cast(
                self.literal(&it.value, literal::value)?,
                &it.data_type,
                false,
            ),
            Sql::Interval(interval) => self.interval(interval),
            Sql::UnaryOp { op, expr } => self.unary(op, expr),
            Sql::Cast {
                kind,
                expr,
                data_type,
                format: None,
            } => {
                let is_lenient = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                cast(self.compile(expr)?, data_type, is_lenient)
            }
            Sql::Case {
                operand,
                conditions,
                else_result,
                ..
            } => {
                let tests = conditions.iter().map(|it| &it.condition);
                let tests = self.compared(operand.as_deref(), tests)?;
                let results = conditions.iter().map(|it| &it.result);
                let mut results = self.all(results.chain(else_result.as_deref()))?;
                results.extend(else_result.is_none().then(Expr::null));
                conditional::case(operand.is_some(), tests, results)
            }
            _ => self.predicate(expr),
        }
    }

    fn predicate(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        let is_negated = match expr {
            Sql::In { negated, .. }
            | Sql::Between { negated, .. }
            | Sql::Like { negated, .. }
            | Sql::ILike { negated, .. } => *negated,
            Sql::IsNotNull(_) | Sql::IsNotTrue(_) | Sql::IsNotFalse(_) => true,
            _ => matches!(expr, Sql::IsNotDistinctFrom(..)),
        };
        let plain = match expr {
            Sql::IsNull(it) | Sql::IsNotNull(it) => conditional::is(self.compile(it)?, None),
            Sql::IsTrue(it) | Sql::IsNotTrue(it) => conditional::is(self.compile(it)?, Some(true)),
            Sql::IsFalse(it) | Sql::IsNotFalse(it) => {
                conditional::is(self.compile(it)?, Some(false))
            }
            Sql::IsDistinctFrom(a, b) | Sql::IsNotDistinctFrom(a, b) => {
                compare::is_distinct(self.compared(Some(a), [&**b])?)
            }
            Sql::In {
                expr,
                target: InTarget::List(list),
                ..
            } => compare::is_in(self.compared(Some(expr), list)?),
            Sql::AnyOp {
                left,
                compare_op: Operator::Eq,
                right,
                ..
            } => json::is_item(self.compile(left)?, self.container(right)?),
            Sql::Between {
                expr, low, high, ..
            } => compare::between(self.compared(Some(expr), [&**low, high])?),
            Sql::Like {
                any: false,
                expr: text,
                pattern,
                escape_char,
                ..
            }
            | Sql::ILike {
                any: false,
                expr: text,
                pattern,
                escape_char,
                ..
            } => {
                let operands =
                    self.all([&**text, pattern].into_iter().chain(escape_char.as_deref()))?;
                (self.patterns).like(operands, matches!(expr, Sql::ILike { .. }))
            }
            _ => self.keyword_function(expr),
        }?;
        if is_negated {
            conditional::not(plain)
        } else {
            Ok(plain)
        }
    }

    /// The functions that have a syntax of their own.
    fn keyword_function(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, arguments) = match expr {
            Sql::Ceil { expr, field } if *field == WHOLE => ("ceil", self.all([&**expr])?),
            Sql::Floor { expr, field } if *field == WHOLE => ("floor", self.all([&**expr])?),
            Sql::Position { expr, r#in } => ("strpos", self.all([&**r#in, expr])?),
            Sql::Extract { field, expr, .. } => {
                let unit = literal::text(field.to_string().trim_matches('\''));
                ("date_part", vec![unit, self.compile(expr)?])
            }
            Sql::Substring {
                expr,
                substring_from: from,
                substring_for: count,
                ..
            } => {
                let given = [&**expr]
                    .into_iter()
                    .chain(from.as_deref())
                    .chain(count.as_deref());
                let mut arguments = self.all(given)?;
                if from.is_none() {
                    arguments.insert(1, Expr::literal(Type::Integer, Value::Integer(1)));
                }
                ("substr", arguments)
            }
            Sql::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let characters = trim_what
                    .as_deref()
                    .into_iter()
                    .chain(trim_characters.iter().flatten());
                (name, self.all([&**expr].into_iter().chain(characters))?)
            }
            Sql::AtTimeZone { .. } => {
                let fix = "name the zone last, as in `date_part('hour', at, 'Europe/Oslo')`";
                return Err(Mistake::new("`AT TIME ZONE` is not supported", fix));
            }
            _ => return Err(unsupported()),
        };
        let span = span_of(&arguments);
        functions::plan(name, arguments, self.patterns).map_err(|it| it.at(&span))
    }

    fn function(&mut self, function: &ast::Function) -> Result<Expr> {
        let name = match &function.name.0[..] {
            [only] => only.as_ident().ok_or_else(unsupported)?,
            _ => return Err(unsupported()),
        };
        let (span, lower) = (self.offsets.range(name.span), name.value.to_lowercase());
        let is_plain = function.over.is_none()
            && function.filter.is_none()
            && function.null_treatment.is_none()
            && function.within_group.is_empty()
            && function.parameters == FunctionArguments::None;
        let arguments = match &function.args {
            FunctionArguments::None if matches!(&*lower, "current_date" | "current_timestamp") => {
                &[][..]
            }
            // To PostgreSQL, a field such as `user` is a function.
            FunctionArguments::None => return self.name(name, false),
            FunctionArguments::List(list)
                if is_plain && list.clauses.is_empty() && list.duplicate_treatment.is_none() =>
            {
                &list.args
            }
            _ => return Err(unsupported().at(&span)),
        };
        let arguments = arguments.iter().map(|it| match it {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => self.compile(argument),
            _ => Err(unsupported().at(&span)),
        });
        let arguments = arguments.collect::<Result<_>>()?;
        let call = functions::plan(&lower, arguments, self.patterns).map_err(|it| it.at(&span))?;
        Ok(call.spanning(span))
    }

    fn unary(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Expr> {
        match (operator, operand) {
            // The least integer has no positive counterpart.
            (UnaryOperator::Minus, ast::Expr::Value(value))
                if let ast::Value::Number(digits, false) = &value.value =>
            {
                self.literal(value, |_| literal::number(&format!("-{digits}")))
            }
            (UnaryOperator::Minus, _) => negate(self.compile(operand)?),
            (UnaryOperator::Plus, _) => self.compile(operand),
            (UnaryOperator::PGAbs, _) => Err(Mistake::new(
                "`@` is not part of a plain name",
                "put the name in double quotes",
            )),
            (UnaryOperator::Not, _) => conditional::not(self.compile(operand)?),
            _ => Err(unsupported()),
        }
    }

    fn binary(&mut self, left: &ast::Expr, operator: &Operator, right: &ast::Expr) -> Result<Expr> {
        if let Some(comparison) = comparison(operator) {
            return comparison.plan(self.compared(Some(left), [right])?);
        }
        let operands = match operator {
            Operator::And | Operator::Or | Operator::StringConcat => {
                self.all(chain(left, operator, right))?
            }
            Operator::Arrow | Operator::LongArrow => {
                vec![self.container(left)?, self.compile(right)?]
            }
            _ => self.all([left, right])?,
        };
        let span = span_of(&operands);
        self.operator(operator, operands).map_err(|it| it.at(&span))
    }

    fn operator(&mut self, operator: &Operator, operands: Vec<Expr>) -> Result<Expr> {
        match operator {
            Operator::And | Operator::Or => {
                let node = Node::Logic(
                    *operator == Operator::Or,
                    coerce_all(operands, Type::Boolean)?,
                );
                Ok(Expr::new(&operator.to_string(), Type::Boolean, node))
            }
            Operator::Plus => Arithmetic::Add.plan(operands),
            Operator::Minus => Arithmetic::Subtract.plan(operands),
            Operator::Multiply => Arithmetic::Multiply.plan(operands),
            Operator::Divide => Arithmetic::Divide.plan(operands),
            Operator::Modulo => Arithmetic::Remainder.plan(operands),
            Operator::PGExp => functions::plan("power", operands, self.patterns),
            Operator::StringConcat => text::concatenate(operands),
            Operator::Arrow => json::part(operands),
            Operator::LongArrow => json::part_as_text(operands),
            Operator::PGRegexMatch => self.patterns.is_match(operands, false),
            Operator::PGRegexIMatch => self.patterns.is_match(operands, true),
            Operator::PGRegexNotMatch => conditional::not(self.patterns.is_match(operands, false)?),
            Operator::PGRegexNotIMatch => conditional::not(self.patterns.is_match(operands, true)?),
            _ => Err(Mistake::new(
                format!("the operator `{operator}` is not supported"),
                "the guide to steps without code lists the operators",
            )),
        }
    }

    /// Compiles `first` and what it is compared with. Text in double quotes is a name in SQL, and as
    /// a missing member of the body it would silently match nothing.
    fn compared<'e>(
        &mut self,
        first: Option<&'e ast::Expr>,
        others: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Result<Vec<Expr>> {
        let mut operands = self.all(first)?;
        for other in others {
            if let (Some(_), ast::Expr::Identifier(name)) = (first, other)
                && name.quote_style.is_some()
                && (self.scope.find(&name.value, false)).map_or(true, |it| it.is_member)
            {
                let fix = "put text in single quotes; if this is a name, put it in brackets";
                let mistake = Mistake::new("double quotes make a name, and not text", fix);
                return Err(mistake.at(&self.offsets.range(name.span)));
            }
            operands.push(self.compile(other)?);
        }
        Ok(operands)
    }

    fn name(&mut self, name: &Ident, has_parts: bool) -> Result<Expr> {
        let span = self.offsets.range(name.span);
        let found = self.scope.find(&name.value, has_parts);
        let input = found.map_err(|it| Mistake::from(it).at(&span))?;
        let mut value =
            Expr::new(&name.value, input.kind.into(), Node::Input(input.column)).spanning(span);
        if input.is_body && !has_parts {
            value = json::unless_own_member(value)?;
        }
        value.is_raw =
            input.is_untyped && matches!(input.kind, FieldType::String | FieldType::Json);
        Ok(value)
    }

    fn container(&mut self, expr: &ast::Expr) -> Result<Expr> {
        match expr {
            ast::Expr::Identifier(name) => self.name(name, true),
            _ => self.compile(expr),
        }
    }

    fn member(&self, value: Expr, name: &Ident) -> Result<Expr> {
        let label = format!("{}.{}", value.label, name.value);
        let key = literal::text(&name.value).spanning(self.offsets.range(name.span));
        // Each member is one more level of the tree.
        if label.matches('.').count() > MAX_DEPTH {
            return Err(too_deep());
        }
        Ok(Expr {
            label,
            ..json::part(vec![value, key])?
        })
    }

    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Expr> {
        if self.depth + chain.len() > MAX_DEPTH {
            return Err(too_deep());
        }
        let root = self.container(root)?;
        chain.iter().try_fold(root, |value, access| match access {
            AccessExpr::Dot(ast::Expr::Identifier(name)) => self.member(value, name),
            AccessExpr::Subscript(Subscript::Index { index }) => {
                json::part(vec![value, self.compile(index)?])
            }
            _ => Err(unsupported().at(&value.span)),
        })
    }

    fn literal(
        &self,
        value: &ast::ValueWithSpan,
        read: impl FnOnce(&ast::Value) -> Result<Expr>,
    ) -> Result<Expr> {
        let span = self.offsets.range(value.span);
        Ok(read(&value.value)
            .map_err(|it| it.at(&span))?
            .spanning(span))
    }

    fn interval(&self, interval: &ast::Interval) -> Result<Expr> {
        let (ast::Expr::Value(value), None) = (&*interval.value, &interval.last_field) else {
            return Err(unsupported());
        };
        let unit = interval
            .leading_field
            .as_ref()
            .map(DateTimeField::to_string);
        self.literal(value, |value| {
            let amount = value
                .clone()
                .into_string()
                .unwrap_or_else(|| value.to_string());
            literal::interval(&format!("{amount} {}", unit.unwrap_or_default()))
        })
    }
}

fn comparison(operator: &Operator) -> Option<Comparison> {
    Some(Comparison(match operator {
        Operator::Lt => [true, false, false],
        Operator::LtEq => [true, true, false],
        Operator::Eq => [false, true, false],
        Operator::NotEq => [true, false, true],
        Operator::GtEq => [false, true, true],
        Operator::Gt => [false, false, true],
        _ => return None,
    }))
}

/// The operands of `a AND b AND c`, which may be too many to nest.
fn chain<'e>(
    mut left: &'e ast::Expr,
    operator: &Operator,
    right: &'e ast::Expr,
) -> Vec<&'e ast::Expr> {
    let mut operands = vec![right];
    while let ast::Expr::BinaryOp {
        left: earlier,
        op,
        right,
    } = left
        && op == operator
    {
        operands.push(right);
        left = earlier;
    }
    operands.push(left);
    operands.reverse();
    operands
}

fn unsupported() -> Mistake {
    let fix = "an expression works on one record, with the operators and functions that the guide \
               to steps without code lists";
    Mistake::new("this uses SQL that is not supported", fix)
}
