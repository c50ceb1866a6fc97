//! Loads and stores, as C expressions.

use netkiln_kernel::{Access, Element, Op, Type};

use super::expression::{lower_case, suffix};

pub fn address(base: &str, offset: i64) -> String {
    match offset {
        0 => base.to_owned(),
        1.. => format!("{base} + {offset}"),
        _ => format!("{base} - {}", -offset),
    }
}

/// `ty` is the result's type. `is_pairs` says that a repeated value is made of 16-bit elements,
/// which a big-endian machine has to know.
pub fn load(op: Op, args: &[String], ty: Type, is_pairs: bool) -> Option<String> {
    let at = |offset: i32| address(&args[0], offset.into());
    Some(match (op, &args[1..]) {
        (Op::Load(Access { element, offset }), rest) => {
            let (at, name, bytes) = (at(offset), lower_case(element), element.bytes(8));
            match (ty, element, rest) {
                _ if !ty.is_vector() => format!("nk_load_{name}({at})"),
                (Type::VI16, Element::I8, _) => format!("nk_load_pairs_i8({at})"),
                (Type::VI16, Element::I16 | Element::U16, _) => format!("nk_load_pairs_i16({at})"),
                (Type::VI8, ..) => format!("nk_load_all_i32({at})"),
                _ if ty.is_narrow() => return None,
                (_, Element::F32, [count]) => format!("nk_load_some({at}, {count})"),
                (_, _, [count]) => format!("nk_gather_{name}({at}, {bytes}, {count})"),
                _ => format!("nk_load_all_{name}({at})"),
            }
        }
        (Op::LoadSplat(Access { element, offset }), _) => {
            let at = at(offset);
            match (element, is_pairs) {
                (Element::I32, true) => format!("nk_splat_vi(nk_load_pair({at}))"),
                (Element::I64, true) => {
                    format!("nk_alternate(nk_load_pair({at}), nk_load_pair({at} + 4))")
                }
                (Element::I64, false) => return None,
                _ => format!("nk_splat_{}(nk_load_{}({at}))", suffix(ty), lower_case(element)),
            }
        }
        (Op::LoadStrided(Access { element: Element::F32, offset }), [stride]) => {
            format!("nk_load_strided({}, {stride})", at(offset))
        }
        (Op::LoadStrided(Access { element, offset }), [stride]) => {
            format!("nk_gather_{}({}, {stride}, NK_LANES)", lower_case(element), at(offset))
        }
        (Op::LoadInterleaved { offsets, .. }, [second]) if ty == Type::VI16 => {
            let (first, second) = (at(offsets[0]), address(second, offsets[1].into()));
            format!("nk_pair_vi(nk_load_all_u16({first}), nk_load_all_u16({second}))")
        }
        _ => return None,
    })
}

/// `ty` is the type of what is stored.
pub fn store(Access { element, offset }: Access, args: &[String], ty: Type) -> Option<String> {
    let (at, name, value) = (address(&args[0], offset.into()), lower_case(element), &args[1]);
    Some(match (element, args.get(2)) {
        _ if ty.is_narrow() => return None,
        _ if !ty.is_vector() => format!("nk_store_{name}({at}, {value})"),
        (Element::F32, Some(count)) => format!("nk_store_some({at}, {value}, {count})"),
        (_, Some(count)) => format!("nk_scatter_{name}({at}, {value}, {count})"),
        (_, None) => format!("nk_store_all_{name}({at}, {value})"),
    })
}
