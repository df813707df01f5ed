//! Parses an expression's text, within limits that keep the parser's stack and time small.

use std::ops::Range;

use sqlparser::{
    ast,
    dialect::PostgreSqlDialect,
    parser::{Parser, ParserError},
    tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer},
};

use crate::error::{Mistake, Result};

const MAX_BYTES: usize = 64 << 10;

/// Values and commas do not count, so that the list of an `IN` can be long.
const MAX_SYMBOLS: usize = 4096;

const MAX_NESTING: usize = 48;

pub(crate) fn parse(text: &str) -> Result<(ast::Expr, Offsets)> {
    if text.len() > MAX_BYTES {
        return Err(too_long("64 KiB"));
    }
    let (dialect, offsets) = (PostgreSqlDialect {}, Offsets::of(text));
    let tokens = Tokenizer::new(&dialect, text).tokenize_with_location();
    let tokens = tokens.map_err(|error| {
        let start = offsets.offset(error.location);
        invalid("close the quote or the comment, or remove this").at(&(start..text.len()))
    })?;
    if tokens.iter().filter(|it| is_symbol(&it.token)).count() > MAX_SYMBOLS {
        return Err(too_long(&format!("{MAX_SYMBOLS} names and operators")));
    }
    let mut parser = Parser::new(&dialect)
        .with_recursion_limit(MAX_NESTING)
        .with_tokens_with_locations(tokens.clone());
    let parsed = parser.parse_expr();
    let parsed = parsed.map_err(|error| explain(&error, &tokens, &offsets))?;
    match parser.peek_token() {
        next if next.token == Token::EOF => Ok((parsed, offsets)),
        next => Err(
            invalid("the expression should end before this, or an operator is missing")
                .at(&offsets.range(next.span)),
        ),
    }
}

pub(crate) fn too_deep() -> Mistake {
    let fix = "simplify it, or compute a part in a child";
    Mistake::new("this expression is nested too deeply", fix)
}

fn too_long(limit: &str) -> Mistake {
    let message = format!("an expression has at most {limit}");
    Mistake::new(message, "for a long list of values, use a `[[lookup]]`")
}

fn invalid(fix: impl Into<String>) -> Mistake {
    Mistake::new("this is not a valid SQL expression", fix)
}

fn is_symbol(token: &Token) -> bool {
    use Token::{Comma, Number, SingleQuotedString, Whitespace};
    !matches!(
        token,
        Comma | Number(..) | SingleQuotedString(_) | Whitespace(_)
    )
}

/// The parser gives its place only in words: "Expected: ), found: x at Line: 1, Column: 5".
fn explain(error: &ParserError, tokens: &[TokenWithSpan], offsets: &Offsets) -> Mistake {
    let ParserError::ParserError(message) = error else {
        return too_deep();
    };
    let expected = (message.strip_prefix("Expected: ")).and_then(|it| it.split_once(", found: "));
    let expected = expected.map_or("something else", |it| it.0);
    let is_named = |it: &&TokenWithSpan| message.ends_with(&it.span.start.to_string());
    match tokens.iter().find(is_named) {
        Some(token) => invalid(format!("expected {expected} here")).at(&offsets.range(token.span)),
        None => invalid(format!("it ends too early; expected {expected}")),
    }
}

/// Turns the parser's lines and columns into bytes.
pub(crate) struct Offsets {
    /// For each line, the offset of each character and then of its end.
    lines: Vec<Vec<usize>>,
}

impl Offsets {
    fn of(text: &str) -> Self {
        let mut lines = vec![Vec::new()];
        for (offset, character) in text.char_indices().chain([(text.len(), ' ')]) {
            lines.last_mut().into_iter().for_each(|it| it.push(offset));
            lines.extend((character == '\n').then(Vec::new));
        }
        Self { lines }
    }

    fn offset(&self, Location { line, column }: Location) -> usize {
        let line = self.lines.get((line as usize).wrapping_sub(1));
        *(line.and_then(|it| it.get((column as usize).wrapping_sub(1)))).unwrap_or(&0)
    }

    pub fn range(&self, span: Span) -> Range<usize> {
        self.offset(span.start)..self.offset(span.end)
    }
}
