//! Every pure operation on every type that it takes, over extreme values, with operands from every
//! kind of place.

use netkiln_kernel::*;

use crate::harness::*;

const TYPES: [Type; 9] = [
    Type::Bool,
    Type::I32,
    Type::I64,
    Type::Index,
    Type::F32,
    Type::F64,
    Type::Mask,
    Type::VI32,
    Type::VF32,
];
/// A record has a slot for each of three operands, the result, and a copy.
const SLOT: usize = 64;
const RECORD: usize = 5 * SLOT;

#[derive(Clone, Copy, Debug)]
enum Source {
    /// Loads that can be folded in.
    Memory,
    /// Values that are used again afterwards.
    Live,
    /// The first operand, in every position of its type.
    Same,
    Constant {
        position: usize,
        bits: u64,
    },
}

#[derive(Clone, Debug)]
struct Case {
    architecture: Architecture,
    has_mul_add: bool,
    lanes: usize,
    op: Op,
    args: Vec<Type>,
    result: Type,
    source: Source,
}

fn extremes(ty: Type) -> Vec<u64> {
    let integers = [
        0,
        1,
        -1,
        2,
        3,
        4,
        7,
        9,
        31,
        63,
        -128,
        1000,
        0x8000_8000,
        0x7fff_ffff,
        -0x8000_0000,
        0x100_0001,
    ];
    let floats = [
        0.0,
        -0.0,
        1.0,
        -1.5,
        2.5,
        0.1,
        -1e9,
        3e38,
        1e-40,
        16777217.0,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    match ty.lane() {
        Type::Bool => vec![0, 1],
        Type::I32 => integers.map(|value: i64| value as i32 as u64).into(),
        Type::F32 => floats.map(|value| (value as f32).to_bits().into()).into(),
        Type::F64 => floats.map(f64::to_bits).into(),
        _ => integers
            .into_iter()
            .chain([i64::MAX, i64::MIN, 0x1234_5678_9abc])
            .map(|value| value as u64)
            .collect(),
    }
}

fn float(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

impl Case {
    /// Whether the result is specified for these lanes.
    fn allows(&self, lanes: &[u64]) -> bool {
        let (ty, is_narrow) = (self.args[0].lane(), self.result.lane() == Type::I32);
        match self.op {
            Op::Binary(Binary::Div | Binary::DivU | Binary::Rem | Binary::RemU)
                if !ty.is_float() =>
            {
                let least = if is_narrow { i32::MIN.into() } else { i64::MIN };
                lanes[1] != 0 && (lanes[0] as i64, lanes[1] as i64) != (least, -1)
            }
            // Targets differ on a NaN first operand, and on which zero is the lesser.
            Op::Binary(Binary::Min | Binary::Max)
                if ty.is_float() && self.architecture == Architecture::Arm64 =>
            {
                let (x, y) = (float(ty, lanes[0]), float(ty, lanes[1]));
                y.is_nan() || !x.is_nan() && (x != y || lanes[0] == lanes[1])
            }
            // Without the instruction, only results that do not depend on a second rounding are
            // specified. The maths functions test the others.
            Op::MulAdd | Op::FusedMulAdd if !self.has_mul_add => {
                let [a, b, c] = [0, 1, 2].map(|position| float(ty, lanes[position]));
                let single = |x: f64| if ty == Type::F32 { f64::from(x as f32) } else { x };
                let is_cancelled = self.op == Op::FusedMulAdd && single(a * b) == -c;
                single(single(a * b) + c) == single(a.mul_add(b, c))
                    && (a.mul_add(b, -single(a * b)) == 0.0 || c == 0.0)
                    || is_cancelled && c.is_normal()
            }
            Op::Binary(Binary::Shl | Binary::Shr | Binary::ShrU) => {
                lanes[1] < if is_narrow { 32 } else { 64 }
            }
            Op::Convert(Convert::Signed | Convert::Nearest)
                if ty.is_float() && !self.result.is_float() =>
            {
                float(ty, lanes[0]).abs() < 2e9
            }
            _ => true,
        }
    }

    /// The operands' lanes, for all pairs of extreme values in the first two positions.
    fn rows(&self) -> Vec<Vec<u64>> {
        let values: Vec<_> = self.args.iter().map(|&ty| extremes(ty)).collect();
        let first = values[0].len();
        let row = |number: usize| -> Vec<u64> {
            let lane = |position: usize| match self.source {
                Source::Constant { position: fixed, bits } if fixed == position => bits,
                Source::Same if self.args[position] == self.args[0] => values[0][number % first],
                _ => {
                    values[position]
                        [[number, number / first, number / 3][position] % values[position].len()]
                }
            };
            (0..values.len()).map(lane).collect()
        };
        let mut rows: Vec<_> = (0..first * 19).map(row).filter(|row| self.allows(row)).collect();
        rows.sort();
        rows.dedup();
        rows
    }

    fn memory(&self) -> Vec<u8> {
        let rows = self.rows();
        let mut memory = vec![0; rows.len() * RECORD];
        for (record, bytes) in memory.chunks_mut(RECORD).enumerate() {
            for (position, &ty) in self.args.iter().enumerate() {
                let size = element(ty).bytes(8);
                for lane in 0..if ty.is_vector() { self.lanes } else { 1 } {
                    let bits = rows[(record + lane * 5) % rows.len()][position];
                    bytes[position * SLOT + lane * size..][..size]
                        .copy_from_slice(&bits.to_le_bytes()[..size]);
                }
            }
        }
        memory
    }

    fn function(&self) -> Function {
        let b = Builder::new(self.lanes);
        let memory = b.param(Type::Index);
        b.each((0, self.rows().len() * RECORD, RECORD), |offset| {
            let at = |slot: usize| memory + offset + slot * SLOT;
            let first = load(self.args[0], at(0));
            let operand = |(position, &ty): (usize, &Type)| match self.source {
                Source::Constant { position: fixed, bits } if fixed == position => b.bits(ty, bits),
                Source::Same if ty == self.args[0] => first,
                _ => load(ty, at(position)),
            };
            let args: Vec<Val> = self.args.iter().enumerate().map(operand).collect();
            // A query is not simplified, so the back end sees the operation as it is.
            let result = b.query(self.op, self.result, &args);
            store(at(3), result);
            if let Op::Compare(_) = self.op {
                let lane =
                    if self.args[0].is_float() { self.args[0] } else { result.shaped(Type::I32) };
                store(at(4), b.query(self.op, self.result, &args[..]).select(b.int(lane, 5), 6));
            }
            if let Source::Live = self.source {
                args.iter().rev().enumerate().for_each(|(slot, &arg)| store(at(slot), arg));
            }
        });
        b.finish(&format!("{self:?}"), None)
    }

    fn is_valid(&self) -> bool {
        let b = Builder::new(self.lanes);
        let operand = |(position, &ty): (usize, &Type)| match self.source {
            Source::Constant { position: fixed, bits } if fixed == position => b.bits(ty, bits),
            _ => b.query(
                Op::Unary(if ty.is_float() { Unary::Neg } else { Unary::Not }),
                ty,
                &[b.int(ty, 1)],
            ),
        };
        let args: Vec<Val> = self.args.iter().enumerate().map(operand).collect();
        store(b.stack(SLOT), b.query(self.op, self.result, &args));
        verify(&Program { functions: vec![b.finish("probe", None)], ..Program::new(self.lanes) })
            .is_ok()
    }
}

/// Tries each operation on all types, and lets the verifier say which it takes.
fn check(ops: &[Op], signatures: impl Fn(Type) -> Vec<(Vec<Type>, Type)>) {
    for machine in &instruction_sets() {
        let Machine { architecture, lanes, .. } = *machine;
        let mut cases = Vec::new();
        for &op in ops {
            let before = cases.len();
            for (args, result) in TYPES.into_iter().flat_map(&signatures) {
                let constants = args.iter().enumerate().flat_map(|(position, &ty)| {
                    let wanted =
                        if position == 1 && matches!(op, Op::Binary(_)) { usize::MAX } else { 3 };
                    extremes(ty)
                        .into_iter()
                        .take(wanted)
                        .map(move |bits| Source::Constant { position, bits })
                });
                let sources =
                    [Source::Memory, Source::Live, Source::Same].into_iter().chain(constants);
                cases.extend(
                    sources
                        .map(|source| Case {
                            architecture,
                            has_mul_add: machine.has_mul_add(),
                            lanes,
                            op,
                            args: args.clone(),
                            result,
                            source,
                        })
                        .filter(Case::is_valid),
                );
            }
            assert!(
                cases.len() > before
                    || matches!(op, Op::SwapLanes(distance) if usize::from(distance) >= lanes),
                "{op:?} takes no type"
            );
        }
        let mut program = Program::new(lanes);
        cases.iter().for_each(|case| export(&mut program, case.function()));
        assert_agreement(machine, &program, |index| {
            [cases[index].memory(), vec![0; RECORD]].concat()
        });
        assert_eq!(parse(&program.to_string()).unwrap().to_string(), program.to_string());
    }
}

#[test]
fn unary() {
    use Unary::*;
    check(&[Neg, Abs, Not, Sqrt, Floor, Ceil, Round, Trunc].map(Op::Unary), |ty| {
        vec![(vec![ty], ty)]
    });
}

#[test]
fn binary() {
    use Binary::*;
    let kinds =
        [Add, Sub, Mul, Div, DivU, Rem, RemU, Min, Max, MinU, MaxU, And, Or, Xor, Shl, Shr, ShrU];
    check(&kinds.map(Op::Binary), |ty| vec![(vec![ty; 2], ty)]);
}

#[test]
fn comparisons() {
    use Compare::*;
    check(&[Eq, Ne, Lt, Le, LtU, LeU].map(Op::Compare), |ty| {
        vec![(vec![ty; 2], Type::Bool), (vec![ty; 2], Type::Mask)]
    });
}

#[test]
fn accumulations() {
    check(&[Op::MulAdd, Op::FusedMulAdd], |ty| vec![(vec![ty; 3], ty)]);
}

#[test]
fn selections() {
    check(&[Op::Select], |ty| vec![(vec![Type::Bool, ty, ty], ty), (vec![Type::Mask, ty, ty], ty)]);
}

#[test]
fn conversions() {
    let mut ops = Vec::from(
        [Convert::Signed, Convert::Unsigned, Convert::Nearest, Convert::Bits].map(Op::Convert),
    );
    ops.extend([
        Op::Splat,
        Op::FirstLane,
        Op::SwapLanes(1),
        Op::SwapLanes(2),
        Op::SwapLanes(4),
        Op::SwapLanes(8),
    ]);
    check(&ops, |from| TYPES.map(|to| (vec![from], to)).into());
}
