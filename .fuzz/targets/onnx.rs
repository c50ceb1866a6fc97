//! An ONNX model, then its external data.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [model, data] = netkiln_fuzz::split(input);
    netkiln_fuzz::build(&[("model", model), ("weights.data", data)]);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    netkiln_fuzz::mutate(data, size, max_size, seed)
});
