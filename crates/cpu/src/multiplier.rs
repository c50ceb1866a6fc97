//! The ways in which a CPU multiplies by blocks of weights.

use netkiln_graph::Coding;
use netkiln_kernel::{Dot, Features, Machine};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Multiplier {
    /// The weights are decoded, and the other operand is not rounded.
    Floats,
    /// The weights' levels meet the other operand's rounded ones, and each sum is scaled once.
    Integers(Dot),
}

/// The fastest first.
const DOTS: [Dot; 4] = [Dot::MixedQuads, Dot::SignedQuads, Dot::BytePairs, Dot::Pairs];

impl Multiplier {
    /// For a product that rounds its other operand if it has a `coding`.
    pub fn choose(coding: Option<Coding>, machine: &Machine) -> Multiplier {
        let Some(coding) = coding else { return Multiplier::Floats };
        // Each 16-bit sum takes half of the products that share a scale.
        let greatest = (coding.sub_block.unwrap_or(32) / 2 * 127) << (coding.level_bits() - 1);
        let suits = |dot: Dot| dot != Dot::BytePairs || greatest <= i16::MAX as usize;
        let dot = DOTS.into_iter().find(|&dot| machine.has_dot(dot) && suits(dot));
        Multiplier::Integers(dot.expect("every machine multiplies pairs"))
    }

    /// Whether rounded operands are ever read as bytes, and whether as 16-bit numbers.
    pub fn rounded_forms(machine: &Machine) -> (bool, bool) {
        let has_quads = DOTS[..2].iter().any(|&dot| machine.has_dot(dot));
        (has_quads || machine.has_dot(Dot::BytePairs), !has_quads)
    }

    /// Those that make a product that rounds faster.
    pub fn features() -> Features {
        Features::AVX_VNNI | Features::AVX512_VNNI | Features::DOTPROD
    }

    /// The vectors that a quad of levels becomes.
    pub fn parts(self) -> usize {
        match self {
            Multiplier::Floats => 4,
            Multiplier::Integers(Dot::Pairs) => 2,
            Multiplier::Integers(_) => 1,
        }
    }

    /// The registers that an update needs beside its operands and sums.
    pub fn temporaries(self) -> usize {
        usize::from(matches!(self, Multiplier::Integers(Dot::Pairs | Dot::BytePairs)))
    }

    pub fn name(self) -> &'static str {
        match self {
            Multiplier::Floats => "fma",
            Multiplier::Integers(Dot::Pairs) => "pairs",
            Multiplier::Integers(Dot::BytePairs) => "vpmaddubsw",
            Multiplier::Integers(Dot::MixedQuads) => "vpdpbusd",
            Multiplier::Integers(_) => "sdot",
        }
    }
}
