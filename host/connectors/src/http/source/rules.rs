//! Which requests the source takes, and what it keeps of their headers.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header::ALLOW, request::Parts};
use weir_manifest::{Key, Manifest, Period, Problem, Size};

use super::{access::Access, answer::Refusal, fields::Head};
use crate::{
    common::message::Header,
    http::config::{
        HttpSourceConfig, RequestFormat, check_request_size, parse_method, require_time,
    },
};

/// The headers in which senders name a request, so that its repeats can be told.
const ID_HEADERS: [&str; 3] = ["idempotency-key", "webhook-id", "x-github-delivery"];

/// The source's keys that concern each request, validated.
pub(super) struct Rules {
    path: String,
    methods: Vec<Method>,
    pub format: Option<RequestFormat>,
    pub access: Access,
    pub max_size: Size,
    pub read_timeout: Period,
    pub queue_timeout: Period,
    pub timeout: Period,
    /// The headers that `[fields]` names. HTTP ignores their case, and `[fields]` does not.
    spellings: Vec<String>,
    /// Whether a request without an id gets a random one. `[dedupe]` would then never see a repeat.
    makes_ids: bool,
}

impl Rules {
    pub fn plan(
        config: &HttpSourceConfig,
        key: &Key,
        manifest: &Manifest,
    ) -> Result<Self, Problem> {
        check_request_size(key, config.max_request_size)?;
        for (name, time) in [
            ("read_timeout", config.read_timeout),
            ("queue_timeout", config.queue_timeout),
            ("timeout", config.timeout),
        ] {
            require_time(key, name, time)?;
        }
        let rules = manifest.fields.iter();
        let rules = rules.filter(|(name, rule)| rule.origin(name, manifest.body()) == "headers");
        let mut spellings = Vec::from_iter(rules.filter_map(|(_, rule)| rule.header.clone()));
        spellings.sort();
        spellings.dedup();
        Ok(Self {
            path: plan_path(config, key)?,
            methods: plan_methods(config, key)?,
            format: config.format,
            access: Access::plan(config, key)?,
            max_size: config.max_request_size,
            read_timeout: config.read_timeout,
            queue_timeout: config.queue_timeout,
            timeout: config.timeout,
            spellings,
            makes_ids: manifest.dedupe.is_none(),
        })
    }

    pub fn check_target(&self, request: &Parts) -> Result<(), Refusal> {
        let path = request.uri.path();
        let is_served = match self.path.strip_suffix('*') {
            Some(prefix) => path.starts_with(prefix),
            None => path == self.path,
        };
        if !is_served {
            return Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "this is not the step's `path`",
            ));
        }
        if !self.methods.contains(&request.method) {
            let allowed = Vec::from_iter(self.methods.iter().map(Method::as_str)).join(", ");
            let reason = format!("the step's `methods` are {allowed}");
            return Err(
                Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason).with_header(ALLOW, allowed)
            );
        }
        Ok(())
    }

    pub fn head(&self, request: &Parts, peer: Arc<str>) -> Head {
        let query = request.uri.query().unwrap_or_default();
        let query = url::form_urlencoded::parse(query.as_bytes());
        let query = Vec::from_iter(
            query.map(|(name, it)| (name.into_owned(), Some(it.into_owned().into()))),
        );
        let headers = self.headers(request);
        let id = ID_HEADERS
            .iter()
            .find_map(|it| request.headers.get(*it).filter(|it| !it.is_empty()));
        let id = id.map(|it| it.as_bytes().escape_ascii().to_string());
        let pair_size = |(name, value): &Header| {
            size_of::<Header>() + name.len() + value.as_ref().map_or(0, Vec::len)
        };
        Head {
            size: size_of::<Head>()
                + request.uri.path().len()
                + query.iter().chain(&headers).map(pair_size).sum::<usize>(),
            method: request.method.to_string(),
            path: request.uri.path().to_owned(),
            query,
            headers,
            peer,
            id: id.or_else(|| {
                self.makes_ids
                    .then(|| format!("{:032x}", fastrand::u128(..)))
            }),
        }
    }

    fn headers(&self, request: &Parts) -> Vec<Header> {
        let mut headers = Vec::new();
        let pair =
            |name: &str, value: &HeaderValue| (name.to_owned(), Some(value.as_bytes().to_vec()));
        for (name, value) in request
            .headers
            .iter()
            .filter(|it| !self.access.is_credential(it.0))
        {
            let spellings = self.spellings.iter().map(String::as_str);
            let mut spellings = spellings.filter(|it| it.eq_ignore_ascii_case(name.as_str()));
            headers.push(pair(spellings.next().unwrap_or(name.as_str()), value));
            headers.extend(spellings.map(|it| pair(it, value)));
        }
        headers
    }
}

fn plan_path(config: &HttpSourceConfig, key: &Key) -> Result<String, Problem> {
    let path = config.path.as_deref().unwrap_or("/*");
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"?#*{}".contains(&byte);
    if !path.starts_with('/')
        || !path
            .strip_suffix("/*")
            .unwrap_or(path)
            .bytes()
            .all(is_plain)
    {
        let fix =
            "write one such as \"/events\" or \"/events/*\", percent-encoded and without a query";
        return Err(key.join("path").problem("this is not a path").fix(fix));
    }
    Ok(path.to_owned())
}

fn plan_methods(config: &HttpSourceConfig, key: &Key) -> Result<Vec<Method>, Problem> {
    let (names, key) = (
        config.methods.as_ref().map(|it| it.each()),
        key.join("methods"),
    );
    match names.as_deref().unwrap_or(&["POST", "PUT"]) {
        [] => Err(key
            .problem("no method is listed")
            .fix("list one such as \"POST\"")),
        names => names.iter().map(|it| parse_method(it, &key)).collect(),
    }
}
