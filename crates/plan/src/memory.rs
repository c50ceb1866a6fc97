//! Gives each buffer its place: constants in the weights, and the rest in one block, where those
//! that are not needed at the same time share memory.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use netkiln_graph::{Dim, Origin, Symbol, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::buffer::{Buffer, BufferId};
use crate::error::{Error, Result};
use crate::overlap::{self, Overlap};
use crate::stacking::{Derivations, Derived, Life, Skyline};
use crate::step::{Action, Plan, Step};
use crate::task::Task;
use crate::weights::WeightStore;

/// A cache line, so that no two buffers share one.
pub const ALIGNMENT: usize = 64;

/// Placing buffers by size packs them more tightly, but takes quadratic time.
const MAX_SORTED: usize = 2048;

/// What tells one device's block from another's.
#[derive(Clone, Copy)]
pub struct Block {
    /// What its derived sizes are called.
    pub name: &'static str,
    pub alignment: usize,
}

const CONTEXT: Block = Block { name: "derived", alignment: ALIGNMENT };

pub struct Memory {
    /// Of each buffer that is in the block or in the weights, in terms of the derived sizes.
    pub offsets: Vec<Dim>,
    /// The same at the typical sizes.
    pub typical_offsets: Vec<usize>,
    /// The room that each buffer in the block has, in terms of the derived sizes.
    pub rooms: Vec<Dim>,
    /// The part of the weights that each constant's offset is in.
    pub parts: Vec<usize>,
    /// Those that the caller gives, and then those that steps bind.
    pub symbols: IndexSet<Symbol>,
    /// What each context computes from the largest sizes that it will be called with, in order.
    pub derived: Vec<Derived>,
    /// Of the block: the variables, the workspace, and [`ALIGNMENT`] more that may be read but mean
    /// nothing.
    pub bytes: Dim,
    pub typical_bytes: usize,
    /// The most that the workspace holds at one time at the typical sizes, which only a placement
    /// with overlaps can go below.
    pub live_bytes: usize,
}

impl Memory {
    /// Adds the plan's constants to `weights`. A plan that would derive more than `max_derived`
    /// sizes keeps the places that suit its bounds, and so must have bounds.
    pub fn new<T: Task>(
        plan: &Plan<T>,
        weights: &mut WeightStore,
        max_derived: usize,
    ) -> Result<Memory> {
        Memory::of(CONTEXT, plan, weights, max_derived)
    }

    /// The least block that can be found for the plan's bounds, if buffers may overlap so.
    pub fn overlapping<T: Task>(
        plan: &Plan<T>,
        weights: &mut WeightStore,
        overlaps: &[Overlap],
    ) -> Result<Memory> {
        Memory::lay_out(CONTEXT, plan, weights, 0, Some(overlaps))
    }

    /// As [`Memory::new`], for a block other than the context's.
    pub fn of<T: Task>(
        block: Block,
        plan: &Plan<T>,
        weights: &mut WeightStore,
        max_derived: usize,
    ) -> Result<Memory> {
        Memory::lay_out(block, plan, weights, max_derived, None)
    }

    fn lay_out<T: Task>(
        block: Block,
        plan: &Plan<T>,
        weights: &mut WeightStore,
        max_derived: usize,
        overlaps: Option<&[Overlap]>,
    ) -> Result<Memory> {
        let count = plan.buffers.all().len();
        let symbols = plan.dims.iter().cloned().collect();
        let mut survey = Survey { symbols, lives: vec![None; count], ..Survey::default() };
        plan.sequences().into_iter().for_each(|steps| survey.visit(steps));

        let (mut offsets, mut parts, mut end) = (vec![0; count], vec![0; count], 0);
        let (mut variables, mut temporaries) = (Vec::new(), Vec::new());
        let mut rooms = vec![Dim::ZERO; count];
        for &BufferId(id) in &survey.order {
            let buffer = &plan.buffers.all()[id];
            let bytes = buffer.context_bytes().unwrap_or(0).next_multiple_of(block.alignment);
            rooms[id] = bytes.into();
            match (buffer, survey.lives[id]) {
                (Buffer::Constant(constant), _) => {
                    (parts[id], offsets[id]) = weights.place(constant)
                }
                (Buffer::Variable(ty), _) => {
                    (offsets[id], end) = (end, end + bytes);
                    variables.push((id, ty, (0, survey.time)));
                }
                (Buffer::Workspace(ty), Some(life)) => temporaries.push(((id, ty, life), bytes)),
                _ => {}
            }
        }
        let requests: Vec<(usize, Life)> =
            temporaries.iter().map(|&((.., life), bytes)| (bytes, life)).collect();
        let by_size = (requests.len() <= MAX_SORTED).then(|| share_by_size(&requests));
        let searched = overlaps.filter(|_| requests.len() <= MAX_SORTED).map(|overlaps| {
            let ids = Vec::from_iter(temporaries.iter().map(|&((id, ..), _)| BufferId(id)));
            overlap::search(&ids, &requests, overlaps)
        });
        let (places, size) = by_size
            .into_iter()
            .chain(searched)
            .fold(share(&requests), |one, other| std::cmp::min_by_key(one, other, |plan| plan.1));
        temporaries
            .iter()
            .zip(places)
            .for_each(|(&((id, ..), _), place)| offsets[id] = end + place);

        let typical_bytes = end + size + ALIGNMENT;
        let mut memory = Memory {
            offsets: offsets.iter().map(|&offset| offset.into()).collect(),
            typical_offsets: offsets,
            rooms,
            parts,
            symbols: survey.symbols,
            derived: plan.rooms.clone(),
            bytes: typical_bytes.into(),
            typical_bytes,
            live_bytes: peak(&requests),
        };
        if !plan.dims.is_empty() {
            variables.extend(temporaries.into_iter().map(|(tensor, _)| tensor));
            if !memory.follow_sizes(block, plan, variables, max_derived)
                && plan.dims.iter().any(Symbol::is_unbounded)
            {
                let what = format!(
                    "a model whose memory takes more than {max_derived} sizes to lay out, unless \
                     its dimensions have bounds"
                );
                return Err(Error::new(&Origin::default(), what));
            }
        }
        // Where a size's ceiling says little, no context could ever be made.
        if plan.dims.iter().any(Symbol::is_unbounded)
            && memory.least_bytes() > typical_bytes.saturating_mul(16).saturating_add(1 << 30)
        {
            let what = "sizes this intricate, unless the free dimensions have bounds from --dim";
            return Err(Error::new(&Origin::default(), what));
        }
        Ok(memory)
    }

