//! A WebAssembly module leaves the device to its loader, which reads the table of values.

use netkiln_kernel::{Builder, Program, Type};

use super::manifest::Manifest;
use super::state::{self, Device, import};
use crate::context::ALIGNMENT;
use crate::text::c_strings;

/// What `submit` gives where results are on their way. Zero is success, and all else a failure.
const PENDING: i64 = 1;

pub fn add(program: &mut Program, manifest: &Manifest) -> Device {
    let bytes = (8 * manifest.values.len()).next_multiple_of(ALIGNMENT);
    let [open, submit, wait] = [("gpu_open", 1), ("gpu_submit", 1), ("gpu_wait", 0)]
        .map(|(name, params)| import(program, name, params));
    let (texts, offsets) = c_strings(["WebGPU", "the device is lost or out of memory"]);
    let texts = program.add_data("gpu_texts", texts);
    let b = Builder::new(program.lanes);
    let call =
        |function, arguments: &[_]| Vec::from_iter(b.call(function, arguments, Some(Type::Index)));

    let [context, _] = [Type::Index; 2].map(|ty| b.param(ty));
    state::initialize(program, manifest, state::state(context, bytes), bytes);
    call(open, &[state::state(context, bytes)]);
    let open = program.add_function(b.finish("gpu_open", None));

    // Only `wait` suspends the module, so what downloads nothing need not be asynchronous.
    let [context, command, _] = [Type::Index; 3].map(|ty| b.param(ty));
    let sent = call(submit, &[command]);
    let status = b.branch(sent[0].eq(PENDING), || call(wait, &[]), || sent.clone())[0];
    b.when(status.ne(0), || state::fail(context, b.address(texts) + offsets[1]));
    let run = program.add_function(b.finish("gpu_run", None));

    b.param(Type::Index);
    let close = program.add_function(b.finish("gpu_close", None));
    b.param(Type::Index);
    let name = program.add_function(b.finish("gpu_name", Some(b.address(texts))));
    Device { open, run, close, name, bytes }
}
