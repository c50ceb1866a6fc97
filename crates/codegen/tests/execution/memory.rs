//! Loads and stores of every element and count, hard against pages that fault.

use netkiln_kernel::Element::*;
use netkiln_kernel::*;

use crate::harness::*;

const LANE_ELEMENTS: [Element; 7] = [I8, U8, I16, U16, I32, F16, F32];
/// Where results go, and where the numbers are that the compiler is not to know.
const RESULTS: usize = 1024;
const OPAQUE: usize = 2048;

/// Adds two functions: one that knows `number`, and one that reads it back from memory.
fn add_both(
    program: &mut Program,
    name: String,
    number: i64,
    body: impl for<'b> Fn(&'b Builder, Val<'b>, Val<'b>),
) {
    for is_known in [true, false] {
        let b = Builder::new(program.lanes);
        let memory = b.param(Type::Index);
        b.store(Index, memory + OPAQUE, b.index(number));
        body(&b, memory, if is_known { b.index(number) } else { b.load(Index, memory + OPAQUE) });
        export(program, b.finish(&format!("{name} {number} known: {is_known}"), None));
    }
}

fn check(machine: &Machine, program: &Program) {
    assert_agreement(machine, program, |index| Random(index as u64).bytes(PAGE));
}

/// A value that the element can hold, from random bytes.
fn storable(element: Element, address: Val) -> Val {
    let b = address.builder;
    match element {
        F16 => b.load_vector(I32, address, None).to(Type::F32) * 4e-5,
        _ => b.load_vector(element, address, None),
    }
}

#[test]
fn partial_vectors() {
    for machine in &instruction_sets() {
        let mut program = Program::new(machine.lanes);
        for element in LANE_ELEMENTS {
            for count in 1..=machine.lanes {
                let places = [0, 101, PAGE - count * element.bytes(8)];
                add_both(
                    &mut program,
                    format!("load {element:?}"),
                    count as i64,
                    |b, memory, count| {
                        for (slot, place) in places.into_iter().enumerate() {
                            store(
                                memory + RESULTS + slot * 64,
                                b.load_vector(element, memory + place, Some(count)),
                            );
                        }
                    },
                );
                add_both(
                    &mut program,
                    format!("store {element:?}"),
                    count as i64,
                    |b, memory, count| {
                        let value = storable(element, memory + RESULTS);
                        places.into_iter().for_each(|place| {
                            b.store_lanes(element, memory + place, value, Some(count))
                        });
                    },
                );
            }
        }
        check(machine, &program);
    }
}

#[test]
fn strides_and_splats() {
    for machine in &instruction_sets() {
        let mut program = Program::new(machine.lanes);
        for element in LANE_ELEMENTS {
            let last = (PAGE - element.bytes(8)) as i64;
            for stride in [-12, 0, 1, 4, 8, 100] {
                add_both(&mut program, format!("{element:?}"), stride, |b, memory, step| {
                    let span = (machine.lanes as i64 - 1) * stride;
                    let (low, high) = ((-span).max(0), last - span.max(0));
                    store(memory + RESULTS, b.load_strided(element, memory + low, step));
                    store(memory + RESULTS + 64, b.load_strided(element, memory + high, step));
                    store(memory + RESULTS + 128, b.load_splat(element, memory + last));
                });
            }
        }
        check(machine, &program);
    }
}

#[test]
fn scalars_with_scaled_indices() {
    for machine in &instruction_sets() {
        let mut program = Program::new(machine.lanes);
        for element in [I8, U8, I16, U16, I32, I64, Index, F16, F32, F64] {
            let size = element.bytes(8);
            add_both(&mut program, format!("{element:?}"), 50, |b, memory, count| {
                b.each((0, count, 1), |i| {
                    let value = b.load(element, memory + i * size + (PAGE - 50 * size));
                    store(i * 8 + memory + RESULTS, value);
                    b.store(element, memory + i * size, value.eq(value).select(value, 1));
                    b.prefetch(memory + i * 1000);
                });
            });
        }
        check(machine, &program);
    }
}

/// The bitwise instructions read 16 bytes, which a scalar at the end of a page does not have.
#[test]
fn scalar_operands_are_read_at_their_own_width() {
    for machine in &instruction_sets() {
        let mut program = Program::new(machine.lanes);
        for element in [F32, F64] {
            add_both(
                &mut program,
                format!("{element:?}"),
                (PAGE - element.bytes(8)) as i64,
                |b, memory, last| {
                    let (first, last) =
                        (b.load(element, memory), || b.load(element, memory + last));
                    store(memory + RESULTS, first ^ last());
                    store(memory + RESULTS + 8, first.lt(last()).select(last(), first) + last());
                },
            );
        }
        check(machine, &program);
    }
}
