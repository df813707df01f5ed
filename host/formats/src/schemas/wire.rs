//! Confluent's wire format: a zero byte and the schema's id, before the encoded value.

const PREFIX_BYTES: usize = 5;

pub(crate) fn prefix(id: u32) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes()].concat()
}

/// `None` if the body has no prefix. Ids are positive, and have 31 bits.
pub(crate) fn schema_id(body: &[u8]) -> Option<u32> {
    match *body {
        [0, a @ ..0x80, b, c, d, ..] => Some(u32::from_be_bytes([a, b, c, d])),
        _ => None,
    }
}

pub(crate) fn payload(body: &[u8]) -> &[u8] {
    body.get(PREFIX_BYTES..).unwrap_or_default()
}

/// Extends the error of a body that seems to have a prefix, in a step without a registry.
pub(crate) fn with_hint(cause: String, body: &[u8]) -> String {
    match schema_id(body) {
        Some(_) => cause + "; if it comes from a schema registry's client, set `decode.registry`",
        None => cause,
    }
}
