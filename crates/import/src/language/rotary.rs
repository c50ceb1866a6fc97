//! The frequencies of rotary positions.

use super::metadata::Settings;
use crate::{Error, Result};

/// Tensors with a number for each pair, which divides its frequency.
pub const FACTORS: &str = "rope_freqs.weight";
pub const SHORT_FACTORS: &str = "rope_factors_short.weight";
pub const LONG_FACTORS: &str = "rope_factors_long.weight";

pub const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";

const DEFAULT_BASE: f64 = 10_000.0;

pub struct Rotary {
    /// Radians for each position, for each pair.
    pub frequencies: Vec<f32>,
    /// What sines and cosines are multiplied by.
    pub magnitude: f64,
}

pub fn frequencies(base: f64, features: usize) -> impl Iterator<Item = f64> {
    (0..features / 2).map(move |pair| libm::pow(base, -2.0 * pair as f64 / features as f64))
}

impl Rotary {
    /// `factors` gives one of the tensors above, if there is one, given its length. Layers with a
    /// window of their own are `local`, and are never scaled.
    pub fn new(
        settings: Settings,
        (head_size, context): (usize, usize),
        is_local: bool,
        factors: impl Fn(&str, usize) -> Result<Option<Vec<f32>>>,
    ) -> Result<Rotary> {
        let features = settings.size("rope.dimension_count")?.unwrap_or(head_size);
        if features > head_size || features % 2 == 1 {
            return Err(Error::Malformed(format!(
                "{features} of a head's {head_size} features cannot be rotated"
            )));
        }
        let factor = settings.real("rope.scaling.factor")?.or(settings.real("rope.scale_linear")?);
        let factor = match settings.metadata.text(&settings.key("rope.scaling.type"))? {
            None | Some("linear") => factor.filter(|&factor| factor != 0.0 && !is_local),
            Some("none" | "longrope") => None,
            Some(other) => return Err(Error::Unsupported(format!("the rope scaling `{other}`"))),
        };
        let [always, short, long] =
            [FACTORS, SHORT_FACTORS, LONG_FACTORS].map(|name| factors(name, features / 2));
        let is_long = settings.size(ORIGINAL_CONTEXT)?.is_some_and(|original| context > original);
        let each =
            always?.or(if is_long { long? } else { short? }).unwrap_or(vec![1.0; features / 2]);
        let base = settings.real(if is_local { "rope.freq_base_swa" } else { "rope.freq_base" })?;
        let plain = frequencies(base.unwrap_or(DEFAULT_BASE), features);
        let scaled =
            |(plain, own): (f64, f32)| (plain / f64::from(own) / factor.unwrap_or(1.0)) as f32;
        let frequencies: Vec<f32> = plain.zip(each).map(scaled).collect();
        if !frequencies.iter().all(|frequency| frequency.is_finite()) {
            return Err(Error::Malformed(
                "the frequencies of the rotary positions are not finite".to_owned(),
            ));
        }
        Ok(Rotary {
            frequencies,
            magnitude: settings.real("rope.scaling.attn_factor")?.unwrap_or(1.0),
        })
    }
}
