//! The kinds of value that manifest keys take.

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::{ExposeSecret, SecretString};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, Error, IntoDeserializer, MapAccess, Unexpected, value::MapAccessDeserializer},
};

/// A value that is written as text or as a whole number.
trait Quantity: Sized {
    const EXPECTED: &str;

    fn from_text(text: &str) -> Option<Self>;
    fn from_number(number: u64) -> Option<Self>;
}

struct QuantityVisitor<T>(PhantomData<T>);

impl<T: Quantity> de::Visitor<'_> for QuantityVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        u64::try_from(number)
            .ok()
            .and_then(T::from_number)
            .ok_or_else(|| E::invalid_value(Unexpected::Signed(number), &self))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        T::from_number(number).ok_or_else(|| E::invalid_value(Unexpected::Unsigned(number), &self))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text.trim()).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

macro_rules! quantity {
    ($($name:ident),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(QuantityVisitor(PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({
                    "type": ["string", "integer"],
                    "minimum": 0,
                    "description": Self::EXPECTED,
                })
            }
        }
    )*};
}

quantity!(Count, Period, Rate, Size);

/// A whole number. It may be quoted, so that it can come from a variable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Count(pub usize);

impl Count {
    /// `None` for zero, which turns a limit off.
    pub fn nonzero(self) -> Option<usize> {
        (self.0 > 0).then_some(self.0)
    }
}

impl Quantity for Count {
    const EXPECTED: &str = "a whole number, 0 or more";

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }

    fn from_number(number: u64) -> Option<Self> {
        number.try_into().ok().map(Self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period(pub Duration);

impl Period {
    const MAX: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::from_text(text)
    }

    /// `None` for zero, which turns a limit off.
    pub fn nonzero(self) -> Option<Duration> {
        (!self.0.is_zero()).then_some(self.0)
    }
}

impl Quantity for Period {
    const EXPECTED: &str =
        r#"a time with its unit, such as "500ms", "10s" or "2h", up to 10 years"#;

    fn from_text(text: &str) -> Option<Self> {
        let duration = humantime::parse_duration(text).ok()?;
        (duration <= Self::MAX).then_some(Self(duration))
    }

    fn from_number(number: u64) -> Option<Self> {
        (number == 0).then(Self::default)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

impl Size {
    pub const fn mebibytes(count: usize) -> Self {
        Self(count << 20)
    }

    /// `None` for zero, which turns a limit off.
    pub fn nonzero(self) -> Option<usize> {
        Count(self.0).nonzero()
    }
}

impl Quantity for Size {
    const EXPECTED: &str = r#"a size such as "64KiB" or "8MiB", or a number of bytes"#;

    fn from_text(text: &str) -> Option<Self> {
        Self::from_number(text.parse::<bytesize::ByteSize>().ok()?.0)
    }

    fn from_number(number: u64) -> Option<Self> {
        number.try_into().ok().map(Self)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = bytesize::ByteSize(self.0 as u64).to_string();
        f.write_str(&text.replace(".0 ", " "))
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// So many messages in so much time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// Zero is no limit.
    pub count: u32,
    per: Period,
}

impl Rate {
    /// How many whole messages fit in `time`.
    pub fn within(self, time: Duration) -> usize {
        let count = time.as_nanos() * u128::from(self.count) / self.per.0.as_nanos();
        count.try_into().unwrap_or(usize::MAX)
    }

    pub fn time_for(self, count: usize) -> Duration {
        let nanos = (self.per.0.as_nanos() * count as u128).div_ceil(self.count.max(1).into());
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

impl Default for Rate {
    fn default() -> Self {
        let (count, per) = (0, Period::seconds(1));
        Self { count, per }
    }
}

impl Quantity for Rate {
    const EXPECTED: &str = r#"a whole number of messages a second, or a rate such as "30/1m""#;

    fn from_text(text: &str) -> Option<Self> {
        let (count, per) = text.split_once('/').unwrap_or((text, "s"));
        let per = Period::from_text(per.trim())
            .or_else(|| Period::from_text(&format!("1{}", per.trim())));
        Some(Self {
            count: count.trim().parse().ok()?,
            per: per.filter(|it| it.nonzero().is_some())?,
        })
    }

    fn from_number(number: u64) -> Option<Self> {
        Self::from_text(&number.to_string())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, self.per)
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.count {
            0 => serializer.serialize_u32(0),
            _ => serializer.collect_str(self),
        }
    }
}

/// Text that is never printed.
#[derive(Clone, Debug, JsonSchema)]
pub struct Secret(#[schemars(with = "String")] SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Serde's own message would quote the value.
        SecretString::deserialize(deserializer)
            .map(Self)
            .map_err(|_| D::Error::custom("invalid type, expected text in quotes"))
    }
}

/// A table, or one word that stands for the table with only that set.
#[derive(Clone, Debug)]
pub struct Shorthand<Word, Table>(Table, PhantomData<Word>);

impl<Word, Table> From<Table> for Shorthand<Word, Table> {
    fn from(table: Table) -> Self {
        Self(table, PhantomData)
    }
}

impl<Word, Table> Deref for Shorthand<Word, Table> {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.0
    }
}

impl<'de, Word, Table> Deserialize<'de> for Shorthand<Word, Table>
where
    Word: Deserialize<'de>,
    Table: Deserialize<'de> + From<Word>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = ScalarOrTable {
            expected: "a word in quotes or a table",
            scalar: |word: Word| Table::from(word),
            table: |table: Table| table,
        };
        deserializer.deserialize_any(visitor).map(Self::from)
    }
}

