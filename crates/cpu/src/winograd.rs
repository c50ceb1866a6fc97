//! The three transforms of Winograd's 3×3 convolution, for tiles of 2 and of 4, along one axis.
//!
//! The points are 0, ±1, ±2 and infinity. Larger tiles save little more, and lose accuracy quickly.
//!
//! In integers it is exact. The filters' transform is scaled to be whole, sums wrap, and
//! [`unscale`] divides the scale out again, which needs the true sum to be below [`integer_limit`].

use netkiln_kernel::Val;
use netkiln_plan::{Constant, FilterTransform};

pub const TILES: [usize; 2] = [2, 4];

/// The greatest input whose transform fits 16 bits, for either tile.
pub const MAX_INTEGER_INPUT: u64 = 255;

/// For `filters` of `[3, 3, inputs, outputs]`. The last row for tiles of 4 is a quarter of its
/// size, so that transformed bytes fit 16 bits; [`transform_output`] makes up for that.
pub fn filter_transform(filters: Constant, tile: usize) -> FilterTransform {
    let (matrix, divisor): (&[[i8; 3]], _) = match tile {
        2 => (&[[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], 2),
        _ => (&[[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]], 24),
    };
    FilterTransform { filters, matrix, divisor }
}

/// `addend + x * factor`, where the factor is a power of two or its negative.
fn add_times<'b>(addend: Val<'b>, x: Val<'b>, factor: i32) -> Val<'b> {
    match (x.ty().is_float(), factor.unsigned_abs().ilog2() as usize) {
        (true, _) => x.mul_add(factor, addend),
        (false, shift) if factor > 0 => addend + (x << shift),
        (false, shift) => addend - (x << shift),
    }
}

/// `tile + 2` neighbouring inputs to as many points.
pub fn transform_input<'b>(d: &[Val<'b>]) -> Vec<Val<'b>> {
    if d.len() == 4 {
        return vec![d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]];
    }
    let (even, odd) = (add_times(d[4], d[2], -4), add_times(d[3], d[1], -4));
    let (wide_even, wide_odd) = (d[4] - d[2], d[3] - d[1]);
    vec![
        add_times(wide_even, d[0] - d[2], 4),
        even + odd,
        even - odd,
        add_times(wide_even, wide_odd, 2),
        add_times(wide_even, wide_odd, -2),
        add_times(d[5] - d[3], wide_odd, -4),
    ]
}

/// `tile + 2` points to `tile` neighbouring outputs.
pub fn transform_output<'b>(m: &[Val<'b>]) -> Vec<Val<'b>> {
    let (sum, difference) = (m[1] + m[2], m[1] - m[2]);
    if m.len() == 4 {
        return vec![m[0] + sum, difference - m[3]];
    }
    let (wide_sum, wide_difference) = (m[3] + m[4], m[3] - m[4]);
    vec![
        m[0] + sum + wide_sum,
        add_times(difference, wide_difference, 2),
        add_times(sum, wide_sum, 4),
        add_times(add_times(difference, wide_difference, 8), m[5], 4),
    ]
}

/// The true sum, from one that both axes' transforms have scaled.
pub fn unscale(sum: Val, tile: usize) -> Val {
    const INVERSE_OF_NINE: i32 = 0x38e3_8e39;
    match tile {
        _ if sum.ty().is_float() => sum,
        2 => sum >> 2,
        _ => (sum * INVERSE_OF_NINE) >> 6,
    }
}

pub fn integer_limit(tile: usize) -> u64 {
    if tile == 2 { 1 << 29 } else { 1 << 25 }
}
