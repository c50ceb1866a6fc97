//! The saved form of a model's variables.
//!
//! It has, in little-endian order: 8 bytes of [`MAGIC`], which ends in the format's version; a
//! 64-bit fingerprint of the variables' names, types and ranks; and for each variable its extents
//! as 64-bit integers, then its elements in row-major order. Zeros follow those, up to the
//! variable's greatest size if it has one, and then up to a multiple of 8 bytes.

use indexmap::IndexMap;
use netkiln_graph::{Compare, DType, Dim, Fault, Scalar, Symbol};

use super::Planner;
use super::control::corner;
use super::elementwise::size_formula;
use super::in_place::Carried;
use crate::affine::{Affine, dim, own_symbol};
use crate::buffer::{Buffer, BufferId, View, checked_bytes};
use crate::error::Result;
use crate::formula::{Formula, Term};
use crate::kernel::Kernel;

const MAGIC: [u8; 8] = *b"kilnvar1";

/// The parts of the saved form. Offsets count 64-bit words.
pub(super) struct Saved {
    /// Each 64-bit field, after its offset. An offset depends only on the fields before it.
    numbers: Vec<(Dim, Dim)>,
    /// The offset of each variable's elements.
    elements: Vec<Dim>,
    pub bytes: Dim,
}

fn saved_view(buffer: BufferId, dtype: DType, word: &Dim, shape: &[Dim]) -> View {
    View { buffer, dtype, at: Affine::dense(shape).shifted(&(word * (8 / dtype.size()))) }
}

impl Planner<'_> {
    pub(super) fn saved_form(&self, variables: &[Carried]) -> Result<Saved> {
        let (mut described, mut words) = (crc32fast::Hasher::new(), dim(2));
        let (mut numbers, mut elements) = (vec![(dim(0), dim(i64::from_le_bytes(MAGIC)))], vec![]);
        for (value, variable) in variables.iter().zip(&self.model.variables) {
            let ty = self.model.type_of(value.param);
            described.update(
                format!("{}\0{}\0{}\0", variable.name, ty.dtype.numpy_name(), ty.rank()).as_bytes(),
            );
            for extent in &ty.shape {
                numbers.push((words.clone(), extent.clone()));
                words = words + 1;
            }
            elements.push(words.clone());
            let greatest = checked_bytes(ty.dtype, &ty.shape, &self.origin)?;
            let present = ty.element_count() * ty.dtype.size();
            words =
                words + if ty.is_unbounded() { present } else { greatest.into() }.ceil_div(&dim(8));
        }
        numbers.push((dim(1), dim(described.finalize().into())));
        Ok(Saved { numbers, elements, bytes: words * 8 })
    }

    pub(super) fn save(&mut self, variables: &[Carried], saved: &Saved) {
        let (out, all) = (self.plan.buffers.add(Buffer::Output(0)), [saved.bytes.clone()]);
        let zeros = Formula::constant(Scalar::from_i64(DType::U8, 0));
        self.run(Kernel::map(
            all.to_vec(),
            zeros.stored(saved_view(out, DType::U8, &dim(0), &all)),
        ));
        for (word, number) in &saved.numbers {
            let field = saved_view(out, DType::I64, word, &[]);
            self.run(Kernel::map(Vec::new(), size_formula(number).stored(field)));
        }
        self.copy_saved(variables, saved, out, |kept, saved| Formula::load(kept).stored(saved));
    }

    /// Nothing changes until every field has been checked, and no field is read beyond the end.
    pub(super) fn restore(&mut self, variables: &[Carried], saved: &Saved) {
        let [from, length] = [0, 1].map(|index| self.plan.buffers.add(Buffer::Input(index)));
        let field = |buffer, word: &Dim| Formula::load(saved_view(buffer, DType::I64, word, &[]));
        let length = field(length, &dim(0));
        let mut found: IndexMap<Symbol, Dim> = IndexMap::new();
        self.demand(&size_formula(&dim(saved.bytes.lower_bound())), Compare::Le, &length);
        for (word, number) in &saved.numbers {
            let word = word.substitute(&|symbol| found.get(symbol).cloned());
            if word.as_const().is_none() {
                self.demand(&size_formula(&(&word * 8 + 8)), Compare::Le, &length);
            }
            match number.as_symbol().filter(|&symbol| !found.contains_key(symbol)) {
                Some(symbol) => {
                    let read = own_symbol(&format!("saved {}", symbol.name()), symbol.bounds());
                    self.bind(vec![(read.clone(), field(from, &word))]);
                    found.insert(symbol.clone(), read.into());
                    self.demand_room(variables, symbol, &found[symbol]);
                }
                None => {
                    let number = number.substitute(&|symbol| found.get(symbol).cloned());
                    self.demand(&field(from, &word), Compare::Eq, &size_formula(&number));
                }
            }
        }
        let bytes = saved.bytes.substitute(&|symbol| found.get(symbol).cloned());
        self.demand(&size_formula(&bytes), Compare::Eq, &length);
        // A ceiling is in terms of a call's dimensions, so it is left for the next call to check.
        let plain = |symbol: &Symbol| Symbol::new(symbol.name(), symbol.min(), symbol.max());
        self.bind(found.iter().map(|(symbol, size)| (plain(symbol), size_formula(size))).collect());
        self.copy_saved(variables, saved, from, |kept, saved| Formula::load(saved).stored(kept));
    }

    /// A context may have been made for smaller sizes than the one that saved.
    fn demand_room(&mut self, variables: &[Carried], symbol: &Symbol, size: &Dim) {
        for value in variables.iter().filter(|_| symbol.is_unbounded()) {
            let Buffer::Variable(room) = self.plan.buffers[value.now.buffer].clone() else {
                continue;
            };
            for (axis, _) in value.growing.iter().filter(|(_, grown)| grown == symbol) {
                self.demand(&size_formula(size), Compare::Le, &size_formula(&room.shape[*axis]));
            }
        }
    }

    fn demand(&mut self, left: &Formula, relation: Compare, right: &Formula) {
        let holds = |x: &[usize]| Term::Compare(relation, x[0], x[1]);
        self.check(Formula::combine(&[left, right], DType::Bool, holds), Fault::Assertion);
    }

    fn copy_saved(
        &mut self,
        variables: &[Carried],
        saved: &Saved,
        buffer: BufferId,
        copy: fn(View, View) -> Formula,
    ) {
        for (value, word) in variables.iter().zip(&saved.elements) {
            let shape = self.shape(value.param);
            let formula =
                copy(corner(&value.now, &shape), saved_view(buffer, value.now.dtype, word, &shape));
            self.run(Kernel::map(shape, formula));
        }
    }
}
