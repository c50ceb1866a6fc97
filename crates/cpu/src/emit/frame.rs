//! What the code of a kernel can ask for: addresses, sizes, and a way to fail.

use std::cell::RefCell;

use indexmap::IndexSet;
use netkiln_graph::{Dim, Origin};
use netkiln_kernel::{Builder, Element, Global, Machine, Op, System, Type, Val};
use netkiln_plan::affine::dim;
use netkiln_plan::{Affine, BufferId, SiteId, View};
use netkiln_runtime::size;

use super::finite::Finiteness;

/// Something that only a kernel's caller knows. Layers that differ in nothing else share one
/// function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// This many bytes into a buffer.
    Address(BufferId, Dim),
    Size(Dim),
    Context,
    /// The text that names a place of failure.
    Site(SiteId),
}

/// How many vectors go through a long formula together. Each holds about four registers. On Zen 3,
/// four take a SiLU from 8.9 cycles to 6.7. Where another compiler follows, the order is its own.
pub fn strands(machine: &Machine) -> usize {
    if machine.system == System::Bare { 1 } else { 4 }
}

pub struct Frame<'b> {
    pub b: &'b Builder,
    pub machine: &'b Machine,
    /// A table of the numbers `0..lanes`.
    pub lane_numbers: Global,
    pub finiteness: &'b Finiteness<'b>,
    pub resolve: &'b dyn Fn(Argument) -> Val<'b>,
    /// What the instructions' origins stand for, from 1 on.
    pub origins: &'b RefCell<Vec<Origin>>,
}

/// The arguments that a kernel has asked for, in the order of the block that it reads them from.
#[derive(Default)]
pub struct ArgumentBlock(RefCell<IndexSet<Argument>>);

impl ArgumentBlock {
    pub fn read<'b>(&self, block: Val<'b>, argument: Argument, machine: &Machine) -> Val<'b> {
        let (slot, _) = self.0.borrow_mut().insert_full(argument);
        block.builder.load_at_entry(Element::Index, block, slot * machine.address_bytes)
    }

    pub fn take(&self) -> Vec<Argument> {
        self.0.take().into_iter().collect()
    }
}

impl<'b> Frame<'b> {
    pub fn lanes(&self) -> usize {
        self.machine.lanes
    }

    /// Calls `each` on `items`, which are independent, and interleaves their code a few at a time.
    pub fn in_strands<T, R>(&self, items: &[T], each: impl Fn(&T) -> R) -> Vec<R> {
        let size = items.len().div_ceil(items.len().div_ceil(strands(self.machine)).max(1)).max(1);
        let group = |items: &[T]| self.b.interleaved(items.len(), |index| each(&items[index]));
        items.chunks(size).flat_map(group).collect()
    }

    /// Marks the instructions from here on as computing `origin`, and gives the mark from before.
    pub fn enter(&self, origin: &Origin) -> u32 {
        let mut origins = self.origins.borrow_mut();
        let position = origins.iter().position(|known| known == origin).unwrap_or_else(|| {
            origins.push(origin.clone());
            origins.len() - 1
        });
        self.b.set_origin(position as u32 + 1)
    }

    pub fn size(&self, size: &Dim) -> Val<'b> {
        match size.as_const() {
            Some(known) => self.b.index(known),
            None => (self.resolve)(Argument::Size(size.clone())),
        }
    }

    /// The length in bytes of `elements` of `view`.
    pub fn bytes(&self, view: &View, elements: &Dim) -> Val<'b> {
        self.size(&(elements.clone() * dim(view.dtype.size() as i64)))
    }

    pub fn address(&self, view: &View, at: &[Val<'b>]) -> Val<'b> {
        let offset = view.at.offset.clone() * dim(view.dtype.size() as i64);
        let first = (self.resolve)(Argument::Address(view.buffer, offset));
        at.iter()
            .zip(&view.at.strides)
            .fold(first, |sum, (&coordinate, stride)| sum + coordinate * self.bytes(view, stride))
    }

    /// The value of `affine` as an `I64`. It is a number like any other, so it may be too large for
    /// an address.
    pub fn position(&self, affine: &Affine, at: &[Val<'b>]) -> Val<'b> {
        let fits = affine
            .strides
            .iter()
            .chain([&affine.offset])
            .all(|part| size::fits_index(part, self.machine));
        let ty = if fits { Type::Index } else { Type::I64 };
        let value = |part: &Dim| match fits {
            true => self.size(part),
            false => {
                size::evaluate_as(self.b, ty, part, &|symbol| self.size(&symbol.clone().into()))
            }
        };
        let terms = at.iter().zip(&affine.strides);
        terms
            .fold(value(&affine.offset), |sum, (coordinate, stride)| {
                sum + coordinate.to(ty) * value(stride)
            })
            .to(Type::I64)
    }

    /// `value` in the first `count` lanes, and `rest` in the others.
    pub fn first_lanes(&self, count: Option<Val<'b>>, value: Val<'b>, rest: Val<'b>) -> Val<'b> {
        let Some(count) = count else { return value };
        self.lane_numbers().lt(count.to(Type::I32).splat()).select(value, rest)
    }

    /// Vectors whose lane `i` combines all the lanes of the vectors that `of_lane(i)` gives.
    pub fn totals(
        &self,
        of_lane: &dyn Fn(usize) -> Vec<Val<'b>>,
        combine: &dyn Fn(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Vec<Val<'b>> {
        self.partial_totals((0, 1), of_lane, combine)
    }

    /// For `lane`, `lane + distance` and so on, each spread over the `distance` lanes around it.
    fn partial_totals(
        &self,
        (lane, distance): (usize, usize),
        of_lane: &dyn Fn(usize) -> Vec<Val<'b>>,
        combine: &dyn Fn(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Vec<Val<'b>> {
        if distance == self.lanes() {
            return of_lane(lane);
        }
        let [low, high] = [lane, lane + distance]
            .map(|lane| self.partial_totals((lane, 2 * distance), of_lane, combine));
        let is_high = (self.lane_numbers() & distance).eq(distance);
        let merge = |(low, high): (Val<'b>, Val<'b>)| {
            let others = is_high.select(low, high);
            let crossed = self.b.pure(Op::SwapLanes(distance as u8), others.ty(), &[others]);
            combine(is_high.select(high, low), crossed)
        };
        low.into_iter().zip(high).map(merge).collect()
    }

    pub fn lane_numbers(&self) -> Val<'b> {
        self.b.load_vector(Element::I32, self.b.address(self.lane_numbers), None)
    }
}
