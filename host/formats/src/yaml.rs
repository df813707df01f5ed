//! Decodes YAML 1.2 as JSON.
//!
//! It works on the parser's events, so that a number keeps its spelling: `1.10` and `007` are often
//! meant as text.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use indexmap::IndexMap;
use serde_saphyr::granit_parser::{Event, Parser, StrInput, options};
use weir_core::records::{FieldType, lossless::is_json};

use crate::{
    decoder::{DecodeOptions, Decoder, Document, Unwrapper, body_text},
    json::{BYTES_PREFIX, each_member, list, not_json, object, quote, unwrap_bytes},
    limits::Limits,
};

const TAG_NAMESPACE: &str = "tag:yaml.org,2002:";

pub(crate) struct YamlDecoder {
    /// Several documents in one body become a list. Otherwise they are an error.
    pub allows_several: bool,
}

impl Decoder for YamlDecoder {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        options: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let text = body_text(body, options.charset)?;
        let mut verbatim_limits = limits.clone();
        let (json, is_respelled) = to_json(&text, self.allows_several, false, limits)?;
        let verbatim = match is_respelled {
            true => Some(to_json(&text, self.allows_several, true, &mut verbatim_limits)?.0),
            false => None,
        };
        Ok((json != "null").then(|| Document {
            json: json.into(),
            verbatim,
            ends: None,
        }))
    }

    fn unwrapper(&self, _: bool, _: Option<FieldType>) -> Option<Unwrapper> {
        Some(unwrap_bytes)
    }
}

/// Returns the JSON, which is `null` if there is no document, and whether JSON spells any scalar
/// differently, such as 255 for `0xff`. With `is_verbatim`, those scalars are written as strings.
fn to_json(
    text: &str,
    allows_several: bool,
    is_verbatim: bool,
    limits: &mut Limits,
) -> Result<(String, bool), String> {
    let mut converter = Converter {
        parser: Parser::new_from_str_with_options(text, options! { emit_comments: false }),
        line: 1,
        anchors: HashMap::new(),
        scalars: HashMap::new(),
        is_verbatim,
        is_respelled: false,
        limits,
    };
    let mut documents = Vec::new();
    loop {
        match converter.next()? {
            Event::StreamEnd { .. } => break,
            event if event.is_node() => {
                let document = converter.node(event, 1)?;
                // An alias can put a value deeper than its anchor was.
                if !is_verbatim {
                    converter.limits.check_nesting(&document)?;
                }
                documents.extend((document != "null").then_some(document));
            }
            _ => {}
        }
    }
    let json = match documents.len() {
        0 => "null".to_owned(),
        1 => documents.remove(0),
        _ if allows_several => list(&documents),
        count => {
            let fix = "to take each as a record, set `decode.each = \"\"`";
            return Err(format!("holds {count} YAML documents; {fix}"));
        }
    };
    Ok((json, converter.is_respelled))
}

struct Converter<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, String>,
    /// The text of each anchored scalar, for an alias that is a key.
    scalars: HashMap<usize, String>,
    is_verbatim: bool,
    is_respelled: bool,
    limits: &'a mut Limits,
}

