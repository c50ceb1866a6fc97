//! How types and operations are spelled.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::ir::*;

/// `MulAdd` is spelled `mul_add`, and `VF32` `vf32`.
pub fn spell(item: impl std::fmt::Debug) -> String {
    let mut spelling = String::new();
    let mut after_capital = true;
    for letter in format!("{item:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !after_capital {
            spelling.push('_');
        }
        after_capital = letter.is_ascii_uppercase();
        spelling.push(letter.to_ascii_lowercase());
    }
    spelling
}

/// An operation's name, which leaves out its offset, its size and its global.
pub fn op_name(op: Op) -> String {
    let variant = match op {
        Op::Unary(kind) => return spell(kind),
        Op::Binary(kind) => return spell(kind),
        Op::Compare(kind) => return spell(kind),
        Op::Convert(kind) => spell(kind),
        Op::Atomic(kind) => spell(kind),
        Op::Dot(kind) => spell(kind),
        Op::Interleave { high, .. } => (if high { "high" } else { "low" }).to_owned(),
        Op::LoadInterleaved { element, .. } => spell(element),
        Op::Load(access) | Op::LoadSplat(access) | Op::LoadStrided(access) | Op::Store(access) => {
            spell(access.element)
        }
        _ => return spell(op),
    };
    format!("{}.{variant}", spell(op))
}

pub fn type_named(name: &str) -> Option<Type> {
    use Type::*;
    [Bool, I32, I64, Index, F32, F64, Mask, VI32, VF32, VI16, VI8]
        .into_iter()
        .find(|&ty| spell(ty) == name)
}

/// The operation with this name. What the name leaves out has still to be filled in.
pub fn op_named(name: &str) -> Option<Op> {
    static OPS: LazyLock<FxHashMap<String, Op>> =
        LazyLock::new(|| ops().into_iter().map(|op| (op_name(op), op)).collect());
    OPS.get(name).copied()
}

fn ops() -> Vec<Op> {
    use Binary::*;
    use Element::*;
    use Op::{
        Address, Call, CallIndirect, CpuSupported, EnterFloatMode, For, If, Pause,
        RestoreFloatMode, While,
    };
    use Unary::*;
    let mut ops = vec![
        Op::MulAdd,
        Op::FusedMulAdd,
        Op::AddNeighbours,
        Op::Lookup,
        Op::Requantize,
        Op::Select,
        Op::Splat,
        Op::FirstLane,
        Op::SwapLanes(0),
        Op::MaskBits,
        Op::LowestBit,
        Op::Stack(0),
    ];
    ops.extend(Dot::ALL.map(Op::Dot));
    ops.extend([false, true].map(|high| Op::Interleave { bytes: 0, high }));
    ops.extend([Op::Prefetch { offset: 0 }, For, While, If]);
    ops.extend([Address(Global::Weights), Call(Global::Weights), CallIndirect]);
    ops.extend([Pause, Op::Clock, CpuSupported, EnterFloatMode, RestoreFloatMode]);
    ops.extend([Neg, Abs, Not, Sqrt, Floor, Ceil, Round, Trunc].map(Op::Unary));
    ops.extend(
        [Add, Sub, Mul, Div, DivU, Rem, RemU, Min, Max, MinU, MaxU, And, Or, Xor, Shl, Shr, ShrU]
            .map(Op::Binary),
    );
    ops.extend(
        [Compare::Eq, Compare::Ne, Compare::Lt, Compare::Le, Compare::LtU, Compare::LeU]
            .map(Op::Compare),
    );
    ops.extend(
        [Convert::Signed, Convert::Unsigned, Convert::Nearest, Convert::Bits].map(Op::Convert),
    );
    ops.extend(
        [Atomic::Load, Atomic::Store, Atomic::Publish, Atomic::Add, Atomic::CompareSwap]
            .map(Op::Atomic),
    );
    for element in [I8, U8, I16, U16, I32, I64, Index, F16, F32, F64] {
        ops.push(Op::LoadInterleaved { element, offsets: [0; 4] });
        ops.extend(
            [Op::Load, Op::LoadSplat, Op::LoadStrided, Op::Store]
                .map(|op| op(Access { element, offset: 0 })),
        );
    }
    ops
}

/// The bytes that an operation adds to the addresses in its first arguments.
pub fn offsets_of(op: &mut Op) -> &mut [i32] {
    match op {
        Op::Load(access) | Op::LoadSplat(access) | Op::LoadStrided(access) | Op::Store(access) => {
            std::slice::from_mut(&mut access.offset)
        }
        Op::LoadInterleaved { offsets, .. } => offsets,
        Op::Prefetch { offset } => std::slice::from_mut(offset),
        _ => &mut [],
    }
}
