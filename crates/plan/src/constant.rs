//! Constants in the layouts that kernels read. A constant is only a recipe until its bytes are
//! asked for.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use netkiln_graph::{DType, Dim, Encoded, Tensor};

use crate::affine::Affine;
use crate::node_table::NodeTable;
use crate::strips::BlockStrips;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The tensor's memory, as its strides have it.
    Tensor(Tensor),
    /// Its values as `f32`, at its [decoded strides](Encoded::decoded_strides). It stays encoded
    /// until it is packed.
    Encoded(Box<Encoded>),
    /// A dense `[points, points, rest]`.
    Transformed(Box<FilterTransform>),
    /// Dense planes of `f32`.
    Combined(Box<Combination>),
    /// Another's `f32`, rounded to `f16` or `bf16`.
    Narrowed(Box<Source>, DType),
    /// Words of `i32`.
    Nodes(Box<NodeTable>),
    /// Bytes.
    Strips(Box<BlockStrips>),
}

/// Dense filters of `[taps, taps, rest]`, with each of their first two axes multiplied by a matrix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FilterTransform {
    /// Of `f32` or `i8`.
    pub filters: Constant,
    /// A row for each point.
    pub matrix: &'static [[i8; 3]],
    /// What a float is divided by along each axis. An integer keeps this factor, and is held as
    /// `i16`.
    pub divisor: u8,
}

/// Linear combinations of the equal planes that a constant of `f32` is cut into.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Combination {
    planes: Constant,
    /// For each combination, the bits of an `f64` for each plane.
    factors: Vec<Vec<u64>>,
}

impl Combination {
    pub fn new(planes: Constant, factors: &[Vec<f64>]) -> Combination {
        let bits = |row: &Vec<f64>| row.iter().map(|factor| factor.to_bits()).collect();
        Combination { planes, factors: factors.iter().map(bits).collect() }
    }

    fn plane_elements(&self) -> usize {
        self.planes.elements / self.factors[0].len()
    }

    /// Each element is rounded once.
    fn apply(&self) -> Vec<u8> {
        let (planes, length) = (self.planes.pack(), self.plane_elements());
        let mut bytes = Vec::with_capacity(self.factors.len() * length * size_of::<f32>());
        for row in &self.factors {
            let mut sums = vec![0.0; length];
            for (&bits, plane) in row.iter().zip(planes.as_chunks().0.chunks(length)) {
                let factor = f64::from_bits(bits);
                if factor != 0.0 {
                    for (sum, &x) in sums.iter_mut().zip(plane) {
                        *sum += factor * f64::from(f32::from_le_bytes(x));
                    }
                }
            }
            sums.iter().for_each(|&sum| bytes.extend((sum as f32).to_le_bytes()));
        }
        bytes
    }
}

impl Source {
    pub fn dtype(&self) -> DType {
        match self {
            Source::Tensor(tensor) => tensor.dtype(),
            Source::Encoded(_) | Source::Combined(_) => DType::F32,
            Source::Transformed(transform) if transform.filters.dtype().is_float() => DType::F32,
            Source::Transformed(_) => DType::I16,
            Source::Narrowed(_, dtype) => *dtype,
            Source::Nodes(_) => DType::I32,
            Source::Strips(_) => DType::U8,
        }
    }

    /// What its elements take as the model stored them.
    pub fn stored_bytes(&self) -> usize {
        match self {
            Source::Tensor(_) | Source::Nodes(_) => self.decoded_bytes(),
            Source::Encoded(weights) => weights.stored_bytes(),
            Source::Narrowed(wide, _) => wide.stored_bytes(),
            Source::Strips(strips) => strips.blocks.bytes().len(),
            Source::Transformed(transform) => transform.filters.source.stored_bytes(),
            Source::Combined(combination) => combination.planes.source.stored_bytes(),
        }
    }

    /// What they take as elements of [`Source::dtype`].
    pub fn decoded_bytes(&self) -> usize {
        self.dtype().bytes_for(match self {
            Source::Tensor(tensor) => tensor.without_broadcast().len(),
            Source::Encoded(weights) => weights.codes().len(),
            Source::Transformed(transform) => {
                transform.filters.elements / 9 * transform.matrix.len().pow(2)
            }
            Source::Combined(all) => all.factors.len() * all.plane_elements(),
            Source::Narrowed(wide, _) => wide.decoded_bytes() / size_of::<f32>(),
            Source::Nodes(table) => table.words(),
            Source::Strips(strips) => strips.bytes(),
        })
    }

    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match self {
            Source::Narrowed(wide, dtype) => narrowed(&wide.bytes(), *dtype).into(),
            Source::Tensor(tensor) => tensor.raw().into(),
            Source::Encoded(weights) => Vec::from(weights.decode().into_raw()).into(),
            Source::Transformed(transform) => transform.apply().into(),
            Source::Combined(combination) => combination.apply().into(),
            Source::Nodes(table) => table.pack().into(),
            Source::Strips(strips) => strips.pack().flatten().collect(),
        }
    }
}

impl Eq for Source {}

fn narrowed(singles: &[u8], dtype: DType) -> Vec<u8> {
    let values = singles.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    let halves: Vec<[u8; 2]> = match dtype {
        DType::F16 => values.map(|x| half::f16::from_f32(x).to_le_bytes()).collect(),
        _ => values.map(|x| half::bf16::from_f32(x).to_le_bytes()).collect(),
    };
    halves.into_flattened()
}