    /// Of the block, where each free dimension is at its minimum.
    fn least_bytes(&self) -> usize {
        let mut known: FxHashMap<&Symbol, i64> = FxHashMap::default();
        let value = |size: &Dim, known: &FxHashMap<&Symbol, i64>| {
            let least = |symbol: &Symbol| known.get(symbol).copied().unwrap_or(symbol.min());
            size.substitute(&|symbol| Some(least(symbol).into())).upper_bound()
        };
        for (symbol, sizes) in &self.derived {
            let greatest = sizes.iter().map(|size| value(size, &known)).max();
            known.insert(symbol, greatest.unwrap_or(0));
        }
        usize::try_from(value(&self.bytes, &known)).unwrap_or(usize::MAX)
    }

    /// Makes the places of `tensors` depend on the sizes of a context, unless that takes too many
    /// derived sizes.
    fn follow_sizes<T>(
        &mut self,
        Block { name, alignment }: Block,
        plan: &Plan<T>,
        mut tensors: Vec<(usize, &Type, Life)>,
        max_derived: usize,
    ) -> bool {
        let given: FxHashSet<&Symbol> =
            plan.dims.iter().chain(plan.rooms.iter().map(|room| &room.0)).collect();
        let (mut derivations, mut skyline, mut offsets) =
            (Derivations::new(name), Skyline::new(), self.offsets.clone());
        let mut rooms = self.rooms.clone();
        let mut sizes: FxHashMap<&Type, Dim> = FxHashMap::default();
        tensors.sort_by_key(|&(id, ..)| self.typical_offsets[id]);
        for (id, ty, life) in tensors {
            let bytes = sizes.entry(ty).or_insert_with(|| {
                let room = |extent: &Dim| {
                    extent.ceiling(&|symbol| given.contains(symbol)).maximum(&Dim::ONE)
                };
                let bytes = ty
                    .shape
                    .iter()
                    .fold(Dim::from(ty.dtype.size()), |bytes, extent| bytes * room(extent));
                derivations.greatest(vec![bytes.ceil_div(&alignment.into()) * alignment])
            });
            rooms[id] = bytes.clone();
            offsets[id] = skyline.stack(bytes, life, &mut derivations);
            if plan.rooms.len() + derivations.len() >= max_derived {
                return false;
            }
        }
        (self.offsets, self.bytes) = (offsets, skyline.top(&mut derivations) + ALIGNMENT);
        self.rooms = rooms;
        self.derived = plan.rooms.iter().cloned().chain(derivations.into_list()).collect();
        true
    }
}

#[derive(Default)]
struct Survey {
    time: usize,
    lives: Vec<Option<Life>>,
    /// The buffers by their first use.
    order: Vec<BufferId>,
    symbols: IndexSet<Symbol>,
}

