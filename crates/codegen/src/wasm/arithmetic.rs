//! The operations that depend on their arguments alone.

use netkiln_kernel::Type::{self, Bool, F32, F64, I32, I64, Index, Mask, VF32, VI8, VI16, VI32};
use netkiln_kernel::{Binary, Compare, Convert, Dot, Inst, Op, Unary};
use wasm_encoder::Instruction::{self, *};

use super::body::Body;

type Code = Vec<Instruction<'static>>;

impl Body<'_> {
    pub fn arithmetic(&mut self, inst: &Inst) -> Result<(), String> {
        let narrowed = |ty| if ty == Index { I32 } else { ty };
        let (from, ty) =
            (narrowed(self.type_of(inst.args[0])), narrowed(self.type_of(inst.results[0])));
        let arg = |position: usize| self.get(inst.args[position]);
        if let Some(code) = relaxed(inst.op, from, ty, arg).filter(|_| self.unit.options.relaxed) {
            self.emit(code);
            return Ok(());
        }
        let code = match inst.op {
            Op::Unary(kind) => unary(kind, ty, arg(0)),
            Op::Binary(kind @ (Binary::Shl | Binary::Shr | Binary::ShrU)) if ty.is_vector() => self
                .constant(inst.args[1])
                .and_then(|count| binary(kind, ty, arg(0), I32Const(count as i32))),
            Op::Binary(kind) => binary(kind, ty, arg(0), arg(1)),
            Op::MulAdd => direct(Binary::Mul, ty)
                .zip(direct(Binary::Add, ty))
                .map(|(multiply, add)| vec![arg(0), arg(1), multiply, arg(2), add]),
            Op::Dot(Dot::Pairs) => Some(vec![arg(0), arg(1), I32x4DotI16x8S, arg(2), I32x4Add]),
            Op::Lookup => Some(vec![arg(0), arg(1), I8x16Swizzle]),
            Op::AddNeighbours => Some(vec![
                arg(0),
                arg(1),
                shuffle([0, 2, 4, 6]),
                arg(0),
                arg(1),
                shuffle([1, 3, 5, 7]),
                I32x4Add,
            ]),
            Op::Interleave { bytes, high } => Some(vec![arg(0), arg(1), interleaving(bytes, high)]),
            Op::Compare(kind) => Some(vec![arg(0), arg(1), comparison(kind, from)]),
            Op::Select => Some(vec![
                arg(1),
                arg(2),
                arg(0),
                if from == Mask { V128Bitselect } else { Select },
            ]),
            Op::Convert(kind) => {
                conversion(kind, from, ty).map(|steps| [vec![arg(0)], steps].concat())
            }
            Op::Splat if ty == Mask => Some(vec![arg(0), I32x4Splat, I32x4Neg]),
            Op::Splat => Some(vec![arg(0), if ty == VF32 { F32x4Splat } else { I32x4Splat }]),
            Op::FirstLane if ty == Bool => {
                Some(vec![arg(0), I32x4ExtractLane(0), I32Const(1), I32And])
            }
            Op::FirstLane => Some(vec![
                arg(0),
                if ty == F32 { F32x4ExtractLane(0) } else { I32x4ExtractLane(0) },
            ]),
            Op::SwapLanes(distance) => {
                Some(vec![arg(0), arg(0), shuffle([0, 1, 2, 3].map(|lane| lane ^ distance))])
            }
            _ => None,
        };
        self.emit(
            code.ok_or_else(|| {
                format!("WebAssembly has no {:?} from {from:?} to {ty:?}", inst.op)
            })?,
        );
        Ok(())
    }
}

