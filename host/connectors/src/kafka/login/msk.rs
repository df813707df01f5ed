//! The tokens of Amazon MSK's IAM login. Each is a presigned URL for the action
//! `kafka-cluster:Connect`, which the broker checks and nobody requests.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use percent_encoding::utf8_percent_encode;
use reqsign_aws_v4::Credential;
use reqsign_core::{
    hash::{hex_hmac_sha256, hex_sha256, hmac_sha256},
    time::Timestamp,
};
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem};

use crate::{
    common::{
        BuildContext,
        aws::{Credentials, Environment},
        http::RESERVED,
        oauth::Token,
    },
    kafka::config::Aws,
};

const LIFETIME: Duration = Duration::from_secs(900);
const SERVICE: &str = "kafka-cluster";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub(super) struct MskSigner {
    region: String,
    credentials: Credentials,
}

impl MskSigner {
    /// `key` is the place of `config` in the manifest.
    pub fn plan(
        config: &Aws,
        brokers: &[&str],
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let named = brokers.iter().find_map(|it| region_of(it));
        let region = match (config.region.clone().or(named), Environment::of(context)) {
            (None, Some(environment)) => environment.defaults(key)?.region,
            (region, _) => region,
        };
        let is_legal = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
        let is_name = |it: &String| (1..=63).contains(&it.len()) && it.chars().all(is_legal);
        let region = region.filter(is_name).ok_or_else(|| {
            (key.join("region"))
                .problem("the cluster's region is missing or malformed")
                .fix("set `aws.region` to a name such as `eu-north-1`")
        })?;
        let access_key = (
            &config.access_key_id,
            &config.secret_access_key,
            &config.session_token,
        );
        let fix = "set `aws.access_key_id` and `aws.secret_access_key`";
        Ok(Self {
            region,
            credentials: Credentials::plan(access_key, fix, key, context)?,
        })
    }

    pub async fn token(&self) -> Result<Token, ConnectorError> {
        let (credential, now) = (self.credentials.current(LIFETIME).await?, Timestamp::now());
        // The broker refuses a token once the credentials that signed it have expired.
        let left = (credential.expires_in).map_or(i64::MAX, |it| it.as_second() - now.as_second());
        if left <= 0 {
            let cause = "the AWS credentials have expired; renew them, and check the clock";
            return Err(ConnectorError::Transient(cause.to_owned()));
        }
        let url = presign(&credential, &self.region, now);
        Ok(Token {
            value: BASE64_URL_SAFE_NO_PAD.encode(url).into(),
            lifetime: LIFETIME.min(Duration::from_secs(left.unsigned_abs())),
        })
    }
}

/// The region in a name such as `b-1.plant.abc.c2.kafka.eu-north-1.amazonaws.com:9098`.
fn region_of(broker: &str) -> Option<String> {
    let broker = broker.to_ascii_lowercase();
    let mut labels = broker.split_once(".amazonaws.com")?.0.rsplit('.');
    let (region, service) = (labels.next()?, labels.next()?);
    service.starts_with("kafka").then(|| region.to_owned())
}

/// Signature Version 4, in the query. The library's own would sign `UNSIGNED-PAYLOAD`, as only S3
/// expects, and not the hash of the empty body.
fn presign(credential: &Credential, region: &str, now: Timestamp) -> String {
    let (host, time) = (
        format!("kafka.{region}.amazonaws.com"),
        now.format_iso8601(),
    );
    let scope = format!("{}/{region}/{SERVICE}/aws4_request", now.format_date());
    let signer = format!("{}/{scope}", credential.access_key_id);
    let seconds = LIFETIME.as_secs().to_string();
    // The signature needs them sorted by name.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect")),
        ("X-Amz-Algorithm", Some(ALGORITHM)),
        ("X-Amz-Credential", Some(&*signer)),
        ("X-Amz-Date", Some(&*time)),
        ("X-Amz-Expires", Some(&*seconds)),
        ("X-Amz-Security-Token", credential.session_token.as_deref()),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let pairs = parameters.into_iter().filter_map(|(name, value)| {
        Some(format!("{name}={}", utf8_percent_encode(value?, RESERVED)))
    });
    let query = Vec::from_iter(pairs).join("&");
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", hex_sha256(b""));
    let digest = hex_sha256(request.as_bytes());
    let secret = format!("AWS4{}", credential.secret_access_key).into_bytes();
    let key = (scope.split('/')).fold(secret, |key, part| hmac_sha256(&key, part.as_bytes()));
    let signed = format!("{ALGORITHM}\n{time}\n{scope}\n{digest}");
    let signature = hex_hmac_sha256(&key, signed.as_bytes());
    let agent = concat!("weir%2F", env!("CARGO_PKG_VERSION"));
    format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent={agent}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `aws-msk-iam-sasl-signer-python` 1.0.2 gave these signatures, with its clock stopped.
    #[test]
    fn a_signature_equals_that_of_the_signer_from_aws() {
        for (session_token, signature) in [
            (
                None,
                "c19e737fb7363320302a9d16c2b01ab9f56d082f0be811944e61c7e17b550848",
            ),
            (
                Some("a/b+c= d~".to_owned()),
                "f4368dfe5a04a8fcbb6fbc229481a60b0f7e5368c7ae7e40e95576577268b225",
            ),
        ] {
            let credential = Credential {
                access_key_id: "AKIDEXAMPLE".to_owned(),
                secret_access_key: "secret/of+the=key".to_owned(),
                session_token,
                expires_in: None,
            };
            let now = "2025-01-31T08:00:00Z".parse().unwrap();
            let url = presign(&credential, "eu-north-1", now);
            let start = "https://kafka.eu-north-1.amazonaws.com/?Action=kafka-cluster%3AConnect&";
            let end = format!("&X-Amz-Signature={signature}&User-Agent=weir");
            assert!(url.starts_with(start) && url.contains(&end), "{url}");
        }
    }

    #[test]
    fn only_the_name_of_an_msk_broker_gives_a_region() {
        let brokers = [
            "b-1.plant.abc.c2.kafka.eu-north-1.amazonaws.com:9098",
            "boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com",
            "b-1.plant.abc.c2.kafka.cn-north-1.amazonaws.com.cn:9098",
            "plant-123.eu-north-1.elb.amazonaws.com:9098",
            "kafka.plant.test",
        ];
        let regions = brokers.map(|it| region_of(it).unwrap_or_default());
        assert_eq!(regions, ["eu-north-1", "us-east-2", "cn-north-1", "", ""]);
    }
}
