//! Reductions, scans and segments.

use netkiln_graph::{DType, Dim, Expr, Reduction, Scalar, compose, ensure};

use super::indexing::scatter_rows;
use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("All Min", |n| reduce(n, |x, axes| x.reduce(Reduction::Min, axes))),
    one("Any Max", |n| reduce(n, |x, axes| x.reduce(Reduction::Max, axes))),
    one("EuclideanNorm", |n| reduce(n, |x, axes| (x * x).sum(axes).sqrt())),
    one("Mean", |n| reduce(n, |x, axes| x.mean(axes))),
    one("Prod", |n| reduce(n, |x, axes| x.reduce(Reduction::Product, axes))),
    one("Sum", |n| reduce(n, |x, axes| x.sum(axes))),
    one("ArgMax", |n| arg_extreme(n, Reduction::Max)),
    one("ArgMin", |n| arg_extreme(n, Reduction::Min)),
    one("Cumprod", |n| cumulative(n, Reduction::Product)),
    one("Cumsum", |n| cumulative(n, Reduction::Sum)),
    one("L2Loss", |n| n.input(0).map(|x| (x * x).flatten().sum(&[0]).reshape(&[]) * 0.5)),
    one("Bincount", bin_count),
    one("DenseBincount", dense_bin_count),
    one("SegmentMax", |n| sorted_extreme(n, Reduction::Max)),
    one("SegmentMin", |n| sorted_extreme(n, Reduction::Min)),
    one("SegmentMean", |n| Segments::sorted(n, n.input(0)?, 1)?.scaled_sum(|count| count)),
    one("SegmentProd SegmentProdV2", |n| {
        Segments::sorted(n, n.input(0)?, 1)?.reduce(Reduction::Product)
    }),
    one("SegmentSum SegmentSumV2", |n| Segments::sorted(n, n.input(0)?, 1)?.reduce(Reduction::Sum)),
    one("SparseSegmentMean SparseSegmentMeanWithNumSegments", |n| {
        Segments::sparse(n)?.scaled_sum(|count| count)
    }),
    one("SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments", |n| {
        Segments::sparse(n)?.scaled_sum(Expr::sqrt)
    }),
    one("SparseSegmentSum SparseSegmentSumWithNumSegments", |n| {
        Segments::sparse(n)?.reduce(Reduction::Sum)
    }),
    one("UnsortedSegmentMax SegmentMaxV2", |n| Segments::unsorted(n)?.reduce(Reduction::Max)),
    one("UnsortedSegmentMin SegmentMinV2", |n| Segments::unsorted(n)?.reduce(Reduction::Min)),
    one("UnsortedSegmentProd", |n| Segments::unsorted(n)?.reduce(Reduction::Product)),
    one("UnsortedSegmentSum", |n| Segments::unsorted(n)?.reduce(Reduction::Sum)),
];

fn reduce<'b>(n: &Call<'_, 'b>, apply: fn(Expr<'b>, &[usize]) -> Expr<'b>) -> Result<Expr<'b>> {
    let (x, keeps) = (n.input(0)?, n.flag("keep_dims", false));
    let axes = n.axes(1, x.rank())?;
    let reduced = apply(x, &axes);
    Ok(if keeps { reduced } else { reduced.squeeze(&axes) })
}

fn arg_extreme<'b>(n: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let axis = n.axis(1, x.rank())?;
    Ok(compose::checked_arg_extreme(x, kind, axis, false)
        .squeeze(&[axis])
        .cast(n.dtype("output_type", DType::I64)?))
}

fn cumulative<'b>(n: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let axis = n.axis(1, x.rank())?;
    Ok(compose::running_totals(x, kind, axis, n.flag("exclusive", false), n.flag("reverse", false)))
}

