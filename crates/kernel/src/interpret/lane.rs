//! The arithmetic of one scalar or lane, on bits in the form that [`Op::Const`](crate::Op::Const)
//! has them.
//!
//! A narrow lane has no scalar type, and goes by that of its vector.

use half::f16;

use crate::ir::{Binary, Compare, Convert, Element, Type, Unary};

pub fn type_of(ty: Type) -> Type {
    if ty.is_narrow() { ty } else { ty.lane() }
}

/// Exact for either width. Rounding an `F64` sum, product, quotient or root again gives the right
/// `F32` one.
fn float(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

fn from_float(ty: Type, value: f64) -> u64 {
    if ty == Type::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

fn unsigned(ty: Type, bits: u64) -> u64 {
    match ty {
        Type::I32 => (bits as u32).into(),
        Type::VI16 => (bits as u16).into(),
        Type::VI8 => (bits as u8).into(),
        _ => bits,
    }
}

/// Keeps the bits that the type has.
pub fn wrap(ty: Type, bits: u64) -> u64 {
    match ty {
        Type::Bool => bits & 1,
        Type::I32 => bits as i32 as u64,
        Type::F32 => (bits as u32).into(),
        Type::VI16 => bits as i16 as u64,
        Type::VI8 => bits as i8 as u64,
        _ => bits,
    }
}

pub fn unary(kind: Unary, ty: Type, x: u64) -> u64 {
    let sign = from_float(ty, -0.0);
    match kind {
        Unary::Neg if ty.is_float() => x ^ sign,
        Unary::Abs if ty.is_float() => x & !sign,
        Unary::Neg => wrap(ty, x.wrapping_neg()),
        Unary::Abs => wrap(ty, (x as i64).unsigned_abs()),
        Unary::Not => wrap(ty, !x),
        Unary::Sqrt => from_float(ty, float(ty, x).sqrt()),
        Unary::Floor => from_float(ty, float(ty, x).floor()),
        Unary::Ceil => from_float(ty, float(ty, x).ceil()),
        Unary::Round => from_float(ty, float(ty, x).round_ties_even()),
        Unary::Trunc => from_float(ty, float(ty, x).trunc()),
    }
}

/// Gives nothing for what the caller had to rule out: a bad divisor or shift count.
pub fn binary(kind: Binary, ty: Type, x: u64, y: u64) -> Option<u64> {
    if ty.is_float() && !matches!(kind, Binary::And | Binary::Or | Binary::Xor) {
        let (a, b) = (float(ty, x), float(ty, y));
        return Some(match kind {
            Binary::Add => from_float(ty, a + b),
            Binary::Sub => from_float(ty, a - b),
            Binary::Mul => from_float(ty, a * b),
            Binary::Div => from_float(ty, a / b),
            Binary::Min if a < b => x,
            Binary::Max if a > b => x,
            _ => y,
        });
    }
    let (a, b, low_a, low_b) = (x as i64, y as i64, unsigned(ty, x), unsigned(ty, y));
    let count = Some(y).filter(|&count| count < if ty == Type::I32 { 32 } else { 64 });
    let quotient =
        || a.checked_div(b).filter(|&quotient| wrap(ty, quotient as u64) == quotient as u64);
    let result = match kind {
        Binary::Add => x.wrapping_add(y),
        Binary::Sub => x.wrapping_sub(y),
        Binary::Mul => x.wrapping_mul(y),
        Binary::Div => quotient()? as u64,
        Binary::Rem => (a - quotient()? * b) as u64,
        Binary::DivU => low_a.checked_div(low_b)?,
        Binary::RemU => low_a.checked_rem(low_b)?,
        Binary::Min => a.min(b) as u64,
        Binary::Max => a.max(b) as u64,
        Binary::MinU => low_a.min(low_b),
        Binary::MaxU => low_a.max(low_b),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::Shl => x << count?,
        Binary::Shr => (a >> count?) as u64,
        Binary::ShrU => low_a >> count?,
    };
    Some(wrap(ty, result))
}

pub fn mul_add(ty: Type, operands: [u64; 3]) -> u64 {
    if ty == Type::F32 {
        let [a, b, c] = operands.map(|bits| f32::from_bits(bits as u32));
        return a.mul_add(b, c).to_bits().into();
    }
    let [a, b, c] = operands.map(f64::from_bits);
    a.mul_add(b, c).to_bits()
}

pub fn requantize([x, scale, low, high]: [u64; 4]) -> u64 {
    let product = x as i32 as f32 * f32::from_bits(scale as u32);
    (product.round_ties_even() as i64).max(low as i64).min(high as i64) as u64
}

pub fn compare(kind: Compare, ty: Type, x: u64, y: u64) -> bool {
    let order = match kind {
        _ if ty.is_float() => float(ty, x).partial_cmp(&float(ty, y)),
        Compare::LtU | Compare::LeU => Some(x.cmp(&y)),
        _ => Some((x as i64).cmp(&(y as i64))),
    };
    order.map_or(kind == Compare::Ne, |order| match kind {
        Compare::Eq => order.is_eq(),
        Compare::Ne => order.is_ne(),
        Compare::Lt | Compare::LtU => order.is_lt(),
        Compare::Le | Compare::LeU => order.is_le(),
    })
}

pub fn convert(kind: Convert, from: Type, to: Type, x: u64) -> u64 {
    match kind {
        Convert::Unsigned => wrap(to, unsigned(from, x)),
        Convert::Nearest => float(from, x).round_ties_even() as i32 as u64,
        Convert::Signed if from.is_float() && to.is_float() => from_float(to, float(from, x)),
        Convert::Signed if from.is_float() => wrap(to, float(from, x) as i64 as u64),
        Convert::Signed if to == Type::F32 => (x as i64 as f32).to_bits().into(),
        Convert::Signed if to == Type::F64 => (x as i64 as f64).to_bits(),
        Convert::Signed | Convert::Bits => wrap(to, x),
    }
}

/// From an element's bytes, extended with zeros.
pub fn widen(element: Element, stored: u64) -> u64 {
    let widened = match element {
        Element::I8 => stored as i8 as u64,
        Element::I16 => stored as i16 as u64,
        Element::F16 => f16::from_bits(stored as u16).to_f32().to_bits().into(),
        _ => stored,
    };
    wrap(element.loaded(), widened)
}

/// To a number whose low bytes are the element's.
pub fn narrow(element: Element, bits: u64) -> u64 {
    if element == Element::F16 {
        f16::from_f32(f32::from_bits(bits as u32)).to_bits().into()
    } else {
        bits
    }
}
