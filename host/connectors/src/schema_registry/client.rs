//! The requests to a schema registry.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use http::{HeaderValue, header};
use percent_encoding::utf8_percent_encode;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value as Json, json};
use weir_core::ConnectorError;
use weir_formats::schemas::{
    Answer, RegisteredSchema, SchemaDocument, SchemaFormat, SchemaRegistry, SchemaText,
};
use weir_manifest::{Key, Problem, RegistryConfig, Size, SubjectVersion};

use crate::common::{
    BuildContext,
    http::{HttpServer, RESERVED},
};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Escaping a schema as a JSON string may double it.
const MAX_RESPONSE: Size = Size(4 * SchemaText::MAX_SIZE.0);

/// The schemas that one schema may refer to, directly or not.
const MAX_REFERENCES: usize = 1000;

/// The codes for a subject, a version or a schema that is missing or deleted. Any other 404 comes
/// from a wrong `url`, and says nothing about the schema.
const NOT_FOUND: [u32; 5] = [40401, 40402, 40403, 40404, 40406];

const TYPE_NAMES: [(SchemaFormat, &str); 3] = [
    (SchemaFormat::Avro, "AVRO"),
    (SchemaFormat::Protobuf, "PROTOBUF"),
    (SchemaFormat::Json, "JSON"),
];

pub(crate) struct RegistryClient {
    http: HttpServer,
    bearer: Option<HeaderValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    /// Left out if the schema was asked for by its id.
    id: Option<u32>,
    schema: String,
    /// Left out for Avro.
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Reference {
    name: String,
    subject: String,
    /// -1 is the latest.
    version: i32,
}

#[derive(Deserialize)]
struct Placed {
    id: u32,
    /// Left out of the answer to a registration.
    version: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    error_code: u32,
    message: String,
}

impl RegistryClient {
    /// `key` is that of `registry`. This connects to nothing.
    pub fn plan(
        config: &RegistryConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Arc<Self>, Problem> {
        let (username, password) = (config.username.as_deref(), config.password.as_ref());
        let mut http = HttpServer::plan(
            &config.url,
            username,
            password,
            config.tls.as_ref(),
            key,
            context,
        )?;
        if config.password.is_some() {
            http.server.user(key)?;
        }
        let mut bearer = None;
        if let Some(token) = &config.token {
            let key = key.join("token");
            if http.server.username.is_some() {
                return Err(key
                    .problem("there are two logins")
                    .fix("keep either `token` or the user"));
            }
            let value = HeaderValue::try_from(format!("Bearer {}", token.expose().trim()));
            let mut value = value.map_err(|_| key.problem("a token is one line of text"))?;
            value.set_sensitive(true);
            (bearer, http.token_key) = (Some(value), Some("registry.token"));
        }
        Ok(Arc::new(Self { http, bearer }))
    }

    /// A GET, or with a `body` a POST.
    async fn request<T: DeserializeOwned>(&self, path: &str, body: Option<&Json>) -> Answer<T> {
        let (http, url) = (&self.http, self.http.url(path));
        let mut request = match body {
            Some(body) => (http
                .client
                .post(url)
                .header(header::CONTENT_TYPE, MEDIA_TYPE))
            .body(body.to_string()),
            None => http.client.get(url),
        };
        if let Some(bearer) = &self.bearer {
            request = request.header(header::AUTHORIZATION, bearer);
        }
        let request = request.header(header::ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        let mut response = http.send(request.timeout(REQUEST_TIMEOUT)).await?;
        let (status, mut bytes) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|it| http.classify(&it))? {
            if bytes.len() + chunk.len() > MAX_RESPONSE.0 {
                return Err(http.unexpected_response(&format!("within {MAX_RESPONSE}")));
            }
            bytes.extend_from_slice(&chunk);
        }
        if status.is_success() {
            let parsed = serde_json::from_slice(&bytes).map(Some);
            return parsed.map_err(|_| http.unexpected_response("a schema registry's answer"));
        }
        let Refusal {
            error_code,
            message,
        } = serde_json::from_slice(&bytes).unwrap_or_default();
        let reason = format!("{:.500}", message.replace(char::is_control, " "));
        let detail = match status.as_u16() {
            404 if NOT_FOUND.contains(&error_code) => return Ok(None),
            404 | 300..400 => "check `registry.url`".to_owned(),
            403 => format!("{reason}; the login lacks the right to this"),
            409 => format!("{reason}; make the schema compatible, or name another subject"),
            _ => reason,
        };
        Err(http.status_error(status, &detail))
    }

    /// Fetches what `main` refers to.
    async fn complete(&self, main: Stored) -> Result<Result<SchemaText, String>, ConnectorError> {
        let type_name = main.schema_type.as_deref().unwrap_or("AVRO");
        let Some(&(format, _)) = TYPE_NAMES.iter().find(|it| it.1 == type_name) else {
            return Ok(Err("is of an unknown type".to_owned()));
        };
        // Each document on the way down, with the references that are still to be followed.
        let open = |name: &str, stored: Stored| {
            let references = stored.references.unwrap_or_default();
            let document = SchemaDocument {
                name: name.to_owned(),
                text: stored.schema,
                references: references.iter().map(|it| it.name.clone()).collect(),
            };
            (document, references.into_iter())
        };
        let (mut bytes, mut seen) = (main.schema.len(), HashSet::new());
        let (mut path, mut documents) = (vec![open(SchemaText::MAIN, main)], Vec::new());
        while let Some((_, references)) = path.last_mut() {
            if bytes > SchemaText::MAX_SIZE.0 || seen.len() > MAX_REFERENCES {
                let size = SchemaText::MAX_SIZE;
                return Ok(Err(format!(
                    "has more than {size} or {MAX_REFERENCES} references"
                )));
            }
            let Some(Reference {
                name,
                subject,
                version,
            }) = references.find(|it| seen.insert(it.name.clone()))
            else {
                documents.extend(path.pop().map(|it| it.0));
                continue;
            };
            // A schema stays readable by its id after its references are deleted softly.
            let target = format!(
                "{}/versions/{version}?deleted=true",
                subject_path(&subject)?
            );
            let Some(stored) = self.request::<Stored>(&target, None).await? else {
                let subject = subject.escape_debug().to_string();
                return Ok(Err(format!(
                    "refers to version {version} of `{subject:.200}`, which the registry lacks"
                )));
            };
            bytes += stored.schema.len();
            path.push(open(&name, stored));
        }
        Ok(Ok(SchemaText { format, documents }))
    }

    /// Looks first, so that a login that may only read can use a schema that is there.
    async fn place(&self, subject: &str, schema: &Json, may_add: bool) -> Answer<Placed> {
        let path = subject_path(subject)?;
        match self.request(&path, Some(schema)).await? {
            None if may_add => {
                self.request(&format!("{path}/versions"), Some(schema))
                    .await
            }
            found => Ok(found),
        }
    }
}

#[async_trait]
impl SchemaRegistry for RegistryClient {
    async fn by_id(&self, id: u32) -> Answer<RegisteredSchema> {
        let Some(stored) = self.request(&format!("schemas/ids/{id}"), None).await? else {
            return Ok(None);
        };
        let text = self.complete(stored).await?;
        Ok(Some(RegisteredSchema { id, text }))
    }

