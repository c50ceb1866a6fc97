//! The graph's arithmetic as expressions. Operands are names, so they may be repeated.
//!
//! Integers of up to 32 bits are held in an `i32`, extended by their sign or with zeros, and wider
//! ones in two words. Every float is held in an `f32`, and rounded when it is cast or stored.

use netkiln_graph::{Binary, Compare, DType, Scalar, Unary};

pub fn held_as(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I64 | DType::U64 => "vec2<u32>",
        _ if dtype.is_float() => "f32",
        _ => "i32",
    }
}

pub fn is_wide(dtype: DType) -> bool {
    dtype.size() == 8
}

pub fn integer(value: i64) -> String {
    match value as i32 {
        value @ 0.. => format!("{value}i"),
        value => format!("i32({value})"),
    }
}

pub fn constant(value: Scalar) -> String {
    match value.dtype() {
        DType::Bool => (value.bits() != 0).to_string(),
        DType::I64 | DType::U64 => {
            format!("vec2({}u, {}u)", value.bits() as u32, value.bits() >> 32)
        }
        // No literal is infinite, and a constant expression may not overflow.
        dtype if dtype.is_float() => format!("float({:#x}u)", (value.as_f64() as f32).to_bits()),
        _ => integer(value.as_i64()),
    }
}

/// The value of an element whose bits are the lowest of `bits`.
pub fn decode(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::Bool => format!("(({bits}) & 255u) != 0u"),
        DType::I64 | DType::U64 => bits.to_owned(),
        DType::F16 => format!("unpack2x16float({bits}).x"),
        DType::BF16 => format!("float(({bits}) << 16u)"),
        DType::F32 => format!("float({bits})"),
        _ => wrap(dtype, format!("i32({bits})")),
    }
}

/// An element's bits, with zeros above them.
pub fn encode(dtype: DType, x: &str) -> String {
    match dtype {
        DType::Bool | DType::I32 | DType::U32 => format!("u32({x})"),
        DType::I64 | DType::U64 => x.to_owned(),
        DType::F16 => format!("half_bits({x})"),
        DType::BF16 => format!("bfloat_bits({x})"),
        DType::F32 => format!("bitcast<u32>({x})"),
        _ => format!("(u32({x}) & {}u)", (1u32 << (8 * dtype.size())) - 1),
    }
}

pub fn wrap(dtype: DType, x: String) -> String {
    match dtype.bits() {
        bits if bits >= 32 || !dtype.is_integer() => x,
        bits if dtype.is_signed() => format!("((({x}) << {0}u) >> {0}u)", 32 - bits),
        bits => format!("(({x}) & {})", (1 << bits) - 1),
    }
}

pub fn unary(kind: Unary, dtype: DType, x: &str) -> String {
    let function = match kind {
        Unary::Not if dtype == DType::Bool => "!",
        Unary::Not => "~",
        Unary::Neg if is_wide(dtype) => "negate64",
        Unary::Neg => "-",
        Unary::Abs if dtype == DType::I64 => "absolute64",
        Unary::Abs if dtype.is_signed() => "abs",
        Unary::Abs | Unary::Keep => "",
        _ if !dtype.is_float() => "",
        Unary::Exp => "exponential",
        Unary::Log => "logarithm",
        Unary::Tanh => "hyperbolic_tangent",
        Unary::Sin => "sine",
        Unary::Cos => "cosine",
        Unary::Atan => "arctangent",
        // WGSL or the library has each of the others by the graph's name.
        _ => kind.name(),
    };
    wrap(dtype, format!("{function}({x})"))
}

