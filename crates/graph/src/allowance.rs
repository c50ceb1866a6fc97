//! How much a model may cost the compiler. It grows with the model's files, so that a small one
//! cannot cost much.

use crate::{Result, ensure};

/// Steps for any file, further ones for each of its bytes, and the most for any file.
const BASE_STEPS: usize = 1 << 17;
const STEPS_PER_BYTE: usize = 4;
const MAX_STEPS: usize = 1 << 26;

/// Bytes of constants that may be computed for any file, and further ones for each of its bytes.
const BASE_BYTES: usize = 128 << 20;
const BYTES_PER_BYTE: usize = 128;

/// What a model may cost, and has cost so far. A model that comes from no file has no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    file_bytes: Option<usize>,
    /// Counted only while a file is translated: rewrites add a bounded number of nodes for each
    /// that they meet.
    steps: Option<usize>,
    computed_bytes: usize,
}

impl Allowance {
    /// Says how large the model's files are, as far as they have been opened, and starts counting
    /// steps.
    pub(crate) fn grant(&mut self, file_bytes: usize) {
        self.file_bytes = Some(file_bytes);
        self.steps.get_or_insert(0);
    }

    /// What is left for the passes that follow the translation.
    pub(crate) fn translated(self) -> Allowance {
        Allowance { steps: None, ..self }
    }

    fn scaled(&self, base: usize, per_byte: usize) -> usize {
        self.file_bytes
            .map_or(usize::MAX, |bytes| bytes.saturating_mul(per_byte).saturating_add(base))
    }

    /// Once this has failed it always does, so no caller can go on by trying another way.
    pub(crate) fn spend_steps(&mut self, count: usize) -> Result<()> {
        let limit = self.scaled(BASE_STEPS, STEPS_PER_BYTE).min(MAX_STEPS);
        let Some(steps) = &mut self.steps else { return Ok(()) };
        *steps = steps.saturating_add(count);
        ensure!(
            *steps <= limit,
            "written out, the model passes the limit of {limit} operations for a file of its size"
        );
        Ok(())
    }

    pub(crate) fn spend_bytes(&mut self, bytes: usize) -> Result<()> {
        let (total, limit) =
            (self.computed_bytes.saturating_add(bytes), self.scaled(BASE_BYTES, BYTES_PER_BYTE));
        ensure!(
            total <= limit,
            "written out, the constants pass the limit of {limit} bytes for a file of this size"
        );
        self.computed_bytes = total;
        Ok(())
    }

    /// Refuses to write this many bytes of weights. Padding and transforms may double what can be
    /// computed.
    pub fn check_weights(&self, bytes: usize) -> Result<()> {
        let limit = self.scaled(BASE_BYTES, BYTES_PER_BYTE).saturating_mul(2);
        ensure!(
            bytes <= limit,
            "the weights would take {bytes} bytes, and the limit is {limit} for a file of this size"
        );
        Ok(())
    }
}

/// It has no bearing on what a model computes.
impl PartialEq for Allowance {
    fn eq(&self, _: &Allowance) -> bool {
        true
    }
}
