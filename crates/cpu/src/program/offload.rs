//! The steps that hand work to a GPU.

use netkiln_graph::Dim;
use netkiln_kernel::{Type, Val};
use netkiln_plan::{Offload, Passed};
use netkiln_runtime::size;

use super::Generator;
use crate::emit::Frame;
use crate::report::StepInfo;

impl Generator<'_> {
    /// Adds a submission and then each of its kernels to the steps of a call, and gives the first
    /// one's number.
    pub(super) fn report_offload(&self, offload: &Offload) -> usize {
        let mut steps = self.steps.borrow_mut();
        let (first, memory) = (steps.len(), (self.memory, self.symbols.end()));
        steps.extend(StepInfo::of_offload(offload, self.plan, memory));
        first
    }

    /// `number` is the submission's among the steps of a call, if it is one.
    pub(super) fn offload<'b>(
        &self,
        frame: &Frame<'b>,
        context: Val<'b>,
        offload: &Offload,
        number: Option<usize>,
    ) {
        let (b, device) = (frame.b, self.device.expect("a plan that offloads has a device"));
        for (slot, value) in &offload.values {
            let value = match value {
                Passed::Size(size) => size::evaluate_as(b, Type::I64, size, &|symbol| {
                    frame.size(&Dim::from(symbol.clone()))
                }),
                Passed::Source(view) | Passed::Target(view) => {
                    frame.address(view, &[]).to(Type::I64)
                }
            };
            device.write(context, *slot, value);
        }
        if let Some(command) = offload.command {
            let first_kernel = number.map_or(-1, |number| number as i64 + 1);
            b.call(device.run, &[context, b.index(command), b.index(first_kernel)], None);
        }
    }
}
