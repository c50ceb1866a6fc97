//! A tensor bundle: a sorted table from names to entries, and shards that hold the entries' bytes.

use std::collections::BTreeMap;

use bytes::Bytes;
use netkiln_graph::Tensor;
use prost::Message;
use prost::encoding::decode_varint;

use super::{proto, tensor};
use crate::file::Files;
use crate::{Error, Result};

const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

/// The longest name of a tensor. Names share prefixes, so without a limit a small table could spell
/// out huge ones.
const MAX_NAME_BYTES: usize = 4096;

type Table = BTreeMap<Vec<u8>, Bytes>;

pub(super) struct Checkpoint {
    entries: Table,
    shards: Vec<Bytes>,
}

impl Checkpoint {
    /// Opens a SavedModel's `variables` folder.
    pub fn open(files: &Files) -> Result<Checkpoint> {
        let unreadable = || damaged("its index cannot be read");
        let entries =
            read_table(&files.beside("variables/variables.index")?).ok_or_else(unreadable)?;
        let header = entries
            .get(&b""[..])
            .and_then(|header| proto::BundleHeader::decode(header.clone()).ok());
        let proto::BundleHeader { shard_count, is_big_endian } = header.ok_or_else(unreadable)?;
        if is_big_endian {
            return Err(Error::Unsupported("a big-endian checkpoint".to_owned()));
        }
        let shard = |index| {
            files.beside(&format!("variables/variables.data-{index:05}-of-{shard_count:05}"))
        };
        let shards = (0..shard_count).map(shard).collect::<Result<_>>()?;
        Ok(Checkpoint { entries, shards })
    }

    pub fn tensor(&self, name: &[u8]) -> Result<Tensor> {
        let fault = |what: &str| damaged(&format!("`{}` {what}", String::from_utf8_lossy(name)));
        let entry = self.entries.get(name).ok_or_else(|| fault("is missing"))?;
        let entry =
            proto::BundleEntry::decode(entry.clone()).map_err(|_| fault("cannot be read"))?;
        if !entry.slices.is_empty() {
            return Err(Error::Unsupported("a variable that is stored in partitions".to_owned()));
        }
        let shard = usize::try_from(entry.shard).ok().and_then(|index| self.shards.get(index));
        let bytes = shard.and_then(|shard| span(shard, entry.offset, entry.size));
        tensor::from_bytes(
            entry.dtype,
            entry.shape.as_ref(),
            bytes.ok_or_else(|| fault("lies outside the data"))?,
        )
    }
}

fn damaged(cause: &str) -> Error {
    Error::Malformed(format!("the checkpoint in `variables` is truncated or damaged: {cause}"))
}

fn span(bytes: &Bytes, offset: u64, size: u64) -> Option<Bytes> {
    let end = offset.checked_add(size).filter(|&end| end <= bytes.len() as u64)?;
    Some(bytes.slice(offset as usize..end as usize))
}

/// Reads a table in LevelDB's format: the footer locates an index block, whose values locate the
/// data blocks.
fn read_table(file: &Bytes) -> Option<Table> {
    let mut footer = file.slice(file.len().checked_sub(FOOTER_BYTES)?..);
    if !footer.ends_with(&MAGIC.to_le_bytes()) {
        return None;
    }
    let _meta_index = locate(&mut footer)?;
    let (mut table, mut position) = (Table::new(), 0);
    for (_, mut handle) in read_block(file, locate(&mut footer)?)? {
        let (offset, size) = locate(&mut handle).filter(|&(offset, _)| offset >= position)?;
        table.extend(read_block(file, (offset, size))?);
        position = offset + size;
    }
    Some(table)
}

/// A block's offset and size.
fn locate(handle: &mut Bytes) -> Option<(u64, u64)> {
    Some((decode_varint(handle).ok()?, decode_varint(handle).ok()?))
}

fn read_block(file: &Bytes, (offset, size): (u64, u64)) -> Option<Table> {
    // The byte after a block names its compression, and bundles use none.
    let mut block =
        span(file, offset, size).filter(|_| file.get((offset + size) as usize) == Some(&0))?;
    let restarts = u32::from_le_bytes(*block.last_chunk()?) as usize;
    block.truncate(block.len().checked_sub(restarts.checked_add(1)?.checked_mul(4)?)?);
    let (mut entries, mut key) = (Table::new(), Vec::new());
    while !block.is_empty() {
        let mut length = || usize::try_from(decode_varint(&mut block).ok()?).ok();
        let (shared, fresh, value) = (length()?, length()?, length()?);
        if shared > key.len()
            || fresh.checked_add(value)? > block.len()
            || shared + fresh > MAX_NAME_BYTES
        {
            return None;
        }
        key.truncate(shared);
        key.extend_from_slice(&block.split_to(fresh));
        entries.insert(key.clone(), block.split_to(value));
    }
    Some(entries)
}
