//! Quantized activations as bytes, for CPUs that multiply four pairs of bytes at once.
//!
//! Steps that span at most 256 values are a byte plus a centre. They are moved and multiplied as
//! that byte, and widened only where other arithmetic reads them. The centre's share of a sum is
//! the centre times a sum of weights, so every result is exact.

use std::cell::Cell;

use netkiln_graph::{Binary, DType, Dim, Expr, Model, Node, Op, Reduction, Result, Tensor, Window};

use crate::rewriter::replace;
use crate::site::{number, operands, with_constant};

/// Tells whether a dense matrix of weights is to be multiplied by bytes, given the length of a run
/// of its rows and the number of its columns.
pub type Suits = fn(&[i8], [usize; 2]) -> bool;

/// The model with its steps held as `byte`, which is `u8` or `i8`. `None` if it multiplies no steps
/// by bytes.
pub fn hold_as_bytes(model: &Model, byte: DType) -> Result<Option<Model>> {
    multiplies_steps(model)
        .then(|| replace(model, &|node, inputs| Bytes(byte).rewrite(node, inputs), None))
        .transpose()
}

/// The same for a CPU that gains only in some dense products. Their operands alone become `u8`.
pub fn multiply_some_as_bytes(model: &Model, suits: Suits) -> Result<Option<Model>> {
    if !multiplies_steps(model) {
        return Ok(None);
    }
    let is_changed = Cell::new(false);
    let rewritten = replace(
        model,
        &|node, inputs| match (&node.op, inputs.first()?.dtype()) {
            (op @ (Op::MatMul | Op::Conv { groups: 1, .. }), DType::I16)
                if !has_transform(op, inputs[1]) =>
            {
                let product = Bytes(DType::U8).multiply(op, inputs[0], inputs[1], suits)?;
                is_changed.set(true);
                Some(product)
            }
            (Op::Binary(Binary::Add), DType::I32) => join_constants(inputs[0], inputs[1]),
            _ => None,
        },
        None,
    )?;
    Ok(is_changed.get().then_some(rewritten))
}

fn multiplies_steps(model: &Model) -> bool {
    let mut multiplies = false;
    model.graph.walk(&mut |node| {
        let dtype = |input: usize| model.type_of(node.inputs[input]).dtype;
        multiplies |= matches!(node.op, Op::MatMul | Op::Conv { .. })
            && (dtype(0), dtype(1)) == (DType::I16, DType::I8);
    });
    multiplies
}

/// Whether Winograd's algorithm can take the op. It needs 16 bits, and saves more than bytes do.
fn has_transform(op: &Op, filters: Expr) -> bool {
    let Op::Conv { window, .. } = op else { return false };
    filters.shape()[..filters.rank() - 2] == [3.into(), 3.into()]
        && window.strides.iter().chain(&window.dilations).all(|&step| step == 1)
}

/// The type that steps are held in.
#[derive(Clone, Copy)]
struct Bytes(DType);

type Range = (i64, i64);

fn hull(a: Range, b: Range) -> Range {
    (a.0.min(b.0), a.1.max(b.1))
}

fn widen(bytes: Expr, centre: i64) -> Expr {
    if centre == 0 { bytes.cast(DType::I16) } else { bytes.cast(DType::I16) + centre }
}

