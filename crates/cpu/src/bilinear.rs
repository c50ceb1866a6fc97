//! Ways to compute a tile of results along one axis with fewer multiplications.
//!
//! Each takes linear combinations of the inputs and of the weights, multiplies those in pairs, and
//! combines the products. A pair is a *point*. All three steps are matrices here.

use netkiln_kernel::Val;

pub type Matrix = Vec<Vec<f64>>;

/// Where polynomials are evaluated, at each of these and its negative. More would lose accuracy
/// quickly.
const MAGNITUDES: [f64; 3] = [1.0, 2.0, 0.5];

/// Those, zero and infinity.
const MAX_POINTS: usize = 2 * MAGNITUDES.len() + 2;

/// Winograd's F(tile, taps), from the Toom-Cook product of polynomials.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheme {
    tile: usize,
    taps: usize,
}

impl Scheme {
    /// For a filter of any length, which is cut into groups that begin a tile apart. Then each
    /// group reads the points of a later tile, and inputs are transformed only once. Also gives the
    /// number of groups.
    pub fn for_filter(tile: usize, taps: usize) -> Option<(Scheme, usize)> {
        let max_taps = (MAX_POINTS + 1 - tile).min(tile + 1);
        if taps <= max_taps {
            return Some((Scheme { tile, taps }, 1));
        }
        let groups = (taps - max_taps).div_ceil(tile) + 1;
        let taps = taps.saturating_sub((groups - 1) * tile).max(tile);
        (tile <= max_taps).then_some((Scheme { tile, taps }, groups))
    }

    pub fn name(self) -> String {
        format!("winograd{}x{}", self.tile, self.taps)
    }

    pub fn points(self) -> usize {
        self.tile + self.taps - 1
    }

    /// From the pixels of the input to the points.
    pub fn inputs(self) -> Matrix {
        // The polynomial that is zero at every other finite point.
        let row = |point: usize| {
            let mut polynomial = vec![0.0; self.points()];
            polynomial[0] = 1.0;
            for root in self.other_points(point) {
                polynomial = (0..polynomial.len())
                    .map(|at| if at > 0 { polynomial[at - 1] } else { 0.0 } - root * polynomial[at])
                    .collect();
            }
            polynomial
        };
        (0..self.points()).map(row).collect()
    }

    /// From the taps to the points.
    pub fn weights(self) -> Matrix {
        let row = |point: usize| {
            let divisor = self
                .finite_points()
                .get(point)
                .map_or(1.0, |&own| self.other_points(point).map(|other| own - other).product());
            self.powers(point, self.taps).into_iter().map(|power| power / divisor).collect()
        };
        (0..self.points()).map(row).collect()
    }

    /// From the points' products to the pixels of the result.
    pub fn results(self) -> Matrix {
        transposed(&Vec::from_iter((0..self.points()).map(|point| self.powers(point, self.tile))))
    }

    /// All but the last, which is infinity. Opposite ones are neighbours.
    fn finite_points(self) -> Vec<f64> {
        let count = self.points() - 1;
        let pairs = MAGNITUDES[..count / 2].iter().flat_map(|&magnitude| [magnitude, -magnitude]);
        pairs.chain([0.0]).take(count).collect()
    }

    fn other_points(self, point: usize) -> impl Iterator<Item = f64> {
        let all = self.finite_points().into_iter().enumerate();
        all.filter(move |&(index, _)| index != point).map(|(_, other)| other)
    }

    /// The first `count` powers of a point. At infinity only the highest counts.
    fn powers(self, point: usize, count: usize) -> Vec<f64> {
        match self.finite_points().get(point) {
            Some(x) => {
                std::iter::successors(Some(1.0), |power| Some(power * x)).take(count).collect()
            }
            None => (1..=count).map(|place| f64::from(place == count)).collect(),
        }
    }
}

fn transposed(matrix: &[Vec<f64>]) -> Matrix {
    (0..matrix[0].len()).map(|column| matrix.iter().map(|row| row[column]).collect()).collect()
}

/// If two rows differ only in some signs: the entries that they share, and the first's others.
fn mirrored(first: &[f64], second: &[f64]) -> Option<[Vec<f64>; 2]> {
    let pairs = || first.iter().zip(second);
    let part = |sign: f64| Vec::from_iter(pairs().map(|(a, b)| (a + sign * b) / 2.0));
    let parts = [part(1.0), part(-1.0)];
    let has_both = parts.iter().all(|part| part.iter().any(|&entry| entry != 0.0));
    (has_both && pairs().all(|(a, b)| a.abs() == b.abs())).then_some(parts)
}

/// Emits `matrix` times `values`. Opposite points share their sums, which halves the work.
pub fn multiply<'b>(matrix: &[Vec<f64>], values: &[Val<'b>]) -> Vec<Val<'b>> {
    let (mut columns, mut values) = (transposed(matrix), values.to_vec());
    for (columns, values) in columns.as_chunks_mut().0.iter_mut().zip(values.as_chunks_mut().0) {
        let ([first, second], [x, y]) = (&*columns, *values);
        if let Some(parts) = mirrored(first, second) {
            (*columns, *values) = (parts, [x + y, x - y]);
        }
    }
    let of_pair = |rows: &[Vec<f64>]| match rows.get(1).and_then(|next| mirrored(&rows[0], next)) {
        Some(parts) => {
            let [shared, opposed] = parts.map(|part| weighted_sum(&part, &values));
            vec![shared + opposed, shared - opposed]
        }
        None => rows.iter().map(|row| weighted_sum(row, &values)).collect(),
    };
    transposed(&columns).chunks(2).flat_map(of_pair).collect()
}

fn weighted_sum<'b>(weights: &[f64], values: &[Val<'b>]) -> Val<'b> {
    let mut terms = Vec::from_iter(weights.iter().copied().zip(values.iter().copied()));
    terms.retain(|term| term.0 != 0.0);
    // A term that needs no multiplication starts the sum.
    terms.sort_by_key(|term| term.0 != 1.0);
    let (weight, first) = terms[0];
    let add = |sum: Val<'b>, &(weight, value): &(f64, Val<'b>)| match weight {
        1.0 => sum + value,
        -1.0 => sum - value,
        _ => value.mul_add(weight, sum),
    };
    terms[1..].iter().fold(if weight == 1.0 { first } else { first * weight }, add)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(matrix: Matrix, vector: &[f64]) -> Vec<f64> {
        matrix.iter().map(|row| row.iter().zip(vector).map(|(a, b)| a * b).sum()).collect()
    }

    #[test]
    fn every_scheme_computes_the_correlation() {
        let numbers = Vec::from_iter((1..20).map(|n| f64::from(n * n).sin()));
        for (tile, length) in [2, 4, 6].into_iter().flat_map(|a| (2..14).map(move |b| (a, b))) {
            let Some((scheme @ Scheme { taps, .. }, groups)) = Scheme::for_filter(tile, length)
            else {
                assert!(tile == 6 && length > 3);
                continue;
            };
            assert!((groups - 1) * tile + taps >= length && (groups == 1 || taps >= tile));
            let (inputs, filter) = (&numbers[..scheme.points()], &numbers[10..10 + taps]);
            let points = times(scheme.inputs(), inputs).into_iter();
            let products = points.zip(times(scheme.weights(), filter)).map(|(x, w)| x * w);
            for (at, y) in times(scheme.results(), &Vec::from_iter(products)).iter().enumerate() {
                let direct = times(vec![filter.to_vec()], &inputs[at..])[0];
                assert!((y - direct).abs() < 1e-12, "{scheme:?} at {at}");
            }
        }
    }
}
