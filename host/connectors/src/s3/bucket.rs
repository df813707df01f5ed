//! A bucket's address, signed requests to it, and the classification of their errors.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    Method,
    request::{Builder, Parts},
};
use md5::Md5;
use percent_encoding::{AsciiSet, utf8_percent_encode};
use reqwest::Response;
use sha2::{Digest, Sha256};
use url::Url;
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem, Secret};

use super::{config::BucketKeys, error_response::ErrorResponse, signer::Signer};
use crate::common::{
    BuildContext,
    aws::{Environment, EnvironmentDefaults},
    http::{HttpServer, RESERVED},
    xml,
};

/// Leaves room for a sink's names within the 1,024 bytes of a key.
const MAX_PREFIX_BYTES: usize = 960;

pub(super) struct Bucket {
    pub http: HttpServer,
    pub name: String,
    pub prefix: String,
    /// The bucket's URL, up to the slash that keys follow.
    root: String,
    is_path_style: bool,
    /// `None` for anonymous access.
    signer: Option<Signer>,
}

impl Bucket {
    pub fn plan(
        config: &BucketKeys,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let (name, prefix) = (config.bucket.clone(), config.prefix.clone());
        if !is_name(&name) || !is_addressable(&name) {
            let problem = key
                .join("bucket")
                .problem("this is not the name of a bucket");
            return Err(problem.fix("leave out `s3://`, and put any path in `prefix`"));
        }
        if prefix.len() > MAX_PREFIX_BYTES || !is_addressable(&format!("{prefix}x")) {
            let problem = key.join("prefix").problem("this cannot start a key");
            return Err(problem.fix(format!(
                "use up to {MAX_PREFIX_BYTES} bytes, and no `.` or `..` between slashes"
            )));
        }
        let defaults = match Environment::of(context) {
            Some(environment) if config.url.is_none() || config.region.is_none() => {
                environment.defaults(key)?
            }
            _ => EnvironmentDefaults::default(),
        };
        let region = config.region.clone().or(defaults.region);
        let region = region.as_deref().unwrap_or("us-east-1");
        if !is_name(region) {
            let problem = key
                .join("region")
                .problem("this is not the name of a region");
            return Err(problem.fix("use one such as `eu-north-1`"));
        }
        let url = config.url.clone().or(defaults.url.map(Secret::from));
        // AWS's wildcard certificates do not cover a bucket name with a dot.
        let fits_host = name
            .bytes()
            .all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let is_path_style = config.path_style.unwrap_or(url.is_some() || !fits_host);
        let mut url = url.unwrap_or_else(|| aws_url(region).into());
        if !is_path_style {
            url = virtual_hosted_url(&url, &name).ok_or_else(|| {
                let problem = key
                    .join("path_style")
                    .problem("the bucket cannot be put before this `url`'s host");
                problem.fix("remove it, or name the server and not its address")
            })?;
        }
        let http = HttpServer::plan(&url, None, None, config.tls.as_ref(), key, context)?;
        if http.server.username.is_some() {
            let problem = key.join("url").problem("S3 takes no login in its URL");
            return Err(problem.fix("set `access_key_id` and `secret_access_key`"));
        }
        let root = http.url(&if is_path_style {
            format!("{name}/")
        } else {
            String::new()
        });
        let signer = Signer::plan(config, region, key, context)?;
        Ok(Self {
            http,
            name,
            prefix,
            root,
            is_path_style,
            signer,
        })
    }

    pub fn description(&self) -> String {
        let (name, prefix) = (&self.name, self.prefix.escape_debug());
        format!(
            "`s3://{name}/{prefix}` on {}",
            self.http.server.remote.endpoint
        )
    }

    /// `key` must be [addressable](is_addressable).
    pub fn object_request(&self, method: Method, key: &str) -> Builder {
        const IN_KEY: &AsciiSet = &RESERVED.remove(b'/');
        let path = utf8_percent_encode(key, IN_KEY);
        Builder::new()
            .method(method)
            .uri(format!("{}{path}", self.root))
    }

    /// A `GET` of the bucket itself, with these parameters.
    pub fn query_request(&self, pairs: &[(&str, &str)]) -> Builder {
        let pair = |(name, value): &(&str, &str)| {
            format!("{name}={}", utf8_percent_encode(value, RESERVED))
        };
        let query = Vec::from_iter(pairs.iter().map(pair)).join("&");
        Builder::new().uri(format!("{}?{query}", self.root))
    }

    /// Signs and sends a request. An error status is the inner error, for the caller to interpret.
    pub async fn send(
        &self,
        request: Builder,
        body: Bytes,
    ) -> Result<Result<Response, ErrorResponse>, ConnectorError> {
        let unsendable = || {
            ConnectorError::Permanent(format!(
                "{} named an object that cannot be asked for",
                self.description()
            ))
        };
        let request = request.header("x-amz-content-sha256", hex::encode(Sha256::digest(&body)));
        let (parts, body) = request.body(body).map_err(|_| unsendable())?.into_parts();
        let Some(signer) = &self.signer else {
            return self.send_once(parts, body).await;
        };
        let (credential, mut signed) = (signer.credential().await?, parts.clone());
        signer.sign(&mut signed, &credential).await?;
        let response = self.send_once(signed, body.clone()).await?;
        // The keys may have been rotated since they were loaded.
        if response
            .as_ref()
            .is_err_and(ErrorResponse::is_login_refused)
            && let Some(credential) = signer.replacement(&credential).await?
        {
            let mut signed = parts;
            signer.sign(&mut signed, &credential).await?;
            return self.send_once(signed, body).await;
        }
        Ok(response)
    }