/// What relaxed SIMD does faster. The loop IR leaves open all that these leave to the engine.
fn relaxed(
    op: Op,
    from: Type,
    ty: Type,
    arg: impl Fn(usize) -> Instruction<'static>,
) -> Option<Code> {
    Some(match (op, from, ty) {
        (Op::MulAdd, _, VF32) => vec![arg(0), arg(1), arg(2), F32x4RelaxedMadd],
        (Op::Dot(Dot::BytePairs), ..) => {
            vec![arg(1), arg(0), I16x8RelaxedDotI8x16I7x16S, arg(2), I16x8Add]
        }
        (Op::Lookup, ..) => vec![arg(0), arg(1), I8x16RelaxedSwizzle],
        (Op::Select, Mask, _) => vec![arg(1), arg(2), arg(0), I32x4RelaxedLaneselect],
        (Op::Convert(Convert::Signed), VF32, VI32) => vec![arg(0), I32x4RelaxedTruncF32x4S],
        (Op::Convert(Convert::Nearest), VF32, VI32) => {
            vec![arg(0), F32x4Nearest, I32x4RelaxedTruncF32x4S]
        }
        _ => return None,
    })
}

fn shuffle(lanes: [u8; 4]) -> Instruction<'static> {
    I8x16Shuffle(std::array::from_fn(|byte| lanes[byte / 4] * 4 + byte as u8 % 4))
}

pub fn interleaving(size: u8, high: bool) -> Instruction<'static> {
    I8x16Shuffle(std::array::from_fn(|byte| {
        let (element, within) = (byte as u8 / size, byte as u8 % size);
        element % 2 * 16 + u8::from(high) * 8 + element / 2 * size + within
    }))
}

fn of_floats(
    ty: Type,
    [single, double, vector]: [Instruction<'static>; 3],
) -> Instruction<'static> {
    match ty {
        F32 => single,
        F64 => double,
        _ => vector,
    }
}

