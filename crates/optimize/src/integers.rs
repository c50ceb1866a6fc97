//! Takes the floats out of quantized layers, for a processor that may have none.
//!
//! Whatever leads from integers through floats back to integers becomes a table, or else the one
//! form that such a processor computes without floats: `round(integer * scale)`, between limits.

use netkiln_graph::{Binary, DType, Expr, Model, Op, Reduction, Result, Tensor, Unary};

use crate::rewriter::replace;
use crate::site::{number, operands, producer, with_constant};

/// The most values that a table is made for.
const MAX_ENTRIES: i64 = 256;
/// The most nodes that are looked through, for one table or one scale.
const MAX_NODES: usize = 48;
/// The bits of a probability's fraction. A float holds so many exactly.
const FRACTION_BITS: u32 = 24;
/// How far a bias may move when it becomes a whole number of a sum's units, in the result's steps.
const MAX_BIAS_ERROR: f64 = 1.0 / 64.0;

pub fn spare_floats(model: &Model) -> Result<Model> {
    replace(
        model,
        &|node, inputs| match (&node.op, inputs) {
            (&Op::Cast(to), &[x])
                if to.is_integer() && to.bits() <= 16 && x.dtype() == DType::F32 =>
            {
                let rewritten = || look_up(x, to).or_else(|| Scaled::of(x, MAX_NODES)?.rounded(to));
                (!is_requantized(x)).then(rewritten)?.filter(|y| y.shape() == x.shape())
            }
            _ => None,
        },
        None,
    )
}

/// The integers that `x` is a cast of, if an `i32` holds them.
fn integers(x: Expr) -> Option<Expr> {
    let [steps] = operands(x, &Op::Cast(DType::F32))?;
    (steps.dtype() == DType::I32 || steps.dtype().is_integer() && steps.dtype().bits() < 32)
        .then_some(steps)
}

/// Whether `x` has the wanted form already, in which it gives the same bits on every target.
fn is_requantized(x: Expr) -> bool {
    let limited = with_constant(x, Binary::Min).or_else(|| with_constant(x, Binary::Max));
    if let Some((inner, _)) = limited {
        return is_requantized(inner);
    }
    let product =
        operands(x, &Op::Unary(Unary::Round)).and_then(|[real]| with_constant(real, Binary::Mul));
    product.is_some_and(|(real, _)| integers(real).is_some())
}

/// A function of one tensor with few values, such as a quantized activation.
fn look_up(x: Expr, to: DType) -> Option<Expr> {
    let (mut steps, mut budget) = (None, MAX_NODES);
    let table = tabulate(x, &mut steps, &mut budget)?.cast(to);
    let steps = steps.filter(|_| table.as_constant().is_some())?;
    Some(table.gather(0, steps.cast(DType::I32) - steps.range().0))
}

/// What `x` is for each value of the `steps` that it depends on.
fn tabulate<'b>(x: Expr<'b>, steps: &mut Option<Expr<'b>>, budget: &mut usize) -> Option<Expr<'b>> {
    *budget = budget.checked_sub(1)?;
    if x.is_constant() {
        return x.element_count().is_one().then(|| x.reshape(&[1.into()]));
    }
    if let Some(own) = integers(x) {
        let (least, greatest) = own.range();
        let suits = *steps.get_or_insert(own) == own && greatest - least < MAX_ENTRIES;
        let all = suits.then(|| Vec::from_iter((least..=greatest).map(|value| value as f32)))?;
        return Some(x.builder().constant(Tensor::from_slice(&[all.len()], &all)));
    }
    let (op, inputs) = producer(x).filter(|(op, _)| op.is_elementwise())?;
    let inputs: Option<Vec<Expr>> =
        inputs.into_iter().map(|x| tabulate(x, steps, budget)).collect();
    Some(x.builder().emit(op, &inputs?))
}

/// `sums * scale + offset` between `limits`, and then perhaps rounded and moved by a zero point.
#[derive(Clone, Copy)]
struct Scaled<'b> {
    sums: Expr<'b>,
    /// These two are constants of `f64`.
    scale: Expr<'b>,
    offset: Expr<'b>,
    limits: (f64, f64),
    /// What has been added since the rounding, if that has happened.
    zero: Option<f64>,
}

