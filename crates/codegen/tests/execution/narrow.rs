//! Lanes of 8 and 16 bits on every level, with operands from every kind of place.

use netkiln_kernel::Element::{I8, I16, I32, U8, U16};
use netkiln_kernel::Type::{VI8, VI16, VI32};
use netkiln_kernel::*;

use crate::harness::*;

/// A record has a slot for each of three operands, and one for the result.
const SLOT: usize = 64;
const RECORD: usize = 4 * SLOT;
const MEMORY: usize = 32 * RECORD;

#[derive(Clone, Copy, Debug)]
enum Source {
    /// A load that can be folded in.
    Memory,
    /// A load of another type.
    Reinterpreted,
    /// A load that is also stored.
    Live,
    Repeated(usize),
    Constant(i64),
    /// A constant of another type.
    Pattern,
    Interleaved,
}

const SOURCES: [Source; 9] = [
    Source::Memory,
    Source::Reinterpreted,
    Source::Live,
    Source::Repeated(4),
    Source::Repeated(8),
    Source::Constant(0),
    Source::Constant(-0x7f80),
    Source::Pattern,
    Source::Interleaved,
];

fn filling(ty: Type) -> Element {
    if ty.is_float() {
        return Element::F32;
    }
    [I8, I16, I32][ty.lane_bytes().ilog2() as usize]
}

fn operand(source: Source, ty: Type, at: Val) -> Val {
    let b = at.builder;
    match source {
        Source::Memory => b.load_lanes(ty, filling(ty), at),
        Source::Reinterpreted if ty == VI32 => b.load_lanes(VI8, U8, at).reinterpret(ty),
        Source::Reinterpreted => b.load_vector(I32, at, None).reinterpret(ty),
        Source::Live => {
            let value = b.load_lanes(ty, filling(ty), at);
            b.store(filling(ty), at, value ^ 1);
            value
        }
        Source::Repeated(bytes) => b.load_repeated(ty, bytes, at),
        Source::Constant(value) => b.int(ty, value),
        Source::Pattern => b.int(VI32, 0x80ff_7f03).reinterpret(ty),
        Source::Interleaved if ty == VI16 => b.load_interleaved(I16, &[at + 32, at]),
        Source::Interleaved => {
            b.load_interleaved(U8, &[at + 48, at, at + 32, at + 16]).reinterpret(ty)
        }
    }
}

/// Random bytes. In every other record, each slot holds one extreme value, so that the largest
/// products meet.
fn memory(seed: usize) -> Vec<u8> {
    let mut random = Random(seed as u64);
    let mut memory = random.bytes(MEMORY);
    for slot in memory.chunks_mut(RECORD).step_by(2).flat_map(|record| record.chunks_mut(SLOT)) {
        let extreme: u16 = random.pick(&[0x8000, 0x7fff, 0x8080, 0x7f7f, 0xffff]);
        slot.copy_from_slice(&extreme.to_le_bytes().repeat(SLOT / 2));
    }
    memory
}

/// Adds a function that stores, in each record, what `result` makes of it.
fn add(program: &mut Program, name: String, result: impl for<'b> Fn(Val<'b>) -> Val<'b>) {
    let b = Builder::new(program.lanes);
    let memory = b.param(Type::Index);
    b.each((0, MEMORY, RECORD), |offset| {
        let result = result(memory + offset);
        b.store(filling(result.ty()), memory + offset + 3 * SLOT, result);
    });
    export(program, b.finish(&name, None));
}

/// Adds a function for each pair of sources. `result` is also given the address of a third operand.
fn add_pairs(
    program: &mut Program,
    name: String,
    ty: Type,
    result: impl for<'b> Fn([Val<'b>; 3]) -> Val<'b>,
) {
    for (first, second) in
        SOURCES.into_iter().flat_map(|first| SOURCES.map(|second| (first, second)))
    {
        add(program, format!("{name} of {ty:?} {first:?} {second:?}"), |at| {
            result([operand(first, ty, at), operand(second, ty, at + SLOT), at + 2 * SLOT])
        });
    }
}

