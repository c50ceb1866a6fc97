//! A product as batches of matrices, and the functions by which its shaders read them.

use netkiln_graph::{DType, Dim, Tensor};
use netkiln_plan::affine::permuted;
use netkiln_plan::{Buffer, Constant, Formula, Kernel, Product, Source, View};

use super::strips::{RUN, Strips};
use crate::kernels::scheduler::Scheduler;
use crate::shader::arithmetic::held_as;
use crate::shader::{Run, Writer, elements};

/// The depths that [`PLAIN_SPAN`] sums.
const PLAIN_DEPTHS: usize = 4;

const PLAIN_SPAN: &str = "
fn span(left_steps: i32, steps: i32, first: i32, column: i32) -> vec4<Sum> {
    let a = left(left_steps, first);
    return a.x * right(steps, first, column) + a.y * right(steps, first + 1, column)
        + a.z * right(steps, first + 2, column) + a.w * right(steps, first + 3, column);
}";

pub enum Right {
    /// With the extents that it has, which may have more columns than the result.
    Plain(View, Vec<Dim>),
    Blocks(Strips),
}

pub struct Matrices {
    /// The kernel's axes, and then those of the depth.
    pub space: Vec<Dim>,
    pub batches: Vec<usize>,
    pub rows: Vec<usize>,
    pub column: usize,
    pub left: View,
    pub right: Right,
    /// Of the sums.
    pub dtype: DType,
}

impl Matrices {
    pub fn count(&self, axes: &[usize]) -> Dim {
        elements(&permuted(&self.space, axes))
    }

    fn depths(&self) -> Vec<usize> {
        (self.column + 1..self.space.len()).collect()
    }

    pub fn depth(&self) -> Dim {
        self.count(&self.depths())
    }

    /// The text of `span`, and how many depths that sums.
    pub fn span(&self) -> (String, usize) {
        let own = if let Right::Blocks(strips) = &self.right { strips.span() } else { None };
        own.map_or((PLAIN_SPAN.to_owned(), PLAIN_DEPTHS), |text| (text, RUN))
    }

    /// How the weights are held, if that is worth saying.
    pub fn coding(&self) -> String {
        match &self.right {
            Right::Plain(view, _) if view.dtype == DType::F32 => String::new(),
            Right::Plain(view, _) => format!(", weights of {}", view.dtype),
            Right::Blocks(strips) => format!(", weights of {}", strips.blocks().format()),
        }
    }

    /// Declares what the templates use. `store` is over the kernel's axes, and then the part of
    /// the depth if it has more.
    pub fn declare(&self, writer: &mut Writer, store: &Formula) {
        let (space, depths) = (&self.space[..], self.depths());
        writer.declare(&format!("alias Sum = {};", held_as(self.dtype)));
        writer.extent("row_count", &self.count(&self.rows));
        writer.extent("column_count", &self.count(&[self.column]));
        writer.extent("depth", &self.depth());
        writer.offset("left_batch", &self.left.at, (space, &self.batches));
        writer.offset("left_row", &self.left.at, (space, &self.rows));
        writer.loader("left", &self.left, (space, &depths), self.dtype);
        match &self.right {
            Right::Plain(view, space) => {
                writer.offset("right_batch", &view.at, (space, &self.batches));
                writer.offset("right_depth", &view.at, (space, &depths));
                writer.loader("columns", view, (space, &[self.column]), self.dtype);
                writer.declare(
                    "alias right_bits = columns_bits;
fn right_fetch(steps: i32, at: i32, column: i32) -> right_bits {
    if at >= depth() { return right_bits(); }
    return columns_fetch(steps + right_depth(at), column);
}
fn right_decode(quad: right_bits) -> vec4<Sum> { return columns_decode(quad); }
fn right(steps: i32, at: i32, column: i32) -> vec4<Sum> {
    return right_decode(right_fetch(steps, at, column));
}",
                );
            }
            Right::Blocks(strips) => {
                writer.declare(
                    "alias right_bits = vec4<f32>;
fn right_batch(batch: i32) -> i32 { return 0; }
fn right_fetch(steps: i32, at: i32, column: i32) -> right_bits { return right(steps, at, column); }
fn right_decode(quad: right_bits) -> vec4<f32> { return quad; }",
                );
                strips.declare(writer);
            }
        }
        let groups = [("batch", &self.batches[..]), ("row", &self.rows)];
        let (located, mut point) =
            writer.locate(&space[..=self.column], &groups, &Vec::from_iter(store.affines()));
        point[self.column] = Some("column".to_owned());
        point.resize(store.target().at.strides.len(), Some("part".to_owned()));
        let results = [0, 1, 2, 3].map(|lane| format!("sums[{lane}]"));
        let stored = writer.store_run(
            store,
            &point,
            Run { axis: self.column, extent: &space[self.column], results: &results },
        );
        writer.declare(&format!(
            "fn finish(batch: i32, row: i32, column: i32, part: i32, sums: vec4<Sum>) {{
{located}{stored}}}"
        ));
    }
}

impl Scheduler<'_> {
    pub(super) fn matrices(&mut self, kernel: &Kernel, product: &Product) -> Matrices {
        let (space, column) =
            ([&kernel.shape[..], &product.depth].concat(), kernel.shape.len() - 1);
        let (batches, rows): (Vec<usize>, _) =
            (0..column).partition(|&axis| product.right.at.varies(axis));
        let order: Vec<usize> =
            batches.iter().copied().chain(column + 1..space.len()).chain([column]).collect();
        let mut padded = space.clone();
        let mut right = self.pack(&product.right, &mut padded, &order);
        if self.options.multiplies_halves
            && right.buffer != product.right.buffer
            && right.dtype == DType::F32
        {
            self.halve(&mut right);
        }
        let dtype = if product.left.dtype.is_float() { DType::F32 } else { DType::I32 };
        Matrices {
            space,
            batches,
            rows,
            column,
            left: product.left.clone(),
            right: Right::Plain(right, padded),
            dtype,
        }
    }

    fn halve(&mut self, view: &mut View) {
        let Buffer::Constant(single) = self.buffers[view.buffer].clone() else { return };
        let buffer = *self.halved.entry(single).or_insert_with_key(|single| {
            let (elements, packed) = (single.elements, single.pack());
            let singles =
                packed.as_chunks().0.iter().take(elements).map(|&bytes| f32::from_le_bytes(bytes));
            let halves: Vec<u8> =
                singles.flat_map(|x| half::f16::from_f32(x).to_le_bytes()).collect();
            let tensor = Tensor::from_bytes(DType::F16, &[elements], halves.into())
                .expect("each has a half");
            self.buffers.constant(Constant {
                source: Source::Tensor(tensor),
                pieces: None,
                elements,
            })
        });
        (view.buffer, view.dtype) = (buffer, DType::F16);
    }
}