/// Large constants are shared only where they are the same view, so that none is read to be
/// compared.
impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Source::Tensor(tensor) => tensor.fingerprint(state),
            Source::Encoded(weights) => weights.hash(state),
            Source::Transformed(transform) => transform.hash(state),
            Source::Combined(combination) => combination.hash(state),
            Source::Narrowed(wide, dtype) => (wide, dtype).hash(state),
            Source::Nodes(table) => table.hash(state),
            Source::Strips(strips) => strips.hash(state),
        }
    }
}

impl FilterTransform {
    fn apply(&self) -> Vec<u8> {
        fn mix<'a>(row: &[i8; 3], planes: &'a [f32]) -> impl Iterator<Item = f32> + use<'a> {
            let ((first, rest), weights) = (planes.split_at(planes.len() / 3), row.map(f32::from));
            let (second, third) = rest.split_at(first.len());
            let taps = first.iter().zip(second).zip(third);
            taps.map(move |((a, b), c)| weights[0] * a + weights[1] * b + weights[2] * c)
        }
        let (stored, is_float) = (self.filters.pack(), self.filters.dtype().is_float());
        let values: Vec<f32> = match is_float {
            true => stored.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
            false => stored.iter().map(|&byte| byte.cast_signed().into()).collect(),
        };
        let (plane_bytes, divisor) =
            (values.len() / 9 * if is_float { 4 } else { 2 }, f32::from(self.divisor).powi(2));
        let mut bytes = vec![0; plane_bytes * self.matrix.len().pow(2)];
        let mut planes = bytes.chunks_mut(plane_bytes);
        for down in self.matrix {
            let row: Vec<f32> = mix(down, &values).collect();
            for (across, plane) in self.matrix.iter().zip(planes.by_ref()) {
                let point = mix(across, &row);
                match is_float {
                    true => plane
                        .as_chunks_mut()
                        .0
                        .iter_mut()
                        .zip(point)
                        .for_each(|(to, x)| *to = (x / divisor).to_le_bytes()),
                    false => plane
                        .as_chunks_mut()
                        .0
                        .iter_mut()
                        .zip(point)
                        .for_each(|(to, x)| *to = (x as i16).to_le_bytes()),
                }
            }
        }
        bytes
    }
}

/// A box of elements, and where each is in the source and in the packed constant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Piece {
    pub shape: Vec<Dim>,
    pub from: Affine,
    pub to: Affine,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Constant {
    pub source: Source,
    /// `None` keeps the source as it is. What no piece covers is zero.
    pub pieces: Option<Vec<Piece>>,
    pub elements: usize,
}

impl Constant {
    pub fn dtype(&self) -> DType {
        self.source.dtype()
    }

    pub fn bytes(&self) -> usize {
        self.elements * self.dtype().size()
    }

    /// [`Constant::pack`], in runs if it may be too large to hold twice. An empty constant has
    /// none.
    pub(crate) fn runs(&self) -> Box<dyn Iterator<Item = Cow<'_, [u8]>> + '_> {
        match &self.source {
            Source::Strips(strips) => Box::new(strips.pack().map(Cow::from)),
            _ => Box::new((self.elements > 0).then(|| self.pack()).into_iter()),
        }
    }

    /// At least [`Constant::bytes`] of them.
    pub fn pack(&self) -> Cow<'_, [u8]> {
        let source = self.source.bytes();
        let Some(pieces) = &self.pieces else { return source };
        let mut packed = vec![0; self.bytes()];
        for piece in pieces {
            match self.dtype().size() {
                1 => piece.copy::<1>(&source, &mut packed),
                2 => piece.copy::<2>(&source, &mut packed),
                4 => piece.copy::<4>(&source, &mut packed),
                _ => piece.copy::<8>(&source, &mut packed),
            }
        }
        packed.into()
    }
}

impl Piece {
    fn copy<const SIZE: usize>(&self, source: &[u8], packed: &mut [u8]) {
        let known = |dim: &Dim| dim.as_const().expect("a constant has a fixed layout") as isize;
        let axis = |axis: usize| {
            [&self.shape, &self.from.strides, &self.to.strides].map(|dims| known(&dims[axis]))
        };
        let mut axes: Vec<[isize; 3]> =
            (0..self.shape.len()).map(axis).filter(|axis| axis[0] != 1).collect();
        axes.sort_by_key(|&[_, _, to]| std::cmp::Reverse(to));
        let starts = (known(&self.from.offset), known(&self.to.offset));
        copy_box(&axes, starts, source.as_chunks::<SIZE>().0, packed.as_chunks_mut::<SIZE>().0);
    }
}

/// Each axis is `[extent, stride in source, stride in packed]`.
fn copy_box<T: Copy>(
    axes: &[[isize; 3]],
    (from, to): (isize, isize),
    source: &[T],
    packed: &mut [T],
) {
    match *axes {
        [] => packed[to as usize] = source[from as usize],
        [[extent, from_stride, to_stride]] => {
            (0..extent).for_each(|i| {
                packed[(to + i * to_stride) as usize] = source[(from + i * from_stride) as usize]
            });
        }
        [[extent, from_stride, to_stride], ref inner @ ..] => {
            (0..extent).for_each(|i| {
                copy_box(inner, (from + i * from_stride, to + i * to_stride), source, packed)
            });
        }
    }
}
