//! Exact products of bytes on x86 without VNNI.
//!
//! `vpmaddubsw` multiplies twice as many numbers as `vpmaddwd`, but adds each two products in 16
//! bits, which can saturate. Whether they can depends on the weights alone. So each panel comes
//! with a list of its steps of depth, in three classes:
//!
//! 1. *joined* steps, two by two, whose products fit 16 bits even when they are added together;
//! 2. *single* steps, which are widened to 32 bits at once;
//! 3. *split* steps, which could saturate, and take the even and the odd bytes apart.

/// The depths in a step.
pub const GROUP: usize = 4;

/// A list names a step by its first depth, in 16 bits.
pub const MAX_DEPTH: usize = 1 << u16::BITS;

/// A list begins with where its first two classes end, in bytes from its start.
pub const HEADER: usize = 2;

/// Wider panels gain nothing, and have fewer steps that can be joined.
pub const MAX_VECTORS: usize = 4;

/// The most that the weights of one sign may add up to, since 255 times this fits 16 bits.
const MAX_TOTAL: u8 = 128;

/// How many earlier steps are tried as a partner. Near ones keep the reading almost in order.
const CANDIDATES: usize = 12;

/// A split step takes twice the time of a single one. On Zen 3, 16-bit pairs with Strassen's
/// algorithm win from this share on, where no steps can be joined.
const MAX_SPLIT_SHARE: f64 = 0.07;

/// With less depth or fewer columns, the lists and the rounding to bytes cost what is saved.
const MIN_RUN: usize = 64;
const MIN_COLUMNS: usize = 24;

/// The sums of the positive and of the negative weights of a pair.
fn totals([a, b]: [i8; 2]) -> [u8; 2] {
    let total = |a: i8, b: i8| a.unsigned_abs().saturating_add(b.unsigned_abs());
    [total(a.max(0), b.max(0)), total(a.min(0), b.min(0))]
}

/// Whether a dense matrix of `weights`, whose rows are runs of `run` depths, is multiplied faster
/// by bytes than by 16-bit numbers. It is judged from a sample of its steps.
pub fn suits(weights: &[i8], [run, columns]: [usize; 2]) -> bool {
    const SAMPLES: usize = 512;
    const WIDTH: usize = 32;
    if run < MIN_RUN || columns < MIN_COLUMNS || weights.len() / columns > MAX_DEPTH {
        return false;
    }
    let (steps, panels) = (weights.len() / columns / GROUP, columns.div_ceil(WIDTH));
    let is_split = |&sample: &usize| {
        let step = &weights[sample * steps / SAMPLES * GROUP * columns..][..GROUP * columns];
        let first = sample % panels * WIDTH;
        step.chunks(2 * columns).any(|rows| {
            let pairs = rows[first..].iter().zip(&rows[columns + first..]).take(WIDTH);
            pairs.flat_map(|(&a, &b)| totals([a, b])).any(|total| total > MAX_TOTAL)
        })
    };
    (0..SAMPLES).filter(is_split).count() as f64 <= MAX_SPLIT_SHARE * SAMPLES as f64
}

/// Adds to `list` the header and the steps of one run, given the packed weights of each step.
pub fn list_steps<'a>(steps: impl Iterator<Item = &'a [u8]>, list: &mut Vec<u16>) {
    // For each pair of weights, the total of its positive ones and then of its negative ones.
    let mut all: Vec<u8> = Vec::new();
    let [mut joined, mut single, mut split] = [const { Vec::new() }; 3];
    for (step, weights) in steps.enumerate() {
        let start = all.len();
        all.resize(start + weights.len(), 0);
        for (to, pair) in all[start..].as_chunks_mut().0.iter_mut().zip(weights.as_chunks().0) {
            *to = totals(pair.map(u8::cast_signed));
        }
        let of = |step: usize| &all[step * weights.len()..][..weights.len()];
        let fits_with = |&other: &usize| {
            let sums = of(step).iter().zip(of(other)).map(|(a, &b)| a.saturating_add(b));
            sums.fold(0, u8::max) <= MAX_TOTAL
        };
        if of(step).iter().copied().fold(0, u8::max) > MAX_TOTAL {
            split.push(step);
        } else if let Some(back) = single.iter().rev().take(CANDIDATES).position(fits_with) {
            joined.extend([single.remove(single.len() - 1 - back), step]);
        } else {
            single.push(step);
        }
    }
    let ends = [joined.len(), joined.len() + single.len()];
    let header = ends.map(|end| (HEADER + end) * size_of::<u16>());
    let depths = [joined, single, split].into_iter().flatten().map(|step| step * GROUP);
    list.extend(header.into_iter().chain(depths).map(|entry| entry as u16));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(steps: &[[i8; GROUP]]) -> Vec<u16> {
        let (bytes, mut list) =
            (Vec::from_iter(steps.iter().map(|step| step.map(i8::cast_unsigned))), Vec::new());
        list_steps(bytes.iter().map(|step| &step[..]), &mut list);
        list
    }

    #[test]
    fn steps_are_classed_by_what_their_weights_can_add_up_to() {
        let steps = [
            [64, 0, 0, 0],
            [64, 65, 0, 0],
            [65, 0, 0, 0],
            [64, -128, 0, 0],
            [0, 0, -128, -128],
            [127, 1, 127, -128],
        ];
        assert_eq!(listed(&steps), [8, 12, 0, 12, 8, 20, 4, 16]);
    }

    #[test]
    fn weights_suit_unless_many_steps_could_saturate() {
        let with_outliers = |period: usize| {
            let weight = |at: usize| if (at / 128).is_multiple_of(period) { 100 } else { 60 };
            Vec::from_iter((0..1024 * 32).map(weight))
        };
        assert!(suits(&with_outliers(16), [1024, 32]));
        assert!(!suits(&with_outliers(4), [1024, 32]));
    }
}
