//! A TFLite model.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    netkiln_fuzz::build(&[("model", input)]);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    netkiln_fuzz::mutate(data, size, max_size, seed)
});
