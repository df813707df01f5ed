//! Requests to an HTTP server, and the classification of their errors.

use std::{error::Error, io, iter::successors, time::Duration};

use bytes::{Bytes, BytesMut};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode, redirect::Policy};
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem, Secret, Size, Tls};

use crate::common::{
    BuildContext,
    net::{SETUP_TIMEOUT, Scheme, Server},
    tls,
};

const SCHEMES: [Scheme; 2] = [("http", false, 80), ("https", true, 443)];

/// The longest silence within one request.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

const MAX_RESPONSE: Size = Size::mebibytes(256);

/// The characters to percent-encode, so that text in a URL stays text.
pub(crate) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A client that follows no redirect and uses no proxy, so it reaches only the address that it is given.
pub(crate) fn client(tls: Option<&tls::Client>) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls.map_or_else(tls::without_roots, |it| (*it.config).clone()))
        .redirect(Policy::none())
        .no_proxy()
        .user_agent("weir")
}

#[derive(Clone)]
pub(crate) struct HttpServer {
    pub server: Server,
    pub client: Client,
    /// The manifest key of the token that replaces the login, for the error after a 401.
    pub token_key: Option<&'static str>,
}

impl HttpServer {
    pub fn plan(
        url: &Secret,
        username: Option<&str>,
        password: Option<&Secret>,
        tls: Option<&Tls>,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        if tls.is_some_and(|it| it.server_name.is_some()) {
            let problem = key
                .join("tls")
                .join("server_name")
                .problem("over HTTP, the URL names the server");
            return Err(problem.fix("remove it, and put the certificate's name in the URL"));
        }
        let server = Server::plan(url, username, password, tls, &SCHEMES, key, context)?;
        let client = client(server.remote.tls.as_ref())
            .connect_timeout(SETUP_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .build()
            .map_err(|error| key.problem(error.to_string()))?;
        Ok(Self {
            server,
            client,
            token_key: None,
        })
    }

    /// Appends `path` to the path of the server's URL.
    pub fn url(&self, path: &str) -> String {
        let root = &self.server.url[..url::Position::AfterPath];
        format!("{}/{path}", root.trim_end_matches('/'))
    }

    /// Sends the request with the login, if there is one. An error status is returned as a response.
    pub async fn send(&self, mut request: RequestBuilder) -> Result<Response, ConnectorError> {
        if let Some(username) = &self.server.username {
            request = request.basic_auth(username, Some(self.server.password()));
        }
        request.send().await.map_err(|error| self.classify(&error))
    }

    pub async fn body(&self, response: Response) -> Result<Bytes, ConnectorError> {
        self.body_within(MAX_RESPONSE, response)
            .await?
            .ok_or_else(|| {
                ConnectorError::Permanent(format!(
                    "{} sent an answer of more than {MAX_RESPONSE}; ask for a smaller page",
                    self.server.remote.endpoint
                ))
            })
    }

    /// `None` if the body is larger than `limit`.
    pub async fn body_within(
        &self,
        limit: Size,
        mut response: Response,
    ) -> Result<Option<Bytes>, ConnectorError> {
        let mut body = BytesMut::new();
        while let Some(chunk) = response.chunk().await.map_err(|it| self.classify(&it))? {
            if body.len() + chunk.len() > limit.0 {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body.freeze()))
    }

    /// Sends the request, and returns the body if the status is a success.
    pub async fn fetch(&self, request: RequestBuilder) -> Result<Bytes, ConnectorError> {
        let response = self.send(request).await?;
        match response.status() {
            status if status.is_success() => self.body(response).await,
            status => Err(self.status_error(status, "check the URL")),
        }
    }

    /// Classifies an error status. `detail` is the server's reason, or the fix.
    pub fn status_error(&self, status: StatusCode, detail: &str) -> ConnectorError {
        let cause = self.describe_status(status, detail);
        match status.as_u16() {
            401 if let Some(key) = self.token_key => ConnectorError::LoginRefused(
                self.describe_status(status, &format!("check `{key}`")),
            ),
            401 => self.server.refused_login(),
            408 | 429 | 500.. => ConnectorError::Transient(cause),
            _ => ConnectorError::Permanent(cause),
        }
    }

    pub fn describe_status(&self, status: StatusCode, detail: &str) -> String {
        format!(
            "{} answered {status}: {detail}",
            self.server.remote.endpoint
        )
    }

    /// The error for a successful response whose body is not what was `expected`.
    pub fn unexpected_response(&self, expected: &str) -> ConnectorError {
        let endpoint = &self.server.remote.endpoint;
        ConnectorError::Permanent(format!(
            "what {endpoint} sent is not {expected}; check `url`"
        ))
    }

    pub fn classify(&self, error: &reqwest::Error) -> ConnectorError {
        let remote = &self.server.remote;
        let causes = || successors(error.source(), |&it| it.source());
        let mut io_errors = causes().filter_map(|it| it.downcast_ref::<io::Error>());
        // Only the causes are shown, since the error itself quotes the URL.
        let cause = causes()
            .last()
            .map_or("no answer".to_owned(), ToString::to_string);
        match io_errors.find_map(|it| tls::classify(it, &remote.endpoint)) {
            Some(tls_error) => tls_error,
            None if error.is_connect() => remote.unreachable(cause),
            None => remote.disconnected(cause),
        }
    }
}
