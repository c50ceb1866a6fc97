//! Products of quantized tensors: the integers are multiplied and summed, and the scales are
//! applied once afterwards.

use crate::{DType, Expr};

/// Real numbers, as integers whose zero point has been taken off and the f32 scale that broadcasts
/// against them.
#[derive(Clone, Copy)]
pub struct Quantized<'b> {
    pub steps: Expr<'b>,
    pub scale: Expr<'b>,
}

impl<'b> Quantized<'b> {
    /// The sums that `contract` takes of these steps and the weights'.
    ///
    /// Neither scale may vary along the summed axes, and each is laid out to broadcast against the
    /// sums.
    pub fn contract(
        self,
        weights: Quantized<'b>,
        contract: impl FnOnce(Expr<'b>, Expr<'b>) -> Expr<'b>,
    ) -> Self {
        Quantized { steps: contract(self.steps, weights.steps), scale: self.scale * weights.scale }
    }

    /// Adds integers that have the same scale.
    pub fn plus(self, bias: Option<Expr<'b>>) -> Self {
        let steps = match bias {
            // The bias of 16-bit activations need not fit the sums' type.
            Some(bias) if bias.dtype() == DType::I64 => {
                self.steps.cast(DType::F32) + bias.cast(DType::F32)
            }
            Some(bias) => self.steps + bias.cast(self.steps.dtype()),
            None => self.steps,
        };
        Quantized { steps, ..self }
    }

    pub fn real(self) -> Expr<'b> {
        self.steps.cast(DType::F32) * self.scale
    }

    /// The real numbers over another scale, ready to be rounded. The scales are divided first, as
    /// the runtimes do.
    pub fn in_units_of(self, scale: Expr<'b>) -> Expr<'b> {
        Quantized { scale: self.scale / scale, ..self }.real()
    }
}

/// The greatest magnitude of an activation for which no sum of `depth` products with weights can
/// overflow an i32.
pub fn greatest_activation(depth: i64, greatest_weight: i64) -> i64 {
    i64::from(i32::MAX) / depth.saturating_mul(greatest_weight).max(1)
}
