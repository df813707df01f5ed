//! Finds, with vector instructions, the bytes that interrupt a run of a cell's text.

use fearless_simd::{prelude::*, u8x16};

/// Most cells are shorter than this, so wider vectors would gain nothing.
const BLOCK: usize = 16;

/// The line breaks, the delimiter, the quote and the escape. `memchr` finds at most three bytes.
pub(super) struct SpecialBytes([u8; 5]);

impl SpecialBytes {
    pub fn new(delimiter: u8, quote: Option<u8>, escape: Option<u8>) -> Self {
        let [quote, escape] = [quote, escape].map(|it| it.unwrap_or(delimiter));
        Self([b'\r', b'\n', delimiter, quote, escape])
    }

    pub fn contains(&self, byte: u8) -> bool {
        self.0.contains(&byte)
    }

    /// The offset of the first special byte, or else the length of `text`.
    // Only inlined code is compiled for the vector instructions that `dispatch` chooses.
    #[inline(always)]
    pub fn find<S: Simd>(&self, simd: S, text: &[u8]) -> usize {
        let (blocks, rest) = text.as_chunks::<BLOCK>();
        for (index, block) in blocks.iter().enumerate() {
            let bytes = u8x16::from_slice(simd, block);
            let mut matches = bytes.simd_eq(self.0[0]);
            for &special in &self.0[1..] {
                matches |= bytes.simd_eq(special);
            }
            let bits = matches.to_bitmask();
            if bits != 0 {
                return index * BLOCK + bits.trailing_zeros() as usize;
            }
        }
        let in_rest = rest.iter().position(|&it| self.contains(it));
        blocks.len() * BLOCK + in_rest.unwrap_or(rest.len())
    }
}

#[test]
fn every_instruction_set_finds_the_same_byte_as_a_plain_search() {
    use fearless_simd::{Level, dispatch};

    let mut random = fastrand::Rng::with_seed(15);
    for _ in 0..20_000 {
        let delimiter = random.u8(..);
        let [quote, escape] = [(); 2].map(|()| random.bool().then(|| random.u8(..)));
        let text = Vec::from_iter((0..random.usize(..100)).map(|_| random.u8(..)));
        let is_special = |&it: &u8| {
            [b'\r', b'\n', delimiter].contains(&it) || [quote, escape].contains(&Some(it))
        };
        let expected = text.iter().position(is_special).unwrap_or(text.len());
        let special = SpecialBytes::new(delimiter, quote, escape);
        for level in [Level::new(), Level::baseline()] {
            let found = dispatch!(level, simd => special.find(simd, &text));
            assert_eq!(found, expected, "{:?} in {text:?}", special.0);
        }
    }
}
