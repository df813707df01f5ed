//! MessagePack.

mod decoder;
mod encoder;

pub(crate) use decoder::MsgpackDecoder;
pub(crate) use encoder::MsgpackEncoder;
