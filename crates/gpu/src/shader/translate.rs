//! From a shader's text to naga's IR, and from that to what each interface takes.

use naga::back::{spv, wgsl};
use naga::compact::{KeepUnused, compact};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use netkiln_runtime::gpu::Need;

use super::{source, spirv};
use crate::options::Interface;

/// An error is a fault in the text.
pub fn translate(text: &str, need: Need, interface: Interface) -> Result<Vec<u8>, String> {
    let text = source::linked(source::unrolled(text));
    let mut module =
        naga::front::wgsl::parse_str(&text).map_err(|why| why.emit_to_string(&text))?;
    compact(&mut module, KeepUnused::No);
    // Cooperative matrices need only a subgroup to keep in step, but naga asks it of a workgroup.
    let checks = ValidationFlags::all() - ValidationFlags::CONTROL_FLOW_UNIFORMITY;
    let info = Validator::new(checks, Capabilities::all())
        .validate(&module)
        .map_err(|why| why.emit_to_string(&text))?;
    if interface == Interface::WebGpu {
        let code = wgsl::write_string(&module, &info, wgsl::WriterFlags::empty());
        return code.map(String::into_bytes).map_err(|why| why.to_string());
    }
    // The kernels stay within their bounds, write shared memory before they read it, and end.
    let options = spv::Options {
        // Only from 1.6 on is every subgroup sure to be full, as cooperative matrices need.
        lang_version: if need.is_of_matrices() { (1, 6) } else { (1, 3) },
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..spv::Options::default()
    };
    let words = spv::write_vec(&module, &info, &options, None).map_err(|why| why.to_string())?;
    Ok(spirv::mended(&words).into_iter().flat_map(u32::to_le_bytes).collect())
}