fn of_integers(ty: Type, [word, long, vector]: [Instruction<'static>; 3]) -> Instruction<'static> {
    match ty {
        Bool | I32 => word,
        I64 => long,
        _ => vector,
    }
}

fn unary(kind: Unary, ty: Type, x: Instruction<'static>) -> Option<Code> {
    let number = |value: i32| if ty == I64 { I64Const(value.into()) } else { I32Const(value) };
    let instruction = match (kind, ty) {
        (Unary::Not, Bool) => I32Eqz,
        (Unary::Not, Mask | VI32) => V128Not,
        (Unary::Not, _) => return binary(Binary::Xor, ty, x, number(-1)),
        (Unary::Neg, I32 | I64) => return binary(Binary::Sub, ty, number(0), x),
        (Unary::Abs, I32 | I64) => {
            let negated = unary(Unary::Neg, ty, x.clone())?;
            return Some(
                [negated, vec![x.clone(), x, number(0), comparison(Compare::Lt, ty), Select]]
                    .concat(),
            );
        }
        (Unary::Neg, VI32) => I32x4Neg,
        (Unary::Abs, VI32) => I32x4Abs,
        (Unary::Neg, _) => of_floats(ty, [F32Neg, F64Neg, F32x4Neg]),
        (Unary::Abs, _) => of_floats(ty, [F32Abs, F64Abs, F32x4Abs]),
        (Unary::Sqrt, _) => of_floats(ty, [F32Sqrt, F64Sqrt, F32x4Sqrt]),
        (Unary::Floor, _) => of_floats(ty, [F32Floor, F64Floor, F32x4Floor]),
        (Unary::Ceil, _) => of_floats(ty, [F32Ceil, F64Ceil, F32x4Ceil]),
        (Unary::Round, _) => of_floats(ty, [F32Nearest, F64Nearest, F32x4Nearest]),
        (Unary::Trunc, _) => of_floats(ty, [F32Trunc, F64Trunc, F32x4Trunc]),
    };
    Some(vec![x, instruction])
}

fn binary(
    kind: Binary,
    ty: Type,
    x: Instruction<'static>,
    y: Instruction<'static>,
) -> Option<Code> {
    let order =
        if matches!(kind, Binary::MinU | Binary::MaxU) { Compare::LtU } else { Compare::Lt };
    Some(match (kind, ty) {
        (_, VI8 | VI16) => vec![x, y, narrow(kind, ty)?],
        // These give their first operand unless the second is beyond it.
        (Binary::Min, VF32) => vec![y, x, F32x4PMin],
        (Binary::Max, VF32) => vec![y, x, F32x4PMax],
        (Binary::Min, VI32) => vec![x, y, I32x4MinS],
        (Binary::Max, VI32) => vec![x, y, I32x4MaxS],
        (Binary::MinU, VI32) => vec![x, y, I32x4MinU],
        (Binary::MaxU, VI32) => vec![x, y, I32x4MaxU],
        (Binary::Min | Binary::MinU, _) => {
            vec![x.clone(), y.clone(), x, y, comparison(order, ty), Select]
        }
        (Binary::Max | Binary::MaxU, _) => {
            vec![x.clone(), y.clone(), y, x, comparison(order, ty), Select]
        }
        (Binary::And | Binary::Or | Binary::Xor, F32) => {
            vec![x, I32ReinterpretF32, y, I32ReinterpretF32, direct(kind, I32)?, F32ReinterpretI32]
        }
        (Binary::And | Binary::Or | Binary::Xor, F64) => {
            vec![x, I64ReinterpretF64, y, I64ReinterpretF64, direct(kind, I64)?, F64ReinterpretI64]
        }
        _ => vec![x, y, direct(kind, ty)?],
    })
}

fn narrow(kind: Binary, ty: Type) -> Option<Instruction<'static>> {
    let (of_bytes, of_words) = match kind {
        Binary::Add => (I8x16Add, I16x8Add),
        Binary::Sub => (I8x16Sub, I16x8Sub),
        Binary::Mul => return Some(I16x8Mul),
        Binary::Min => (I8x16MinS, I16x8MinS),
        Binary::Max => (I8x16MaxS, I16x8MaxS),
        Binary::MinU => (I8x16MinU, I16x8MinU),
        Binary::MaxU => (I8x16MaxU, I16x8MaxU),
        Binary::Shl => return Some(I16x8Shl),
        Binary::Shr => return Some(I16x8ShrS),
        Binary::ShrU => (I8x16ShrU, I16x8ShrU),
        _ => return direct(kind, ty),
    };
    Some(if ty == VI8 { of_bytes } else { of_words })
}

/// The one instruction for an operation, where there is one.
fn direct(kind: Binary, ty: Type) -> Option<Instruction<'static>> {
    Some(match (kind, ty) {
        (Binary::Add, F32 | F64 | VF32) => of_floats(ty, [F32Add, F64Add, F32x4Add]),
        (Binary::Sub, F32 | F64 | VF32) => of_floats(ty, [F32Sub, F64Sub, F32x4Sub]),
        (Binary::Mul, F32 | F64 | VF32) => of_floats(ty, [F32Mul, F64Mul, F32x4Mul]),
        (Binary::Div, F32 | F64 | VF32) => of_floats(ty, [F32Div, F64Div, F32x4Div]),
        (Binary::Add, _) => of_integers(ty, [I32Add, I64Add, I32x4Add]),
        (Binary::Sub, _) => of_integers(ty, [I32Sub, I64Sub, I32x4Sub]),
        (Binary::Mul, _) => of_integers(ty, [I32Mul, I64Mul, I32x4Mul]),
        (Binary::And, _) => of_integers(ty, [I32And, I64And, V128And]),
        (Binary::Or, _) => of_integers(ty, [I32Or, I64Or, V128Or]),
        (Binary::Xor, _) => of_integers(ty, [I32Xor, I64Xor, V128Xor]),
        (Binary::Shl, _) => of_integers(ty, [I32Shl, I64Shl, I32x4Shl]),
        (Binary::Shr, _) => of_integers(ty, [I32ShrS, I64ShrS, I32x4ShrS]),
        (Binary::ShrU, _) => of_integers(ty, [I32ShrU, I64ShrU, I32x4ShrU]),
        (Binary::Div, I32) => I32DivS,
        (Binary::Div, I64) => I64DivS,
        (Binary::DivU, I32) => I32DivU,
        (Binary::DivU, I64) => I64DivU,
        (Binary::Rem, I32) => I32RemS,
        (Binary::Rem, I64) => I64RemS,
        (Binary::RemU, I32) => I32RemU,
        (Binary::RemU, I64) => I64RemU,
        _ => return None,
    })
}