    async fn by_subject(&self, subject: &str, version: SubjectVersion) -> Answer<RegisteredSchema> {
        let path = format!("{}/versions/{version}", subject_path(subject)?);
        let Some(stored) = self.request::<Stored>(&path, None).await? else {
            return Ok(None);
        };
        let id = (stored.id).ok_or_else(|| self.http.unexpected_response("a subject's version"))?;
        let text = self.complete(stored).await?;
        Ok(Some(RegisteredSchema { id, text }))
    }

    /// As in Confluent's serialisers, the subject of a reference is its name.
    async fn id_of(&self, subject: &str, schema: &SchemaText, may_add: bool) -> Answer<u32> {
        let type_name = TYPE_NAMES
            .iter()
            .find(|it| it.0 == schema.format)
            .map(|it| it.1);
        let request = |document: &SchemaDocument, known: &HashMap<String, Reference>| {
            let references =
                Vec::from_iter(document.references.iter().filter_map(|it| known.get(it)));
            json!({ "schema": document.text, "schemaType": type_name, "references": references })
        };
        let mut known = HashMap::new();
        for document in &schema.documents[..schema.documents.len() - 1] {
            let (name, body) = (&document.name, request(document, &known));
            let mut placed = self.place(name, &body, may_add).await?;
            if placed.as_ref().is_some_and(|it| it.version.is_none()) {
                placed = self.place(name, &body, false).await?;
            }
            let Some(version) = placed.and_then(|it| it.version) else {
                return Ok(None);
            };
            let (name, subject) = (name.clone(), name.clone());
            known.insert(
                name.clone(),
                Reference {
                    name,
                    subject,
                    version,
                },
            );
        }
        let placed = self
            .place(subject, &request(schema.main(), &known), may_add)
            .await?;
        Ok(placed.map(|it| it.id))
    }
}

fn subject_path(subject: &str) -> Result<String, ConnectorError> {
    match subject {
        // A URL would take these for folders, even if they were escaped.
        "" | "." | ".." => Err(ConnectorError::Permanent(format!(
            "`{subject}` cannot be a subject"
        ))),
        _ => Ok(format!(
            "subjects/{}",
            utf8_percent_encode(subject, RESERVED)
        )),
    }
}
