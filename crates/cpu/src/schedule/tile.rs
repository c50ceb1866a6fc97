//! The inner loop of a product: a tile of sums in registers, and the steps that add to it.

use netkiln_kernel::{Architecture, Element, Type, Val};

use crate::cost::{CACHE_LINE, Tiles};

/// Steps of depth in one turn of an inner loop.
pub const UNROLL: usize = 4;

/// An address, and the bytes that it moves by.
#[derive(Clone, Copy)]
pub struct Cursor<'b> {
    pub at: Val<'b>,
    pub step: Val<'b>,
}

/// What a loop prefetches. It moves once in each turn, by at most `bytes`.
#[derive(Clone, Copy)]
pub struct Ahead<'b> {
    pub cursor: Cursor<'b>,
    pub bytes: usize,
}

/// One step of depth, for `sums` that have a row for each of `lefts`. The operands of the shorter
/// side are held in registers, and the others pass through one.
pub fn update<'b>(
    tiles: Tiles,
    mut lefts: impl ExactSizeIterator<Item = Val<'b>>,
    rights: impl Iterator<Item = Val<'b>>,
    sums: &mut [Val<'b>],
) {
    let (height, width) = (lefts.len(), sums.len() / lefts.len());
    // Where an update is two instructions, a row's products come before their additions, since the
    // last can overwrite the left operand. That gains 2% on Zen 3.
    let is_apart = !tiles.micro_kernel.is_fused && tiles.machine.architecture == Architecture::X86;
    if is_apart && width == 2 && height >= 2 {
        let held: Vec<Val> = rights.collect();
        for (x, sums) in lefts.zip(sums.chunks_mut(width)) {
            let zero = sums[0].like(0);
            let products = [0, 1].map(|at| (tiles.micro_kernel.update)(x, held[at], zero));
            sums.iter_mut().zip(products).for_each(|(sum, product)| *sum = *sum + product);
        }
        return;
    }
    let mut update = |row: usize, x: Val<'b>, column: usize, w: Val<'b>| {
        let sum = &mut sums[row * width + column];
        *sum = (tiles.micro_kernel.update)(x, w, *sum);
    };
    if width <= height {
        let held: Vec<Val> = rights.collect();
        let mut loaded: Vec<Val> = lefts.by_ref().take(tiles.loads_ahead(height, width)).collect();
        for row in 0..height {
            loaded.extend(lefts.next());
            held.iter().enumerate().for_each(|(column, &w)| update(row, loaded[row], column, w));
        }
    } else {
        let held: Vec<Val> = lefts.collect();
        for (column, w) in rights.enumerate() {
            held.iter().enumerate().for_each(|(row, &x)| update(row, x, column, w));
        }
    }
}

/// The left operands at each of `rows` from `left`.
pub fn splats<'b>(
    tiles: Tiles,
    left: Val<'b>,
    rows: &[Val<'b>],
) -> impl ExactSizeIterator<Item = Val<'b>> {
    rows.iter().map(move |&row| tiles.micro_kernel.load_left(&[left + row], 0))
}

fn element_of(ty: Type) -> Element {
    match ty {
        Type::VF32 => Element::F32,
        Type::VI16 => Element::I16,
        _ => Element::I32,
    }
}

/// Neighbouring vectors, each loaded when it is taken.
pub fn vectors_of<'b>(ty: Type, first: Val<'b>, count: usize) -> impl Iterator<Item = Val<'b>> {
    let b = first.builder;
    (0..count).map(move |index| b.load_lanes(ty, element_of(ty), first + index * 4 * b.lanes()))
}

/// The same, of floats.
pub fn vectors<'b>(first: Val<'b>, count: usize) -> impl Iterator<Item = Val<'b>> {
    vectors_of(Type::VF32, first, count)
}

pub fn vector(address: Val) -> Val {
    address.builder.load_vector(Element::F32, address, None)
}

/// Stores vectors as [`vectors_of`] loads them.
pub fn keep<'b>(first: Val<'b>, values: &[Val<'b>]) {
    let b = first.builder;
    for (index, &value) in values.iter().enumerate() {
        b.store(element_of(value.ty()), first + index * 4 * b.lanes(), value);
    }
}

/// Adds `steps` of a product to `sums`, and moves `ahead` on.
pub fn accumulate<'b>(
    tiles: Tiles,
    (left, rows): (Cursor<'b>, &[Val<'b>]),
    (right, steps): (Cursor<'b>, Val<'b>),
    sums: &[Val<'b>],
    ahead: &mut [Ahead<'b>],
) -> Vec<Val<'b>> {
    let (b, count) = (steps.builder, sums.len());
    let repeat = |times: Val<'b>, length: usize, carried: &[Val<'b>]| {
        b.fold((0, times, 1), carried, |_, mut carried| {
            let (sums, places) = carried.split_at_mut(count);
            for step in 0..length {
                let weights = vectors_of(
                    tiles.micro_kernel.operand_type(),
                    places[1] + right.step * step,
                    count / rows.len(),
                );
                update(tiles, splats(tiles, places[0] + left.step * step, rows), weights, sums);
            }
            places[0] = places[0] + left.step * length;
            places[1] = places[1] + right.step * length;
            for (at, ahead) in places[2..].iter_mut().zip(&*ahead).filter(|_| length == UNROLL) {
                (0..ahead.bytes).step_by(CACHE_LINE).for_each(|offset| b.prefetch(*at + offset));
                *at = *at + ahead.cursor.step;
            }
            carried
        })
    };
    let prefetched = Vec::from_iter(ahead.iter().map(|ahead| ahead.cursor.at));
    let (turns, rest) = steps.div_rem(UNROLL);
    let carried = repeat(turns, UNROLL, &[sums, &[left.at, right.at], &prefetched].concat());
    let mut results = repeat(rest, 1, &carried[..count + 2]);
    ahead.iter_mut().zip(&carried[count + 2..]).for_each(|(ahead, &at)| ahead.cursor.at = at);
    results.truncate(count);
    results
}
