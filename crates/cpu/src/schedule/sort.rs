//! A stable merge sort of positions, in scratch memory.

use netkiln_graph::DType;
use netkiln_kernel::{Convert, Element, Type, Val};

use crate::emit::arithmetic::{cast, held_as};

/// Two lists of a key and a position each.
pub const BYTES_FOR_EACH: usize = 2 * ENTRY;
const ENTRY: usize = 16;

/// Sorts `value(0..length)`, and gives the way to read the position that comes at each rank.
pub fn arg_sort<'b>(
    dtype: DType,
    descending: bool,
    length: Val<'b>,
    scratch: Val<'b>,
    value: &dyn Fn(Val<'b>) -> Val<'b>,
) -> impl Fn(Val<'b>) -> Val<'b> + use<'b> {
    let b = length.builder;
    b.each((0, length, 1), |position| {
        let key = key(dtype, value(position));
        b.store(Element::I64, scratch + position * ENTRY, if descending { !key } else { key });
        b.store(Element::I64, scratch + position * ENTRY + 8, position.to(Type::I64));
    });
    let lists =
        b.repeat_while(length.gt(1), &[scratch, scratch + length * ENTRY, b.index(1)], |carried| {
            let (from, to, run) = (carried[0], carried[1], carried[2]);
            b.each((0, length, run * 2), |start| {
                let (middle, end) = ((start + run).min(length), (start + run * 2).min(length));
                b.fold((start, end, 1), &[start, middle], |rank, next| {
                    let (left, right) = (next[0], next[1]);
                    let key = |position: Val<'b>| {
                        b.load(Element::I64, from + position.min(length - 1) * ENTRY)
                    };
                    let take_left = left.lt(middle) & (right.ge(end) | key(left).le(key(right)));
                    let taken = from + take_left.select(left, right) * ENTRY;
                    for field in [0, 8] {
                        b.store(
                            Element::I64,
                            to + rank * ENTRY + field,
                            b.load(Element::I64, taken + field),
                        );
                    }
                    vec![take_left.select(left + 1, left), take_left.select(right, right + 1)]
                });
            });
            ((run * 2).lt(length), vec![to, from, run * 2])
        });
    let sorted = lists[0];
    move |rank| b.load(Element::I64, sorted + rank * ENTRY + 8)
}

/// A signed integer that orders as the value does, with NaN last and the two zeros equal.
fn key(dtype: DType, value: Val) -> Val {
    match dtype {
        DType::U64 => value ^ i64::MIN,
        _ if held_as(dtype).is_float() => {
            let bits = (value.to(Type::F64) + 0.0).convert(Convert::Bits, Type::I64);
            value.eq(value).select(bits ^ ((bits >> 63) & i64::MAX), i64::MAX)
        }
        _ => cast(dtype, DType::I64, value),
    }
}
