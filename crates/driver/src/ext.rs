//! What tools need of the types that `netkiln` re-exports. These traits stay here, so they carry no
//! promise.

use crate::{BuildOptions, ModelOptions, Signature, Target, Tensor, library};

/// A [`Tensor`] is one of the graph's tensors that is known to be dense.
pub trait TensorExt {
    /// Copies the elements only if they are not dense already.
    fn from_view(view: &netkiln_graph::Tensor) -> Self;

    fn view(&self) -> &netkiln_graph::Tensor;
}

impl TensorExt for Tensor {
    fn from_view(view: &netkiln_graph::Tensor) -> Tensor {
        let dense =
            netkiln_graph::Tensor::from_bytes(view.dtype(), view.shape(), view.to_dense_bytes());
        Tensor(dense.expect("a view's own elements fill its shape"))
    }

    fn view(&self) -> &netkiln_graph::Tensor {
        &self.0
    }
}

pub trait SignatureExt {
    /// The free dimensions that inputs of these shapes have, if they fit.
    fn dims_for(&self, shapes: &[&[usize]]) -> Option<Vec<i64>>;
}

impl SignatureExt for Signature {
    fn dims_for(&self, shapes: &[&[usize]]) -> Option<Vec<i64>> {
        library::dims_for(self, shapes).ok()
    }
}

pub trait ModelOptionsExt {
    /// Has schedules chosen for at least this size of a dimension that has no bound.
    fn expecting(self, dim: &str, size: i64) -> Self;
}

impl ModelOptionsExt for ModelOptions {
    fn expecting(mut self, dim: &str, size: i64) -> ModelOptions {
        self.import.expected.insert(dim.to_owned(), size);
        self
    }
}

pub trait BuildOptionsExt {
    /// Has the code call a hook before each step, as [`Session::trace`](crate::Session::trace)
    /// needs.
    fn traced(self) -> Self;

    /// Whether a pin can name this choice.
    fn can_pin(choice: &str) -> bool;

    /// Without what is about one model's nodes.
    fn without_pins(self) -> Self;

    /// Without what is about a GPU.
    fn on_cpu(self) -> Self;

    /// Tiles a microcontroller's layers as far as that saves RAM.
    fn in_least_ram(self) -> Self;
}

impl BuildOptionsExt for BuildOptions {
    fn traced(self) -> BuildOptions {
        BuildOptions { trace: true, ..self }
    }

    fn can_pin(choice: &str) -> bool {
        netkiln_cpu::Pin::new("", choice).is_ok()
    }

    fn without_pins(self) -> BuildOptions {
        BuildOptions { pins: Vec::new(), ..self }
    }

    fn in_least_ram(self) -> BuildOptions {
        BuildOptions { max_tensor_bytes: Some(0), ..self }
    }

    fn on_cpu(mut self) -> BuildOptions {
        self.pins.retain(|pin| pin.1 != crate::gpu::LEVEL);
        self.device(Default::default()).precision(Default::default()).gpu(0)
    }
}

pub trait TargetExt {
    /// With caches and tasks so many times smaller, so that a small model is cut up as a large one
    /// would be.
    fn in_miniature(self, scale: usize) -> Self;
}

impl TargetExt for Target {
    fn in_miniature(mut self, scale: usize) -> Target {
        for tuning in self.machines.iter_mut().map(|(_, machine)| &mut machine.tuning) {
            [tuning.l1_bytes, tuning.l2_bytes, tuning.task_cycles] =
                [tuning.l1_bytes, tuning.l2_bytes, tuning.task_cycles]
                    .map(|amount| amount.div_ceil(scale));
        }
        self
    }
}
