//! Takes turns among independent runs of instructions.
//!
//! A function such as `exp` is one long chain of dependent steps. A core looks only a few such
//! chains ahead, so written one after another they leave its units idle.

use rustc_hash::FxHashMap;

use super::Builder;
use crate::ir::Inst;

impl Builder {
    /// Builds `count` strands, and then deals their instructions in turns. No strand may load what
    /// another stores. If any has a loop or a branch, they stay one after another.
    pub fn interleaved<T>(&self, count: usize, mut strand: impl FnMut(usize) -> T) -> Vec<T> {
        let depth = self.state.borrow().open.len() - 1;
        let length = || self.state.borrow().open[depth].region.insts.len();
        let (start, mut ends) = (length(), Vec::new());
        let mut build = |number| {
            let result = strand(number);
            ends.push(length() - start);
            result
        };
        let results = (0..count).map(&mut build).collect();
        let insts = &mut self.state.borrow_mut().open[depth].region.insts;
        if count > 1 && insts[start..].iter().all(|inst| inst.regions.is_empty()) {
            let order = turns(&insts[start..], &ends);
            let mut built: Vec<Option<Inst>> = insts.drain(start..).map(Some).collect();
            insts.extend(order.into_iter().filter_map(|index| built[index].take()));
        }
        results
    }
}

/// An order for `insts`, whose strands end at `ends`. A strand waits for any value that it shares
/// with an earlier one.
fn turns(insts: &[Inst], ends: &[usize]) -> Vec<usize> {
    let places: FxHashMap<_, _> = (insts.iter().enumerate())
        .flat_map(|(index, inst)| inst.results.iter().map(move |&value| (value, index)))
        .collect();
    let mut next = [&[0], &ends[..ends.len() - 1]].concat();
    let (mut order, mut is_done) = (Vec::new(), vec![false; insts.len()]);
    while order.len() < insts.len() {
        for (next, _) in next.iter_mut().zip(ends).filter(|(next, end)| **next < **end) {
            let needed = insts[*next].args.iter().filter_map(|arg| places.get(arg));
            if needed.copied().all(|index| is_done[index]) {
                order.push(*next);
                is_done[*next] = true;
                *next += 1;
            }
        }
    }
    order
}
