//! The graph's arithmetic on scalars and on vectors.
//!
//! Integers of up to 32 bits are held in 32, extended by their sign or with zeros. Half-precision
//! floats are held in single precision, and rounded when cast or stored.

use netkiln_graph::{Binary, Compare, DType, Reduction, Scalar, Unary};
use netkiln_kernel as k;
use netkiln_kernel::{Builder, Convert, Element, Type, Val, math};

/// The scalar type that holds a value.
pub fn held_as(dtype: DType) -> Type {
    match dtype {
        DType::Bool => Type::Bool,
        DType::I64 | DType::U64 => Type::I64,
        DType::F64 => Type::F64,
        _ if dtype.is_float() => Type::F32,
        _ => Type::I32,
    }
}

pub fn fits_lane(dtype: DType) -> bool {
    held_as(dtype).vector().is_some()
}

pub fn element(dtype: DType) -> Element {
    match dtype {
        DType::I4 | DType::I8 => Element::I8,
        DType::Bool | DType::U4 | DType::U8 => Element::U8,
        DType::I16 => Element::I16,
        DType::U16 | DType::BF16 => Element::U16,
        DType::I32 | DType::U32 => Element::I32,
        DType::I64 | DType::U64 => Element::I64,
        DType::F16 => Element::F16,
        DType::F32 => Element::F32,
        DType::F64 => Element::F64,
    }
}

/// The value of what a load of [`element`] gave.
pub fn decode(dtype: DType, loaded: Val) -> Val {
    match dtype {
        DType::Bool => loaded.ne(0),
        DType::BF16 => (loaded << 16).convert(Convert::Bits, Type::F32),
        _ => loaded,
    }
}

/// What to store as [`element`].
pub fn encode(dtype: DType, value: Val) -> Val {
    match dtype {
        DType::Bool => value.select(value.builder.int(value.shaped(Type::I32), 1), 0),
        DType::BF16 => math::to_bf16_bits(value),
        _ => value,
    }
}

pub fn constant(b: &Builder, value: Scalar) -> Val<'_> {
    let ty = held_as(value.dtype());
    if ty.is_float() { b.float(ty, value.as_f64()) } else { b.int(ty, value.as_i64()) }
}

fn bits(dtype: DType) -> usize {
    dtype.bits() as usize
}

fn holds_all_of(wide: DType, narrow: DType) -> bool {
    let (wide, narrow) = (wide.integer_range(), narrow.integer_range());
    wide.0 <= narrow.0 && narrow.1 <= wide.1
}

fn wrap(dtype: DType, value: Val) -> Val {
    match bits(dtype) {
        _ if value.ty().lane() != Type::I32 => value,
        32 => value,
        narrow if dtype.is_signed() => (value << (32 - narrow)) >> (32 - narrow),
        narrow => value & ((1usize << narrow) - 1),
    }
}

pub fn unary(kind: Unary, dtype: DType, x: Val) -> Val {
    match kind {
        Unary::Neg => wrap(dtype, -x),
        Unary::Not => wrap(dtype, !x),
        Unary::Abs if dtype.is_float() || dtype.is_signed() => wrap(dtype, x.abs()),
        _ if !dtype.is_float() => x,
        Unary::Keep => x,
        Unary::Abs => x.abs(),
        Unary::Floor => x.unary(k::Unary::Floor),
        Unary::Ceil => x.unary(k::Unary::Ceil),
        Unary::Round => x.unary(k::Unary::Round),
        Unary::Trunc => x.unary(k::Unary::Trunc),
        Unary::Sqrt => x.unary(k::Unary::Sqrt),
        Unary::Exp => math::exp(x),
        Unary::Expm1 => math::expm1(x),
        Unary::Log => math::log(x),
        Unary::Log1p => math::log1p(x),
        Unary::Tanh => math::tanh(x),
        Unary::Erf => math::erf(x),
        Unary::Sigmoid => math::sigmoid(x),
        Unary::Sin => math::sin(x),
        Unary::Cos => math::cos(x),
        Unary::Atan => math::atan(x),
        Unary::Gelu => math::gelu(x),
        Unary::GeluTanh => math::gelu_tanh(x),
        Unary::Silu => math::silu(x),
        Unary::HardSwish => x * x.mul_add(1.0 / 6.0, 0.5).max(0.0).min(1.0),
    }
}

/// Whether [`binary`] takes vectors for this.
pub fn has_vector_form(kind: Binary, dtype: DType) -> bool {
    dtype.is_float() || !matches!(kind, Binary::Div | Binary::Rem | Binary::Shl | Binary::Shr)
}

pub fn binary<'b>(kind: Binary, dtype: DType, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let unsigned = matches!(dtype, DType::U32 | DType::U64);
    match kind {
        Binary::Min | Binary::Mul if dtype == DType::Bool => x & y,
        Binary::Max | Binary::Add if dtype == DType::Bool => x | y,
        Binary::Add => wrap(dtype, x + y),
        Binary::Sub => wrap(dtype, x - y),
        Binary::Mul => wrap(dtype, x * y),
        Binary::Div if dtype.is_float() => x / y,
        Binary::Rem if dtype.is_float() => math::fmod(x, y),
        Binary::Div | Binary::Rem => wrap(dtype, divide(kind, unsigned, x, y)),
        Binary::Pow => math::pow(x, y),
        Binary::Min => extreme(if unsigned { k::Binary::MinU } else { k::Binary::Min }, x, y),
        Binary::Max => extreme(if unsigned { k::Binary::MaxU } else { k::Binary::Max }, x, y),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::Shl | Binary::Shr => {
            let (within, count) = (
                y.compare(k::Compare::LtU, bits(dtype)),
                y.binary(k::Binary::MinU, bits(dtype) - 1),
            );
            match kind {
                Binary::Shl => within.select(wrap(dtype, x << count), 0),
                _ if dtype.is_signed() => x >> count,
                _ => within.select(x.binary(k::Binary::ShrU, count), 0),
            }
        }
    }
}

