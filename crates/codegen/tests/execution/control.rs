//! Calls, frames, atomics and the machine's state.

use std::cell::RefCell;

use netkiln_kernel::*;

use crate::harness::*;

fn check(text: &str) {
    for machine in &conventions() {
        let program = Program { lanes: machine.lanes, ..parse(text).unwrap() };
        assert_agreement(machine, &program, |_| Random(1).bytes(PAGE));
    }
}

#[test]
fn any_number_of_arguments() {
    for machine in &conventions() {
        let mut program = Program::new(machine.lanes);
        let ty = |position: usize| {
            [Type::Index, Type::I32, Type::I32, Type::I64, Type::I32][position % 5]
        };
        for count in [0, 1, 4, 5, 6, 7, 8, 9, 40] {
            let b = Builder::new(machine.lanes);
            let params: Vec<Val> = (0..count).map(|position| b.param(ty(position))).collect();
            let digest = params
                .iter()
                .fold(b.int(Type::I64, 1), |digest, param| digest * 31 + param.to(Type::I64));
            let callee = program.add_function(b.finish("digest", Some(digest)));

            let memory = b.param(Type::Index);
            let (kept, args) =
                (load(Type::VI32, memory), (0..count).map(|at| load(ty(at), memory + at / 2 * 8)));
            let args: Vec<Val> = args.collect();
            store(memory, b.call(callee, &args, Some(Type::I64)).unwrap());
            store(
                memory + 8,
                b.query(Op::CallIndirect, Type::I64, &[&[b.address(callee)], &args[..]].concat()),
            );
            store(memory + 16, kept);
            export(&mut program, b.finish(&format!("{count} arguments"), None));
        }
        assert_agreement(machine, &program, |_| Random(2).bytes(PAGE));
    }
}

#[test]
fn large_frames_and_data() {
    check(
        r#"
        data @first = "abc"
        data @second = "0123456789\00\ff"
        export func @frames(%memory: index) {
          %small: index = stack 24
          %large: index = stack 300000
          %x: vi32 = load.i32 %memory
          store.i32 %large[299936], %x
          store.i32 %large, %x
          %text: index = address @second
          %word: i64 = load.i64 %text[4]
          store.i64 %small[16], %word
          call @copy, %memory, %large
          %y: vi32 = load.i32 %large[299936]
          store.i32 %memory[64], %y
          %z: i64 = load.i64 %small[16]
          store.i64 %memory[128], %z
          %both: index = or %small, %text
          %misalignment: index = and %both, 15
          store.index %memory[136], %misalignment
        }
        func @copy(%to: index, %from: index) {
          %x: i64 = load.i64 %from
          store.i64 %to[256], %x
        }"#,
    );
}

#[test]
fn atomics() {
    check(
        "export func @atomics(%cell: index) {
          %start: i32 = atomic.load %cell
          %added: i32 = atomic.add %cell, -3:i32
          %missed: i32 = atomic.compare_swap %cell, %start, 9:i32
          %hit: i32 = atomic.compare_swap %cell, %missed, %missed
          %swapped: i32 = atomic.compare_swap %cell, %hit, 11:i32
          %second: index = add %cell, 4
          atomic.store %second, %added
          %third: index = add %cell, 8
          atomic.publish %third, %swapped
          store.i32 %cell[12], %added
          pause
        }",
    );
}

#[test]
fn float_mode_flushes_until_restored() {
    let text = "
        export func @halve_twice(%numbers: index) {
          %mode: i64 = enter_float_mode
          %x: f32 = load.f32 %numbers
          %flushed: f32 = mul %x, 0.5:f32
          store.f32 %numbers, %flushed
          restore_float_mode %mode
          %y: f32 = load.f32 %numbers[4]
          %kept: f32 = mul %y, 0.5:f32
          store.f32 %numbers[4], %kept
          %supported: bool = cpu_supported
          %one: f32 = select %supported, 1:f32, 0:f32
          store.f32 %numbers[8], %one
        }";
    for machine in &instruction_sets() {
        let mut calls = [Call::new("halve_twice", f32::MIN_POSITIVE.to_le_bytes().repeat(2))];
        run(machine, &Program { lanes: machine.lanes, ..parse(text).unwrap() }, &mut calls);
        assert_eq!(
            calls[0].memory[..12],
            [0.0, f32::MIN_POSITIVE / 2.0, 1.0].map(f32::to_le_bytes).concat()
        );
    }
}

#[test]
fn offsets_of_every_size() {
    let offsets = [
        -70000, -4096, -257, -256, -16, 0, 16, 255, 257, 1008, 1024, 4096, 16384, 65536, 65540,
        0x123_4560,
    ];
    let copy = |(number, offset): (usize, &i64)| {
        format!(
            "%base{number}: index = sub %memory, {offset}
             %x{number}: vi32 = load.i32 %base{number}[{offset}]
             %y{number}: vi32 = load.i32 %base{number}[{}]
             %z{number}: i32 = load.i16 %base{number}[{}]
             store.i32 %base{number}[{}], %y{number}
             store.i32 %base{number}[{}], %x{number}
             store.i8 %base{number}[{offset}], %z{number}\n",
            offset + 16,
            offset + 50,
            offset + 128 * (number as i64 + 1),
            offset + 128 * (number as i64 + 1) + 16,
        )
    };
    check(&format!(
        "export func @offsets(%memory: index) {{\n{}}}",
        String::from_iter(offsets.iter().enumerate().map(copy))
    ));
}

/// The loop is over a megabyte long, which is past the reach of ARM64's conditional branch.
#[test]
fn long_branches() {
    for machine in &instruction_sets() {
        let (b, mut program) = (Builder::new(machine.lanes), Program::new(machine.lanes));
        let (memory, random) = (b.param(Type::Index), RefCell::new(Random(3)));
        b.each((0, load(Type::Index, memory), 1), |_| {
            let constants = (0..55_000).map(|_| b.index(random.borrow_mut().bits() as i64));
            store(
                memory + 8,
                constants.enumerate().fold(load(Type::Index, memory + 8), |x, (at, y)| {
                    if at % 2 == 0 { x ^ y } else { x + y }
                }),
            );
        });
        export(&mut program, b.finish("long", None));
        for turns in [0, 3] {
            assert_agreement(machine, &program, |_| vec![turns]);
        }
    }
}
