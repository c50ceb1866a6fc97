//! A formula at one point, or at a few neighbours.

use netkiln_graph::{DType, Dim};
use netkiln_plan::{Affine, Formula, Place, Term, TermId};

use super::arithmetic::{self, decode, encode, held_as, is_wide};
use super::position::{Point, is_multiple};
use super::writer::Writer;

/// The neighbours along one axis that an invocation stores. The first's coordinate is a multiple of
/// their number, and is within the extent.
pub struct Run<'a> {
    pub axis: usize,
    pub extent: &'a Dim,
    /// What the kernel's work gave for each.
    pub results: &'a [String],
}

impl Writer {
    /// The statements that compute `root`, after which it is `term{root}`.
    fn terms(&mut self, formula: &Formula, root: TermId, point: &Point, result: &str) -> String {
        let mut is_needed = vec![false; root + 1];
        is_needed[root] = true;
        for id in (0..=root).rev() {
            let operands = if is_needed[id] { formula.terms[id].0.operands() } else { Vec::new() };
            operands.into_iter().for_each(|operand| is_needed[operand] = true);
        }
        (0..=root)
            .filter(|&id| is_needed[id])
            .map(|id| self.term(formula, id, point, result))
            .collect()
    }

    /// The statements that compute a formula, and the name of its value.
    pub fn formula(&mut self, formula: &Formula, point: &Point, result: &str) -> (String, String) {
        (self.terms(formula, formula.root, point, result), format!("term{}", formula.root))
    }

    fn term(&mut self, formula: &Formula, id: TermId, point: &Point, result: &str) -> String {
        let (name, type_of) = (|id: TermId| format!("term{id}"), |id: TermId| formula.terms[id].1);
        let (dtype, mut before) = (type_of(id), String::new());
        let value = match formula.terms[id].0 {
            Term::Constant(value) => arithmetic::constant(value),
            Term::Position(ref at) => self.wide_position(at, point),
            Term::Load(ref place) => {
                let position = self.place(formula, place, point);
                self.load(place.view.buffer, dtype, &position)
            }
            Term::Store(ref place, value) => {
                let position = self.place(formula, place, point);
                return self.store(place.view.buffer, dtype, &position, &name(value));
            }
            Term::Result => result.to_owned(),
            Term::Unary(kind, x) => arithmetic::unary(kind, dtype, &name(x)),
            Term::Binary(kind, x, y) => arithmetic::binary(kind, dtype, &name(x), &name(y)),
            Term::Compare(kind, x, y) => arithmetic::compare(kind, type_of(x), &name(x), &name(y)),
            Term::Select(condition, x, y) => format!("select(term{y}, term{x}, term{condition})"),
            Term::Cast(x) => arithmetic::cast(type_of(x), dtype, &name(x)),
            Term::Bitcast(x) => decode(dtype, &encode(type_of(x), &name(x))),
            Term::InRange { index, ref limit, site } => {
                let wide = arithmetic::cast(type_of(index), DType::I64, &name(index));
                let (limit, failure) = (self.wide_size(limit), self.fail(site.0));
                before = format!(
                    "let inside{id} = below64({wide}, {limit});\nif !inside{id} {{ {failure} }}\n"
                );
                format!("select(vec2(0u), {wide}, inside{id})")
            }
        };
        format!("{before}let term{id}: {} = {value};\n", held_as(dtype))
    }

    fn place(&mut self, formula: &Formula, place: &Place, point: &Point) -> String {
        let mut position = self.position(&place.view.at, point);
        for (index, stride) in &place.indirect {
            let low = if is_wide(formula.terms[*index].1) { ".x" } else { "" };
            position += &format!(" + i32(term{index}{low}) * {}", self.size(stride));
        }
        position
    }

