//! The indices that follow a registry's prefix, and say which message of the schema a body is.

use prost_reflect::{
    FileDescriptor, MessageDescriptor,
    prost::encoding::{decode_varint, encode_varint},
};

/// Returns the indices and the message, or `None` if they are truncated.
pub(super) fn read(mut rest: &[u8]) -> Option<(Vec<usize>, &[u8])> {
    // The numbers are zigzag encoded, and never negative.
    let mut number = || usize::try_from(decode_varint(&mut rest).ok()? / 2).ok();
    let indices = match number()? {
        // An empty list is short for the first message.
        0 => vec![0],
        count => (0..count).map(|_| number()).collect::<Option<_>>()?,
    };
    Some((indices, rest))
}

pub(super) fn message_at(file: &FileDescriptor, indices: &[usize]) -> Option<MessageDescriptor> {
    let (&first, inner) = indices.split_first()?;
    let outer = file.messages().nth(first)?;
    (inner.iter()).try_fold(outer, |outer, &index| outer.child_messages().nth(index))
}

/// The encoded indices of `message` in its file.
pub(super) fn of(message: &MessageDescriptor) -> Vec<u8> {
    // A descriptor's path alternates the numbers of fields with indices into them.
    let indices = Vec::from_iter(
        message
            .path()
            .iter()
            .skip(1)
            .step_by(2)
            .map(|&it| it as u64),
    );
    if indices == [0] {
        return vec![0];
    }
    let mut bytes = Vec::new();
    for number in [indices.len() as u64].into_iter().chain(indices) {
        encode_varint(number * 2, &mut bytes);
    }
    bytes
}
