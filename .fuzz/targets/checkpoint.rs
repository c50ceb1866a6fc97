//! A checkpoint's index and data, under a sound SavedModel.

#![no_main]

const GRAPH: &[u8] =
    include_bytes!("../../tests/formats/cases/tensorflow-saved-model/model/saved_model.pb");

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [index, data] = netkiln_fuzz::split(input);
    netkiln_fuzz::build_saved_model(GRAPH, index, data);
});
