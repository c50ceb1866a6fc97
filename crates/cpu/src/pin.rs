//! The user's overrides of the cost model.

use globset::GlobMatcher;
use netkiln_graph::{Model, Origin, did_you_mean};

use crate::shortcut::Shortcut;

#[derive(Debug, thiserror::Error)]
#[error("in --pin, {0}")]
pub struct PinError(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// For a convolution: Winograd's algorithm with this tile, or the direct one.
    Algorithm(Option<usize>),
    /// For a product by weights: this shortcut, or none.
    Shortcut(Option<Shortcut>),
    /// For a product or a convolution: this many vectors across a panel.
    Panel(usize),
    /// The kernel runs whole, and not block by block with its neighbours.
    Unchained,
    /// In a build for a GPU, whether the kernel runs there.
    OnGpu(bool),
}

const CHOICES: [(&str, Choice); 14] = [
    ("direct", Choice::Algorithm(None)),
    ("winograd2", Choice::Algorithm(Some(2))),
    ("winograd4", Choice::Algorithm(Some(4))),
    ("winograd6", Choice::Algorithm(Some(6))),
    ("plain", Choice::Shortcut(None)),
    ("sparse", Choice::Shortcut(Some(Shortcut::Sparse))),
    ("strassen", Choice::Shortcut(Some(Shortcut::Strassen { is_pinned: true }))),
    ("panel1", Choice::Panel(1)),
    ("panel2", Choice::Panel(2)),
    ("panel3", Choice::Panel(3)),
    ("panel4", Choice::Panel(4)),
    ("unchained", Choice::Unchained),
    ("cpu", Choice::OnGpu(false)),
    ("gpu", Choice::OnGpu(true)),
];

/// A choice for the nodes whose names match a pattern.
#[derive(Clone, Debug)]
pub struct Pin {
    pattern: GlobMatcher,
    choice: Choice,
}

impl Pin {
    pub fn new(pattern: &str, choice: &str) -> Result<Pin, PinError> {
        let known = CHOICES.iter().find(|entry| entry.0 == choice).ok_or_else(|| {
            PinError(format!(
                "there is no choice `{choice}`; the choices are {}{}",
                CHOICES.map(|entry| entry.0).join(", "),
                did_you_mean(choice, CHOICES.map(|entry| entry.0))
            ))
        })?;
        let glob = globset::Glob::new(pattern).map_err(|cause| PinError(cause.to_string()))?;
        Ok(Pin { pattern: glob.compile_matcher(), choice: known.1 })
    }

    /// A pattern that matches nothing is most likely mistyped.
    pub fn check(pins: &[Pin], model: &Model) -> Result<(), PinError> {
        let mut unused: Vec<&Pin> = pins.iter().collect();
        model.graph.walk(&mut |node| unused.retain(|pin| !pin.matches(&node.origin)));
        let Some(pattern) = unused.first().map(|pin| pin.pattern.glob().glob()) else {
            return Ok(());
        };
        Err(PinError(format!("`{pattern}` matches no node{}", model.did_you_mean_node(pattern))))
    }

    /// Whether the last pin that names a device for `origin` names the GPU.
    pub fn is_on_gpu(pins: &[Pin], origin: &Origin) -> Option<bool> {
        choices(pins, origin)
            .find_map(|choice| if let Choice::OnGpu(is) = choice { Some(is) } else { None })
    }

    fn matches(&self, origin: &Origin) -> bool {
        // Work that no node accounts for, such as the copy of an input, has the empty name.
        origin.sources().iter().any(|source| self.pattern.is_match(&*source.name))
            || (origin.sources().is_empty() && self.pattern.is_match(""))
    }
}

/// The choices for a node, the last given first.
pub fn choices<'a>(pins: &'a [Pin], origin: &'a Origin) -> impl Iterator<Item = Choice> + 'a {
    pins.iter().rev().filter(|pin| pin.matches(origin)).map(|pin| pin.choice)
}
