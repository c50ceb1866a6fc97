//! Netkiln's target-independent rewrites of the tensor IR.
//!
//! Each pass rebuilds the model in order, and offers every node to its rules once, so the time is
//! linear. Rebuilding itself folds constants, shares equal nodes and drops dead ones, even when no
//! rule is enabled.

#![forbid(unsafe_code)]

mod bytes;
mod crop;
mod demand;
pub mod gradient;
mod hoist;
mod integers;
mod narrow;
pub mod quantize;
mod rewriter;
mod rules;
mod site;

use std::collections::BTreeMap;
use std::fmt;

pub use bytes::{hold_as_bytes, multiply_some_as_bytes};
pub use hoist::multiply_before_loops;
pub use integers::spare_floats;
pub use narrow::{Narrow, narrow_tables, narrow_weights};
use netkiln_graph::{Model, Origin, Result, ensure};

/// What to rewrite. The defaults apply every rule.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The most rewrites to make, for finding a faulty one by bisection.
    pub fuel: Option<usize>,
    /// The names of the rules to apply; all of them if this is empty.
    pub only: Vec<String>,
    /// Whether to report each rewrite and each near miss.
    pub remarks: bool,
}

/// What the rules did.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// How often each rule was applied.
    pub applied: BTreeMap<&'static str, usize>,
    pub remarks: Vec<Remark>,
}

/// A rewrite that was made, or that almost matched.
#[derive(Clone, Debug)]
pub struct Remark {
    pub rule: &'static str,
    /// The name of the op that the rule looked at.
    pub op: &'static str,
    pub origin: Origin,
    /// Why the rule declined, if it did.
    pub declined: Option<&'static str>,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at {}", self.rule, self.op)?;
        if !self.origin.sources().is_empty() {
            write!(f, " from {}", self.origin)?;
        }
        match self.declined {
            Some(reason) => write!(f, ": declined: {reason}"),
            None => f.write_str(": applied"),
        }
    }
}

/// The name and a one-line description of each rule, in the order that they first run.
pub fn rules() -> Vec<(&'static str, &'static str)> {
    let mut listed = vec![rewriter::INLINE_BRANCH];
    for rule in rules::PASSES.iter().copied().flatten() {
        if !listed.contains(&(rule.name, rule.summary)) {
            listed.push((rule.name, rule.summary));
        }
    }
    listed.push(crop::CROP_TO_USE);
    listed
}

/// Rewrites a model into one that has the same signature and, up to rounding, the same results.
pub fn optimize(mut model: Model, options: &Options) -> Result<(Model, Report)> {
    let names: Vec<&str> = rules().into_iter().map(|(name, _)| name).collect();
    for name in &options.only {
        ensure!(
            names.contains(&name.as_str()),
            "there is no rule `{name}`; the rules are {}",
            names.join(", ")
        );
    }
    let ledger = site::Ledger::new(options);
    for pass in rules::PASSES {
        model = rewriter::rebuild(&model, pass, &ledger)?;
    }
    let model = crop::crop(model, &ledger)?;
    Ok((model, ledger.into_report()))
}