impl<Word: JsonSchema, Table: JsonSchema> JsonSchema for Shorthand<Word, Table> {
    fn schema_name() -> Cow<'static, str> {
        format!("Short{}", Table::schema_name()).into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "anyOf": [generator.subschema_for::<Word>(), generator.subschema_for::<Table>()],
        })
    }
}

/// Unlike an untagged enum, this keeps the span and the message of an error inside the table.
struct ScalarOrTable<Scalar, Table, T> {
    expected: &'static str,
    scalar: fn(Scalar) -> T,
    table: fn(Table) -> T,
}

impl<'de, Scalar, Table, T> de::Visitor<'de> for ScalarOrTable<Scalar, Table, T>
where
    Scalar: Deserialize<'de>,
    Table: Deserialize<'de>,
{
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<T, E> {
        Scalar::deserialize(value.into_deserializer()).map(self.scalar)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<T, E> {
        Scalar::deserialize(value.into_deserializer()).map(self.scalar)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<T, E> {
        Scalar::deserialize(value.into_deserializer()).map(self.scalar)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<T, E> {
        Scalar::deserialize(value.into_deserializer()).map(self.scalar)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        Table::deserialize(MapAccessDeserializer::new(map)).map(self.table)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "invalid type, expected text, a number, true or false"
)]
pub enum Constant {
    Boolean(bool),
    Integer(i64),
    Number(f64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldName {
    /// A field of the records that reach this downstream.
    pub field: String,
}

impl From<String> for FieldName {
    fn from(field: String) -> Self {
        Self { field }
    }
}

/// A constant, or `{ field = "name" }` to take it from each record.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[serde(untagged)]
pub enum Setting {
    Constant(Constant),
    Field(FieldName),
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarOrTable {
            expected: r#"a constant or `{ field = "name" }`"#,
            scalar: Self::Constant,
            table: Self::Field,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BodyFormat {
    /// The body field as it is.
    Raw,
    /// The whole record as a JSON object or, with `body`, that field as a JSON value.
    Json,
    /// The same as Avro.
    Avro,
    /// The same as a Protobuf message.
    Protobuf,
    /// The same as MessagePack.
    Msgpack,
}

/// A list, or one text with commas between the names.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "invalid type, expected text or a list of it")]
pub enum Names {
    Joined(String),
    List(Vec<String>),
}

impl Names {
    pub fn each(&self) -> Vec<&str> {
        let texts = match self {
            Self::Joined(text) => std::slice::from_ref(text),
            Self::List(texts) => texts,
        };
        let names = texts.iter().flat_map(|text| text.split(','));
        names.map(str::trim).filter(|it| !it.is_empty()).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}
