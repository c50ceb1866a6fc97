//! The kernels of language models, but for their products.

use netkiln_graph::{Binary, BlockProduct, Blocks, DType, Dim, Scalar};
use netkiln_plan::{self as plan, Affine, Formula, Kernel, Term, View};

use super::product::Strips;
use super::scheduler::{Dispatch, Refusal, Scheduler};
use crate::shader::{Run, Writer};

impl Scheduler<'_> {
    /// Runs `body` for each `row` of a kernel's two axes and each `first` of four columns. It sets
    /// `results`.
    fn by_quads(
        &self,
        mut writer: Writer,
        kernel: &Kernel,
        body: &str,
        schedule: &str,
    ) -> Result<Dispatch, Refusal> {
        let (quads, results) = (
            kernel.shape[1].ceil_div(&4.into()),
            [0, 1, 2, 3].map(|lane| format!("results[{lane}]")),
        );
        let point = ["row", "first"].map(|name| Some(name.to_owned())).into();
        let stored = writer.store_run(
            &kernel.store,
            &point,
            Run { axis: 1, extent: &kernel.shape[1], results: &results },
        );
        let count = writer.size(&quads);
        let body = format!(
            "let row = quotient(index, {count});\n\
             let first = 4 * (index - row * {count});\n{body}\n{stored}"
        );
        self.for_each(writer, (&(&kernel.shape[0] * quads), 1), &body, schedule)
    }

    /// The rounded rows stay floats, since the products here multiply floats.
    pub fn round(&self, kernel: &Kernel, input: &View) -> Result<Dispatch, Refusal> {
        let mut writer = self.writer();
        writer.loader("inputs", input, (&kernel.shape, &[1]), DType::F32);
        let (pitch, run, least) = (
            writer.size(&input.at.strides[0]),
            BlockProduct::ROUNDED,
            BlockProduct::LEAST_MAGNITUDE,
        );
        let body = format!(
            "var peak = {least:e};
for (var other = 0; other < {run}; other += 4) {{
    let own = abs(inputs(row * {pitch}, first / {run} * {run} + other));
    peak = greatest(peak, greatest(greatest(own.x, own.y), greatest(own.z, own.w)));
}}
let results = round(inputs(row * {pitch}, first) * (127.0 / peak)) * (peak * (1.0 / 127.0));"
        );
        self.by_quads(writer, kernel, &body, "four elements in an invocation")
    }

    /// A table that a product reads too is held once.
    pub fn block_rows(
        &mut self,
        kernel: &Kernel,
        indices: &View,
        blocks: &Blocks,
    ) -> Result<Dispatch, Refusal> {
        let (strips, mut writer) = (Strips::new(blocks.clone(), self.buffers), self.writer());
        strips.declare(&mut writer);
        let position = writer.position(&indices.at, &vec![Some("row".to_owned()), None]);
        let picked = writer.load(indices.buffer, indices.dtype, &position);
        let body = format!(
            "let picked = {picked};
var results = vec4(0.0);
for (var lane = 0; lane < 4; lane++) {{
    results[lane] = right(0, first + lane, picked & ~3)[picked & 3];
}}"
        );
        self.by_quads(writer, kernel, &body, &format!("weights of {}", blocks.format()))
    }

    pub fn causal_attention(
        &self,
        kernel: &Kernel,
        work: &plan::Attention,
    ) -> Result<Vec<Dispatch>, Refusal> {
        let ([count, heads, size], groups) = (&kernel.shape[..], Dim::from(work.groups)) else {
            unreachable!("attention has three axes")
        };
        let (members, size) = (heads.floor_div(&groups), size.typical() as usize);
        // The axes become the group, the head within it, the query or the key, and the feature.
        let axis = |axis: usize| {
            Affine::axis(&[groups.clone(), members.clone(), 2.into(), 2.into()], axis)
        };
        let of_query = [axis(2), axis(0).times(&members).plus(&axis(1)), axis(3)];
        let of_key = |view: &View| view.with(view.at.compose(&[axis(0), axis(2), axis(3)], 4));
        let scale = Formula::constant(Scalar::from_f64(DType::F32, work.op.scale.into()));
        self.attention(&plan::ScoredAttention {
            shape: vec![groups.clone(), members.clone(), count.clone()],
            key_count: work.total.clone(),
            depth: size,
            width: size,
            queries: work.queries.with(work.queries.at.compose(&of_query, 4)),
            keys: of_key(&work.keys),
            values: of_key(&work.values),
            score: Formula::leaf(Term::Result, DType::F32).binary(Binary::Mul, &scale),
            causal: Some(
                work.op.window.map_or(i32::MAX, |window| window.min(i32::MAX as u32) as i32)
                    as usize,
            ),
            clears_nan: false,
            store: kernel.store.moved(|at| at.compose(&of_query, 4)),
        })
    }
}
