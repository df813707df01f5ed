//! Decodes a JSON body, which only needs validating.

use std::borrow::Cow;

use super::scan::{trim, validate};
use crate::{
    decoder::{DecodeOptions, Decoder, Document, body_text},
    limits::Limits,
};

pub(crate) struct JsonDecoder;

impl Decoder for JsonDecoder {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        options: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let json = match body_text(body, options.charset)? {
            Cow::Borrowed(text) => Cow::Borrowed(trim(text)),
            Cow::Owned(text) => Cow::Owned(trim(&text).to_owned()),
        };
        // Anything unusual is checked here, so that its error names the first thing that is wrong.
        let is_ordinary = json.starts_with('{') && limits.is_clearly_shallow(&json);
        if !(is_ordinary && options.only_pointers_read) {
            validate(&json)?;
            limits.check_nesting(&json)?;
        }
        Ok(Some(Document::new(json)))
    }
}
