//! The C interface of a library that holds code for several levels of CPU.
//!
//! `NAME_init` tries each level's own, best first, and notes at the start of the context which one
//! the machine can run. The code for a GPU counts as the best level. Every other function passes
//! the rest of the context on to that level.

use netkiln_kernel::{Builder, Element, Function, Global, Program, Type, Val};

use crate::exports::{DEVICE_ENTRY_POINT, ENTRY_POINTS};
use crate::status::{BAD_ARGUMENT, NO_GPU, UNSUPPORTED_CPU, require};

/// What comes before the chosen level's context.
const CHOICE_BYTES: usize = 16;

/// A level's program, and what its exported names begin with.
pub type Level<'a> = (&'a str, &'a Program);

/// Only its exports are real. Each of its other functions stands in for the levels' function of the
/// same name.
pub fn dispatcher(name: &str, levels: &[Level], lanes: usize) -> Program {
    let (mut program, mut sizers) = (Program::new(lanes), Vec::new());
    let optional =
        |suffix: &&str| levels[0].1.function_named(&format!("{}_{suffix}", levels[0].0)).is_some();
    for suffix in ENTRY_POINTS.into_iter().chain(Some(DEVICE_ENTRY_POINT).filter(optional)) {
        let (prefix, first) = levels[0];
        let Some(Global::Function(index)) = first.function_named(&format!("{prefix}_{suffix}"))
        else {
            unreachable!("every level has each entry point")
        };
        let model = &first.functions[index as usize];
        let result = model.body.yields.first().map(|&value| model.type_of(value));
        let types: Vec<Type> =
            model.body.params.iter().map(|&param| model.type_of(param)).collect();
        let stand_in = |(prefix, _): &Level| {
            let b = Builder::new(lanes);
            types.iter().for_each(|&ty| _ = b.param(ty));
            program.add_function(
                b.finish(&format!("{prefix}_{suffix}"), result.map(|ty| b.int(ty, 0))),
            )
        };
        let own: Vec<Global> = levels.iter().map(stand_in).collect();

        let b = Builder::new(lanes);
        let params: Vec<Val> = types.iter().map(|&ty| b.param(ty)).collect();
        let returned = match suffix {
            "signature" | "error" | "state_size" | "output_bound" => {
                b.call(own[0], &params, result)
            }
            "context_size" | "context_size_with" => {
                sizers.push(own.clone());
                let sizes: Vec<Val> =
                    own.iter().filter_map(|&level| b.call(level, &params, result)).collect();
                let [least, limit] =
                    [Val::min, Val::max].map(|pick| sizes.iter().copied().fold(sizes[0], pick));
                Some(least.eq(0).select(least, limit + CHOICE_BYTES))
            }
            "init" | "init_with" => {
                let sizers = &sizers[usize::from(suffix == "init_with")];
                Some(require(params[0].ne(0), BAD_ARGUMENT, || {
                    if_sized(sizers, &own, &params, &|| choose(&own, 0, &params))
                }))
            }
            _ => {
                let (block, null) = (params[0], || vec![b.index(0), b.index(0)]);
                let chosen = b.branch(
                    block.ne(0),
                    || vec![b.load(Element::Index, block), block + CHOICE_BYTES],
                    null,
                );
                pass_on(&own, chosen[0], &[&[chosen[1]], &params[1..]].concat(), result).pop()
            }
        };
        program.add_function(Function {
            exported: true,
            ..b.finish(&format!("{name}_{suffix}"), returned)
        });
    }
    program
}

/// What `rest` gives, unless some level has no size for a context. Then the block may have no byte
/// to write, and that level's init says why.
fn if_sized<'b>(
    sizers: &[Global],
    inits: &[Global],
    params: &[Val<'b>],
    rest: &dyn Fn() -> Val<'b>,
) -> Val<'b> {
    let Some((&sizer, others)) = sizers.split_first() else { return rest() };
    let b = params[0].builder;
    let size = b.call(sizer, &params[1..], Some(Type::Index)).expect("it gives a size");
    let refusal = || Vec::from_iter(b.call(inits[0], params, Some(Type::I32)));
    b.branch(size.eq(0), refusal, || vec![if_sized(others, &inits[1..], params, rest)])[0]
}

/// Initializes the first of the levels from `level` on that the CPU can run.
fn choose<'b>(inits: &[Global], level: usize, params: &[Val<'b>]) -> Val<'b> {
    let (b, block) = (params[0].builder, params[0]);
    b.store(Element::Index, block, b.index(level));
    let status = b
        .call(inits[level], &[block + CHOICE_BYTES, params[1]], Some(Type::I32))
        .expect("it gives a status");
    if level + 1 == inits.len() {
        return status;
    }
    let is_unusable = status.eq(UNSUPPORTED_CPU) | status.eq(NO_GPU);
    b.branch(is_unusable, || vec![choose(inits, level + 1, params)], || vec![status])[0]
}

fn pass_on<'b>(
    levels: &[Global],
    chosen: Val<'b>,
    arguments: &[Val<'b>],
    result: Option<Type>,
) -> Vec<Val<'b>> {
    let (b, last) = (chosen.builder, levels.len() - 1);
    let call_last = || Vec::from_iter(b.call(levels[last], arguments, result));
    if last == 0 {
        return call_last();
    }
    b.branch(chosen.eq(last), call_last, || pass_on(&levels[..last], chosen, arguments, result))
}
