//! A URL with fields in its path and its query.

use percent_encoding::{percent_decode_str, percent_encode};
use url::Url;
use weir_core::{
    Layout,
    records::{Records, Value},
};
use weir_manifest::{Key, Problem, Size};

use crate::common::http::RESERVED;

const MAX_URL: Size = Size(16 << 10);

/// Divides `url` after its host and port.
pub(super) fn split_origin<'a>(url: &'a str, key: &Key) -> Result<(&'a str, &'a str), Problem> {
    let url = url.trim();
    let host = url.find("://").map_or(0, |at| at + "://".len());
    let end = url[host..].find(['/', '?', '#', '\\']);
    let (origin, rest) = url.split_at(end.map_or(url.len(), |at| host + at));
    if origin.contains(['{', '}']) {
        let problem =
            key.problem("a field cannot be in the scheme, the login, the host or the port");
        return Err(problem.fix("put fields only in the path and the query"));
    }
    Ok((origin, rest))
}

pub(super) struct UrlTemplate {
    origin: String,
    /// Each field, after the text that precedes it.
    fields: Vec<(String, UrlField)>,
    end: String,
}

struct UrlField {
    name: String,
    column: usize,
}

impl UrlTemplate {
    /// `rest` is what follows the origin of `server`.
    pub fn plan(server: &Url, mut rest: &str, layout: &Layout, key: &Key) -> Result<Self, Problem> {
        let mut fields = Vec::new();
        while let Some((text, after)) = rest.split_once('{')
            && let Some((name, after)) = after.split_once('}')
        {
            let (column, name) = (layout.require(name, key)?, name.to_owned());
            fields.push((text.to_owned(), UrlField { name, column }));
            rest = after;
        }
        let template = Self {
            origin: server.origin().ascii_serialization(),
            fields,
            end: rest.to_owned(),
        };
        let is_stray = |it: char| "{}#\\".contains(it) || it.is_control();
        if rest.contains(is_stray) || template.fields.iter().any(|it| it.0.contains(is_stray)) {
            let problem =
                key.problem("this URL has a stray `{`, `}`, `#`, `\\` or control character");
            return Err(problem.fix("write a field as `{name}`, and percent-encode the rest"));
        }
        (template.render(|_| Value::String("x"))).map_err(|cause| key.problem(cause))?;
        Ok(template)
    }

    pub fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// An error is the reason why the record cannot be sent.
    pub fn of(&self, records: &Records, row: usize) -> Result<Url, String> {
        self.render(|column| records.value(column, row))
    }

    fn render<'a>(&self, value: impl Fn(usize) -> Value<'a>) -> Result<Url, String> {
        let too_long = || format!("the URL is longer than {MAX_URL}");
        let mut target = String::new();
        for (text, UrlField { name, column }) in &self.fields {
            target += text;
            let (value, bytes) = (value(*column), value(*column).to_bytes());
            // `/users/` is not one user, but all of them.
            if value == Value::Null || (bytes.is_empty() && !target.contains('?')) {
                return Err(format!("`{name}` is null or empty, and the URL needs it"));
            }
            if bytes.len() > MAX_URL.0 {
                return Err(too_long());
            }
            target.extend(percent_encode(&bytes, RESERVED));
        }
        target += &self.end;
        // No escape keeps these from leading to another path.
        let is_dots = |it| matches!(&*percent_decode_str(it).decode_utf8_lossy(), "." | "..");
        let path = target.split('?').next().unwrap_or_default();
        if path.split('/').any(is_dots) {
            return Err("a part of the URL's path is `.` or `..`".to_owned());
        }
        let url = Url::parse(&format!("{}{target}", self.origin));
        let url = url.map_err(|error| format!("the URL is not valid ({error})"))?;
        Some(url)
            .filter(|it| it.as_str().len() <= MAX_URL.0)
            .ok_or_else(too_long)
    }
}
