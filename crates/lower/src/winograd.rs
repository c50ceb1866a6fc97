//! The three transforms of Winograd's 3×3 convolution, for tiles of 2 and of 4, along one axis.
//!
//! The points are 0, ±1, ±2 and infinity. Larger tiles save little more, and lose accuracy quickly.

use netkiln_graph::Tensor;
use netkiln_kernel::Val;

pub const TILES: [usize; 2] = [2, 4];

fn filter_matrix(tile: usize) -> &'static [[f32; 3]] {
    const SIXTH: f32 = 1.0 / 6.0;
    match tile {
        2 => &[[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]],
        _ => &[
            [0.25, 0.0, 0.0],
            [-SIXTH, -SIXTH, -SIXTH],
            [-SIXTH, SIXTH, -SIXTH],
            [SIXTH / 4.0, SIXTH / 2.0, SIXTH],
            [SIXTH / 4.0, -SIXTH / 2.0, SIXTH],
            [0.0, 0.0, 1.0],
        ],
    }
}

/// `[3, 3, inputs, outputs]` to `[points, inputs, outputs]`.
pub fn transform_filters(filters: &Tensor, tile: usize) -> Vec<f32> {
    fn mix<'a>(weights: &'a [f32; 3], planes: &'a [f32]) -> impl Iterator<Item = f32> + 'a {
        let (first, rest) = planes.split_at(planes.len() / 3);
        let (second, third) = rest.split_at(first.len());
        first.iter().zip(second).zip(third).map(|((a, b), c)| weights[0] * a + weights[1] * b + weights[2] * c)
    }
    let (matrix, filters) = (filter_matrix(tile), filters.to_vec::<f32>());
    let mut transformed = Vec::with_capacity(filters.len() / 9 * matrix.len() * matrix.len());
    for down in matrix {
        let row: Vec<f32> = mix(down, &filters).collect();
        matrix.iter().for_each(|across| transformed.extend(mix(across, &row)));
    }
    transformed
}

/// `tile + 2` neighbouring inputs to as many points.
pub fn transform_input<'b>(d: &[Val<'b>]) -> Vec<Val<'b>> {
    if d.len() == 4 {
        return vec![d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]];
    }
    let (even, odd) = (d[2].mul_add(-4.0, d[4]), d[1].mul_add(-4.0, d[3]));
    let (wide_even, wide_odd) = (d[4] - d[2], d[3] - d[1]);
    vec![
        (d[0] - d[2]).mul_add(4.0, wide_even),
        even + odd,
        even - odd,
        wide_odd.mul_add(2.0, wide_even),
        wide_odd.mul_add(-2.0, wide_even),
        wide_odd.mul_add(-4.0, d[5] - d[3]),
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
        wide_difference.mul_add(2.0, difference),
        wide_sum.mul_add(4.0, sum),
        wide_difference.mul_add(8.0, difference) + m[5],
    ]
}
