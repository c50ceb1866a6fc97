//! Linear functions of coordinates. Every transpose, slice, broadcast and window is one.

use netkiln_graph::{Dim, Symbol};

/// `offset + Σ strides[i] * coordinate[i]`. An axis of extent one has stride zero, so broadcasting
/// changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    pub offset: Dim,
    pub strides: Vec<Dim>,
}

/// A symbol of the plan's own. No model's symbol has a name like it.
pub fn own_symbol(name: &str, (min, max): (i64, i64)) -> Symbol {
    Symbol::new(format!("\0{name}"), min, max)
}

pub fn is_own_symbol(symbol: &Symbol) -> bool {
    symbol.name().starts_with('\0')
}

pub fn dim(value: i64) -> Dim {
    Dim::from(value)
}

pub fn is(dim: &Dim, value: i64) -> bool {
    dim.as_const() == Some(value)
}

pub fn count(shape: &[Dim]) -> Dim {
    shape.iter().fold(dim(1), |count, extent| count * extent.clone())
}

/// The upper bound of `dim`, and at least one.
pub fn upper(dim: &Dim) -> usize {
    dim.upper_bound().max(1) as usize
}

/// What `dim` is weighed by when choosing a schedule, and at least one. No result may depend on its
/// being a bound.
pub fn typical(dim: &Dim) -> usize {
    dim.typical().max(1) as usize
}

pub fn typical_count(shape: &[Dim]) -> usize {
    shape.iter().fold(1, |count, extent| count.saturating_mul(typical(extent)))
}

pub fn permuted<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

impl Affine {
    pub fn constant(offset: Dim, rank: usize) -> Affine {
        Affine { offset, strides: vec![dim(0); rank] }
    }

    /// The coordinate along one axis of `shape`.
    pub fn axis(shape: &[Dim], axis: usize) -> Affine {
        let mut coordinate = Affine::constant(dim(0), shape.len());
        coordinate.strides[axis] = dim(i64::from(!is(&shape[axis], 1)));
        coordinate
    }

    pub fn axes(shape: &[Dim]) -> Vec<Affine> {
        (0..shape.len()).map(|axis| Affine::axis(shape, axis)).collect()
    }

    /// Row-major positions.
    pub fn dense(shape: &[Dim]) -> Affine {
        let mut dense = Affine::constant(dim(0), shape.len());
        let mut stride = dim(1);
        for (axis, extent) in shape.iter().enumerate().rev().filter(|(_, extent)| !is(extent, 1)) {
            dense.strides[axis] = stride.clone();
            stride = stride * extent.clone();
        }
        dense
    }

    pub fn varies(&self, axis: usize) -> bool {
        !is(&self.strides[axis], 0)
    }

    pub fn times(&self, factor: &Dim) -> Affine {
        let scale = |dim: &Dim| dim.clone() * factor.clone();
        Affine { offset: scale(&self.offset), strides: self.strides.iter().map(scale).collect() }
    }

    pub fn plus(&self, other: &Affine) -> Affine {
        let strides =
            self.strides.iter().zip(&other.strides).map(|(a, b)| a.clone() + b.clone()).collect();
        Affine { offset: self.offset.clone() + other.offset.clone(), strides }
    }

    pub fn shifted(mut self, by: &Dim) -> Affine {
        self.offset = self.offset + by.clone();
        self
    }

    /// The same function over `rank` new axes, given each old coordinate in terms of them.
    pub fn compose(&self, coordinates: &[Affine], rank: usize) -> Affine {
        let terms = self.strides.iter().zip(coordinates).filter(|(stride, _)| !is(stride, 0));
        terms.fold(Affine::constant(self.offset.clone(), rank), |sum, (stride, old)| {
            sum.plus(&old.times(stride))
        })
    }

    pub fn permute(&self, order: &[usize]) -> Affine {
        Affine { offset: self.offset.clone(), strides: permuted(&self.strides, order) }
    }

    /// The coordinates `start + i * step`, over a box of `size`.
    pub fn strided(start: &[Dim], step: &[i64], size: &[Dim]) -> Vec<Affine> {
        (0..size.len())
            .map(|axis| Affine::axis(size, axis).times(&dim(step[axis])).shifted(&start[axis]))
            .collect()
    }

    /// Over the box of `size` whose coordinate `i` is `start + i * step` here.
    pub fn slice(&self, start: &[Dim], step: &[i64], size: &[Dim]) -> Affine {
        self.compose(&Affine::strided(start, step, size), size.len())
    }

    /// Over the box of `size` that begins at `start`.
    pub fn window(&self, start: &[Dim], size: &[Dim]) -> Affine {
        self.slice(start, &vec![1; size.len()], size)
    }

    /// Keeps `size` coordinates of one axis, from `start`.
    pub fn narrow(&mut self, axis: usize, start: &Dim, size: &Dim) {
        self.offset = &self.offset + start * &self.strides[axis];
        if is(size, 1) {
            self.strides[axis] = dim(0);
        }
    }

    /// Whether stepping off the end of the axis `inner` is one step along `outer`.
    pub fn runs_on(&self, outer: usize, inner: usize, inner_extent: &Dim) -> bool {
        self.strides[outer] == self.strides[inner].clone() * inner_extent.clone()
    }

    /// The same elements in the same order under another shape, unless that is not linear.
    pub fn reshape(&self, from: &[Dim], to: &[Dim]) -> Option<Affine> {
        let mut reshaped = Affine::constant(self.offset.clone(), to.len());
        if from.iter().any(|extent| is(extent, 0)) {
            return Some(reshaped);
        }
        // Runs of evenly spaced elements, as (length, stride), outermost first.
        let mut runs: Vec<(Dim, Dim)> = Vec::new();
        for (extent, stride) in from.iter().zip(&self.strides).filter(|(extent, _)| !is(extent, 1))
        {
            match runs.last_mut() {
                Some(run) if run.1 == stride.clone() * extent.clone() => {
                    *run = (run.0.clone() * extent.clone(), stride.clone());
                }
                _ => runs.push((extent.clone(), stride.clone())),
            }
        }
        for (axis, extent) in to.iter().enumerate().rev().filter(|(_, extent)| !is(extent, 1)) {
            let Some((length, stride)) = runs.pop() else { break };
            // The counts are equal, so the outermost run holds whatever is left.
            let rest = if runs.is_empty() { dim(0) } else { length.exact_div(extent)? };
            if !is(&rest, 1) {
                runs.push((rest, stride.clone() * extent.clone()));
            }
            reshaped.strides[axis] = stride;
        }
        Some(reshaped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(extents: &[i64]) -> Vec<Dim> {
        extents.iter().copied().map(dim).collect()
    }

    #[test]
    fn a_transposed_view_splits_but_does_not_merge() {
        let transposed = Affine::dense(&shape(&[6, 4])).permute(&[1, 0]);
        let split = transposed.reshape(&shape(&[4, 6]), &shape(&[4, 1, 2, 3])).unwrap();
        assert_eq!(split.strides, shape(&[1, 0, 12, 4]));
        assert_eq!(transposed.reshape(&shape(&[4, 6]), &shape(&[24])), None);
        assert_eq!(transposed.reshape(&shape(&[4, 6]), &shape(&[6, 4])), None);
    }

    #[test]
    fn a_slice_moves_the_offset_and_scales_the_strides() {
        let sliced =
            Affine::dense(&shape(&[5, 7])).slice(&shape(&[2, 6]), &[1, -2], &shape(&[1, 3]));
        assert_eq!(sliced, Affine { offset: dim(20), strides: shape(&[0, -2]) });
    }
}
