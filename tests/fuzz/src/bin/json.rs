//! The fuzz target of `make fuzz`. Zero bytes separate the messages of a batch.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    weir_fuzz::check_batch(&Vec::from_iter(input.split(|&it| it == 0)));
});