fn check(fill: impl Fn(&mut Program, &Machine)) {
    for machine in &levels() {
        let mut program = Program::new(machine.lanes);
        fill(&mut program, machine);
        if !program.functions.is_empty() {
            assert_agreement(machine, &program, memory);
            assert!(parse(&program.to_string()).unwrap().to_string() == program.to_string());
        }
    }
}

/// As `check`, less the levels that differ from another only in their dot products.
fn check_widths(fill: impl Fn(&mut Program)) {
    check(|program, machine| {
        if (machine.features - Features::AVX512 - Features::NO_AVX).is_empty() {
            fill(program);
        }
    });
}

#[test]
fn arithmetic() {
    use Binary::*;
    check_widths(|program| {
        let kinds = [Add, Sub, Min, Max, MinU, MaxU, And, Or, Xor];
        for (kind, ty) in
            kinds.into_iter().flat_map(|kind| [(kind, VI8), (kind, VI16)]).chain([(Mul, VI16)])
        {
            for source in SOURCES {
                let name = format!("{kind:?} of {ty:?} {source:?}");
                add(program, format!("{name} first"), |at| {
                    operand(source, ty, at).binary(kind, operand(Source::Live, ty, at + SLOT))
                });
                add(program, format!("{name} second"), |at| {
                    operand(Source::Memory, ty, at).binary(kind, operand(source, ty, at + SLOT))
                });
            }
        }
        for (kind, ty) in [(Shl, VI16), (Shr, VI16), (ShrU, VI16), (ShrU, VI8)] {
            for count in 0..8 * ty.lane_bytes() {
                add(program, format!("{kind:?} {ty:?} {count}"), |at| {
                    operand(Source::Memory, ty, at).binary(kind, count)
                });
            }
        }
    });
}

#[test]
fn dot_products() {
    check(|program, machine| {
        // Random bits would round as each CPU likes, so random problems test the floats' product.
        let is_exact = |kind: Dot| !matches!(kind, Dot::Bfloats | Dot::Halves);
        for kind in Dot::ALL.into_iter().filter(|&kind| machine.has_dot(kind) && is_exact(kind)) {
            add_pairs(program, format!("{kind:?}"), kind.factors(), |[a, b, sums]| {
                let a = if kind == Dot::BytePairs { a & 127 } else { a };
                a.builder.dot(kind, a, b, operand(Source::Memory, kind.sums(), sums))
            });
        }
        add(program, "Pairs of widened bytes".into(), |at| {
            let b = at.builder;
            b.dot(
                Dot::Pairs,
                b.load_lanes(VI16, U8, at),
                b.load_lanes(VI16, I8, at + SLOT),
                b.int(VI32, 7),
            )
        });
    });
}

#[test]
fn a_dot_product_that_a_level_lacks_is_an_error() {
    for machine in &levels() {
        for kind in Dot::ALL {
            let mut program = Program::new(machine.lanes);
            add(&mut program, "product".into(), |at| {
                let factor = operand(Source::Memory, kind.factors(), at);
                at.builder.dot(kind, factor, factor, at.builder.int(kind.sums(), 0))
            });
            let error = match machine.architecture {
                Architecture::Wasm => crate::harness::compile_wasm(&program, machine).err(),
                _ => netkiln_codegen::compile(&program, machine).err(),
            };
            let is_named =
                error.map(|error| error.to_string().contains(&format!("has no Dot({kind:?})")));
            assert_eq!(
                is_named,
                (!machine.has_dot(kind)).then_some(true),
                "{kind:?} on {machine:?}"
            );
        }
    }
}

#[test]
fn a_mask_gives_its_bits_and_the_lowest_of_them() {
    check(|program, machine| {
        if machine.scans_masks() {
            add(program, "scan".into(), |at| {
                let b = at.builder;
                let bits = b.pure(Op::MaskBits, Type::I32, &[b.load_vector(I32, at, None).lt(0)]);
                let word = (bits.to(Type::Index) << 30) | (1_i64 << 60);
                let lowest = b.pure(Op::LowestBit, Type::Index, &[word]).to(Type::I32);
                (bits | (lowest << 16)).splat()
            });
        }
    });
}