/// What TensorFlow gives for no elements. For the extremes that is the type's finite limit.
fn empty_value(dtype: DType, kind: Reduction) -> Scalar {
    let largest = match dtype {
        DType::F16 => 65504.0,
        DType::BF16 => f32::from_bits(0x7f7f_0000).into(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    let value = match kind {
        Reduction::Sum => 0.0,
        Reduction::Product => 1.0,
        Reduction::Max => -largest,
        Reduction::Min => largest,
    };
    Scalar::from_f64(dtype, value)
}

/// Rows, and for each the segment that it belongs to. One of a negative segment is left out.
struct Segments<'b> {
    data: Expr<'b>,
    ids: Expr<'b>,
    count: Dim,
}

impl<'b> Segments<'b> {
    fn unsorted(n: &Call<'_, 'b>) -> Result<Self> {
        Ok(Segments { data: n.input(0)?, ids: n.input(1)?, count: n.size(2, "segments")? })
    }

    /// The ids are input `index`. Their number is the next input, or else one more than the last.
    fn sorted(n: &Call<'_, 'b>, data: Expr<'b>, index: usize) -> Result<Self> {
        let ids = n.ranked(index, 1)?;
        let count =
            n.optional(index + 1)?.unwrap_or_else(|| ids.reduce(Reduction::Max, &[0]).max(-1) + 1);
        Ok(Segments { data, ids, count: n.interface.size(count, "segments")? })
    }

    fn sparse(n: &Call<'_, 'b>) -> Result<Self> {
        n.ignore(&["sparse_gradient"]);
        Segments::sorted(n, n.input(0)?.gather(0, n.ranked(1, 1)?), 2)
    }

    fn reduce(&self, kind: Reduction) -> Result<Expr<'b>> {
        // Row 0 takes what is left out.
        let rows = self.ids.cast(DType::I64).max(-1) + 1;
        let shape: Vec<Dim> = [&self.count + 1]
            .into_iter()
            .chain(self.data.shape().into_iter().skip(rows.rank()))
            .collect();
        let empty =
            self.data.builder().constant(empty_value(self.data.dtype(), kind)).broadcast_to(&shape);
        Ok(scatter_rows(empty, rows, self.data, Some(kind.binary()))?.narrow(0, 1, &self.count))
    }

    /// How many rows each segment has, along the first of as many axes as the data has.
    fn sizes(&self) -> Result<Expr<'b>> {
        let ones = self.ids.like(1).broadcast_to(&self.ids.shape());
        let sizes = Segments { data: ones, ids: self.ids, count: self.count.clone() }
            .reduce(Reduction::Sum)?;
        Ok(sizes.along(0, self.data.rank()))
    }

    fn scaled_sum(&self, divisor: fn(Expr<'b>) -> Expr<'b>) -> Result<Expr<'b>> {
        Ok(self.reduce(Reduction::Sum)? / divisor(self.sizes()?.max(1).cast(self.data.dtype())))
    }
}

/// Here an empty segment gives zero.
fn sorted_extreme<'b>(n: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let segments = Segments::sorted(n, n.input(0)?, 1)?;
    Ok(segments.sizes()?.greater(0).select(segments.reduce(kind)?, 0))
}

fn bin_count<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (values, count, weights) =
        (n.input(0)?.flatten(), n.size(1, "bins")?, n.input(2)?.flatten());
    let data = if weights.dim(0).is_zero() {
        weights.like(1).broadcast_to(&values.shape())
    } else {
        weights
    };
    Segments { data, ids: values.less(&count).select(values, -1), count }.reduce(Reduction::Sum)
}

fn dense_bin_count<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (values, count, weights) = (n.input(0)?.cast(DType::I64), n.size(1, "bins")?, n.input(2)?);
    ensure!(values.rank() <= 2, "it cannot count {}", values.ty());
    let rows = values.with_rank(2).dim(0);
    let ids = values.less(&count).select(values + n.builder.iota(&rows).along(0, 2) * &count, -1);
    let is_binary = n.flag("binary_output", false);
    let data =
        if is_binary || weights.element_count().is_zero() { weights.like(1) } else { weights };
    let segments = Segments { data: data.broadcast_to(&ids.shape()), ids, count: &rows * &count };
    let bins =
        segments.reduce(Reduction::Sum)?.reshape(&[rows, count][usize::from(values.rank() < 2)..]);
    Ok(if is_binary { bins.min(1) } else { bins })
}
