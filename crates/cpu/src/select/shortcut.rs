//! Which shortcut a product by weights may take.

use netkiln_graph::DType;
use netkiln_plan::affine::is;
use netkiln_plan::{CHEAPEST, Decision, PINNED, Way};

use super::Selector;
use crate::cost::Tiles;
use crate::kernel::{Contraction, Kernel, Work};
use crate::pin::{self, Choice};
use crate::schedule;
use crate::shortcut::{Shortcut, break_even_density};

/// Zeros are skipped if that is expected to pay up to this density.
const MIN_BREAK_EVEN: f64 = 0.55;

impl Selector<'_> {
    /// The last pin that names a shortcut, or the lack of one.
    fn pinned_shortcut(&self) -> Option<Option<Shortcut>> {
        pin::choices(&self.options.pins, self.origin).find_map(|choice| match choice {
            Choice::Shortcut(shortcut) => Some(shortcut),
            _ => None,
        })
    }

    /// The columns in a strip, if `product` is to skip the zeros of its left operand.
    pub(super) fn sparse_strip(
        &self,
        product: &Contraction,
        [rows, columns]: [usize; 2],
    ) -> Option<usize> {
        let (run, stride) = product.depth.last()?;
        let pinned = self.pinned_shortcut();
        let is_wanted = pinned.map_or(self.rectified.contains(&product.left.buffer), |pinned| {
            pinned == Some(Shortcut::Sparse)
        });
        let suits = is_wanted && is(stride, 1) && is_of_floats(product);
        let matrix = self.matrix.as_ref().filter(|_| suits)?;
        let run = run.as_usize().filter(|&run| run > 0)?;
        let (strip, machine) = self.layouts.sparse_strip([rows, columns, run])?;
        let plain = Tiles::of_floats(machine).fewest_cycles([rows, columns, 1]) / rows as f64;
        let pays = break_even_density(machine, [columns, strip, run], plain) >= MIN_BREAK_EVEN;
        ((pays || pinned.is_some()) && self.layouts.survey(matrix).is_finite).then_some(strip)
    }

    /// Gives `kernel` the shortcut that it may take, and records why.
    pub(super) fn allow_shortcut(&mut self, kernel: &mut Kernel, is_sparse: bool) {
        let Work::Contraction(product) = &kernel.work else { return };
        let pinned = self.pinned_shortcut();
        let is_direct = pin::choices(&self.options.pins, self.origin)
            .find(|choice| matches!(choice, Choice::Algorithm(_)))
            == Some(Choice::Algorithm(None));
        // Sums of sixteen such integers still fit 16 bits.
        let is_exact = (product.left.dtype, product.right.dtype) == (DType::I16, DType::I8)
            && self.left_magnitude <= i16::MAX as u64 / 16
            && !self.machine.is_source;
        let matrix = self.matrix.as_ref().filter(|_| is_of_floats(product));
        let (shortcut, name) = match pinned {
            _ if self.machine.is_micro() || !(is_exact || matrix.is_some()) => return,
            _ if is_sparse && self.machine.scans_masks() => (Shortcut::Sparse, "sparse"),
            Some(Some(strassen @ Shortcut::Strassen { .. })) => (strassen, "strassen"),
            None if !is_direct => (Shortcut::Strassen { is_pinned: false }, "strassen"),
            _ => return,
        };
        let mut with = kernel.clone();
        if let Work::Contraction(product) = &mut with.work {
            product.shortcut = Some(shortcut);
        }
        let scheduled = schedule::choose(&with, self.machine);
        let Some(saved) = scheduled.saved else { return };
        let is_safe = shortcut == Shortcut::Sparse
            || matrix
                .map(|matrix| self.layouts.survey(matrix))
                .is_none_or(|survey| survey.is_balanced || (survey.is_finite && pinned.is_some()));
        if is_safe {
            *kernel = with;
        }
        if self.options.explain {
            let way = |name: &str, cycles| Way { name: name.to_owned(), cycles };
            let plain = scheduled.cycles as f64;
            self.decisions.push(Decision::Choice {
                origin: self.origin.clone(),
                subject: "shortcut",
                ways: vec![way("plain", plain), way(name, plain - saved)],
                chosen: if is_safe { name } else { "plain" }.to_owned(),
                why: match is_safe {
                    true => pinned.map_or(CHEAPEST, |_| PINNED),
                    false => "its weights' rows or columns differ too much in size to be added",
                },
            });
        }
    }
}

fn is_of_floats(product: &Contraction) -> bool {
    (product.left.dtype, product.right.dtype) == (DType::F32, DType::F32)
}