impl Bytes {
    fn rewrite<'b>(self, node: &Node, inputs: &[Expr<'b>]) -> Option<Expr<'b>> {
        let (&x, op) = (inputs.first()?, &node.op);
        match (op, x.dtype()) {
            (Op::Cast(DType::I16), DType::F32) if x.as_constant().is_none() => {
                let steps = x.cast(DType::I16);
                self.centre(steps, steps.range())
                    .map(|centre| widen(self.narrow(steps, centre), centre))
            }
            (Op::MatMul | Op::Conv { .. }, DType::I16) => {
                self.multiply(op, x, inputs[1], |_, _| true)
            }
            (Op::Binary(Binary::Add), DType::I32) => join_constants(x, inputs[1]),
            (
                Op::Reshape { .. }
                | Op::Transpose { .. }
                | Op::Slice { .. }
                | Op::Concat { .. }
                | Op::Pad { .. },
                DType::I16,
            ) => self.rearrange(op, inputs),
            (Op::Pool { kind: Reduction::Max, size, window }, DType::I16)
                if always_meets_input(size, window) =>
            {
                self.rearrange(op, inputs)
            }
            _ => None,
        }
    }

    /// The bytes and the centre that `x` was widened from, if it was.
    fn widened_from(self, x: Expr) -> Option<(Expr, i64)> {
        let less = || {
            operands(x, &Op::Binary(Binary::Sub))
                .and_then(|[wide, zero]| Some((wide, -number(zero)?)))
        };
        let more =
            with_constant(x, Binary::Add).and_then(|(wide, centre)| Some((wide, number(centre)?)));
        let (wide, centre) = more.or_else(less).unwrap_or((x, 0.0));
        let [bytes] = operands(wide, &Op::Cast(DType::I16))?;
        // A sum that wraps is not the byte plus the centre.
        let is_exact =
            x.range() == (bytes.range().0 + centre as i64, bytes.range().1 + centre as i64);
        (bytes.dtype() == self.0 && bytes.shape() == x.shape() && is_exact)
            .then_some((bytes, centre as i64))
    }

    /// What to take from all of `range` to leave bytes. One that `x` has already costs nothing.
    fn centre(self, x: Expr, (least, greatest): Range) -> Option<i64> {
        let (low, high) = self.0.integer_range();
        let fits = |centre: &i64| {
            low <= i128::from(least - centre) && i128::from(greatest - centre) <= high
        };
        let own = self.widened_from(x).map(|(_, centre)| centre);
        own.into_iter()
            .chain([0, least - low as i64])
            .filter(|&centre| i16::try_from(centre).is_ok())
            .find(fits)
    }

    fn narrow(self, x: Expr, centre: i64) -> Expr {
        match self.widened_from(x) {
            Some((bytes, own)) if own == centre => bytes,
            _ if centre == 0 => x.cast(self.0),
            _ => (x - centre).cast(self.0),
        }
    }

    /// An op whose results are all among its inputs.
    fn rearrange<'b>(self, op: &Op, inputs: &[Expr<'b>]) -> Option<Expr<'b>> {
        let first = *inputs.iter().find(|x| x.as_constant().is_none())?;
        let centre =
            self.centre(first, inputs.iter().map(|x| x.range()).fold(first.range(), hull))?;
        let bytes: Vec<Expr> = inputs.iter().map(|&x| self.narrow(x, centre)).collect();
        Some(widen(first.builder().emit(op.clone(), &bytes), centre))
    }

    /// The bytes and the rank-0 centre whose sum is `x`. With `has_zero`, zero must be such a sum
    /// too.
    fn split(self, x: Expr, has_zero: bool) -> Option<(Expr, Expr)> {
        let centred = |x, range| {
            self.centre(x, range).map(|centre| {
                (self.narrow(x, centre), x.builder().scalar(DType::I32, centre as f64))
            })
        };
        // A zero point that the call computes widens the range of the difference, but not that of
        // what it is taken from.
        centred(x, if has_zero { hull(x.range(), (0, 0)) } else { x.range() }).or_else(|| {
            let [stored, zero] = operands(x, &Op::Binary(Binary::Sub))
                .filter(|[_, zero]| zero.element_count().is_one())?;
            let range = if has_zero { hull(stored.range(), zero.range()) } else { stored.range() };
            let is_exact =
                x.range() == (stored.range().0 - zero.range().1, stored.range().1 - zero.range().0);
            let (bytes, centre) =
                centred(stored, range).filter(|_| stored.ty() == x.ty() && is_exact)?;
            Some((bytes, centre - zero.reshape(&[]).cast(DType::I32)))
        })
    }

    fn multiply<'b>(self, op: &Op, x: Expr<'b>, w: Expr<'b>, suits: Suits) -> Option<Expr<'b>> {
        let is_usable = |weights: &Tensor| {
            weights.dtype() == DType::I8 && !weights.is_empty() && !weights.is_inflated(0)
        };
        let (b, weights) = (x.builder(), w.as_constant().filter(is_usable)?);
        let (&sizes, weights) = (weights.shape().last_chunk()?, weights.to_vec::<i8>());
        if !suits(&weights, sizes) {
            return None;
        }
        let (bytes, centre) =
            self.split(x, matches!(op, Op::Conv { window, .. } if window.is_padded()))?;
        let sums = match op {
            _ if centre.range() == (0, 0) => return Some(b.emit(op.clone(), &[bytes, w])),
            Op::Conv { window, groups } => {
                let around = |ends: &[Dim]| [&[Dim::ZERO], ends, &[Dim::ZERO]].concat();
                let padded = bytes.pad(
                    &around(&window.before),
                    &around(&window.after),
                    (-centre).cast(self.0),
                );
                let Window { before, after, .. } = Window::unit(window.strides.len());
                b.emit(
                    Op::Conv {
                        window: Window { before, after, ..window.clone() },
                        groups: *groups,
                    },
                    &[padded, w],
                )
            }
            _ if w.shape()[..w.rank() - 2].iter().all(Dim::is_one) => {
                b.emit(Op::MatMul, &[bytes, w])
            }
            _ => return None,
        };
        let mut totals = vec![0i32; sizes[1]];
        for row in weights.chunks(totals.len()) {
            totals
                .iter_mut()
                .zip(row)
                .for_each(|(total, &weight)| *total = total.wrapping_add(weight.into()));
        }
        Some(sums + b.constant(Tensor::from_slice(&[totals.len()], &totals)) * centre)
    }
}

/// Whether no window lies wholly in the padding, where its result would depend on the type.
fn always_meets_input(size: &[usize], window: &Window) -> bool {
    let is_short = |amounts: &[Dim]| {
        amounts.iter().zip(size).all(|(amount, &size)| amount.less_than(&size.into()))
    };
    !window.is_padded()
        || (window.dilations.iter().all(|&step| step == 1)
            && is_short(&window.before)
            && is_short(&window.after))
}

/// `(sums + share) + bias` with one constant, so that a centre's share costs nothing beside a bias.
fn join_constants<'b>(x: Expr<'b>, bias: Expr<'b>) -> Option<Expr<'b>> {
    let (sums, share) = with_constant(x, Binary::Add)?;
    let is_small = bias.as_constant().is_some() && bias.shape() == share.shape();
    is_small.then(|| sums + (share + bias))
}
