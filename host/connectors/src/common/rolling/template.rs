//! A path with fields and times in it, such as `out/dt={at:%Y-%m-%d}/site={site}/`.

use jiff::{SignedDuration, Timestamp, fmt::strtime::BrokenDownTime, tz::TimeZone};
use weir_core::{
    EPOCH, Layout,
    records::{FieldType, Records, Value},
    time_zone,
};
use weir_manifest::{Key, Problem};

use super::escape::{push_null, push_value};

/// Leaves room for the end of a file's name within the 1,024 bytes of an S3 key.
const MAX_PATH_BYTES: usize = 960;

/// The longest name that file systems allow, and what that leaves for the start of a file's name.
const MAX_FOLDER_BYTES: usize = 255;
const MAX_STEM_BYTES: usize = 160;

pub(crate) struct PathTemplate {
    /// Each placeholder, after the text that precedes it.
    parts: Vec<(String, Placeholder)>,
    end: String,
    zone: TimeZone,
}

struct Placeholder {
    name: String,
    /// `None` for the time of writing.
    column: Option<usize>,
    time_format: Option<String>,
    /// The character between this and another placeholder in the same name.
    separator: Option<char>,
}

/// A folder such as `site={site}`, from which readers make a column.
pub(super) struct PartitionKey<'a> {
    pub name: &'a str,
    /// The column whose whole value the folder holds, if any.
    pub column: Option<usize>,
}

/// Whether braces in `path` are meant as a field or a time. Any others are a part of a name.
pub(crate) fn has_placeholder(path: &str, layout: &Layout) -> bool {
    let mut insides = path
        .split('{')
        .skip(1)
        .filter_map(|it| Some(it.split_once('}')?.0));
    path.contains("={")
        || insides
            .any(|it| it.contains(":%") || layout.column(split_format(it, layout).0).is_some())
}

fn split_format<'a>(inside: &'a str, layout: &Layout) -> (&'a str, Option<&'a str>) {
    match inside.split_once(':') {
        Some((name, format)) if layout.column(inside).is_none() => (name, Some(format)),
        _ => (inside, None),
    }
}

impl PathTemplate {
    pub fn literal(path: &str) -> Self {
        Self {
            parts: Vec::new(),
            end: path.to_owned(),
            zone: TimeZone::UTC,
        }
    }

    /// `path` is the value of the key `name` in the sink's `section`.
    pub fn plan(
        path: &str,
        timezone: Option<&str>,
        layout: &Layout,
        section: &Key,
        name: &str,
    ) -> Result<Self, Problem> {
        let (key, mut template, mut rest) = (section.join(name), Self::literal(""), path);
        while let Some(at) = rest.find(['{', '}']) {
            template.end += &rest[..at];
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                template.end += brace;
                rest = after;
            } else if let ("{", Some((inside, after))) = (brace, after.split_once('}')) {
                let placeholder = Placeholder::plan(inside, layout, &key)?;
                let text = std::mem::take(&mut template.end);
                if let Some((_, last)) = template.parts.last_mut().filter(|_| !text.contains('/')) {
                    last.separator = text.chars().next();
                }
                template.parts.push((text, placeholder));
                rest = after;
            } else {
                let problem = key.problem(format!("this has a stray `{brace}`"));
                return Err(problem.fix("write a field as `{name}`, and double any other brace"));
            }
        }
        template.end += rest;
        template.zone = time_zone(timezone, section)?;
        if timezone.is_some() && !template.parts.iter().any(|it| it.1.time_format.is_some()) {
            let problem = section
                .join("timezone")
                .problem(format!("`{name}` has no time"));
            return Err(problem.fix("remove it, or add a time such as `{at:%Y-%m-%d}`"));
        }
        let sample = template.sample().map_err(|cause| key.problem(cause))?;
        let mut below = sample[template.root().len()..].split('/');
        if below.any(|it| matches!(it, "." | "..")) {
            return Err(key.problem("`.` or `..` follows a field").fix("remove it"));
        }
        Ok(template)
    }

    /// The text before the first placeholder, up to its last `/`.
    pub fn root(&self) -> &str {
        let start = self.parts.first().map_or(&self.end, |it| &it.0);
        &start[..start.rfind('/').map_or(0, |at| at + 1)]
    }

    /// The text after the last placeholder.
    #[cfg(feature = "file")]
    pub fn end_mut(&mut self) -> &mut String {
        &mut self.end
    }

    /// The whole path, if it has no placeholder.
    pub fn constant(&self) -> Option<&str> {
        self.parts.is_empty().then_some(&self.end)
    }

    pub(super) fn partition_keys(&self) -> impl Iterator<Item = PartitionKey<'_>> {
        let following = self.parts.iter().skip(1).map(|it| &it.0).chain([&self.end]);
        (self.parts.iter().zip(following)).filter_map(|((before, placeholder), after)| {
            let (name, value) = before.rsplit('/').next()?.split_once('=')?;
            let is_whole =
                value.is_empty() && after.starts_with('/') && placeholder.time_format.is_none();
            let column = placeholder.column.filter(|_| is_whole);
            Some(PartitionKey { name, column })
        })
    }

    /// Appends a record's path to `out`. An error is the reason why the record cannot be written.
    pub fn render(
        &self,
        records: &Records,
        row: usize,
        now: Timestamp,
        out: &mut String,
    ) -> Result<(), String> {
        let now = Value::Timestamp(now.as_microsecond());
        self.render_with(
            |it| it.column.map_or(now, |column| records.value(column, row)),
            out,
        )
    }

    fn sample(&self) -> Result<String, String> {
        let mut path = String::new();
        let value = |it: &Placeholder| match it.time_format {
            Some(_) => Value::Timestamp(0),
            None => Value::String("x"),
        };
        self.render_with(value, &mut path).map(|()| path)
    }

    fn render_with<'a>(
        &self,
        value: impl Fn(&Placeholder) -> Value<'a>,
        out: &mut String,
    ) -> Result<(), String> {
        for (text, placeholder) in &self.parts {
            *out += text;
            placeholder.render(value(placeholder), &self.zone, out)?;
        }
        *out += &self.end;
        if out.len() <= MAX_STEM_BYTES {
            return Ok(());
        }
        let mut names = out.rsplit('/').map(str::len);
        match (
            names.next() > Some(MAX_STEM_BYTES),
            names.max() > Some(MAX_FOLDER_BYTES),
        ) {
            (true, _) => Err(format!(
                "the file's name would be longer than {MAX_STEM_BYTES} bytes"
            )),
            (_, true) => Err(format!(
                "a folder's name would be longer than {MAX_FOLDER_BYTES} bytes"
            )),
            _ if out.len() > MAX_PATH_BYTES => Err(too_long()),
            _ => Ok(()),
        }
    }

    /// One of its paths that starts with as much of `prefix` as some values would make it.
    #[cfg(feature = "s3")]
    pub fn nearest_to(&self, prefix: &str) -> Option<String> {
        let (sample, pattern) = (self.sample().ok()?, self.outline()?);
        let mut wanted = prefix.split('/');
        let names = sample
            .split('/')
            .zip(pattern)
            .map(|(own, (start, varies))| match wanted.next() {
                Some(wanted)
                    if varies && wanted.starts_with(&start) && wanted.len() > start.len() =>
                {
                    wanted
                }
                _ => own,
            });
        Some(Vec::from_iter(names).join("/"))
    }

    /// For each name in the path: the text that it always starts with, and whether more follows.
    pub fn outline(&self) -> Option<Vec<(String, bool)>> {
        // No manifest or time has this character in a path that works.
        const MARK: char = '\0';
        let mut marked = String::new();
        for (text, placeholder) in &self.parts {
            let mut value = String::new();
            if placeholder.time_format.is_some() {
                placeholder
                    .render(Value::Timestamp(0), &self.zone, &mut value)
                    .ok()?;
            }
            marked += text;
            marked.push(MARK);
            value.matches('/').for_each(|_| marked.extend(['/', MARK]));
        }
        marked += &self.end;
        let name = |it: &str| match it.split_once(MARK) {
            Some((start, _)) => (start.to_owned(), true),
            None => (it.to_owned(), false),
        };
        Some(marked.split('/').map(name).collect())
    }
}

