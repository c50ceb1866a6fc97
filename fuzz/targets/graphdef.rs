//! A GraphDef, binary or text, then tfcompile's configuration.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [model, config] = netkiln_fuzz::split(input);
    netkiln_fuzz::build(&[("model", model), ("config", config)]);
});