impl<'a> Converter<'a> {
    fn next(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(self.invalid(&error.info()))
            }
            None => Err(self.invalid("it ends too soon")),
        }
    }

    fn invalid(&self, why: &str) -> String {
        format!("is not valid YAML (line {}: {why})", self.line)
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<String, String> {
        let json = match &event {
            Event::Alias { anchor_id, .. } => {
                let Some(json) = self.anchors.get(anchor_id) else {
                    return Err(self.invalid("an alias stands inside its own anchor"));
                };
                return self.limits.spend(json.len()).map(|()| json.clone());
            }
            Event::Scalar {
                value, style, tag, ..
            } => {
                let name = tag
                    .as_ref()
                    .and_then(|it| it.suffix_in_namespace(TAG_NAMESPACE));
                let is_typed = match (tag, name.as_deref()) {
                    (_, Some("null" | "bool" | "int" | "float")) => true,
                    (_, Some(_)) => false,
                    // A lone `!` marks text.
                    (Some(tag), None) if tag.original() == "!" => false,
                    _ => style.is_plain(),
                };
                if let Some(anchor) = event.anchor_id() {
                    self.scalars.insert(anchor, value.to_string());
                }
                match name.as_deref() {
                    Some("binary") => self.binary(value)?,
                    _ if is_typed => self.scalar(value),
                    _ => quote(value),
                }
            }
            Event::SequenceStart { .. } => self.sequence(depth)?,
            Event::MappingStart { .. } => self.mapping(depth)?,
            _ => return Err(self.invalid("a value is missing")),
        };
        if let Some(anchor) = event.anchor_id() {
            self.limits.spend(json.len())?;
            self.anchors.insert(anchor, json.clone());
        }
        Ok(json)
    }

    fn scalar(&mut self, value: &str) -> String {
        match typed(value) {
            Some(json) if json == value || json == "null" => json,
            Some(json) if !self.is_verbatim => {
                self.is_respelled = true;
                json
            }
            _ => quote(value),
        }
    }

    fn binary(&mut self, value: &str) -> Result<String, String> {
        let base64 = String::from_iter(value.split_ascii_whitespace());
        if BASE64_STANDARD.decode(&base64).is_err() {
            return Err(self.invalid("a `!!binary` is not base64"));
        }
        self.is_respelled = true;
        Ok(match self.is_verbatim {
            true => format!("{BYTES_PREFIX}\"{base64}\"}}"),
            false => quote(&base64),
        })
    }

    /// A key is always the text as written, whatever type it would have as a value.
    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<String, String> {
        let alias = event.alias_id().and_then(|it| self.scalars.get(&it));
        let text = (event.scalar().map(|it| it.0.to_owned())).or_else(|| alias.cloned());
        self.node(event, depth)?;
        text.ok_or_else(|| self.invalid("a list or a mapping is a key"))
    }

    fn sequence(&mut self, depth: usize) -> Result<String, String> {
        self.limits.check_depth(depth)?;
        let mut json = "[".to_owned();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(json + "]"),
                event => {
                    json += if json.len() > 1 { "," } else { "" };
                    json += &self.node(event, depth + 1)?;
                }
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<String, String> {
        self.limits.check_depth(depth)?;
        let (mut members, mut merged) = (IndexMap::new(), Vec::new());
        loop {
            let key = self.next()?;
            if matches!(key, Event::MappingEnd { .. }) {
                break;
            }
            let is_merge = key
                .scalar()
                .is_some_and(|(it, style)| it == "<<" && style.is_plain());
            let key = self.key(key, depth + 1)?;
            if members.contains_key(&key) {
                return Err(self.invalid("a key is there twice"));
            }
            let value = self.next()?;
            let value = self.node(value, depth + 1)?;
            match is_merge {
                true => merged.push(value),
                false => _ = members.insert(key, value),
            }
        }
        for json in &merged {
            let mut mappings = vec![json.as_str()];
            if json.starts_with('[') {
                mappings.clear();
                each_member(json, |_, it| mappings.push(it)).map_err(|it| not_json(&it))?;
            }
            for mapping in mappings {
                if !mapping.starts_with('{') {
                    return Err(self.invalid("`<<` takes only mappings"));
                }
                each_member(mapping, |name, value| {
                    members
                        .entry(name.to_owned())
                        .or_insert_with(|| value.to_owned());
                })
                .map_err(|it| not_json(&it))?;
            }
        }
        let mut json = object(members);
        if json.starts_with(BYTES_PREFIX) {
            json.insert(1, ' ');
        }
        Ok(json)
    }
}

/// The JSON of a plain scalar, unless it is a string.
fn typed(value: &str) -> Option<String> {
    let in_radix = |digits: &str, radix| {
        let number = u128::from_str_radix(digits, radix).ok();
        (number.filter(|_| !digits.starts_with('+'))).map(|it| it.to_string())
    };
    match value {
        "" | "~" | "null" | "Null" | "NULL" => Some("null".to_owned()),
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Some(value.to_lowercase()),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Some(quote("inf")),
        "-.inf" | "-.Inf" | "-.INF" => Some(quote("-inf")),
        ".nan" | ".NaN" | ".NAN" => Some(quote("NaN")),
        _ if let Some(digits) = value.strip_prefix("0x") => in_radix(digits, 16),
        _ if let Some(digits) = value.strip_prefix("0o") => in_radix(digits, 8),
        _ => number(value),
    }
}

/// Also accepts `+1`, `.5` and `1.`. A number with a leading zero stays a string, because YAML 1.1
/// would read it as octal.
fn number(value: &str) -> Option<String> {
    let unsigned = value.strip_prefix(['+', '-']).unwrap_or(value);
    let sign = if value.starts_with('-') { "-" } else { "" };
    let end = unsigned.find(['e', 'E']).unwrap_or(unsigned.len());
    let (mantissa, exponent) = unsigned.split_at(end);
    if !mantissa.contains(|it: char| it.is_ascii_digit())
        || !mantissa.bytes().all(|it| it.is_ascii_digit() || it == b'.')
        || exponent.ends_with(char::is_whitespace)
    {
        return None;
    }
    let zero_if = |is_needed: bool| if is_needed { "0" } else { "" };
    let before = zero_if(mantissa.starts_with('.'));
    let after = zero_if(mantissa.ends_with('.'));
    Some([sign, before, mantissa, after, exponent].concat()).filter(|it| is_json(it))
}
