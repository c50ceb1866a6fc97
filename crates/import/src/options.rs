//! The user's choices about a model's inputs, outputs and sizes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use globset::{Glob, GlobSet};
use netkiln_graph::{BlockFormat, Tensor};

use crate::{Config, Error, Extent, Result, UserOperators, Wiring};

/// The names of the weights that `--train` chooses.
#[derive(Clone, Debug, Default)]
pub struct Trained(GlobSet);

impl Trained {
    pub fn new(patterns: &[String]) -> Result<Trained> {
        let globs =
            patterns.iter().map(|pattern| Glob::new(pattern)).collect::<Result<Vec<_>, _>>();
        globs
            .and_then(GlobSet::new)
            .map(Trained)
            .map_err(|cause| Error::Options(format!("in --train, {cause}")))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

/// How to read a model. The defaults take it as its file declares it.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `--shape`: inputs' shapes, in place of the declared ones.
    pub shapes: BTreeMap<String, Vec<Extent>>,
    /// `--dim`: the bounds of named dimensions. Equal bounds fix one, and an end of `i64::MAX` is
    /// no bound.
    pub dims: BTreeMap<String, RangeInclusive<i64>>,
    /// Sizes that unbounded dimensions are known to reach. Schedules are chosen for no less.
    pub expected: BTreeMap<String, i64>,
    /// `--const`: inputs that become constants and leave the signature.
    pub consts: BTreeMap<String, Tensor>,
    /// `--feed`: tensors that become inputs.
    pub feeds: Vec<String>,
    /// `--fetch`: the outputs, in place of the declared ones.
    pub fetches: Vec<String>,
    /// `--state`: pairs of an output and an input that leave the signature and become one variable,
    /// zeros at first.
    pub states: Vec<(String, String)>,
    /// `--signature`: which of a model's entry points to take.
    pub signature: Option<String>,
    /// The actual inputs of one run. They settle open dimensions. One whose values decide a shape,
    /// an axis or the like becomes a constant and leaves the signature.
    pub samples: BTreeMap<String, Tensor>,
    /// `--wrt`: each of these that is no input gets a [probe](netkiln_graph::Port::probe).
    pub wrt: Vec<String>,
    /// `--train`: these weights become variables, which keep their values.
    pub trained: Trained,
    /// `--allow-folder`: where the links that a model's other files are may lead, besides its own
    /// folder.
    pub allowed_folders: Vec<PathBuf>,
    /// `--weights`, for a language model.
    pub block_format: Option<BlockFormat>,
    pub operators: UserOperators,
    pub config: Option<Config>,
    /// Set by [`file_nodes`](crate::file_nodes).
    pub wiring: Option<Wiring>,
}

impl Options {
    /// The options that compute a fed tensor from the model's own inputs, which is how its type is
    /// learned.
    pub(crate) fn upstream_of(&self, name: &str) -> Options {
        let fetches = vec![name.to_owned()];
        let mut upstream =
            Options { feeds: Vec::new(), fetches, states: Vec::new(), ..self.clone() };
        upstream.shapes.retain(|name, _| !self.feeds.contains(name));
        upstream.consts.retain(|name, _| !self.feeds.contains(name));
        upstream.samples.retain(|name, _| !self.feeds.contains(name));
        upstream
    }

    /// The same choices, with each tensor's name passed through `rename`.
    pub(crate) fn renamed(&self, rename: impl Fn(&str) -> String) -> Options {
        let names = |names: &[String]| names.iter().map(|name| rename(name)).collect();
        let arrays = |arrays: &BTreeMap<String, Tensor>| {
            arrays.iter().map(|(name, array)| (rename(name), array.clone())).collect()
        };
        Options {
            shapes: self.shapes.iter().map(|(name, shape)| (rename(name), shape.clone())).collect(),
            consts: arrays(&self.consts),
            samples: arrays(&self.samples),
            feeds: names(&self.feeds),
            fetches: names(&self.fetches),
            states: self
                .states
                .iter()
                .map(|(output, input)| (rename(output), rename(input)))
                .collect(),
            wrt: names(&self.wrt),
            ..self.clone()
        }
    }

    /// The outputs that `--state` keeps in this input.
    pub(crate) fn sources_of(&self, input: &str) -> Vec<String> {
        self.states
            .iter()
            .filter_map(|(output, kept)| crate::pattern::counterpart(kept, input, output))
            .collect()
    }

    /// What `--fetch` names, if anything, and then those of the `declared` outputs that `--state`
    /// keeps.
    pub(crate) fn fetched<'a>(&'a self, declared: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let mut names: Vec<&str> = self.fetches.iter().map(String::as_str).collect();
        let kept = || self.states.iter().map(|(output, _)| output.as_str());
        let matched =
            declared.filter(|name| kept().any(|output| crate::pattern::fits(output, name)));
        for name in matched.filter(|_| !self.fetches.is_empty()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// The array that is given for an input, as a constant or as a sample.
    pub(crate) fn data_for(&self, name: &str) -> Option<&Tensor> {
        self.consts.get(name).or(self.samples.get(name))
    }
}
