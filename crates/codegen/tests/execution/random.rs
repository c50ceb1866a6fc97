//! Random programs with nested control flow, calls and more live values than registers.

use std::cell::RefCell;

use netkiln_kernel::*;

use crate::harness::*;

const TYPES: [Type; 7] =
    [Type::I32, Type::Index, Type::Index, Type::F32, Type::F64, Type::VI32, Type::VF32];

struct Generator<'b> {
    b: &'b Builder,
    memory: Val<'b>,
    callee: Global,
    random: RefCell<Random>,
}

impl<'b> Generator<'b> {
    fn below(&self, bound: usize) -> usize {
        self.random.borrow_mut().below(bound)
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        self.random.borrow_mut().pick(choices)
    }

    /// Few enough places that loads and stores often meet.
    fn address(&self, known: &[Val<'b>]) -> Val<'b> {
        let index = if self.below(2) == 0 {
            self.b.index(0)
        } else {
            self.operand(Type::Index, known) & 15
        };
        self.memory + index * self.pick(&[1, 4, 8, 12]) + self.below(40) * 8
    }

    fn operand(&self, ty: Type, known: &[Val<'b>]) -> Val<'b> {
        let candidates: Vec<Val> = known.iter().copied().filter(|value| value.ty() == ty).collect();
        match self.below(8) {
            0 => self.b.int(ty, self.below(10) as i64 - 2),
            2.. if !candidates.is_empty() => self.pick(&candidates),
            1 if ty.is_vector() && self.below(2) == 0 => {
                self.b.load_splat(element(ty), self.address(&[]))
            }
            _ => load(ty, self.address(&[])),
        }
    }

    fn condition(&self, ty: Type, known: &[Val<'b>]) -> Val<'b> {
        let kind = self.pick(&[Compare::Lt, Compare::Le, Compare::Ne]);
        self.operand(ty, known).compare(kind, self.operand(ty, known))
    }

    fn arithmetic(&self, known: &[Val<'b>]) -> Val<'b> {
        use Binary::*;
        let ty = self.pick(&TYPES);
        let operand = || self.operand(ty, known);
        let signed = || if self.below(3) == 0 { -operand() } else { operand() };
        match self.below(8) {
            0 => self.condition(ty, known).select(operand(), operand()),
            1 => load(ty, self.address(known)),
            2 | 3 if ty.is_float() && !self.b.fuses() => signed() * signed() + signed(),
            2 | 3 if ty.is_float() => signed().mul_add(signed(), signed()),
            2 if ty == Type::VI32 => {
                let [a, b] = [(); 2].map(|()| operand().reinterpret(Type::VI16));
                self.b.dot(Dot::Pairs, a, b, operand())
            }
            2 => operand().binary(self.pick(&[Div, RemU, Shl, Shr]), operand() & 15 | 1),
            3 if ty == Type::Index => self.operand(Type::I32, known).to(ty) + operand() * 4,
            3 if ty == Type::I32 => self.operand(Type::Index, known).to(ty),
            4 if ty.is_vector() => self.operand(ty.lane(), known).splat(),
            4 if ty.vector().is_some() => self.operand(ty.vector().unwrap(), known).first_lane(),
            5 if ty.is_float() => {
                // Targets differ on a NaN first operand, and on which zero is the lesser.
                let first = operand();
                first.abs().gt(0.0).select(first, 1.0).binary(self.pick(&[Min, Max]), operand())
            }
            5 => operand().binary(self.pick(&[Min, Max]), operand()),
            _ => operand().binary(self.pick(&[Add, Add, Sub, Mul]), operand()),
        }
    }

    /// Generates a region that sees `known`, and gives values of the same types as `like`.
    fn region(&self, mut known: Vec<Val<'b>>, like: &[Val<'b>], depth: usize) -> Vec<Val<'b>> {
        for _ in 0..self.below(60 / (depth + 1)) {
            match self.below(24) {
                0..3 if depth < 3 => known.extend(self.control(&known, depth + 1)),
                3..6 => store(self.address(&known), self.operand(self.pick(&TYPES), &known)),
                6 if self.below(3) == 0 => {
                    let args = [self.address(&known), self.operand(Type::Index, &known)];
                    known.extend(self.b.call(self.callee, &args, Some(Type::Index)));
                }
                _ => known.push(self.arithmetic(&known)),
            }
        }
        let next = |&old: &Val<'b>| match self.below(3) {
            0 => old + self.operand(old.ty(), &known),
            _ => self.operand(old.ty(), &known),
        };
        like.iter().map(next).collect()
    }

    fn control(&self, known: &[Val<'b>], depth: usize) -> Vec<Val<'b>> {
        let carried: Vec<Val> =
            (0..self.below(8)).map(|_| self.operand(self.pick(&TYPES), known)).collect();
        let small = || self.operand(Type::Index, known) & 3;
        match self.below(3) {
            0 => {
                let arm = || self.region(known.to_vec(), &carried, depth);
                self.b.branch(self.condition(self.pick(&TYPES).lane(), known), arm, arm)
            }
            1 => self.b.fold(
                (small() - 1, small(), (small() & 1) + 1),
                &carried,
                |counter, params| {
                    self.region([known, &params, &[counter]].concat(), &params, depth)
                },
            ),
            _ => {
                let count = small();
                self.b.repeat_while(count.gt(0), &[&[count], &carried[..]].concat(), |params| {
                    let rest = self.region([known, &params].concat(), &params[1..], depth);
                    (params[0].gt(1), [vec![params[0] - 1], rest].concat())
                })
            }
        }
    }
}

#[test]
fn random_programs() {
    for machine in &conventions() {
        let mut program = parse(
            "func @exchange(%at: index, %new: index) {
          %old: index = load.index %at
          store.index %at, %new
          yield %old
        }",
        )
        .unwrap();
        program.lanes = machine.lanes;
        for seed in 0..400 {
            let b = Builder::for_machine(machine);
            let (memory, random) = (b.param(Type::Index), RefCell::new(Random(seed)));
            let generator = Generator { b: &b, memory, callee: Global::Function(0), random };
            let inputs: Vec<Val> =
                (0..generator.below(50)).map(|_| generator.arithmetic(&[])).collect();
            for (slot, result) in
                generator.region(inputs.clone(), &inputs, 0).into_iter().enumerate()
            {
                store(memory + 1024 + slot * 60, result);
            }
            export(&mut program, b.finish(&format!("seed_{seed}"), None));
        }
        assert_agreement(machine, &program, |index| Random(index as u64).bytes(PAGE));
        assert!(compile(&program, machine).text == compile(&program, machine).text);
        assert!(parse(&program.to_string()).unwrap().to_string() == program.to_string());
    }
}
