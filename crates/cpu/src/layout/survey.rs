//! Reads the weights of a product, to tell which faster ways keep its results.

use std::cmp::Reverse;

use netkiln_graph::{DType, Dim};
use netkiln_plan::{Buffers, Source, View};

/// Strassen's algorithm adds rows of weights together, and columns. So each takes on the rounding
/// errors of the others, and none may be smaller than this share of the largest.
const MIN_SHARE: f32 = 1.0 / 256.0;

const MAX_HALF: f32 = 65504.0;

/// Weights of `f32`, in their source.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub source: Source,
    first: isize,
    axes: Vec<Axis>,
    /// How many rows and columns there are.
    sides: [usize; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Axis {
    extent: usize,
    /// In the source, among the rows, and among the columns.
    strides: [isize; 3],
}

#[derive(Clone, Copy)]
pub struct Survey {
    /// So a product by zero is zero.
    pub is_finite: bool,
    pub is_balanced: bool,
    /// Whether none is too large for half precision.
    pub fits_halves: bool,
}

fn magnitude(bytes: [u8; 4]) -> u32 {
    u32::from_le_bytes(bytes) & !(1 << 31)
}

impl Matrix {
    /// `right` is over `space`, whose axes from `rank` on are the depth.
    pub fn of(right: &View, space: &[Dim], rank: usize, buffers: &Buffers) -> Option<Matrix> {
        let source = buffers.weights(right).filter(|_| right.dtype == DType::F32)?.clone();
        let (mut axes, mut sides) = (Vec::new(), [1; 2]);
        for axis in (0..space.len()).filter(|&axis| right.at.varies(axis)) {
            let (extent, side) = (space[axis].as_usize()?, usize::from(axis < rank));
            let mut strides = [right.at.strides[axis].as_const()? as isize, 0, 0];
            strides[1 + side] = sides[side] as isize;
            sides[side] *= extent;
            axes.push(Axis { extent, strides });
        }
        axes.sort_by_key(|axis| Reverse(axis.strides[0].abs()));
        Some(Matrix { source, first: right.at.offset.as_const()? as isize, axes, sides })
    }

    pub fn survey(&self) -> Survey {
        let mut peaks = self.sides.map(|side| vec![0; side]);
        find_peaks(self.source.bytes().as_chunks().0, &self.axes, [self.first, 0, 0], &mut peaks);
        // As bits, a NaN is greater than any number.
        let [least, greatest] = [peaks.iter().flatten().min(), peaks.iter().flatten().max()]
            .map(|bits| f32::from_bits(bits.copied().unwrap_or(0)));
        Survey {
            is_finite: greatest.is_finite(),
            is_balanced: greatest.is_finite() && least >= greatest * MIN_SHARE,
            fits_halves: greatest <= MAX_HALF,
        }
    }

    /// A type of 16 bits that holds every weight exactly. A model that was trained in one often
    /// has them as `f32` all the same.
    pub fn exact_type(&self) -> Option<DType> {
        let bytes = self.source.bytes();
        let all = |is_exact: fn(u32) -> bool| {
            bytes.as_chunks().0.iter().all(|&bytes| is_exact(magnitude(bytes)))
        };
        let is_half = |bits: u32| {
            // Every half is a multiple of the smallest.
            let steps = f32::from_bits(bits) * (1 << 24) as f32;
            bits.trailing_zeros() >= 13
                && bits <= MAX_HALF.to_bits()
                && (steps >= 1024.0 || steps == steps as u16 as f32)
        };
        let is_bfloat = |bits: u32| bits.trailing_zeros() >= 16;
        all(is_bfloat).then_some(DType::BF16).or_else(|| all(is_half).then_some(DType::F16))
    }
}

/// Raises the peak of each row and column to the greatest magnitude in it.
fn find_peaks(weights: &[[u8; 4]], axes: &[Axis], at: [isize; 3], peaks: &mut [Vec<u32>; 2]) {
    let [from, row, column] = at.map(|position| position as usize);
    let [rows, columns] = peaks;
    let (across, along, extent) = match *axes {
        [] => (&mut rows[row], &mut columns[column..], 1),
        [Axis { extent, strides: [1, 0, 1] }] => (&mut rows[row], &mut columns[column..], extent),
        [Axis { extent, strides: [1, 1, 0] }] => (&mut columns[column], &mut rows[row..], extent),
        [Axis { extent, strides }, ref inner @ ..] => {
            return (0..extent as isize).for_each(|step| {
                find_peaks(weights, inner, [0, 1, 2].map(|i| at[i] + step * strides[i]), peaks)
            });
        }
    };
    let raise = |greatest: u32, (&weight, peak): (&[u8; 4], &mut u32)| {
        *peak = magnitude(weight).max(*peak);
        greatest.max(magnitude(weight))
    };
    *across = weights[from..][..extent].iter().zip(along).fold(*across, raise);
}