fn too_long() -> String {
    format!("the path would be longer than {MAX_PATH_BYTES} bytes")
}

impl Placeholder {
    fn plan(inside: &str, layout: &Layout, key: &Key) -> Result<Self, Problem> {
        let (name, time_format) = split_format(inside, layout);
        let column = match (name, time_format) {
            ("", Some(_)) => None,
            _ => Some(layout.require(name, key)?),
        };
        if let Some(format) = time_format {
            if column.is_some_and(|it| layout.fields[it].kind != FieldType::Timestamp) {
                let problem = key.problem(format!(
                    "`{name}` is not a timestamp, so it takes no format"
                ));
                return Err(problem.fix("make it a `timestamp`, as in `[fields]`"));
            }
            let sample = format_time(0, format, &TimeZone::UTC).filter(|_| format.contains('%'));
            if sample.is_none_or(|it| it.starts_with('/') || it.contains(char::is_control)) {
                let problem = key.problem(format!("`{format}` is not the format of a time"));
                return Err(problem.fix("use one such as `%Y-%m-%d` or `%H`"));
            }
        }
        Ok(Self {
            name: name.to_owned(),
            column,
            time_format: time_format.map(str::to_owned),
            separator: None,
        })
    }

    fn render(&self, value: Value<'_>, zone: &TimeZone, out: &mut String) -> Result<(), String> {
        let follows_key = out.ends_with('=');
        match (value, &self.time_format) {
            (Value::Null, _) => push_null(follows_key, out),
            (Value::Timestamp(micros), Some(format)) => {
                let outside = || format!("`{}` is not in the years -9999 to 9999", self.name);
                *out += &format_time(micros, format, zone).ok_or_else(outside)?;
            }
            _ => match value.to_bytes() {
                bytes if bytes.len() > MAX_PATH_BYTES => return Err(too_long()),
                bytes => push_value(&bytes, follows_key, self.separator, out),
            },
        }
        Ok(())
    }
}

fn format_time(micros: i64, format: &str, zone: &TimeZone) -> Option<String> {
    let time = match Timestamp::from_microsecond(micros) {
        Ok(time) => BrokenDownTime::from(&time.to_zoned_datetime(zone.clone())),
        // `Timestamp` ends before 9999-12-31, which tables use for "never".
        Err(_) => BrokenDownTime::from(
            EPOCH
                .checked_add(SignedDuration::from_micros(micros))
                .ok()?,
        ),
    };
    time.to_string(format).ok()
}
