//! A GraphDef, binary or text, then tfcompile's configuration.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [model, config] = netkiln_fuzz::split(input);
    netkiln_fuzz::build(&[("model", model), ("config", config)]);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    netkiln_fuzz::mutate(data, size, max_size, seed)
});
