//! Reads images at positions between their pixels.

use crate::{DType, Dim, Expr};

/// A whole position along one axis, as a float, and its share of a sample.
#[derive(Clone, Copy)]
pub struct SampleTap<'b> {
    pub at: Expr<'b>,
    pub weight: Expr<'b>,
}

impl<'b> SampleTap<'b> {
    /// The two neighbours of a position.
    pub fn linear(at: Expr<'b>) -> Vec<Self> {
        let (low, fraction) = (at.floor(), at - at.floor());
        vec![
            SampleTap { at: low, weight: at.like(1.0) - fraction },
            SampleTap { at: low + 1.0, weight: fraction },
        ]
    }

    /// The four neighbours of a position, weighted by Keys' cubic with parameter `a`.
    pub fn cubic(at: Expr<'b>, a: f64) -> Vec<Self> {
        let tap = |whole: Expr<'b>| SampleTap {
            at: whole,
            weight: super::resize::cubic_weight((at - whole).abs(), a),
        };
        [-1.0, 0.0, 1.0, 2.0].map(|offset| tap(at.floor() + offset)).to_vec()
    }

    /// This tap, with no weight where it is beyond the edge.
    pub fn inside(self, extent: &Dim) -> Self {
        SampleTap {
            weight: (self.at.greater_equal(0.0) & self.at.less(extent)).select(self.weight, 0.0),
            ..self
        }
    }
}

/// The weighted pixels of `[n, spatial.., c]`, one for each choice of a tap along every spatial
/// axis.
///
/// `image` picks along the first axis, and broadcasts against the taps. A tap beyond the edge reads
/// the edge. Each result has the taps' axes and then the channels.
pub fn weighted_pixels<'b>(
    x: Expr<'b>,
    image: Expr<'b>,
    taps: &[Vec<SampleTap<'b>>],
) -> Vec<Expr<'b>> {
    let mut corners = vec![(image.cast(DType::I64), x.like(1.0))];
    for (axis, taps) in taps.iter().enumerate() {
        let extent = x.dim(axis + 1);
        let extend = |(row, weight): (Expr<'b>, Expr<'b>), tap: &SampleTap<'b>| {
            (
                row * &extent + tap.at.cast(DType::I64).clamp(0, &(&extent - 1)),
                weight * tap.weight.cast(x.dtype()),
            )
        };
        corners = corners
            .iter()
            .flat_map(|&corner| taps.iter().map(move |tap| extend(corner, tap)))
            .collect();
    }
    let count = (0..=taps.len()).fold(Dim::ONE, |count, axis| count * x.dim(axis));
    let rows = x.reshape(&[count, x.dim(taps.len() + 1)]);
    corners
        .into_iter()
        .map(|(row, weight)| rows.gather(0, row) * weight.unsqueeze(&[weight.rank()]))
        .collect()
}
