//! Makes a plan take as little RAM as it can, for a microcontroller.
//!
//! Only the steps of a call itself are changed, and not those inside its branches and loops.

mod bytes;
mod fit;
mod in_place;
mod order;
mod users;

use netkiln_kernel::Machine;
use netkiln_plan::{Memory, Plan, Result, WeightStore};

use crate::kernel::Job;
use crate::options::Options;

/// Rewrites `plan`, and gives the memory that it must then be run on.
pub fn save(
    plan: &mut Plan<Job>,
    machine: &Machine,
    options: &Options,
    weights: &mut WeightStore,
) -> Result<Memory> {
    bytes::keep_narrow(plan);
    order::lower_peak(plan);
    if let Some(limit) = options.max_tensor_bytes {
        fit::within(limit, plan, machine, options)?;
    }
    in_place::lay_out(plan, weights)
}
