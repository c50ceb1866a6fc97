//! Picks the next token from its logits.

use netkiln_driver::Result;

use crate::refused;

/// The filters apply in the order of the fields, and the temperature last.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// What the logits of the latest tokens are divided by, or multiplied by if they are negative.
    pub repeat_penalty: f32,
    /// Keeps this many of the likeliest tokens, or with 0 all.
    pub top_k: usize,
    /// Keeps the fewest of the likeliest whose probabilities add up to this.
    pub top_p: f32,
    /// Keeps those that are at least this share as likely as the likeliest.
    pub min_p: f32,
    /// With 0, the likeliest is always taken.
    pub temperature: f32,
}

/// How many of the latest tokens are penalized.
const PENALIZED: usize = 64;

impl Sampling {
    /// Those of llama.cpp.
    pub const DEFAULT: Sampling =
        Sampling { repeat_penalty: 1.0, top_k: 40, top_p: 0.95, min_p: 0.05, temperature: 0.8 };

    pub(crate) fn check(&self) -> Result<()> {
        let ranges = [
            ("the temperature", self.temperature, 0.0..=100.0),
            ("top-p", self.top_p, 0.0..=1.0),
            ("min-p", self.min_p, 0.0..=1.0),
            ("the repeat penalty", self.repeat_penalty, 0.01..=100.0),
        ];
        ranges.into_iter().find(|(_, value, range)| !range.contains(value)).map_or(
            Ok(()),
            |(name, value, range)| {
                Err(refused(format!(
                    "{name} must be from {} to {}, not {value}",
                    range.start(),
                    range.end()
                )))
            },
        )
    }

    /// `draw` is uniform from 0 to 1.
    pub(crate) fn pick(&self, logits: &mut [f32], earlier: &[u32], draw: f32) -> Result<u32> {
        let mut latest = earlier[earlier.len().saturating_sub(PENALIZED)..].to_vec();
        latest.sort_unstable();
        latest.dedup();
        for logit in latest.into_iter().map(|token| token as usize) {
            logits[logit] *=
                if logits[logit] < 0.0 { self.repeat_penalty } else { self.repeat_penalty.recip() };
        }
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(refused(
                "the model gave logits that are not finite, so its weights are damaged",
            ));
        }
        let mut kept = likeliest(logits, if self.temperature == 0.0 { 1 } else { self.top_k });
        let greatest = kept[0].0;
        let weight =
            |&(logit, _): &(f32, u32), temperature: f32| ((logit - greatest) / temperature).exp();
        let (wanted, mut sum) =
            (self.top_p * kept.iter().map(|one| weight(one, 1.0)).sum::<f32>(), 0.0);
        let passes = |one: &&(f32, u32)| {
            let before = sum;
            sum += weight(one, 1.0);
            before < wanted && weight(one, 1.0) >= self.min_p
        };
        kept.truncate(kept.iter().take_while(passes).count().max(1));
        let mut left = draw * kept.iter().map(|one| weight(one, self.temperature)).sum::<f32>();
        let drawn = kept.iter().find(|one| {
            left -= weight(one, self.temperature);
            left < 0.0
        });
        Ok(drawn.unwrap_or(&kept[0]).1)
    }
}

/// The `count` greatest logits with their tokens, or with 0 all, from the greatest down.
fn likeliest(logits: &[f32], count: usize) -> Vec<(f32, u32)> {
    let (count, mut kept, mut least) =
        (if count == 0 { logits.len() } else { count }, Vec::new(), f32::NEG_INFINITY);
    let prune = |kept: &mut Vec<(f32, u32)>| {
        kept.sort_by(|a, b| b.0.total_cmp(&a.0));
        kept.truncate(count);
    };
    for (token, &logit) in (0..).zip(logits) {
        if logit > least {
            kept.push((logit, token));
            if kept.len() / 2 >= count {
                prune(&mut kept);
                least = kept[count - 1].0;
            }
        }
    }
    prune(&mut kept);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Sampling =
        Sampling { repeat_penalty: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, temperature: 1.0 };

    /// How often each of four tokens is picked, in a hundred even draws.
    fn shares(sampling: Sampling, earlier: &[u32]) -> [usize; 4] {
        let mut counts = [0; 4];
        for draw in 0..100 {
            let mut logits = [10f32, 40.0, 20.0, 30.0].map(f32::ln);
            counts[sampling.pick(&mut logits, earlier, (draw as f32 + 0.5) / 100.0).unwrap()
                as usize] += 1;
        }
        counts
    }

    #[test]
    fn each_filter_keeps_what_it_says() {
        assert_eq!(shares(ALL, &[]), [10, 40, 20, 30]);
        assert_eq!(shares(Sampling { temperature: 0.0, ..ALL }, &[]), [0, 100, 0, 0]);
        assert_eq!(shares(Sampling { temperature: 0.5, ..ALL }, &[]), [3, 53, 14, 30]);
        assert_eq!(shares(Sampling { top_k: 2, ..ALL }, &[]), [0, 57, 0, 43]);
        assert_eq!(shares(Sampling { top_p: 0.75, ..ALL }, &[]), [0, 44, 22, 34]);
        assert_eq!(shares(Sampling { min_p: 0.6, ..ALL }, &[]), [0, 57, 0, 43]);
        let greedy = Sampling { temperature: 0.0, repeat_penalty: 1.5, ..ALL };
        assert_eq!(shares(greedy, &[1, 1]), [0, 0, 0, 100]);
    }
}