pub fn binary(kind: Binary, dtype: DType, x: &str, y: &str) -> String {
    let (call, infix) =
        (|name: &str| format!("{name}({x}, {y})"), |sign| format!("({x} {sign} {y})"));
    let is_unsigned = matches!(dtype, DType::U32 | DType::U64);
    let sign = if is_unsigned { "unsigned" } else { "signed" };
    let (is_float, is_wide, bits) = (dtype.is_float(), is_wide(dtype), dtype.bits());
    let value = match kind {
        Binary::Min | Binary::Mul if dtype == DType::Bool => infix("&"),
        Binary::Max | Binary::Add if dtype == DType::Bool => infix("|"),
        Binary::Xor if dtype == DType::Bool => infix("!="),
        Binary::And => infix("&"),
        Binary::Or => infix("|"),
        Binary::Xor => infix("^"),
        Binary::Add if is_wide => call("add64"),
        Binary::Sub if is_wide => call("subtract64"),
        Binary::Mul if is_wide => call("multiply64"),
        Binary::Div if is_wide => call(&format!("divide_{sign}64")) + ".xy",
        Binary::Rem if is_wide => call(&format!("divide_{sign}64")) + ".zw",
        Binary::Shl if is_wide => format!("shift_left64({x}, count64({y}))"),
        Binary::Shr if dtype == DType::U64 => format!("shift_right64({x}, count64({y}))"),
        Binary::Shr if is_wide => format!("shift_signed64({x}, count64({y}))"),
        Binary::Add => infix("+"),
        Binary::Sub => infix("-"),
        Binary::Mul => infix("*"),
        Binary::Div if is_float => call("divide"),
        Binary::Rem if is_float => call("remainder"),
        Binary::Min if is_float => call("least"),
        Binary::Max if is_float => call("greatest"),
        Binary::Pow => call("power"),
        Binary::Div => call(&format!("divide_{sign}")),
        Binary::Rem => call(&format!("remainder_{sign}")),
        Binary::Min => format!("select({y}, {x}, {})", compare(Compare::Lt, dtype, x, y)),
        Binary::Max => format!("select({x}, {y}, {})", compare(Compare::Lt, dtype, x, y)),
        Binary::Shl => format!("select(0, {x} << (u32({y}) & 31u), u32({y}) < {bits}u)"),
        Binary::Shr if dtype.is_signed() => format!("({x} >> min(u32({y}), 31u))"),
        Binary::Shr => format!("select(0, i32(u32({x}) >> (u32({y}) & 31u)), u32({y}) < {bits}u)"),
    };
    wrap(dtype, value)
}

pub fn compare(kind: Compare, dtype: DType, x: &str, y: &str) -> String {
    let less = if dtype == DType::U64 { "below64" } else { "less64" };
    let sign = match kind {
        Compare::Ne => return format!("!{}", compare(Compare::Eq, dtype, x, y)),
        Compare::Eq if is_wide(dtype) => return format!("all({x} == {y})"),
        Compare::Lt if is_wide(dtype) => return format!("{less}({x}, {y})"),
        Compare::Le if is_wide(dtype) => return format!("!{less}({y}, {x})"),
        Compare::Eq => "==",
        Compare::Lt => "<",
        Compare::Le => "<=",
    };
    match dtype {
        DType::Bool | DType::U32 => format!("(u32({x}) {sign} u32({y}))"),
        _ if dtype.is_float() => format!("(({x} {sign} {y}) & are_ordered({x}, {y}))"),
        _ => format!("({x} {sign} {y})"),
    }
}

pub fn cast(from: DType, to: DType, x: &str) -> String {
    let rounded = |x: String| if to == DType::F32 { x } else { decode(to, &encode(to, &x)) };
    match (from, to) {
        _ if from == to => x.to_owned(),
        (_, DType::Bool) if from.is_float() => format!("magnitude_bits({x}) != 0u"),
        (_, DType::Bool) if is_wide(from) => format!("({x}.x | {x}.y) != 0u"),
        (_, DType::Bool) => format!("{x} != 0"),
        (DType::I64 | DType::U64, _) if to.is_float() => rounded(format!("of_{from}({x})")),
        (DType::U32, _) if to.is_float() => rounded(format!("f32(u32({x}))")),
        _ if to.is_float() => rounded(format!("f32({x})")),
        _ if from.is_float() && to.bits() >= 32 => format!("to_{to}({x})"),
        _ if from.is_float() => {
            let (least, greatest) = to.integer_range();
            format!("to_narrow({x}, {least}.0, {greatest}.0)")
        }
        _ if is_wide(from) && is_wide(to) => x.to_owned(),
        _ if is_wide(from) => wrap(to, format!("i32({x}.x)")),
        (DType::U32 | DType::Bool, _) if is_wide(to) => format!("vec2(u32({x}), 0u)"),
        _ if is_wide(to) => format!("extend({x})"),
        _ => wrap(to, format!("i32({x})")),
    }
}
