//! Reductions, products and windows. Each computes 16-bit floats in f32 and casts the result back.

use crate::{DType, Dim, Expr, Op, Reduction, Window, ensure};

fn ascending(axes: &[usize]) -> Vec<usize> {
    let mut axes = axes.to_vec();
    axes.sort_unstable();
    axes.dedup();
    axes
}

impl<'b> Expr<'b> {
    fn apply_widened(self, op: Op) -> Self {
        self.widen().apply(op).cast(self.dtype())
    }

    /// Reduces some axes to extent 1.
    pub fn reduce(self, kind: Reduction, axes: &[usize]) -> Self {
        self.apply_widened(Op::Reduce { kind, axes: ascending(axes) })
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Sum, axes)
    }

    /// Narrow integers are summed as i64, since their mean fits their type where their sum and
    /// count do not.
    pub fn mean(self, axes: &[usize]) -> Self {
        let count =
            ascending(axes).into_iter().fold(Dim::ONE, |count, axis| count * self.dim(axis));
        let is_narrow_integer = self.dtype().is_integer() && self.dtype().bits() < 64;
        let sum = if is_narrow_integer { self.cast(DType::I64) } else { self.widen() }.sum(axes);
        let mean =
            if sum.dtype().is_float() { sum * sum.like(&count).recip() } else { sum / &count };
        mean.cast(self.dtype())
    }

    pub fn cumulative(self, kind: Reduction, axis: usize) -> Self {
        self.apply_widened(Op::Cumulative { kind, axis })
    }

    pub fn softmax(self, axis: usize) -> Self {
        self.apply_widened(Op::Softmax { axis })
    }

    pub fn normalize(self, axes: &[usize], epsilon: f32, subtract_mean: bool) -> Self {
        self.apply_widened(Op::Normalize { axes: ascending(axes), epsilon, subtract_mean })
    }

    fn contract(self, op: Op, other: Self) -> Self {
        if self.dtype() == DType::I8 {
            return self
                .builder()
                .fail(crate::invalid!("{} cannot be contracted before it is widened", self.ty()));
        }
        let result = self.builder().emit(op, &[self.widen(), other.widen()]);
        if self.dtype().is_float() { result.cast(self.dtype()) } else { result }
    }

    /// The matrix product as NumPy defines it: batches broadcast, and a vector stands for a row or
    /// a column.
    pub fn matmul(self, other: Self) -> Self {
        self.builder().attempt(|| {
            ensure!(self.rank() > 0 && other.rank() > 0, "a scalar has no matrix product");
            Ok(match (self.rank(), other.rank()) {
                (_, 1) => self.matmul(other.unsqueeze(&[1])).squeeze(&[self.rank() - 1]),
                (1, rank) => self.unsqueeze(&[0]).matmul(other).squeeze(&[rank - 2]),
                (left, right) => {
                    let (depth, other_depth) = (self.dim(left - 1), other.dim(right - 2));
                    let message =
                        || format!("{} cannot be multiplied by {}", self.ty(), other.ty());
                    self.builder().require_equal(&depth, &other_depth, message);
                    let depth = if other_depth.as_const().is_some() { other_depth } else { depth };
                    let pair =
                        [self.with_extent(left - 1, &depth), other.with_extent(right - 2, &depth)];
                    let aligned = Expr::aligned(&pair, 2);
                    aligned[0].contract(Op::MatMul, aligned[1])
                }
            })
        })
    }

    /// Convolves `[n, spatial.., c]` with weights `[kernel.., c / groups, out]`.
    pub fn conv(self, weights: Self, window: Window, groups: usize) -> Self {
        self.convolve(Op::Conv { window, groups }, weights, groups)
    }

    /// The transposed convolution, laid out as [`Expr::conv`] is.
    pub fn conv_transpose(self, weights: Self, window: Window, groups: usize) -> Self {
        self.convolve(Op::ConvTranspose { window, groups }, weights, groups)
    }

    fn convolve(self, op: Op, weights: Self, groups: usize) -> Self {
        let channels = weights.dim(weights.rank().saturating_sub(2)) * groups;
        let x = self.with_extent(self.rank().saturating_sub(1), &channels);
        x.require_window_fits(
            &op,
            &[x.ty().with_dtype(DType::F32), weights.ty().with_dtype(DType::F32)],
        );
        x.contract(op, weights)
    }

    /// The maximum or sum of each window of `[n, spatial.., c]`.
    pub fn pool(self, kind: Reduction, size: &[usize], window: Window) -> Self {
        let op = Op::Pool { kind, size: size.to_vec(), window };
        self.require_window_fits(&op, &[self.ty()]);
        self.apply_widened(op)
    }

    /// Checks, before the op runs, that an input with free sizes is not smaller than its window.
    fn require_window_fits(self, op: &Op, inputs: &[crate::Type]) {
        if let Ok(Some(result)) = op.infer(&inputs.iter().collect::<Vec<_>>()) {
            self.builder().require_extents(&result.shape);
            if matches!(op, Op::Conv { .. }) {
                result.shape[1..].iter().for_each(|extent| self.builder().note_not_empty(extent));
            }
        }
    }
}
