//! What every kernel's schedule is made with.

use netkiln_graph::{DType, Dim, Origin};
use netkiln_plan::affine::typical;
use netkiln_plan::{Affine, Buffer, BufferId, Buffers, Constant, Piece, View};
use netkiln_runtime::gpu::{MAX_WORDS, Need};
use rustc_hash::FxHashMap;

use crate::options::Options;
use crate::shader::{Shader, Writer};

/// What every device lets a shader reach of one buffer.
pub const MAX_BINDING_BYTES: usize = 128 << 20;

/// With fewer workgroups than this, much of a large GPU is idle.
pub const ENOUGH_GROUPS: usize = 64;

/// Why a kernel cannot run on a GPU, in words that follow "since".
pub type Refusal = &'static str;

/// A watchdog ends a shader that runs for seconds, and lavapipe ends its loops at twice this.
const MAX_ROUNDS: usize = 1 << 15;

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub shader: Shader,
    /// The schedule, in words.
    pub schedule: String,
    /// The iterations that an invocation makes one after another, at the typical sizes.
    pub rounds: usize,
    /// How much of its kernel's work it does at those sizes.
    pub share: f64,
}

impl Dispatch {
    /// The same, but skipped unless `size` is from `least` to `most`.
    pub fn only_if(mut self, size: &Dim, (least, greatest): (i64, i64)) -> Dispatch {
        let at_least = |least: i64| (size - (least - 1)).maximum(&Dim::ZERO).minimum(&Dim::ONE);
        let above = if greatest == i64::MAX { Dim::ZERO } else { at_least(greatest + 1) };
        self.shader.groups = self.shader.groups * (at_least(least) - above);
        if !(least..=greatest).contains(&size.typical()) {
            self.share = 0.0;
        }
        self
    }
}

pub struct Scheduler<'a> {
    pub options: &'a Options<'a>,
    pub buffers: &'a mut Buffers,
    /// See [`Writer`].
    pub fault: BufferId,
    pub origin: Origin,
    /// Constants of single precision, as halves.
    pub halved: FxHashMap<Constant, BufferId>,
}

/// What a schedule is chosen for. A size with no bound is not taken to be small.
pub fn expected(size: &Dim) -> usize {
    typical(size).max(if size.is_unbounded() { 128 } else { 1 })
}

impl Scheduler<'_> {
    pub fn writer(&self) -> Writer {
        Writer::new(self.fault)
    }

    pub fn dispatch(
        &self,
        writer: Writer,
        bodies: Vec<(Need, String)>,
        (groups, rounds): (Dim, usize),
        schedule: String,
    ) -> Result<Dispatch, Refusal> {
        let shader = writer.finish(bodies, groups, (self.options.interface, self.buffers));
        let is_large = |buffer| match &self.buffers[buffer] {
            Buffer::Constant(constant) => constant.bytes() > MAX_BINDING_BYTES,
            _ => false,
        };
        match &shader {
            _ if rounds > MAX_ROUNDS => Err("too much of it has to be done in order"),
            Shader { bindings, .. } if bindings.len() > self.options.interface.max_bindings() => {
                Err("it has more tensors than a shader may")
            }
            Shader { bindings, .. } if bindings.iter().any(|binding| is_large(binding.buffer)) => {
                Err("it reads a constant of more than 128 MiB")
            }
            Shader { words, .. } if words.len() > MAX_WORDS => {
                Err("it depends on more sizes than a shader may")
            }
            _ => Ok(Dispatch { shader, schedule, rounds, share: 1.0 }),
        }
    }

    pub fn allocate(&mut self, dtype: DType, shape: &[Dim]) -> Result<View, Refusal> {
        self.buffers
            .allocate(dtype, shape, &self.origin)
            .map_err(|_| "its partial results are too large")
    }

    /// If `view` shows weights, they become a constant in which `order` is row-major. The last axis
    /// is filled up to a multiple of four, and `space` is changed to say so.
    pub fn pack(&mut self, view: &View, space: &mut [Dim], order: &[usize]) -> View {
        let Some(source) = self.buffers.weights(view).cloned() else { return view.clone() };
        let last = order[order.len() - 1];
        let own = |&axis: &usize| {
            if view.at.varies(axis) || axis == last { space[axis].clone() } else { Dim::ONE }
        };
        let shape: Vec<Dim> = order.iter().map(own).collect();
        space[last] = space[last].ceil_div(&4.into()) * 4;
        let padded = [&shape[..shape.len() - 1], &space[last..=last]].concat();
        let (to, elements) = (Affine::dense(&padded), padded.iter().map(typical).product());
        let mut at = Affine::constant(Dim::ZERO, space.len());
        order.iter().zip(&to.strides).for_each(|(&axis, stride)| at.strides[axis] = stride.clone());
        let pieces = Some(vec![Piece { shape, from: view.at.permute(order), to }]);
        View {
            buffer: self.buffers.constant(Constant { source, pieces, elements }),
            dtype: view.dtype,
            at,
        }
    }
}
