//! The text that a model gives for one prompt, a piece at a time.

use std::time::{Duration, Instant};

use netkiln_driver::Result;
use tokenizers::DecodeStream;

use crate::model::{LanguageModel, Prompt};
use crate::sampling::Sampling;

/// How many tokens were computed, and in what time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub tokens: usize,
    pub time: Duration,
}

/// It does not hold its model, so several may take turns on one.
pub struct Reply {
    /// The prompt's, and then those so far.
    tokens: Vec<u32>,
    /// How many more there may be.
    left: usize,
    sampling: Sampling,
    random: fastrand::Rng,
    stream: DecodeStream,
    pub prompt: Timing,
    pub generation: Timing,
}

impl Reply {
    /// With no `seed`, each reply is drawn differently.
    pub fn new(
        model: &LanguageModel,
        prompt: Prompt,
        (sampling, seed): (Sampling, Option<u64>),
        max_tokens: Option<usize>,
    ) -> Result<Reply> {
        sampling.check()?;
        let tokens = model.encode(prompt)?;
        Ok(Reply {
            stream: model.tokenizer.stream(&tokens),
            tokens,
            left: max_tokens.unwrap_or(usize::MAX),
            sampling,
            random: seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            prompt: Timing::default(),
            generation: Timing::default(),
        })
    }

    /// The text of one more token, or `None` at the end. It is empty while a character is not yet
    /// whole.
    pub fn next(&mut self, model: &mut LanguageModel) -> Result<Option<String>> {
        let Some(left) = std::mem::take(&mut self.left).checked_sub(1) else { return Ok(None) };
        let start = Instant::now();
        let (mut logits, computed) = model.logits(&self.tokens)?;
        let token = self.sampling.pick(&mut logits, &self.tokens, self.random.f32())?;
        let timing = if self.prompt.tokens == 0 { &mut self.prompt } else { &mut self.generation };
        *timing = Timing { tokens: timing.tokens + computed, time: timing.time + start.elapsed() };
        if model.tokenizer.is_end(token) {
            return Ok(None);
        }
        self.left = left;
        self.tokens.push(token);
        Ok(Some(self.stream.step(&[token]).map_or_else(
            // A stray byte has spoiled a run of bytes whose start is out already.
            |_| {
                self.stream = model.tokenizer.stream(&[]);
                char::REPLACEMENT_CHARACTER.into()
            },
            Option::unwrap_or_default,
        )))
    }
}
