//! Simplifications of integer arithmetic. Constants move outwards, so that they end up in
//! addressing modes.

use crate::ir::{Binary, Compare, Convert, Op, Type};
use crate::{Builder, Val};

pub(crate) fn simplify<'b>(b: &'b Builder, op: Op, ty: Type, args: &[Val<'b>]) -> Option<Val<'b>> {
    match op {
        Op::Binary(kind) if matches!(ty, Type::Index | Type::I64) => {
            binary(b, kind, args[0], args[1])
        }
        Op::Compare(kind) => {
            compare(kind, args[0], args[1]).map(|holds| b.int(ty, i64::from(holds)))
        }
        Op::Select => args[0].as_int().map(|known| if known != 0 { args[1] } else { args[2] }),
        Op::Convert(_) if args[0].ty() == ty => Some(args[0]),
        Op::Convert(Convert::Signed) => args[0].as_int().map(|known| b.int(ty, known)),
        Op::Splat => match b.definition(args[0].id)? {
            (Op::Const(bits), _) => Some(b.bits(ty, bits)),
            _ => None,
        },
        _ => None,
    }
}

/// `value` as a sum of a value and a constant.
pub(crate) fn split_constant(value: Val) -> (Val, i64) {
    split_off(Binary::Add, value).unwrap_or((value, 0))
}

/// The operands of `value`, if it applies `kind` to a value and a constant.
fn split_off(kind: Binary, value: Val) -> Option<(Val, i64)> {
    let b = value.builder;
    let (_, args) = b.definition(value.id).filter(|(op, _)| *op == Op::Binary(kind))?;
    Some((b.val(args[0]), b.val(args[1]).as_int()?))
}

fn binary<'b>(b: &'b Builder, kind: Binary, x: Val<'b>, y: Val<'b>) -> Option<Val<'b>> {
    let ((x_rest, x_constant), (y_rest, y_constant)) = (split_constant(x), split_constant(y));
    match (kind, x.as_int(), y.as_int()) {
        (_, Some(x_known), Some(y_known)) => {
            constant(kind, x_known, y_known).map(|value| b.int(x.ty(), value))
        }
        (Binary::Add | Binary::Mul, Some(_), None) => Some(y.binary(kind, x)),
        (Binary::Add | Binary::Shl | Binary::Shr | Binary::ShrU, _, Some(0)) => Some(x),
        (Binary::Mul | Binary::Div | Binary::DivU, _, Some(1)) => Some(x),
        (Binary::Mul, _, Some(0)) => Some(y),
        (Binary::Sub, _, Some(known)) => Some(x + known.wrapping_neg()),
        (Binary::Add, _, Some(known)) => {
            (x_constant != 0).then(|| x_rest + x_constant.wrapping_add(known))
        }
        (Binary::Add, ..) if x_constant != 0 || y_constant != 0 => {
            Some(x_rest + y_rest + x_constant.wrapping_add(y_constant))
        }
        (Binary::Sub, ..) if x_rest.id == y_rest.id => {
            Some(b.int(x.ty(), x_constant.wrapping_sub(y_constant)))
        }
        (Binary::Mul, _, Some(known)) if x_constant != 0 => {
            Some(x_rest * known + x_constant.wrapping_mul(known))
        }
        (Binary::Mul, _, Some(known)) => {
            split_off(Binary::Mul, x).map(|(rest, factor)| rest * factor.wrapping_mul(known))
        }
        (Binary::DivU, _, Some(known)) if known > 0 && known.count_ones() == 1 => {
            Some(x.binary(Binary::ShrU, i64::from(known.trailing_zeros())))
        }
        (Binary::RemU, _, Some(1)) => Some(b.int(x.ty(), 0)),
        (Binary::RemU, _, Some(known)) if known > 0 && known.count_ones() == 1 => {
            Some(x & (known - 1))
        }
        (Binary::Min | Binary::Max, ..) if x.id == y.id => Some(x),
        _ => None,
    }
}

fn constant(kind: Binary, x: i64, y: i64) -> Option<i64> {
    match kind {
        Binary::Add => Some(x.wrapping_add(y)),
        Binary::Sub => Some(x.wrapping_sub(y)),
        Binary::Mul => Some(x.wrapping_mul(y)),
        Binary::Div => x.checked_div(y),
        Binary::Rem => x.checked_rem(y),
        Binary::DivU if x >= 0 && y > 0 => Some(x / y),
        Binary::RemU if x >= 0 && y > 0 => Some(x % y),
        Binary::Min => Some(x.min(y)),
        Binary::Max => Some(x.max(y)),
        Binary::And => Some(x & y),
        _ => None,
    }
}

fn compare(kind: Compare, x: Val, y: Val) -> Option<bool> {
    let (x, y) = (x.as_int()?, y.as_int()?);
    Some(match kind {
        Compare::Eq => x == y,
        Compare::Ne => x != y,
        Compare::Lt => x < y,
        Compare::Le => x <= y,
        Compare::LtU => (x as u64) < y as u64,
        Compare::LeU => x as u64 <= y as u64,
    })
}
