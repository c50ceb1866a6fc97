//! The dispatches that compute each kind of kernel.

mod attention;
mod map;
mod product;
mod reduction;
mod scheduler;
mod whole;
mod window;

use netkiln_graph::DType;
use netkiln_plan::affine::typical_count;
use netkiln_plan::{Formula, Kernel, Task, Whole, Work};

pub use scheduler::{Dispatch, Refusal, Scheduler};

/// Refuses a formula that no shader can compute.
pub fn admit(formula: &Formula) -> Result<(), Refusal> {
    match formula.terms.iter().any(|(_, dtype)| *dtype == DType::F64) {
        true => Err("it computes with 64-bit floats"),
        false => Ok(()),
    }
}

impl Scheduler<'_> {
    pub fn kernel(&mut self, kernel: &Kernel) -> Result<Vec<Dispatch>, Refusal> {
        admit(&kernel.store)?;
        kernel
            .operands()
            .iter()
            .try_for_each(|operand| admit(&Formula::load(operand.view.clone())))?;
        if typical_count(&kernel.shape) > i32::MAX as usize / 2 {
            return Err("it has more elements than a shader can count");
        }
        Ok(match &kernel.work {
            Work::Map => vec![self.maps(std::slice::from_ref(kernel))?],
            Work::Scatter => vec![self.scatter(kernel)?],
            Work::AxisReduction(work) => {
                admit(&work.input)?;
                self.axis_reduction(kernel, work)?
            }
            Work::Product(product) => self.product(kernel, product)?,
            Work::Window(window) => vec![self.window(kernel, window)?],
            Work::Forest(_) => return Err("its branches depend on the data"),
            Work::Whole(Whole::Round { input }) => vec![self.round(kernel, input)?],
            Work::Whole(Whole::Product { left, blocks, .. }) => {
                self.block_product(kernel, left, blocks)?
            }
            Work::Whole(Whole::Rows { indices, blocks, .. }) => {
                vec![self.block_rows(kernel, indices, blocks)?]
            }
            Work::Whole(Whole::Attention(work)) => self.causal_attention(kernel, work)?,
        })
    }
}