    /// It is a number like any other, so it may be too large for a position.
    fn wide_position(&mut self, at: &Affine, point: &Point) -> String {
        let mut sum = self.wide_size(&at.offset);
        for (coordinate, stride) in point.iter().zip(&at.strides) {
            if let Some(coordinate) = coordinate.as_ref().filter(|_| !stride.is_zero()) {
                sum = format!(
                    "add64({sum}, multiply64(extend({coordinate}), {}))",
                    self.wide_size(stride)
                );
            }
        }
        sum
    }

    /// The statements that store a run. Narrow elements that fill whole words need no atomics.
    pub fn store_run(&mut self, formula: &Formula, point: &Point, run: Run) -> String {
        let Run { axis, extent, results } = run;
        let first = point[axis].clone().unwrap_or_else(|| "0i".to_owned());
        let lane = |lane: usize| {
            let mut point = point.clone();
            point[axis] = Some(format!("({first} + {lane})"));
            point
        };
        let (target, mut text) = (formula.target(), String::new());
        if let Term::Store(_, value) = *formula.root_term()
            && (target.dtype.size(), results.len()) == (4, 4)
            && is_aligned(formula, point, (axis, extent), 4)
        {
            // With one store at the end, no lane's loads wait for the lane before it.
            for (index, result) in results.iter().enumerate() {
                let terms = self.terms(formula, value, &lane(index), result);
                let bits = encode(target.dtype, &format!("term{value}"));
                text += &format!("{{\n{terms}words[{index}] = {bits};\n}}\n");
            }
            let position = self.position(&target.at, &lane(0));
            let stored = self.store_quad(target.buffer, &position, "words");
            return format!("{{\nvar words: vec4<u32>;\n{text}{stored}}}\n");
        }
        let each = in_word(formula, point, (axis, extent));
        if let Term::Store(_, value) = *formula.root_term()
            && each > 1
            && results.len().is_multiple_of(each)
        {
            for (word, results) in results.chunks(each).enumerate() {
                let end = self.size(extent);
                text += &format!("if {first} + {} < {end} {{\nvar word = 0i;\n", word * each);
                for (part, result) in results.iter().enumerate() {
                    let terms = self.terms(formula, value, &lane(word * each + part), result);
                    let bits = encode(target.dtype, &format!("term{value}"));
                    text +=
                        &format!("{{\n{terms}word |= i32({bits} << {}u);\n}}\n", 32 / each * part);
                }
                let position = self.position(&target.at, &lane(word * each));
                let position = format!("({position}) >> {}u", each.ilog2());
                text += &(self.store(target.buffer, DType::I32, &position, "word") + "}\n");
            }
            return text;
        }
        for (index, result) in results.iter().enumerate() {
            if index > 0 && !is_multiple(extent, results.len()) {
                text += &format!("if {first} + {index} < {} ", self.size(extent));
            }
            text += &format!("{{\n{}}}\n", self.formula(formula, &lane(index), result).0);
        }
        text
    }
}

/// Whether a formula stores each `count` neighbours along an axis side by side, from a position
/// that is a multiple of that.
fn is_aligned(
    formula: &Formula,
    point: &Point,
    (axis, extent): (usize, &Dim),
    count: usize,
) -> bool {
    let Term::Store(Place { view, indirect }, _) = formula.root_term() else { return false };
    let others = (0..point.len()).filter(|&other| other != axis && point[other].is_some());
    let mut sizes = others.map(|other| &view.at.strides[other]).chain([extent, &view.at.offset]);
    indirect.is_empty()
        && view.at.strides[axis].is_one()
        && sizes.all(|size| is_multiple(size, count))
}

/// How many neighbours along an axis a formula stores in each word, if they fill whole words, and
/// otherwise one.
pub fn in_word(formula: &Formula, point: &Point, along: (usize, &Dim)) -> usize {
    let Term::Store(Place { view, .. }, _) = formula.root_term() else { return 1 };
    let each = (4 / view.dtype.size()).max(1);
    if is_aligned(formula, point, along, each) { each } else { 1 }
}
