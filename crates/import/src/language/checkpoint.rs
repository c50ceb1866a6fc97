//! A language model's settings and weights, with the names and conventions that GGUF has.

use indexmap::IndexMap;
use netkiln_graph::{BlockFormat, Blocks, DType};

use super::Metadata;
use crate::{Error, Result};

pub struct Checkpoint {
    pub metadata: Metadata,
    /// A vector is a matrix of one row.
    pub tensors: IndexMap<String, Blocks>,
}

pub(super) const EMBEDDINGS: &str = "token_embd.weight";
pub(super) const OUTPUT: &str = "output.weight";
pub(super) const POSITIONS: &str = "position_embd.weight";

impl Checkpoint {
    /// How many tokens have an embedding.
    pub fn vocabulary(&self) -> usize {
        self.tensors.get(EMBEDDINGS).map_or(0, Blocks::rows)
    }

    /// Rounds each matrix that is wider than `format`, and whose rows are whole blocks of it. The
    /// one that gives the logits keeps 8 bits at least, since its errors reach them directly.
    pub fn quantize(&mut self, format: BlockFormat) -> Result<()> {
        let last = if self.tensors.contains_key(OUTPUT) { OUTPUT } else { EMBEDDINGS };
        let bits = |format: BlockFormat| format.bytes() * 256 / format.size();
        for (name, blocks) in &mut self.tensors {
            let is_sensitive = name == last && format == BlockFormat::Q4_0;
            let format = if is_sensitive { BlockFormat::Q8_0 } else { format };
            let fits = blocks.rows() > 1 && blocks.depth().is_multiple_of(format.size());
            if fits && name != POSITIONS && bits(format) < bits(blocks.format()) {
                *blocks = Blocks::quantize(format, blocks.decode_rows())
                    .map_err(|cause| Error::Invalid(format!("in `{name}`, {cause}")))?;
            }
        }
        let file_type =
            [(BlockFormat::F16, 1.0), (BlockFormat::Q4_0, 2.0), (BlockFormat::Q8_0, 7.0)];
        for (_, number) in file_type.into_iter().filter(|(own, _)| *own == format) {
            self.metadata.set("general.file_type", DType::U32, number);
            self.metadata.set("general.quantization_version", DType::U32, 2.0);
        }
        Ok(())
    }
}
