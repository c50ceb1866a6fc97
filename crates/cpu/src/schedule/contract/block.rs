//! The rows that one task of a product takes, counted through all of its lines.

use netkiln_kernel::Val;

use super::Contract;
use crate::emit::{Frame, Point};
use crate::schedule::loops::{Span, fold_nest};

pub struct Block<'a, 'b> {
    pub schedule: &'a Contract,
    pub frame: &'a Frame<'b>,
    pub batch: &'a [Val<'b>],
    /// For each axis of lines, and then for the rows.
    pub spans: Vec<Span<'b>>,
    pub scratch: Val<'b>,
}

impl<'b> Block<'_, 'b> {
    pub fn count(&self) -> Val<'b> {
        self.spans.iter().fold(self.frame.b.index(1), |count, span| count * (span.end - span.start))
    }

    fn point(&self, coordinates: &[Val<'b>]) -> Point<'b> {
        Point::scalar([self.batch, coordinates, &[self.frame.b.index(0)]].concat())
    }

    /// At the first column of the row with this number.
    pub fn row(&self, mut number: Val<'b>) -> Point<'b> {
        let mut at = Vec::from_iter(self.spans.iter().map(|span| span.start));
        for (axis, span) in self.spans.iter().enumerate().skip(1).rev() {
            let (outer, within) = number.div_rem(span.end - span.start);
            (number, at[axis]) = (outer, span.start + within);
        }
        at[0] = at[0] + number;
        self.point(&at)
    }

    /// Visits the rows in order, each with its number, and carries values.
    pub fn fold(
        &self,
        carried: &[Val<'b>],
        body: &dyn Fn(Val<'b>, Point<'b>, Vec<Val<'b>>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let start = [&[self.frame.b.index(0)], carried].concat();
        let mut end = fold_nest(&self.spans, &start, &|at, mut carried| {
            let number = carried.remove(0);
            [vec![number + 1], body(number, self.point(at), carried)].concat()
        });
        end.split_off(1)
    }

    /// The address of each run of a row's depth, with the run's number.
    pub fn fold_runs(
        &self,
        row: &Point<'b>,
        carried: &[Val<'b>],
        body: &dyn Fn(Val<'b>, Val<'b>, Vec<Val<'b>>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let (frame, product) = (self.frame, &self.schedule.product);
        let outer = &product.depth[..product.depth.len() - 1];
        let spans = Vec::from_iter(outer.iter().map(|(extent, _)| Span::whole(frame, extent)));
        let first = frame.address(&product.left, &row.at);
        fold_nest(&spans, carried, &|taps, carried| {
            let step = |(number, address): (Val<'b>, Val<'b>), (&tap, axis): (_, &(_, _))| {
                (
                    number * frame.size(&axis.0) + tap,
                    address + frame.bytes(&product.left, &axis.1) * tap,
                )
            };
            let (number, address) = taps.iter().zip(outer).fold((frame.b.index(0), first), step);
            body(number, address, carried)
        })
    }
}
