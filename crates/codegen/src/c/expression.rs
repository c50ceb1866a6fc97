//! Constants and arithmetic, as C expressions.

use netkiln_kernel::{Binary, Convert, Dot, Op, Type, Unary};

/// What the names of a type's functions end in.
pub fn suffix(ty: Type) -> &'static str {
    match ty {
        Type::Bool | Type::I32 => "i32",
        Type::I64 => "i64",
        Type::Index => "index",
        Type::F32 => "f32",
        Type::F64 => "f64",
        Type::VF32 => "vf",
        Type::Mask | Type::VI32 | Type::VI16 | Type::VI8 => "vi",
    }
}

/// A function's name is that of its operation.
pub fn lower_case(kind: impl std::fmt::Debug) -> String {
    format!("{kind:?}").to_lowercase()
}

pub fn constant(ty: Type, bits: u64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match ty {
        Type::Bool | Type::I32 => format!("{}u", bits as u32),
        Type::I64 => format!("{bits}ull"),
        Type::Index => format!("(nk_index){bits}ull"),
        Type::F32 if single.is_normal() || single == 0.0 => format!("{single:e}f"),
        Type::F64 if double.is_normal() || double == 0.0 => format!("{double:e}"),
        Type::F32 => format!("nk_from_bits_f32({bits:#x}u)"),
        Type::F64 => format!("nk_from_bits_f64({bits:#x}ull)"),
        Type::VF32 => format!("nk_splat_vf({})", constant(Type::F32, bits)),
        _ => format!("nk_splat_vi({}u)", ty.repeated(bits)),
    }
}

/// One instruction's operands.
pub struct Operands {
    pub texts: Vec<String>,
    /// Of the first.
    pub ty: Type,
    /// The bits of the second, if it is a constant.
    pub second: Option<u64>,
}

/// Gives nothing for the operations on narrow lanes that only native levels with a dot product of
/// bytes use. `ty` is the result's type.
pub fn arithmetic(op: Op, operands: &Operands, ty: Type) -> Option<String> {
    let (x, from) = (&operands.texts, operands.ty);
    let call = |name: &str, ty| format!("nk_{name}_{}({})", suffix(ty), x.join(", "));
    Some(match op {
        Op::Unary(Unary::Not) if ty == Type::Bool => format!("!{}", x[0]),
        Op::Unary(kind) => call(&lower_case(kind), ty),
        Op::Binary(kind) => binary(kind, operands)?,
        Op::MulAdd => call("mul_add", ty),
        Op::FusedMulAdd => call("fused", ty),
        Op::Dot(Dot::Pairs) => format!("nk_dot_pairs({})", x.join(", ")),
        Op::Lookup => format!("nk_lookup({})", x.join(", ")),
        Op::Dot(Dot::SignedQuads) => format!("nk_dot_quads({})", x.join(", ")),
        Op::Dot(Dot::Across) => format!("nk_dot_across({})", x.join(", ")),
        Op::Requantize => call("requantize", ty),
        Op::AddNeighbours => format!("nk_add_neighbours({})", x.join(", ")),
        Op::Compare(kind) => call(&lower_case(kind), from),
        Op::Select if from == Type::Bool => format!("{} ? {} : {}", x[0], x[1], x[2]),
        Op::Select => call("select", ty),
        Op::Convert(kind) => convert(kind, &x[0], from, ty),
        Op::Splat if ty == Type::Mask => format!("nk_splat_vi(0u - {})", x[0]),
        Op::Splat => call("splat", ty),
        Op::FirstLane if from == Type::Mask => format!("{} & 1u", call("first", from)),
        Op::FirstLane => call("first", from),
        Op::SwapLanes(distance) => format!("nk_swap_{}({}, {distance})", suffix(ty), x[0]),
        _ => return None,
    })
}

fn binary(kind: Binary, operands: &Operands) -> Option<String> {
    let (a, b, ty) = (&operands.texts[0], &operands.texts[1], operands.ty);
    let (name, is_logic) =
        (lower_case(kind), matches!(kind, Binary::And | Binary::Or | Binary::Xor));
    let sign = match kind {
        _ if ty.is_vector() || is_logic && ty.is_float() => None,
        Binary::Add => Some('+'),
        Binary::Sub => Some('-'),
        Binary::Mul => Some('*'),
        Binary::And => Some('&'),
        Binary::Or => Some('|'),
        Binary::Xor => Some('^'),
        _ => None,
    };
    Some(match (sign, kind, ty) {
        (Some(sign), ..) => format!("{a} {sign} {b}"),
        (_, Binary::Shl | Binary::Shr, Type::VI16) => {
            format!("nk_{name}_pairs({a}, {})", operands.second?)
        }
        (_, Binary::Shl | Binary::Shr | Binary::ShrU, Type::VI32) => {
            format!("nk_{name}_vi({a}, {})", operands.second?)
        }
        _ if ty.is_narrow() && !is_logic => return None,
        _ => format!("nk_{name}_{}({a}, {b})", suffix(ty)),
    })
}

fn convert(kind: Convert, x: &str, from: Type, to: Type) -> String {
    let target = super::c_type(to);
    match (kind, from.is_float(), to.is_float()) {
        _ if from == Type::Mask => convert(kind, &format!("nk_neg_vi({x})"), Type::VI32, to),
        _ if suffix(from) == suffix(to) => x.to_owned(),
        (Convert::Bits, true, _) => format!("nk_bits_{}({x})", suffix(from)),
        (Convert::Bits, ..) => format!("nk_from_bits_{}({x})", suffix(to)),
        (Convert::Nearest, ..) => format!("nk_nearest_{}({x})", suffix(from)),
        _ if to.is_vector() => format!("nk_to_{}({x})", suffix(to)),
        (_, true, false) => format!("nk_to_{}_{}({x})", suffix(to), suffix(from)),
        (Convert::Unsigned, ..) | (_, true, true) => format!("({target}){x}"),
        _ if from.lane() == Type::I32 => format!("({target})(int32_t){x}"),
        _ if from == Type::Index => format!("({target})(nk_signed){x}"),
        _ => format!("({target})(int64_t){x}"),
    }
}
