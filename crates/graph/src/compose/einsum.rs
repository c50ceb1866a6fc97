//! Einstein summation, as matrix products from left to right.

use crate::{Dim, Expr, Result, ensure, invalid};

/// Each operand is compared with all that follow it.
const MAX_OPERANDS: usize = 256;

/// A tensor and its axes' labels. Those of the ellipsis are negative, and count from its end.
struct Term<'b> {
    x: Expr<'b>,
    labels: Vec<i64>,
}

fn labels(term: &str, hidden: usize) -> Vec<i64> {
    let letters = |text: &str| text.bytes().map(i64::from).collect::<Vec<_>>();
    match term.split_once("...") {
        Some((front, back)) => {
            [letters(front), (-(hidden as i64)..0).collect(), letters(back)].concat()
        }
        None => letters(term),
    }
}

impl<'b> Term<'b> {
    fn axes(&self, group: &[i64]) -> Vec<usize> {
        group
            .iter()
            .filter_map(|label| self.labels.iter().position(|other| other == label))
            .collect()
    }

    fn extents(&self, group: &[i64]) -> Vec<Dim> {
        self.axes(group).into_iter().map(|axis| self.x.dim(axis)).collect()
    }

    /// Takes the diagonal of axes that share a label, and sums over the labels that are not needed.
    fn reduced(mut self, needed: &[i64]) -> Self {
        for axis in (0..self.labels.len()).rev() {
            let label = self.labels[axis];
            if let Some(twin) = self.labels[..axis].iter().position(|&other| other == label) {
                let [first, second] = [twin, axis].map(|axis| super::positions_along(self.x, axis));
                self.x = first.equal(second).select(self.x.with_extent(axis, &self.x.dim(twin)), 0);
            } else if needed.contains(&label) {
                continue;
            }
            self.x = self.x.sum(&[axis]).squeeze(&[axis]);
            self.labels.remove(axis);
        }
        self
    }

    /// Sums over the labels that both have and that are not needed later.
    fn contract(&self, other: &Self, needed: &[i64]) -> Self {
        let (shared, rows): (Vec<i64>, Vec<i64>) =
            self.labels.iter().partition(|label| other.labels.contains(label));
        let (batch, summed): (Vec<i64>, Vec<i64>) =
            shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<i64> =
            other.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let matrices = |term: &Self, down: &[i64], across: &[i64]| {
            let merged = [down, across].map(|group| Dim::product(&term.extents(group)));
            let ordered = term.x.transpose(&term.axes(&[&batch, down, across].concat()));
            ordered.reshape(&[&term.extents(&batch)[..], &merged].concat())
        };
        let product = matrices(self, &rows, &summed).matmul(matrices(other, &summed, &columns));
        let outer = (0..batch.len()).map(|axis| product.dim(axis)).collect();
        let x = product.reshape(&[outer, self.extents(&rows), other.extents(&columns)].concat());
        Term { x, labels: [batch, rows, columns].concat() }
    }
}

/// Evaluates an equation as NumPy spells it, with or without `->`.
pub fn einsum<'b>(equation: &str, inputs: &[Expr<'b>]) -> Result<Expr<'b>> {
    let equation = equation.replace(' ', "");
    let misfit = || invalid!("the equation `{equation}` does not fit its inputs");
    let (left, right) = equation
        .split_once("->")
        .map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    let term = |(text, &x): (&str, &Expr<'b>)| Term {
        x,
        labels: labels(text, x.rank().saturating_sub(labels(text, 0).len())),
    };
    let terms: Vec<Term> = left.split(',').zip(inputs).map(term).collect();
    let fits = left.split(',').count() == inputs.len()
        && terms.iter().all(|term| term.labels.len() == term.x.rank());
    ensure!(fits, "{}", misfit());

    ensure!(
        terms.len() <= MAX_OPERANDS,
        "it has {} operands, and the limit is {MAX_OPERANDS}",
        terms.len()
    );

    let all: Vec<i64> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    let hidden = all.iter().map(|&label| (-label).max(0) as usize).max().unwrap_or(0);
    let is_single = |&label: &i64| all.iter().filter(|&&other| other == label).count() == 1;
    let implied = || (-(hidden as i64)..0).chain((0..256).filter(is_single)).collect();
    let result = right.map_or_else(implied, |right| labels(right, hidden));
    let (mut total, mut seen) = (None::<Term>, 0);
    for term in terms {
        seen += term.labels.len();
        let needed = [&result, &all[seen..]].concat();
        total = Some(match total {
            Some(total) => {
                total.contract(&term.reduced(&[&needed[..], &total.labels].concat()), &needed)
            }
            None => term.reduced(&needed),
        });
    }
    let total = total.filter(|total| total.labels.len() == result.len()).ok_or_else(misfit)?;
    Ok(total.x.transpose(&total.axes(&result)))
}
