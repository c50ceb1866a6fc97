//! What a model takes of a microcontroller, and the build that keeps within a limit on RAM.

use netkiln_graph::Model;
use netkiln_kernel::{Function, Interpreter, Op, Region, Type};
use serde::Serialize;

use crate::compile::{self, Lowered};
use crate::{BuildOptions, Error, Result, Signature, Target};

/// In bytes. The code and the stack are not counted, since the C compiler decides them.
#[derive(Clone, Debug, Serialize)]
pub struct Footprint {
    /// The weights and all other constants.
    pub flash: usize,
    /// The sum of the next three.
    pub ram: usize,
    pub context: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// The layers that compute with floats.
    pub float_layers: Vec<String>,
    /// Those of them that use double precision.
    pub double_layers: Vec<String>,
}

/// As [`compile::lower`], with the footprint if the target is a microcontroller.
pub fn lower(
    model: &Model,
    name: &str,
    target: Target,
    options: &BuildOptions,
) -> Result<(Lowered, Option<Footprint>)> {
    if !target.is_micro() {
        return match options.max_ram {
            None => Ok((compile::lower(model, name, target, options)?, None)),
            Some(_) => Err(Error::refused(
                "--max-ram is for a microcontroller's C source, \
                 as with --target thumbv7em-none-eabihf",
            )),
        };
    }
    let within = |max_tensor_bytes| {
        let options = BuildOptions { max_tensor_bytes, ..options.clone() };
        let lowered = compile::lower(model, name, target.clone(), &options)?;
        Footprint::of(&lowered, name, &Signature::of(model)).map(|footprint| (lowered, footprint))
    };
    let (mut lowered, mut footprint) = within(options.max_tensor_bytes)?;
    let limit = options.max_ram.unwrap_or(usize::MAX);
    if footprint.ram > limit {
        let tensors = lowered.levels[0].scheduled.tensor_bytes();
        (lowered, footprint) = within(Some(tensors.saturating_sub(footprint.ram - limit)))?;
    }
    let Footprint { ram, context, inputs, outputs, .. } = footprint;
    if ram > limit {
        return Err(Error::Refused(format!(
            "the model needs {ram} bytes of RAM, which is {} more than --max-ram: \
             {context} for its \
             context, with layers tiled wherever that helps, {inputs} for inputs and {outputs} for \
             outputs",
            ram - limit
        )));
    }
    Ok((lowered, Some(footprint)))
}

impl Footprint {
    fn of(lowered: &Lowered, name: &str, signature: &Signature) -> Result<Footprint> {
        let program = &lowered.levels[0].program;
        // The library's own function is asked, so that the two cannot disagree.
        let size = program.function_named(&format!("{name}_context_size")).expect("it is exported");
        let context = Interpreter::new(program, &[]).map_err(Error::internal)?.call(size, &[1]);
        let context = context.map_err(Error::internal)?.filter(|&bytes| bytes > 0);
        let context =
            context.ok_or_else(|| Error::refused("the model needs over 2 GB of RAM"))? as usize;
        let [inputs, outputs] = [&signature.inputs, &signature.outputs].map(|ports| {
            ports.iter().fold(0, |bytes: usize, port| bytes.saturating_add(port.bytes))
        });
        let weights = lowered.embedded_weights().map_or(0, |weights| weights.size());
        let layers = |wanted: fn(Type) -> bool| {
            let functions = program.functions.iter().zip(&lowered.functions);
            let infos =
                functions.filter(|(function, _)| computes(function, &function.body, wanted));
            let mut names = Vec::new();
            for layer in infos.flat_map(|(_, info)| info).flat_map(|info| &info.layers) {
                let name = layer.name.to_string();
                names.extend((!names.contains(&name)).then_some(name));
            }
            names
        };
        Ok(Footprint {
            flash: netkiln_codegen::c::constant_bytes(program, weights),
            ram: context.saturating_add(inputs).saturating_add(outputs),
            context,
            inputs,
            outputs,
            float_layers: layers(Type::is_float),
            double_layers: layers(|ty| ty == Type::F64),
        })
    }

    /// For the header.
    pub(crate) fn macros(&self, name: &str) -> String {
        format!(
            "/* What {name}_context_size gives, for a static array of bytes. */\n\
             #define {name}_CONTEXT_SIZE {}\n\n",
            self.context
        )
    }
}

/// Whether a region does arithmetic on a `wanted` type, beyond moving it.
fn computes(function: &Function, region: &Region, wanted: fn(Type) -> bool) -> bool {
    region.insts.iter().any(|inst| {
        let only_moves =
            matches!(inst.op, Op::Const(_) | Op::Splat | Op::FirstLane | Op::Requantize);
        let mut types = inst.args.iter().chain(&inst.results).map(|&value| function.type_of(value));
        inst.op.is_pure() && !only_moves && types.any(wanted)
            || inst.regions.iter().any(|inner| computes(function, inner, wanted))
    })
}