impl Survey {
    fn visit<T: Task>(&mut self, steps: &[Step<T>]) {
        for step in steps {
            netkiln_graph::checkpoint();
            self.time += 1;
            let start = self.time;
            step.operands().iter().for_each(|operand| self.touch(operand.view.buffer));
            match &step.action {
                Action::Bind { sizes, .. } => {
                    self.symbols.extend(sizes.iter().map(|(symbol, _)| symbol.clone()))
                }
                Action::If { then, otherwise, .. } => {
                    [then, otherwise].into_iter().for_each(|steps| self.visit(steps))
                }
                Action::While { body, .. } => {
                    self.visit(body);
                    // What a loop takes from before it is needed again by the next iteration.
                    for buffer in step.buffers() {
                        if self.lives[buffer.0].is_some_and(|(first, _)| first <= start) {
                            self.touch(buffer);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn touch(&mut self, buffer: BufferId) {
        let life = self.lives[buffer.0].get_or_insert_with(|| {
            self.order.push(buffer);
            (self.time, self.time)
        });
        life.1 = self.time;
    }
}

/// Offsets for `(bytes, life)` requests that are in order of birth, and the memory that they take
/// in all.
fn share(requests: &[(usize, Life)]) -> (Vec<usize>, usize) {
    let mut arena = Arena::default();
    let mut living: BTreeSet<(usize, usize, usize)> = BTreeSet::new();
    let mut place = |&(bytes, (birth, death)): &(usize, Life)| {
        while let Some(&(_, offset, bytes)) = living.first().filter(|(death, ..)| *death < birth) {
            living.pop_first();
            arena.release(offset, bytes);
        }
        let offset = arena.take(bytes);
        living.insert((death, offset, bytes));
        offset
    };
    (requests.iter().map(&mut place).collect(), arena.size)
}

/// As [`share`], but the largest first, each at the lowest place that is free for its whole life.
fn share_by_size(requests: &[(usize, Life)]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(requests[index].0));
    let (mut offsets, mut placed) =
        (vec![0; requests.len()], BTreeSet::<(usize, usize, Life)>::new());
    for index in order {
        let (bytes, (birth, death)) = requests[index];
        for &(start, end, _) in
            placed.iter().filter(|(.., life)| life.0 <= death && birth <= life.1)
        {
            if offsets[index] + bytes > start {
                offsets[index] = end.max(offsets[index]);
            }
        }
        placed.insert((offsets[index], offsets[index] + bytes, (birth, death)));
    }
    (offsets, placed.iter().map(|place| place.1).max().unwrap_or(0))
}

fn peak(requests: &[(usize, Life)]) -> usize {
    let change = |&(bytes, (birth, death)): &(usize, Life)| {
        [(birth, bytes as i64), (death + 1, -(bytes as i64))]
    };
    let mut changes: Vec<(usize, i64)> = requests.iter().flat_map(change).collect();
    changes.sort_unstable();
    changes
        .iter()
        .fold((0, 0), |(live, peak), (_, change)| (live + change, peak.max(live + change)))
        .1 as usize
}

/// Best fit, over holes that are kept both by place and by size.
#[derive(Default)]
struct Arena {
    size: usize,
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> usize {
        if let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() {
            self.remove(offset, size);
            // Going to the ends leaves the middle whole, for layers that each read one buffer and
            // write the next.
            let high = offset > 0 && offset + size == self.size;
            self.release(if high { offset } else { offset + bytes }, size - bytes);
            return if high { offset + size - bytes } else { offset };
        }
        let mut offset = self.size;
        if let Some((&last, &size)) =
            self.by_offset.last_key_value().filter(|&(last, size)| last + size == offset)
        {
            self.remove(last, size);
            offset = last;
        }
        self.size = offset + bytes;
        offset
    }

    fn release(&mut self, mut offset: usize, mut bytes: usize) {
        if bytes == 0 {
            return;
        }
        if let Some(&size) = self.by_offset.get(&(offset + bytes)) {
            self.remove(offset + bytes, size);
            bytes += size;
        }
        if let Some((&before, &size)) =
            self.by_offset.range(..offset).next_back().filter(|&(at, size)| at + size == offset)
        {
            self.remove(before, size);
            (offset, bytes) = (before, bytes + size);
        }
        self.by_offset.insert(offset, bytes);
        self.by_size.insert((bytes, offset));
    }

    fn remove(&mut self, offset: usize, size: usize) {
        self.by_offset.remove(&offset);
        self.by_size.remove(&(size, offset));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_that_live_together_do_not_overlap() {
        let scramble = |index: usize, range: usize| index.wrapping_mul(2_654_435_761) / 7 % range;
        let requests: Vec<_> = (0..500)
            .map(|i| (64 * (1 + scramble(i, 40)), (i / 2, i / 2 + scramble(i + 1, 9))))
            .collect();
        for (offsets, size) in [share(&requests), share_by_size(&requests)] {
            assert!(size >= peak(&requests) && size < peak(&requests) * 3 / 2);
            for (i, &(bytes, (_, death))) in requests.iter().enumerate() {
                assert!(offsets[i] + bytes <= size);
                for (j, &(other, (birth, _))) in requests.iter().enumerate().skip(i + 1) {
                    assert!(
                        birth > death
                            || offsets[i] + bytes <= offsets[j]
                            || offsets[j] + other <= offsets[i]
                    );
                }
            }
        }
    }

    #[test]
    fn a_line_of_layers_needs_room_for_two() {
        let requests: Vec<_> = (0..100).map(|layer| (1024, (layer, layer + 1))).collect();
        assert_eq!(share(&requests).1, 2048);
    }
}