/// Never traps: dividing by zero gives zero, and the one quotient that overflows wraps.
fn divide<'b>(kind: Binary, unsigned: bool, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let by_zero = y.eq(0);
    let by_minus_one = if unsigned { x.builder.int(Type::Bool, 0) } else { y.eq(-1) };
    let safe = (by_zero | by_minus_one).select(y.like(1), y);
    match kind {
        Binary::Rem => x.binary(if unsigned { k::Binary::RemU } else { k::Binary::Rem }, safe),
        _ => {
            let quotient = x.binary(if unsigned { k::Binary::DivU } else { k::Binary::Div }, safe);
            by_zero.select(x.like(0), by_minus_one.select(-x, quotient))
        }
    }
}

/// A minimum or maximum that keeps a NaN from either side.
fn extreme<'b>(kind: k::Binary, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    match x.ty().is_float() {
        true if y.is_number() => y.binary(kind, x),
        true if !x.is_number() => x.ne(x).select(x, x.binary(kind, y)),
        _ => x.binary(kind, y),
    }
}

pub fn compare<'b>(kind: Compare, dtype: DType, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    if dtype == DType::Bool {
        return compare(kind, DType::U8, encode(dtype, x), encode(dtype, y));
    }
    let unsigned = matches!(dtype, DType::U32 | DType::U64);
    let kind = match kind {
        Compare::Eq => k::Compare::Eq,
        Compare::Ne => k::Compare::Ne,
        Compare::Lt if unsigned => k::Compare::LtU,
        Compare::Le if unsigned => k::Compare::LeU,
        Compare::Lt => k::Compare::Lt,
        Compare::Le => k::Compare::Le,
    };
    x.compare(kind, y)
}

/// Whether [`cast`] takes vectors for this.
pub fn casts_in_lanes(from: DType, to: DType) -> bool {
    let unsigned_word =
        (from == DType::U32 && to.is_float()) || (from.is_float() && to == DType::U32);
    fits_lane(from) && fits_lane(to) && !unsigned_word
}

pub fn cast(from: DType, to: DType, x: Val) -> Val {
    let held = held_as(to);
    match (from.is_float(), to.is_float()) {
        _ if from == to => x,
        _ if to == DType::Bool => x.ne(0),
        _ if from == DType::Bool => x.select(x.builder.int(x.shaped(held), 1), 0),
        (true, true) => round_to(to, x.to(held)),
        (true, false) => float_to_integer(to, x),
        (false, true) => round_to(to, integer_to_float(from, held, x)),
        (false, false) if from == DType::U32 => wrap(to, x.convert(Convert::Unsigned, held)),
        (false, false) if holds_all_of(to, from) => x.to(held),
        (false, false) => wrap(to, x.to(held)),
    }
}

fn round_to(dtype: DType, x: Val) -> Val {
    match dtype {
        DType::F16 => through_memory(x, Element::F16, Element::F16),
        DType::BF16 => decode(dtype, encode(dtype, x)),
        _ => x,
    }
}

fn through_memory(x: Val, stored: Element, loaded: Element) -> Val {
    let b = x.builder;
    let slot = b.stack(b.lanes() * 4);
    b.store(stored, slot, x);
    if x.ty().is_vector() { b.load_vector(loaded, slot, None) } else { b.load(loaded, slot) }
}

fn integer_to_float(from: DType, float: Type, x: Val) -> Val {
    match from {
        DType::U32 => x.convert(Convert::Unsigned, Type::I64).to(float),
        // Halving keeps the lowest bit, so that the one rounding is still right.
        DType::U64 => {
            x.lt(0).select((x.binary(k::Binary::ShrU, 1) | (x & 1)).to(float) * 2.0, x.to(float))
        }
        _ => x.to(float),
    }
}

/// Truncates and saturates; NaN gives zero.
fn float_to_integer(to: DType, x: Val) -> Val {
    let (least, greatest) = to.integer_range();
    let x = x.eq(x).select(x, 0.0).max(least as f64);
    if bits(to) < 32 {
        return x.min(greatest as f64).to(Type::I32);
    }
    let top_bit = 2f64.powi(63);
    let converted = match to {
        DType::U32 => x.to(Type::I64).to(Type::I32),
        DType::U64 => x.lt(top_bit).select(x.to(Type::I64), (x - top_bit).to(Type::I64) ^ i64::MIN),
        _ => x.to(held_as(to)),
    };
    x.lt((greatest + 1) as f64).select(converted, greatest as i64)
}

pub fn bitcast(from: DType, to: DType, x: Val) -> Val {
    decode(to, through_memory(encode(from, x), element(from), element(to)))
}

pub fn reduce<'b>(kind: Reduction, dtype: DType, partial: Val<'b>, x: Val<'b>) -> Val<'b> {
    binary(kind.binary(), dtype, partial, x)
}
