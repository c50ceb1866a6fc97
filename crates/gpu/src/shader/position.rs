//! Coordinates, and the positions that they have in a buffer.
//!
//! A kernel takes each group of its axes as one run of numbers. Neighbouring axes that every access
//! walks evenly share one coordinate, which stands at the innermost of them.

use netkiln_graph::{DType, Dim};
use netkiln_plan::affine::{is, permuted};
use netkiln_plan::{Affine, View};

use super::arithmetic::held_as;
use super::writer::{Quad, Writer};

/// An expression for each axis, or `None` for zero.
pub type Point = Vec<Option<String>>;

/// The elements in a box, which has none if any extent is negative.
pub fn elements(shape: &[Dim]) -> Dim {
    shape.iter().fold(Dim::ONE, |count, extent| count * extent.maximum(&Dim::ZERO))
}

pub fn is_multiple(size: &Dim, of: usize) -> bool {
    size.is_zero() || size.exact_div(&of.into()).is_some()
}

/// What is left of `axes` once those are merged that all of `affines` walk evenly: the innermost
/// axis of each run, with the run's extent.
pub fn runs(space: &[Dim], axes: &[usize], affines: &[&Affine]) -> Vec<(usize, Dim)> {
    let mut runs: Vec<(usize, Dim)> = Vec::new();
    for &axis in axes.iter().filter(|&&axis| !is(&space[axis], 1)) {
        let extent = space[axis].maximum(&Dim::ZERO);
        match runs.last_mut() {
            Some(run) if affines.iter().all(|at| at.runs_on(run.0, axis, &space[axis])) => {
                *run = (axis, &run.1 * extent);
            }
            _ => runs.push((axis, extent)),
        }
    }
    runs
}

impl Writer {
    /// The statements that set the coordinates of `runs` in `point`, from their number `flat`.
    pub fn unravel(&mut self, flat: &str, runs: &[(usize, Dim)], point: &mut Point) -> String {
        let (mut text, mut rest) = (String::new(), flat.to_owned());
        for (index, (axis, extent)) in runs.iter().enumerate().rev() {
            if index > 0 {
                let extent = self.size(&extent.maximum(&Dim::ONE));
                text += &format!("let above{axis} = quotient({rest}, {extent});\n");
                text += &format!("let at{axis} = {rest} - above{axis} * {extent};\n");
            } else {
                text += &format!("let at{axis} = {rest};\n");
            }
            (point[*axis], rest) = (Some(format!("at{axis}")), format!("above{axis}"));
        }
        text
    }

    /// As [`Writer::unravel`] for some groups of axes, each with its number, and the point.
    pub fn locate(
        &mut self,
        space: &[Dim],
        groups: &[(&str, &[usize])],
        affines: &[&Affine],
    ) -> (String, Point) {
        let (mut text, mut point) = (String::new(), vec![None; space.len()]);
        for (flat, axes) in groups {
            text += &self.unravel(flat, &runs(space, axes, affines), &mut point);
        }
        (text, point)
    }

    pub fn position(&mut self, at: &Affine, point: &Point) -> String {
        let mut sum = self.size(&at.offset);
        for (coordinate, stride) in point.iter().zip(&at.strides) {
            if let Some(coordinate) = coordinate.as_ref().filter(|_| !stride.is_zero()) {
                sum += &format!(" + {coordinate} * {}", self.size(stride));
            }
        }
        sum
    }

    /// Declares `fn name(flat: i32) -> i32`, the steps of `at` to that number among `axes`.
    pub fn offset(&mut self, name: &str, at: &Affine, (space, axes): (&[Dim], &[usize])) {
        let at = Affine { offset: Dim::ZERO, strides: at.strides.clone() };
        let (located, point) = self.locate(space, &[("flat", axes)], &[&at]);
        let position = self.position(&at, &point);
        self.declare(&format!("fn {name}(flat: i32) -> i32 {{\n{located}return {position};\n}}"));
    }

    /// Declares `fn name(steps: i32, flat: i32) -> vec4`, which gives four neighbours along `axes`
    /// as `dtype` holds them, with zeros past the end. `flat` is a multiple of four, and `steps`
    /// are those along the view's other axes.
    ///
    /// Its halves are `name_fetch`, which gives a `name_bits`, and `name_decode`. A GPU waits for a
    /// load only at its first use, so work between the two hides the wait.
    pub fn loader(
        &mut self,
        name: &str,
        view: &View,
        (space, axes): (&[Dim], &[usize]),
        dtype: DType,
    ) {
        self.offset(&format!("{name}_along"), &view.at, (space, axes));
        let (ty, end) = (held_as(dtype), self.size(&elements(&permuted(space, axes))));
        let start = self.size(&view.at.offset);
        let at = |flat: &str| format!("{start} + steps + {name}_along({flat})");
        let runs = runs(space, axes, &[&view.at]);
        let is_aligned = runs.last().is_some_and(|(inner, extent)| {
            let is_outer =
                |&axis: &usize| !axes.contains(&axis) || runs.iter().any(|run| run.0 == axis);
            let others = (0..space.len()).filter(|axis| axis != inner).filter(is_outer);
            let mut sizes =
                others.map(|axis| &view.at.strides[axis]).chain([extent, &view.at.offset]);
            view.at.strides[*inner].is_one() && sizes.all(|size| is_multiple(size, 4))
        });
        let (body, bits, decoder) = if is_aligned {
            let Quad { bits, ty, decoder } = self.fetch_quad(view.buffer, view.dtype, &at("flat"));
            (format!("if flat < {end} {{ quad = {bits}; }}\n"), ty, decoder)
        } else {
            let lane = |lane: usize| {
                let value = self.load(view.buffer, view.dtype, &at(&format!("flat + {lane}")));
                format!("if flat + {lane} < {end} {{ quad[{lane}] = {ty}({value}); }}\n")
            };
            ((0..4).map(lane).collect(), format!("vec4<{ty}>"), "")
        };
        self.declare(&format!(
            "alias {name}_bits = {bits};
fn {name}_fetch(steps: i32, flat: i32) -> {bits} {{\nvar quad = {bits}();\n{body}return quad;\n}}
fn {name}_decode(quad: {bits}) -> vec4<{ty}> {{ return vec4<{ty}>({decoder}(quad)); }}
fn {name}(steps: i32, flat: i32) -> vec4<{ty}> {{
    return {name}_decode({name}_fetch(steps, flat));\n}}"
        ));
    }
}
