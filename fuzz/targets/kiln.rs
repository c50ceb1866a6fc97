//! The text form of the graph.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    netkiln_fuzz::build(&[("model", input)]);
});
