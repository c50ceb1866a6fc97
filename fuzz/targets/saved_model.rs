//! A SavedModel's graph, then its checkpoint's index and data.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [graph, index, data] = netkiln_fuzz::split(input);
    netkiln_fuzz::build_saved_model(graph, index, data);
});
