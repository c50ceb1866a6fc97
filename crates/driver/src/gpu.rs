//! The level of a library that runs on a GPU.

use netkiln_cpu::{Level, Pin};
use netkiln_gpu::{Interface, Options};
use netkiln_graph::Model;
use netkiln_kernel::{Architecture, Global, Op, Program, Region, System};
use netkiln_plan::Plan;
use netkiln_runtime::gpu::{self, Manifest, Transfer};
use serde_json::{Value, json};

use crate::{BuildOptions, Device, Error, Precision, Result, Target};

/// What the level is called, beside those of the CPU.
pub const LEVEL: &str = "gpu";

/// Refuses options that ask for a GPU where there can be none.
pub fn check(target: &Target, options: &BuildOptions) -> Result<()> {
    let why = match options.device {
        Device::Cpu if options.gpu != 0 => "--gpu needs --device gpu",
        Device::Cpu if options.pins.iter().any(|pin| pin.1 == LEVEL) => {
            "a pin to the GPU needs --device gpu"
        }
        Device::Cpu => return Ok(()),
        _ if options.precision == Precision::BF16 => {
            "--precision bf16 is for a CPU; a GPU takes --precision f16"
        }
        _ if options.is_source || target.is_micro() => {
            "C source runs on the CPU only; build a library for a GPU"
        }
        _ if options.executable => {
            "an executable is static and cannot load Vulkan; build a library for a GPU"
        }
        _ if target.machines[0].1.system == System::Apple => {
            "Apple's systems have no Vulkan; --device gpu is for Linux, Android, Windows and \
             WebAssembly"
        }
        _ => return Ok(()),
    };
    Err(Error::refused(why))
}

/// The host's part of `plan`, for the least of the target's levels, and the GPU's part.
pub fn split(
    plan: Plan,
    model: &Model,
    target: &Target,
    pins: &[Pin],
    options: &BuildOptions,
) -> Result<(Level, Manifest)> {
    let machine = target.machines[target.machines.len() - 1].1.clone();
    let choices = Options {
        interface: if machine.architecture == Architecture::Wasm {
            Interface::WebGpu
        } else {
            Interface::Vulkan
        },
        multiplies_halves: options.precision == Precision::F16,
        pinned: &|origin| Pin::is_on_gpu(pins, origin),
        explain: options.explain,
    };
    let (plan, manifest) = netkiln_gpu::split(plan, model, &choices).map_err(Error::refused)?;
    debug_assert_eq!(netkiln_plan::verify(&plan), Ok(()));
    // The CPU's own code is far faster than a software renderer.
    Ok((
        Level { plan, machine },
        Manifest { takes_software: options.device == Device::Gpu, ..manifest },
    ))
}

/// One program with the functions of both, for a module that has no linker to join them.
pub fn joined(first: &Program, second: &Program) -> Program {
    fn shift(region: &mut Region, moved: &dyn Fn(Global) -> Global) {
        for inst in &mut region.insts {
            if let Op::Address(global) | Op::Call(global) = &mut inst.op {
                *global = moved(*global);
            }
            inst.regions.iter_mut().for_each(|inner| shift(inner, moved));
        }
    }
    let (mut all, mut second) = (first.clone(), second.clone());
    let moved = |global| match global {
        Global::Function(index) => Global::Function(index + first.functions.len() as u32),
        Global::Import(index) => Global::Import(index + first.imports.len() as u32),
        Global::Data(index) => Global::Data(index + first.data.len() as u32),
        Global::Weights => global,
    };
    second.functions.iter_mut().for_each(|function| shift(&mut function.body, &moved));
    all.functions.extend(second.functions);
    all.imports.extend(second.imports);
    all.data.extend(second.data);
    all
}

/// The section of a `.wasm` file that `webgpu.js.in` reads. `prefixes` begin the exported names of
/// the GPU's level, and then of the CPU's if there is one.
pub fn wasm_section(manifest: &Manifest, prefixes: &[String]) -> Vec<u8> {
    let region = |region: &gpu::Region| json!([region.heap, region.offset, region.bytes]);
    let transfers = |list: &[Transfer]| -> Value {
        let transfer = |&Transfer { address, bytes, region: place }: &Transfer| {
            let region = region(&place);
            json!({ "address": address, "bytes": bytes, "region": region })
        };
        list.iter().map(transfer).collect()
    };
    let shader = |shader: &gpu::Shader| {
        let code = String::from_utf8_lossy(&shader.variants[0].code);
        json!({ "code": code, "writable": shader.bindings })
    };
    let dispatch = |one: &gpu::Dispatch| {
        let regions: Value = one.regions.iter().map(region).collect();
        let gpu::Dispatch { shader, words, groups, .. } = one;
        json!({ "shader": shader, "regions": regions, "words": words, "groups": groups })
    };
    let batch = |batch: &gpu::Batch| {
        let dispatches: Value = batch.dispatches.iter().map(dispatch).collect();
        let (uploads, downloads) = (transfers(&batch.uploads), transfers(&batch.downloads));
        json!({ "uploads": uploads, "dispatches": dispatches, "downloads": downloads })
    };
    let contents = json!({
        "prefixes": prefixes,
        "groupsInRow": gpu::GROUPS_IN_ROW,
        "shaders": manifest.shaders.iter().map(shader).collect::<Value>(),
        "heaps": manifest.heaps,
        "constants": transfers(&manifest.constants),
        "batches": manifest.batches.iter().map(batch).collect::<Value>(),
    });
    netkiln_codegen::wasm::custom_section("netkiln.gpu", contents.to_string().as_bytes())
}
