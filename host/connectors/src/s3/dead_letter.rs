//! Reads objects of dead letters for a redrive, and removes the redriven lines from them.

use std::{collections::VecDeque, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use jiff::Timestamp;
use weir_core::ConnectorError;

use super::{
    bucket::Bucket,
    encode::{DEAD_LETTER_EXTENSION, JSON_LINES},
    listing::Listing,
};
use crate::common::{
    dead_letter_store::{DeadLetterPages, DeadLetterStore},
    rolling::sortable_time,
};

const CONCURRENT_DELETES: usize = 32;

pub(super) struct DeadLetterObjects {
    bucket: Bucket,
    /// When the redrive began, in the form that keys have.
    start: String,
}

pub(super) struct DeleteToken {
    key: Arc<str>,
    /// The object's content after this dead letter.
    rest: Bytes,
}

impl DeadLetterObjects {
    pub fn new(bucket: Bucket) -> Self {
        let start = sortable_time(Timestamp::now());
        Self { bucket, start }
    }

    /// Whether this sink wrote `key` before the redrive began. The form of the name is checked,
    /// because another sink's prefix may start with this one's.
    fn should_redrive(&self, key: &str) -> bool {
        let name = key
            .strip_prefix(&self.bucket.prefix)
            .and_then(|it| it.strip_suffix(DEAD_LETTER_EXTENSION));
        let time = name.and_then(|it| it.split_once('-')).map(|(time, _)| time);
        time.is_some_and(|it| {
            it.len() == self.start.len() && *it < *self.start && !it.contains('/')
        })
    }

    async fn read(&self, key: Arc<str>) -> Result<Vec<(Bytes, DeleteToken)>, ConnectorError> {
        let request = self.bucket.object_request(Method::GET, &key);
        let mut rest = match self.bucket.send(request, Bytes::new()).await? {
            Ok(response) => self.bucket.http.body(response).await?,
            Err(error) if error.code == "NoSuchKey" => Bytes::new(),
            Err(error) => return Err(self.bucket.classify(&error, "s3:GetObject")),
        };
        let mut dead_letters = Vec::new();
        loop {
            rest = rest.slice_ref(rest.trim_ascii_start());
            if rest.is_empty() {
                return Ok(dead_letters);
            }
            let line = rest.split_to(memchr::memchr(b'\n', &rest).unwrap_or(rest.len()));
            let (key, rest) = (key.clone(), rest.slice_ref(rest.trim_ascii_start()));
            dead_letters.push((line, DeleteToken { key, rest }));
        }
    }

    /// Replaces an object with what follows the token's dead letter, or deletes it if nothing does.
    async fn keep_rest(&self, token: DeleteToken) -> Result<(), ConnectorError> {
        if !token.rest.is_empty() {
            return self.bucket.put(&token.key, JSON_LINES, token.rest).await;
        }
        let request = self.bucket.object_request(Method::DELETE, &token.key);
        let deleted = self.bucket.call(request, Bytes::new(), "s3:DeleteObject");
        deleted.await.map(drop)
    }
}

#[async_trait]
impl DeadLetterStore for DeadLetterObjects {
    type DeleteToken = DeleteToken;

    fn list(self: Arc<Self>) -> DeadLetterPages<DeleteToken> {
        let state = (self, Listing::new(Some("/")), VecDeque::<Arc<str>>::new());
        let pages = stream::try_unfold(state, |(store, mut listing, mut keys)| async move {
            loop {
                if let Some(key) = keys.pop_front() {
                    return Ok(Some((store.read(key).await?, (store, listing, keys))));
                }
                let Some(objects) = listing.next(&store.bucket).await? else {
                    return Ok(None);
                };
                let listed = objects.into_iter().map(|it| Arc::<str>::from(it.key));
                keys.extend(listed.filter(|it| store.should_redrive(it)));
            }
        });
        pages.boxed()
    }

    async fn delete(&self, mut tokens: Vec<DeleteToken>) -> Result<(), ConnectorError> {
        // An object's last token also removes the dead letters before it.
        tokens.reverse();
        tokens.dedup_by(|a, b| a.key == b.key);
        stream::iter(tokens)
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_DELETES, |token| self.keep_rest(token))
            .await
    }
}
