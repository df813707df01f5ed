//! Finds, with vector instructions, the bytes that interrupt the plain text of a JSON string.

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

const BLOCK: usize = u64::BITS as usize;

/// One bit for each byte of a text. It is set for a quote, a backslash or a control character.
#[derive(Debug, PartialEq)]
pub(super) struct SpecialByteBitmap(Vec<u64>);

impl SpecialByteBitmap {
    /// Uses the widest vectors that this processor has.
    pub fn of(text: &[u8]) -> Self {
        Self::at_level(Level::new(), text)
    }

    fn at_level(level: Level, text: &[u8]) -> Self {
        let (blocks, rest) = text.as_chunks::<BLOCK>();
        // The zeros are control characters, so the end of the text is special too.
        let mut last = [0; BLOCK];
        last[..rest.len()].copy_from_slice(rest);
        let mut words = vec![0; blocks.len() + 1];
        dispatch!(level, simd => {
            for (word, block) in words.iter_mut().zip(blocks) {
                *word = bits(simd, block);
            }
            words[blocks.len()] = bits(simd, &last);
        });
        Self(words)
    }

    /// The first special byte at or after `from`, which must not be past the end of the text.
    #[inline]
    pub fn next(&self, mut from: usize) -> usize {
        loop {
            match self.0[from / BLOCK] >> (from % BLOCK) {
                0 => from = (from / BLOCK + 1) * BLOCK,
                word => return from + word.trailing_zeros() as usize,
            }
        }
    }
}

// Only inlined code is compiled for the vector instructions that `dispatch` chooses.
#[inline(always)]
fn bits<S: Simd>(simd: S, block: &[u8; BLOCK]) -> u64 {
    let bytes = u8x64::from_slice(simd, block);
    (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_lt(b' ')).to_bitmask()
}

#[test]
fn every_instruction_set_finds_the_same_bytes_as_a_plain_search() {
    let mut random = fastrand::Rng::with_seed(15);
    for length in 0..300 {
        let rarity = random.u8(1..100);
        let byte = |_| match random.u8(..rarity) {
            0 => random.u8(..),
            _ => b'a',
        };
        let text = Vec::from_iter((0..length).map(byte));
        let special = SpecialByteBitmap::of(&text);
        assert_eq!(
            special,
            SpecialByteBitmap::at_level(Level::baseline(), &text)
        );
        for from in 0..=length {
            let is_special = |at: &usize| matches!(text[*at], b'"' | b'\\' | ..b' ');
            assert_eq!(
                special.next(from),
                (from..length).find(is_special).unwrap_or(length)
            );
        }
    }
}
