//! The gradients of functions of elements.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use super::step::{Flow, Step, sum_to};
use crate::{Binary, Expr, Op, Unary, compose};

pub(super) fn gradient<'b>(op: &Op, step: &Step<'_, 'b>) -> Flow<'b> {
    let Step { inputs, operand, output, cotangent, .. } = *step;
    let flow = match op {
        Op::Unary(op) => op.gradient(inputs[0], output, cotangent),
        Op::Binary(op) => op.gradient(step),
        Op::Select if operand == 1 => inputs[0].select(cotangent, 0.0).into(),
        Op::Select => inputs[0].select(cotangent.like(0.0), cotangent).into(),
        Op::Cast(_) => cotangent.cast(inputs[0].dtype()).into(),
        _ => Flow::Undefined,
    };
    flow.map(|all| sum_to(all, inputs[operand]))
}

impl Unary {
    /// The cotangent of `x`, where `y` is the result and `g` is its cotangent.
    fn gradient<'b>(self, x: Expr<'b>, y: Expr<'b>, g: Expr<'b>) -> Flow<'b> {
        let complement = |x: Expr<'b>| x.like(1.0) - x;
        Flow::Adds(match self {
            Unary::Not | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => {
                return Flow::Flat;
            }
            Unary::Keep => g,
            Unary::Neg => -g,
            Unary::Abs => g * compose::sign(x),
            Unary::Sqrt => g * 0.5 / y,
            Unary::Exp => g * y,
            Unary::Expm1 => g * x.exp(),
            Unary::Log => g / x,
            Unary::Log1p => g / (x + 1.0),
            Unary::Tanh => g * complement(y * y),
            Unary::Erf => g * (-x * x).exp() * FRAC_2_SQRT_PI,
            Unary::Sigmoid => g * y * complement(y),
            Unary::Sin => g * x.cos(),
            Unary::Cos => -g * x.sin(),
            Unary::Atan => g / (x * x + 1.0),
            Unary::Gelu => {
                g * (((x * FRAC_1_SQRT_2).erf() + 1.0)
                    + x * (x * x * -0.5).exp() * FRAC_2_PI.sqrt())
                    * 0.5
            }
            Unary::GeluTanh => {
                let tanh = ((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).tanh();
                let inner = (x * x * (3.0 * 0.044715) + 1.0) * FRAC_2_PI.sqrt();
                g * (tanh + 1.0 + x * complement(tanh * tanh) * inner) * 0.5
            }
            Unary::Silu => g * x.sigmoid() * (x * complement(x.sigmoid()) + 1.0),
            Unary::HardSwish => {
                x.greater(-3.0).select(x.less(3.0).select(g * (x * (1.0 / 3.0) + 0.5), g), 0.0)
            }
        })
    }
}

impl Binary {
    /// The cotangent of one operand, before it is summed over the axes that were broadcast.
    fn gradient<'b>(self, step: &Step<'_, 'b>) -> Flow<'b> {
        let Step { inputs, operand, output: y, cotangent: g, .. } = *step;
        let (own, other, is_first) = (inputs[operand], inputs[1 - operand], operand == 0);
        Flow::Adds(match self {
            Binary::Add => g,
            Binary::Sub | Binary::Rem if is_first => g,
            Binary::Sub => -g,
            Binary::Mul => g * other,
            Binary::Div if is_first => g / other,
            Binary::Div => -g * y / own,
            Binary::Rem => -g * ((other - y) / own).round(),
            Binary::Pow if is_first => {
                other.not_equal(0.0).select(g * other * compose::pow(own, other - 1.0), 0.0)
            }
            Binary::Pow => other.not_equal(0.0).select(g * y * other.ln(), 0.0),
            // A ReLU passes nothing at zero. Reading only the result leaves it fused with the layer
            // before.
            Binary::Min | Binary::Max if other.is_constant() => y.not_equal(other).select(g, 0.0),
            Binary::Min | Binary::Max => {
                y.equal(own).select(y.equal(other).select(g * 0.5, g), 0.0)
            }
            Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr => {
                return Flow::Flat;
            }
        })
    }
}
