//! A schema registry, after Confluent's API reference. `confluent-kafka`'s own client checks it.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::scripted::{Reply, Request, ScriptedServer};

pub struct MockRegistry {
    pub server: ScriptedServer,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// A schema's id is its index plus one.
    schemas: Vec<Value>,
    /// The ids of each subject's versions.
    subjects: HashMap<String, Vec<usize>>,
    /// The status of every answer. With 0 the connection is closed.
    pub fault: Option<u16>,
    /// The `Authorization` header that every request needs.
    pub login: Option<String>,
    /// The text of Protobuf files, by name. A real registry makes it from their descriptors.
    pub sources: HashMap<String, String>,
}

/// A status, a code and a message.
type Refusal = (u16, u32, &'static str);

const NO_SUBJECT: Refusal = (404, 40401, "Subject not found.");
const NO_VERSION: Refusal = (404, 40402, "Version not found.");
const NO_SCHEMA: Refusal = (404, 40403, "Schema not found");

impl Default for MockRegistry {
    fn default() -> Self {
        let state = Arc::default();
        let server = ScriptedServer::start(script(&state));
        Self { server, state }
    }
}

impl MockRegistry {
    /// `folder` holds the test certificates.
    pub fn secure(folder: &Path) -> Self {
        let state = Arc::default();
        let server = ScriptedServer::secure(folder, script(&state));
        Self { server, state }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a version without checking it, and returns the prefix of its messages.
    pub fn add(&self, subject: &str, kind: &str, schema: impl ToString) -> Vec<u8> {
        self.add_referring(subject, kind, schema, json!([]))
    }

    pub fn add_referring(
        &self,
        subject: &str,
        kind: &str,
        schema: impl ToString,
        references: Value,
    ) -> Vec<u8> {
        let schema =
            json!({"schema": schema.to_string(), "schemaType": kind, "references": references});
        let id = self.state().add(subject, canonical(&schema));
        [&[0][..], &(id as u32).to_be_bytes()].concat()
    }

    pub fn versions(&self, subject: &str) -> usize {
        self.state().subjects.get(subject).map_or(0, Vec::len)
    }
}

fn script(state: &Arc<Mutex<State>>) -> impl FnMut(&Request) -> Reply + Send + use<> {
    let state = state.clone();
    move |request| match state.lock().unwrap().answer(request) {
        Ok(answer) => Reply::new(200, answer),
        Err((status, code, message)) => {
            Reply::new(status, json!({"error_code": code, "message": message}))
        }
    }
}

impl State {
    fn answer(&mut self, request: &Request) -> Result<Value, Refusal> {
        if let Some(status) = self.fault {
            return Err((status, status.into(), "It is out of order"));
        }
        if self.login.is_some() && self.login.as_ref() != request.headers.get("authorization") {
            return Err((401, 401, "Unauthorized"));
        }
        let (method, target) = request.line.split_once(" /").unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let parts = Vec::from_iter(path.split('/').map(unescape));
        let given = || canonical(&request.body.parse().unwrap());
        match (
            method,
            &Vec::from_iter(parts.iter().map(String::as_str))[..],
        ) {
            ("GET", ["schemas", "ids", id]) => self.show(id.parse().unwrap(), query),
            ("GET", ["subjects", subject, "versions", version]) => {
                let latest = self.subjects.get(*subject).ok_or(NO_SUBJECT)?.len();
                self.show_version(subject, version.parse().unwrap_or(latest), query)
            }
            ("POST", ["subjects", subject]) => {
                let (ids, given) = (self.subjects.get(*subject).ok_or(NO_SUBJECT)?, given());
                let index = ids.iter().position(|id| self.schemas[id - 1] == given);
                self.show_version(subject, index.ok_or(NO_SCHEMA)? + 1, query)
            }
            ("POST", ["subjects", subject, "versions"]) => {
                self.check(subject, &given())?;
                Ok(json!({"id": self.add(subject, given())}))
            }
            _ => Err((404, 404, "HTTP 404 Not Found")),
        }
    }

    fn show(&self, id: usize, query: &str) -> Result<Value, Refusal> {
        let mut stored = self
            .schemas
            .get(id.wrapping_sub(1))
            .ok_or(NO_SCHEMA)?
            .clone();
        // A descriptor starts with its file's name, as field 1.
        if let Ok([0x0a, length, rest @ ..]) = BASE64_STANDARD
            .decode(stored["schema"].as_str().unwrap())
            .as_deref()
            && let Some(text) = self
                .sources
                .get(str::from_utf8(&rest[..usize::from(*length)]).unwrap())
            && !query.contains("format=serialized")
        {
            stored["schema"] = text.as_str().into();
        }
        Ok(stored)
    }

    fn show_version(&self, subject: &str, version: usize, query: &str) -> Result<Value, Refusal> {
        let id = *self.subjects[subject].get(version - 1).ok_or(NO_VERSION)?;
        let mut shown = self.show(id, query)?;
        (shown["subject"], shown["version"], shown["id"]) =
            (subject.into(), version.into(), id.into());
        Ok(shown)
    }

    /// Of backward compatibility, it checks only that a new Avro field has a default.
    fn check(&self, subject: &str, given: &Value) -> Result<(), Refusal> {
        for reference in given["references"].as_array().into_iter().flatten() {
            let versions = self.subjects.get(reference["subject"].as_str().unwrap());
            if versions.map(|it| it.len() as u64) < reference["version"].as_u64() {
                return Err((422, 42201, "Invalid schema: a reference is missing"));
            }
        }
        let Some(&latest) = self.subjects.get(subject).and_then(|it| it.last()) else {
            return Ok(());
        };
        let [old, new] = [&self.schemas[latest - 1], given].map(|it| {
            let schema = it["schema"]
                .as_str()
                .unwrap()
                .parse::<Value>()
                .unwrap_or_default();
            schema["fields"].as_array().cloned().unwrap_or_default()
        });
        match new.iter().all(|it| {
            it.get("default").is_some() || old.iter().any(|old| old["name"] == it["name"])
        }) {
            true => Ok(()),
            false => Err((
                409,
                409,
                "Schema being registered is incompatible with an earlier schema",
            )),
        }
    }

    fn add(&mut self, subject: &str, schema: Value) -> usize {
        if !self.schemas.contains(&schema) {
            self.schemas.push(schema.clone());
        }
        let id = 1 + self.schemas.iter().position(|it| *it == schema).unwrap();
        let ids = self.subjects.entry(subject.to_owned()).or_default();
        if !ids.contains(&id) {
            ids.push(id);
        }
        id
    }
}

/// As a registry stores a schema: without white space in JSON, the type of Avro or empty references.
fn canonical(given: &Value) -> Value {
    let text = given["schema"].as_str().unwrap();
    let mut stored =
        json!({"schema": text.parse::<Value>().map_or(text.to_owned(), |it| it.to_string())});
    if given["schemaType"].as_str().is_some_and(|it| it != "AVRO") {
        stored["schemaType"] = given["schemaType"].clone();
    }
    if given["references"].get(0).is_some() {
        stored["references"] = given["references"].clone();
    }
    stored
}

fn unescape(part: &str) -> String {
    let url = reqwest::Url::parse(&format!("any:?part={part}")).unwrap();
    url.query_pairs().next().unwrap().1.into_owned()
}
