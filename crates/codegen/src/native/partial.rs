//! Accesses to the first few lanes of a vector, for instruction sets that cannot mask them.

use std::ops::RangeInclusive;

use netkiln_kernel::{Element, Value};

use super::Target;
use super::blocks::Reg;
use super::convention::WORD;
use super::select::Selector;

pub fn width(element: Element) -> u8 {
    element.bytes(WORD) as u8
}

/// The `(offset, size)` of pieces that make up fewer than 16 bytes. Each offset is a multiple of
/// its size.
pub fn pieces(bytes: u8) -> impl Iterator<Item = (u8, u8)> {
    [8, 4, 2, 1]
        .into_iter()
        .filter(move |size| bytes & size != 0)
        .map(move |size| (bytes & !(2 * size - 1), size))
}

impl<T: Target> Selector<'_, T> {
    /// The number of lanes of an access with this optional count, if it is known.
    pub fn known_count(&self, count: Option<&Value>) -> Option<u8> {
        count.map_or(Some(self.lanes()), |&count| {
            Some(self.usage.constant(count)?.clamp(1, self.lanes().into()) as u8)
        })
    }

    /// Branches to a copy of `code` for the value that `count` has at run time.
    pub fn for_each_count(
        &mut self,
        count: Reg,
        code: &dyn Fn(&mut Self, u8) -> Vec<Reg>,
    ) -> Vec<Reg> {
        self.for_counts(count, 1..=self.lanes(), code)
    }

    fn for_counts(
        &mut self,
        count: Reg,
        range: RangeInclusive<u8>,
        code: &dyn Fn(&mut Self, u8) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let (low, high) = range.into_inner();
        if low == high {
            return code(self, low);
        }
        let middle = low.midpoint(high);
        let is_high = T::exceeds(self, count, middle);
        self.either(
            is_high,
            |s| s.for_counts(count, middle + 1..=high, code),
            |s| s.for_counts(count, low..=middle, code),
        )
    }
}
