//! A SavedModel's graph, then its checkpoint's index and data.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [graph, index, data] = netkiln_fuzz::split(input);
    netkiln_fuzz::build_saved_model(graph, index, data);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    netkiln_fuzz::mutate(data, size, max_size, seed)
});