fn comparison(kind: Compare, ty: Type) -> Instruction<'static> {
    match (kind, ty.is_float()) {
        (Compare::Eq, true) => of_floats(ty, [F32Eq, F64Eq, F32x4Eq]),
        (Compare::Ne, true) => of_floats(ty, [F32Ne, F64Ne, F32x4Ne]),
        (Compare::Lt, true) => of_floats(ty, [F32Lt, F64Lt, F32x4Lt]),
        (Compare::Le, true) => of_floats(ty, [F32Le, F64Le, F32x4Le]),
        (Compare::Eq, _) => of_integers(ty, [I32Eq, I64Eq, I32x4Eq]),
        (Compare::Ne, _) => of_integers(ty, [I32Ne, I64Ne, I32x4Ne]),
        (Compare::Lt, _) => of_integers(ty, [I32LtS, I64LtS, I32x4LtS]),
        (Compare::Le, _) => of_integers(ty, [I32LeS, I64LeS, I32x4LeS]),
        (Compare::LtU, _) => of_integers(ty, [I32LtU, I64LtU, I32x4LtU]),
        (Compare::LeU, _) => of_integers(ty, [I32LeU, I64LeU, I32x4LeU]),
    }
}

/// Floats saturate on their way to integers, since the plain conversions trap.
fn conversion(kind: Convert, from: Type, to: Type) -> Option<Code> {
    Some(match (kind, from, to) {
        _ if from == to => vec![],
        (Convert::Bits, VF32 | VI32 | VI16 | VI8, _) | (_, Bool, I32) => vec![],
        (Convert::Bits, F32, _) => vec![I32ReinterpretF32],
        (Convert::Bits, I32, _) => vec![F32ReinterpretI32],
        (Convert::Bits, F64, _) => vec![I64ReinterpretF64],
        (Convert::Bits, I64, _) => vec![F64ReinterpretI64],
        (Convert::Nearest, F32, _) => vec![F32Nearest, I32TruncSatF32S],
        (Convert::Nearest, _, _) => vec![F32x4Nearest, I32x4TruncSatF32x4S],
        (Convert::Unsigned, I32, I64) | (_, Bool, I64) => vec![I64ExtendI32U],
        (_, I32, I64) => vec![I64ExtendI32S],
        (_, I64, I32) => vec![I32WrapI64],
        (_, Bool | I32, F32) => vec![F32ConvertI32S],
        (_, Bool | I32, F64) => vec![F64ConvertI32S],
        (_, I64, F32) => vec![F32ConvertI64S],
        (_, I64, F64) => vec![F64ConvertI64S],
        (_, F32, I32) => vec![I32TruncSatF32S],
        (_, F64, I32) => vec![I32TruncSatF64S],
        (_, F32, I64) => vec![I64TruncSatF32S],
        (_, F64, I64) => vec![I64TruncSatF64S],
        (_, F32, F64) => vec![F64PromoteF32],
        (_, F64, F32) => vec![F32DemoteF64],
        (_, Mask, VI32) => vec![I32x4Neg],
        (_, Mask, VF32) => vec![I32x4Neg, F32x4ConvertI32x4S],
        (_, VI32, VF32) => vec![F32x4ConvertI32x4S],
        (_, VF32, VI32) => vec![I32x4TruncSatF32x4S],
        _ => return None,
    })
}
