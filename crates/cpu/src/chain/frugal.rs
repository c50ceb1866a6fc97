//! Chains that save memory instead of time, for a machine with one thread.

use netkiln_kernel::Machine;
use netkiln_plan::affine::{dim, typical};
use netkiln_plan::{Action, Plan};

use super::links::Step;
use super::{Cut, Former, in_blocks, narrow};
use crate::kernel::{Chain, Job};
use crate::options::Options;

const BLOCKS: [usize; 5] = [1, 2, 4, 8, 16];

/// The ways to chain the steps of a call, outside its branches and loops.
pub fn frugal_cuts(plan: &mut Plan<Job>, machine: &Machine, options: &Options) -> Vec<Cut> {
    let (former, steps) = Former::new(plan, machine, options);
    let mut cuts = Vec::new();
    for run in (0..steps.len()).flat_map(|start| former.runs(steps, start)) {
        netkiln_graph::checkpoint();
        for links in (2..=run.len()).map(|count| &run[..count]) {
            let Ok(members) = former.members(steps, links) else { continue };
            let shape = &members[members.len() - 1].kernel.shape;
            for (axis, extent) in shape[..links[links.len() - 1].axes].iter().enumerate() {
                let blocks = BLOCKS.into_iter().filter(|&block| block < typical(extent));
                cuts.extend(
                    blocks.map(|block| Cut::forced(links, &members, (axis, block), machine)),
                );
            }
        }
    }
    cuts
}

/// Forms the chains of some of those cuts, which are in order and share no step.
pub fn apply(plan: &mut Plan<Job>, cuts: &[&Cut], machine: &Machine, options: &Options) {
    let (mut former, steps) = Former::new(plan, machine, options);
    for cut in cuts.iter().rev() {
        let chained = former.chained(steps, cut);
        steps.splice(cut.steps(), chained);
    }
}

/// Makes a kernel finish each block of `axis` before it begins the next.
pub fn block_by_block(step: &mut Step, axis: usize, block: usize, backwards: bool) {
    let Action::Run(Job::Kernel(kernel)) = &mut step.action else { unreachable!("it is a kernel") };
    let (counter, (start, size)) = in_blocks(axis, &kernel.shape[axis], block, backwards);
    narrow(kernel, axis, &start, &size);
    let chain = Chain { blocks: vec![counter], links: vec![step.clone()], scratch_bytes: dim(0) };
    step.action = Action::Run(Job::Chain(chain));
}
