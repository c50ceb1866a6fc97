//! Chains layers until the tensors fit a limit, at the least cost in repeated work.

use netkiln_kernel::Machine;
use netkiln_plan::affine::typical;
use netkiln_plan::{ALIGNMENT, Plan, Result, WeightStore};

use super::in_place;
use super::users::Users;
use crate::chain::{self, Cut};
use crate::kernel::Job;
use crate::options::Options;

/// Leaves the first plan that fits `limit`, or else the smallest. The plans that it tries do not
/// depend on the limit, so a size that it once reached can be asked for.
pub fn within(
    limit: usize,
    plan: &mut Plan<Job>,
    machine: &Machine,
    options: &Options,
) -> Result<()> {
    let size = |plan: &Plan<Job>| {
        in_place::lay_out(&mut plan.clone(), &mut WeightStore::new(false))
            .map(|memory| memory.typical_bytes)
    };
    let users = Users::of(plan);
    let mut alone =
        Vec::from_iter((0..plan.steps.len()).map(|step| users.live_bytes(step..step + 1)));
    in_place::find(plan, &users).iter().for_each(|one| alone[one.step] -= one.saving(&users));
    let cuts = chain::frugal_cuts(plan, machine, options);
    let need = |cut: &Cut| {
        cut.private.iter().fold(users.live_bytes(cut.steps()), |need, (buffer, block)| {
            need - users.bytes[buffer.0] + typical(block).next_multiple_of(ALIGNMENT)
        })
    };
    let cuts = Vec::from_iter(cuts.iter().map(|cut| (cut, need(cut))));

    let (given, mut least) = (plan.clone(), size(plan)?);
    let mut ceiling = alone.iter().copied().max().unwrap_or(0);
    while least > limit && ceiling > 0 {
        let Some((chosen, peak)) = cheapest(&alone, &cuts, ceiling - 1) else { break };
        let mut tried = given.clone();
        chain::apply(&mut tried, &chosen, machine, options);
        let bytes = size(&tried)?;
        if bytes < least {
            (*plan, least) = (tried, bytes);
        }
        ceiling = peak;
    }
    Ok(())
}

/// The cuts that cost least and leave no step needing more than `ceiling`, and the most that one
/// then needs. `alone` is what each step needs outside a chain, and each cut comes with its own.
fn cheapest<'c>(
    alone: &[usize],
    cuts: &[(&'c Cut, usize)],
    ceiling: usize,
) -> Option<(Vec<&'c Cut>, usize)> {
    // For the steps before each: the cycles that they add, their cuts and their peak.
    let mut best: Vec<Option<(f64, Vec<&Cut>, usize)>> = vec![None; alone.len() + 1];
    best[0] = Some((0.0, Vec::new(), 0));
    let mut rest = cuts;
    for (step, &need) in alone.iter().enumerate() {
        let own;
        (own, rest) = rest.split_at(rest.partition_point(|(cut, _)| cut.steps().start == step));
        let Some((cycles, chosen, peak)) = best[step].take() else { continue };
        let ways = own.iter().map(|&(cut, need)| (Some(cut), need)).chain([(None, need)]);
        for (cut, need) in ways.filter(|&(_, need)| need <= ceiling) {
            let (end, cycles) =
                cut.map_or((step + 1, cycles), |cut| (cut.steps().end, cycles - cut.gain));
            if best[end].as_ref().is_none_or(|known| cycles < known.0) {
                best[end] =
                    Some((cycles, chosen.iter().copied().chain(cut).collect(), peak.max(need)));
            }
        }
    }
    best.pop()?.map(|(_, chosen, peak)| (chosen, peak))
}