    async fn send_once(
        &self,
        parts: Parts,
        body: Bytes,
    ) -> Result<Result<Response, ErrorResponse>, ConnectorError> {
        let request = self
            .http
            .client
            .request(parts.method, parts.uri.to_string());
        let response = self
            .http
            .send(request.headers(parts.headers).body(body))
            .await?;
        if response.status().is_success() {
            return Ok(Ok(response));
        }
        let status = response.status();
        let region = response.headers().get("x-amz-bucket-region");
        let region = region.and_then(|it| it.to_str().ok()).map(str::to_owned);
        let body = self.http.body(response).await?;
        let document = str::from_utf8(&body)
            .ok()
            .and_then(|it| xml::parse(it).ok());
        let member = |name| {
            let found = child_text(document.as_ref()?.root_element(), name)?;
            is_name(found).then(|| found.to_owned())
        };
        Ok(Err(ErrorResponse {
            status,
            code: member("Code").unwrap_or_default(),
            region: region.filter(|it| is_name(it)).or(member("Region")),
        }))
    }

    /// Like [`Self::send`], but classifies an error status. `permission` is the one that the request
    /// needs, such as `s3:GetObject`.
    pub async fn call(
        &self,
        request: Builder,
        body: Bytes,
        permission: &str,
    ) -> Result<Response, ConnectorError> {
        (self.send(request, body).await?).map_err(|error| self.classify(&error, permission))
    }

    pub async fn put(
        &self,
        key: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<(), ConnectorError> {
        // A bucket with Object Lock requires a checksum.
        let checksum = BASE64_STANDARD.encode(<Md5 as md5::Digest>::digest(&body));
        let request = self
            .object_request(Method::PUT, key)
            .header("content-md5", checksum)
            .header("content-type", content_type);
        self.call(request, body, "s3:PutObject").await.map(drop)
    }

    /// Microseconds since 1970. `None` if the server does not say, as without `s3:ListAllMyBuckets`.
    pub async fn creation_time(&self) -> Result<Option<i64>, ConnectorError> {
        // Without path style, the list of buckets is on a host that the manifest does not name.
        if !self.is_path_style {
            return Ok(None);
        }
        let request = Builder::new().uri(self.http.url(""));
        let body = match self.send(request, Bytes::new()).await? {
            Ok(response) => self.http.body(response).await?,
            Err(error) if error.is_transient() => {
                return Err(self.classify(&error, "s3:ListAllMyBuckets"));
            }
            Err(_) => return Ok(None),
        };
        let find = || {
            let document = xml::parse(str::from_utf8(&body).ok()?).ok()?;
            let own =
                (document.descendants()).find(|it| child_text(*it, "Name") == Some(&self.name))?;
            child_text(own, "CreationDate")?.parse().ok()
        };
        Ok(find().map(jiff::Timestamp::as_microsecond))
    }

    pub fn classify(&self, error: &ErrorResponse, permission: &str) -> ConnectorError {
        let (name, code) = (&self.name, error.code.as_str());
        let advice = match (code, error.status.as_u16(), &error.region) {
            ("ExpiredToken", ..) => "renew the credentials".to_owned(),
            _ if error.is_login_refused() => {
                "check `access_key_id`, `secret_access_key` and `session_token`".to_owned()
            }
            _ if error.is_transient() => "it cannot do that now".to_owned(),
            ("RequestTimeTooSkewed", ..) => "set this machine's clock".to_owned(),
            ("NoSuchBucket", ..) => format!("create the bucket `{name}`, or check `bucket`"),
            ("AuthorizationHeaderMalformed", _, Some(region)) | (_, 300..=399, Some(region)) => {
                format!("set `region = \"{region}\"`")
            }
            (_, 403, _) => format!("the credentials need `{permission}` on `{name}`"),
            _ => "check `url`, `region` and `bucket`".to_owned(),
        };
        let detail = if code.is_empty() {
            advice
        } else {
            format!("{code}; {advice}")
        };
        let cause = self.http.describe_status(error.status, &detail);
        if error.is_login_refused() {
            ConnectorError::LoginRefused(cause)
        } else if error.is_transient() {
            ConnectorError::Transient(cause)
        } else {
            ConnectorError::Permanent(cause)
        }
    }
}

pub(super) fn child_text<'a>(node: roxmltree::Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|it| it.has_tag_name(name))?.text()
}

/// Whether a URL can name `key`. A URL drops `.` and `..` from its path, and would then name another
/// object or bucket.
pub(super) fn is_addressable(key: &str) -> bool {
    !key.is_empty() && !key.split('/').any(|it| matches!(it, "." | ".."))
}

/// Whether `text` has the form of a bucket, a region or an error code, and so is safe to quote.
fn is_name(text: &str) -> bool {
    (1..=255).contains(&text.len())
        && text
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
}

fn aws_url(region: &str) -> String {
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    format!("https://s3.{region}.amazonaws.com{country}")
}

fn virtual_hosted_url(url: &Secret, bucket: &str) -> Option<Secret> {
    let mut url = Url::parse(url.expose().trim()).ok()?;
    url.set_host(Some(&format!("{bucket}.{}", url.domain()?)))
        .ok()?;
    Some(String::from(url).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_on_aws_is_a_host_of_its_region() {
        let url = |region| virtual_hosted_url(&aws_url(region).into(), "plant").unwrap();
        assert_eq!(
            url("eu-north-1").expose(),
            "https://plant.s3.eu-north-1.amazonaws.com/"
        );
        assert_eq!(
            url("cn-north-1").expose(),
            "https://plant.s3.cn-north-1.amazonaws.com.cn/"
        );
    }
}