impl<'b> Scaled<'b> {
    fn new(sums: Expr<'b>, scale: f64) -> Scaled<'b> {
        let [scale, offset] = [scale, 0.0].map(|value| sums.builder().scalar(DType::F64, value));
        Scaled { sums, scale, offset, limits: (f64::NEG_INFINITY, f64::INFINITY), zero: None }
    }

    fn of(x: Expr<'b>, depth: usize) -> Option<Scaled<'b>> {
        if let Some(sums) = integers(x) {
            return Some(Scaled::new(sums, 1.0));
        }
        let (op, inputs) = producer(x)?;
        let inner = |x| Scaled::of(x, depth.checked_sub(1)?);
        match (op, &inputs[..]) {
            (Op::Softmax { axis }, &[logits]) => {
                Some(Scaled::new(softmax(logits, axis)?, 0.5f64.powi(FRACTION_BITS as i32)))
            }
            (op @ (Op::Reshape { .. } | Op::Transpose { .. }), &[x]) => inner(x)?.moved(op),
            (
                op @ (Op::Reduce { kind: Reduction::Sum, .. }
                | Op::Pool { kind: Reduction::Sum, .. }),
                &[terms],
            ) => inner(terms)?.summed(op),
            (Op::Unary(Unary::Round), &[x]) => {
                let before = inner(x).filter(|before| before.zero.is_none())?;
                let limits = (before.limits.0.round_ties_even(), before.limits.1.round_ties_even());
                Some(Scaled { limits, zero: Some(0.0), ..before })
            }
            (Op::Binary(kind), &[x, y]) if y.is_constant() => inner(x)?.then(kind, y),
            (Op::Binary(kind @ (Binary::Add | Binary::Mul)), &[y, x]) if y.is_constant() => {
                inner(x)?.then(kind, y)
            }
            _ => None,
        }
    }

    /// After an op that may be applied to the sums instead, if they all have one scale.
    fn moved(self, op: Op) -> Option<Scaled<'b>> {
        let scalar = |x: Expr<'b>| number(x).map(|value| x.builder().scalar(DType::F64, value));
        let (scale, offset) = (scalar(self.scale)?, scalar(self.offset)?);
        Some(Scaled { sums: self.sums.apply(op), scale, offset, ..self })
    }

    /// After a reduction or a pool that adds.
    fn summed(self, op: Op) -> Option<Scaled<'b>> {
        let terms = match &op {
            Op::Reduce { axes, .. } => {
                Vec::from_iter(axes.iter().map(|&axis| self.sums.dim(axis).upper_bound()))
            }
            Op::Pool { size, .. } => Vec::from_iter(size.iter().map(|&taps| taps as i64)),
            _ => return None,
        };
        let (least, greatest) = self.sums.range();
        let bound = terms.into_iter().fold(greatest.max(-least), i64::saturating_mul);
        let is_linear = self.zero.is_none()
            && self.limits == (f64::NEG_INFINITY, f64::INFINITY)
            && number(self.offset) == Some(0.0);
        let wide = Scaled { sums: self.sums.cast(DType::I32), ..self };
        Some(wide).filter(|_| is_linear && bound < 1 << 30)?.moved(op)
    }

    fn then(self, kind: Binary, constant: Expr<'b>) -> Option<Scaled<'b>> {
        let (wide, (low, high)) = (constant.cast(DType::F64), self.limits);
        let whole = || number(constant).filter(|value| self.zero.is_none() || value.fract() == 0.0);
        let moved = |change: &dyn Fn(f64, f64) -> f64, must_be_positive: bool| {
            let number = number(constant).filter(|&value| value > 0.0 || !must_be_positive);
            let unlimited = (low.is_infinite() && high.is_infinite()).then_some(self.limits);
            unlimited.or(number.map(|number| (change(low, number), change(high, number))))
        };
        Some(match (kind, self.zero) {
            (Binary::Sub, _) => return self.then(Binary::Add, -constant),
            (Binary::Div, None) => return self.then(Binary::Mul, wide.recip()),
            (Binary::Mul, None) => {
                let limits = moved(&|limit, factor| limit * factor, true)?;
                Scaled { scale: self.scale * wide, offset: self.offset * wide, limits, ..self }
            }
            (Binary::Add, None) => Scaled {
                offset: self.offset + wide,
                limits: moved(&|limit, term| limit + term, false)?,
                ..self
            },
            (Binary::Add, Some(zero)) => Scaled { zero: Some(zero + whole()?), ..self },
            (Binary::Min | Binary::Max, zero) => {
                let limit = whole().filter(|limit| !limit.is_nan())? - zero.unwrap_or(0.0);
                let pick = if kind == Binary::Min { f64::min } else { f64::max };
                Scaled { limits: (pick(low, limit), pick(high, limit)), ..self }
            }
            _ => return None,
        })
    }

    /// Cast to the integers `to`.
    fn rounded(self, to: DType) -> Option<Expr<'b>> {
        let (zero, (least, greatest)) = (self.zero?, to.integer_range());
        let low = self.limits.0.max(least as f64 - zero);
        let high = self.limits.1.min(greatest as f64 - zero);
        let bias = (self.offset / self.scale).round();
        let within = |x: Expr, limit: f64| {
            x.as_constant()
                .is_some_and(|values| values.scalars().all(|value| value.as_f64().abs() <= limit))
        };
        let fits = (f64::from(i16::MIN)..=0.0).contains(&low)
            && (0.0..=f64::from(i16::MAX)).contains(&high)
            && within(bias, f64::from(1 << 30))
            && within(bias * self.scale - self.offset, MAX_BIAS_ERROR);
        fits.then(|| {
            let sums = self.sums.cast(DType::I32);
            let sums = if within(bias, 0.0) { sums } else { sums + bias.cast(DType::I32) };
            let real = sums.cast(DType::F32) * self.scale.cast(DType::F32);
            let steps = real.round().clamp(low, high).cast(DType::I16);
            if zero == 0.0 { steps } else { steps.cast(DType::I32) + zero }.cast(to)
        })
    }
}

/// The softmax of dequantized bytes, as fractions. A table has the exponential of each distance
/// from the greatest.
fn softmax(logits: Expr, axis: usize) -> Option<Expr> {
    let (real, scale) = with_constant(logits, Binary::Mul)?;
    let (steps, scale) =
        (integers(real)?, number(scale).filter(|scale| scale.is_finite() && *scale > 0.0)?);
    let span = Some(steps.range().1 - steps.range().0).filter(|&span| span < MAX_ENTRIES)?;
    let exponents = Vec::from_iter((0..=span).map(|distance| -scale * distance as f64));
    let exponents = logits.builder().constant(Tensor::from_slice(&[exponents.len()], &exponents));
    let table = (exponents.exp() * f64::from(1 << 30)).round().cast(DType::I32);
    let steps = steps.cast(DType::I32);
    let powers = table.gather(0, steps.reduce(Reduction::Max, &[axis]) - steps).cast(DType::I64);
    Some((powers * (1i64 << FRACTION_BITS) / powers.sum(&[axis])).cast(DType::I32))
}