#[test]
fn lookups() {
    check(|program, _| {
        add_pairs(program, "Lookup".into(), VI32, |[table, indices, _]| {
            table.builder.pure(netkiln_kernel::Op::Lookup, VI32, &[table, indices & 0x0f0f_0f0f])
        });
    });
}

#[test]
fn shuffles() {
    check_widths(|program| {
        add_pairs(program, "neighbours".into(), VI32, |[x, y, _]| x.builder.add_neighbours(x, y));
        for (bytes, ty) in [(1, VI8), (2, VI16), (4, VI32), (8, VI8)] {
            for (high, source) in
                SOURCES.into_iter().flat_map(|source| [(false, source), (true, source)])
            {
                add(program, format!("interleave {bytes} {high} {source:?}"), |at| {
                    let x =
                        operand(if high { Source::Memory } else { Source::Repeated(8) }, ty, at);
                    at.builder.interleave(x, operand(source, ty, at + SLOT), bytes, high)
                });
            }
        }
    });
}

/// Adds a function whose one load, of `bytes` at each address, is hard against both ends of its
/// memory.
fn add_at_edges(
    program: &mut Program,
    name: String,
    bytes: usize,
    load: impl for<'b> Fn([Val<'b>; 2]) -> Val<'b>,
) {
    let b = Builder::new(program.lanes);
    let memory = b.param(Type::Index);
    let (first, last) = (memory, memory + (MEMORY - bytes));
    // The records at the edges hold random bytes and one extreme value.
    b.store(I32, first, b.load_vector(I32, memory + RECORD, None));
    for (slot, edges) in [[first, last], [last, first]].into_iter().enumerate() {
        let value = load(edges);
        b.store(filling(value.ty()), memory + PAGE + slot * SLOT, value);
    }
    export(program, b.finish(&name, None));
}

#[test]
fn loads_read_only_their_own_bytes() {
    check_widths(|program| {
        let lanes = program.lanes;
        for (ty, element) in
            [(VI8, I8), (VI8, U8), (VI16, I8), (VI16, U8), (VI16, I16), (VI16, U16)]
        {
            let bytes = lanes * 4 / ty.lane_bytes() * element.bytes(8);
            add_at_edges(program, format!("{element:?} to {ty:?}"), bytes, |[at, _]| {
                at.builder.load_lanes(ty, element, at) + 1
            });
        }
        for bytes in [4, 8] {
            add_at_edges(program, format!("repeat {bytes}"), bytes, |[at, _]| {
                at.builder.load_repeated(VI8, bytes, at)
            });
        }
        for (element, rows) in [(U8, 2), (I8, 3), (U8, 4), (I16, 2)] {
            let size = element.bytes(8);
            for first in 0..rows {
                add_at_edges(
                    program,
                    format!("{rows} of {element:?} from {first}"),
                    lanes * size,
                    |[one, other]| {
                        let b = one.builder;
                        let middle = one.min(other) + RECORD;
                        let mut addresses = [one, other, middle + 3, middle + 101][..rows].to_vec();
                        addresses.rotate_left(first);
                        b.load_interleaved(element, &addresses).reinterpret(VI32)
                            & ((1_i64 << (8 * rows * size)) - 1)
                    },
                );
            }
        }
    });
}

#[test]
fn loops_carry_more_narrow_vectors_than_there_are_registers() {
    check_widths(|program| {
        let b = Builder::new(program.lanes);
        let memory = b.param(Type::Index);
        let first: Vec<Val> = (0..40)
            .map(|slot| operand(Source::Memory, [VI8, VI16][slot % 2], memory + slot * SLOT))
            .collect();
        let last = b.fold((0, 5, 1), &first, |turn, values| {
            let next = |slot: usize| {
                let (value, ty) = (values[slot], values[slot].ty());
                let neighbour = values[(slot + 1) % values.len()].reinterpret(ty);
                (value + neighbour).max(first[slot])
                    - operand(Source::Reinterpreted, ty, memory + turn * RECORD)
            };
            (0..values.len()).map(next).collect()
        });
        last.iter()
            .enumerate()
            .for_each(|(slot, &value)| b.store(filling(value.ty()), memory + slot * SLOT, value));
        export(program, b.finish("carry", None));
    });
}
