//! GGUF files of versions 2 and 3, in little-endian order: a header, the metadata, a list of the
//! tensors, and then their bytes.

use std::io::{self, Read, Take, Write};

use bytes::Bytes;
use netkiln_graph::{BlockFormat, Blocks, DType, Tensor};

use super::{Checkpoint, Metadata, Setting};
use crate::file::Files;
use crate::{Error, Result};

pub const GGUF_MARK: &[u8] = b"GGUF";
const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: usize = 32;
const MAX_RANK: u32 = 4;

const TEXT: u32 = 8;
const LIST: u32 = 9;
/// The other types of a setting, by their numbers.
const NUMBERS: [(u32, DType); 11] = [
    (0, DType::U8),
    (1, DType::I8),
    (2, DType::U16),
    (3, DType::I16),
    (4, DType::U32),
    (5, DType::I32),
    (6, DType::F32),
    (7, DType::Bool),
    (10, DType::U64),
    (11, DType::I64),
    (12, DType::F64),
];

/// The encodings that are not read, so that a refusal can name them.
const OTHER_ENCODINGS: [(u32, &str); 19] = [
    (9, "Q8_1"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (24, "I8"),
    (25, "I16"),
    (26, "I32"),
    (27, "I64"),
    (28, "F64"),
    (29, "IQ1_M"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (39, "MXFP4"),
    (40, "NVFP4"),
    (41, "Q1_0"),
];

fn damaged(how: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("the GGUF file is truncated or damaged: {how}"))
}

/// What is left of a file.
struct Reader<R>(Take<R>);

impl<R: Read> Reader<R> {
    /// Nothing is allocated for more than the file holds.
    fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        let ended = || damaged("it ends inside its header");
        let mut bytes = vec![
            0;
            usize::try_from(count)
                .ok()
                .filter(|_| count <= self.0.limit())
                .ok_or_else(ended)?
        ];
        self.0.read_exact(&mut bytes).map_err(damaged)?;
        Ok(bytes)
    }

    fn number(&mut self, bytes: u64) -> Result<u64> {
        Ok(self.bytes(bytes)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    fn code(&mut self) -> Result<u32> {
        Ok(self.number(4)? as u32)
    }

    fn text(&mut self) -> Result<String> {
        let length = self.number(8)?;
        Ok(String::from_utf8_lossy(&self.bytes(length)?).into_owned())
    }

    fn setting(&mut self, key: &str) -> Result<Setting> {
        let kind = self.code()?;
        let (kind, count) =
            if kind == LIST { (self.code()?, Some(self.number(8)?)) } else { (kind, None) };
        Ok(match (kind, count) {
            (TEXT, None) => Setting::Text(self.text()?),
            (TEXT, Some(count)) => {
                Setting::Texts((0..count).map(|_| self.text()).collect::<Result<_>>()?)
            }
            _ => {
                let known = NUMBERS.iter().find(|(number, _)| *number == kind);
                let &(_, dtype) =
                    known.ok_or_else(|| damaged(format!("`{key}` has the type {kind}")))?;
                let bytes = self.bytes(count.unwrap_or(1).saturating_mul(dtype.size() as u64))?;
                let shape = Vec::from_iter(count.map(|count| count as usize));
                Setting::Numbers(Tensor::from_bytes(dtype, &shape, bytes.into())?)
            }
        })
    }

    /// The metadata, and the number of tensors that are listed after it.
    fn header(&mut self) -> Result<(Metadata, u64)> {
        if self.bytes(4)? != GGUF_MARK {
            return Err(Error::NotAModel("it is not a GGUF file".to_owned()));
        }
        match self.code()? {
            2 | 3 => {}
            version if version.swap_bytes() <= 3 => {
                return Err(Error::Unsupported("a big-endian GGUF file".to_owned()));
            }
            version => return Err(Error::Unsupported(format!("version {version} of GGUF"))),
        }
        let (tensors, mut metadata) = (self.number(8)?, Metadata::default());
        for _ in 0..self.number(8)? {
            let key = self.text()?;
            let setting = self.setting(&key)?;
            if metadata.0.insert(key.clone(), setting).is_some() {
                return Err(damaged(format!("it has `{key}` twice")));
            }
        }
        Ok((metadata, tensors))
    }

    /// A tensor's name and format, its rows and their bytes, and its offset.
    fn entry(&mut self) -> Result<(String, BlockFormat, [u64; 2], u64)> {
        let (name, rank) = (self.text()?, self.code()?);
        if !(1..=MAX_RANK).contains(&rank) {
            return Err(damaged(format!("`{name}` has {rank} axes")));
        }
        let depth = self.number(8)?;
        let rows = (1..rank)
            .try_fold(1, |rows: u64, _| self.number(8).map(|more| rows.saturating_mul(more)))?;
        let number = self.code()?;
        let Some(&(format, _)) = BlockFormat::GGUF.iter().find(|known| known.1 == number) else {
            let known = OTHER_ENCODINGS.iter().find(|known| known.0 == number);
            let encoding =
                known.map_or_else(|| format!("number {number}"), |known| known.1.to_owned());
            return Err(Error::Unsupported(format!(
                "the encoding {encoding}, which `{name}` has,"
            )));
        };
        if !depth.is_multiple_of(format.size() as u64) || depth == 0 || rows == 0 {
            return Err(damaged(format!("`{name}` is not whole blocks of {format}")));
        }
        let row_bytes = (depth / format.size() as u64).saturating_mul(format.bytes() as u64);
        Ok((name, format, [rows, row_bytes], self.number(8)?))
    }
}

pub(super) fn read_metadata(length: u64, file: impl Read) -> Result<Metadata> {
    Ok(Reader(file.take(length)).header()?.0)
}

fn read_part(file: Bytes) -> Result<Checkpoint> {
    let mut reader = Reader(Read::take(&file[..], file.len() as u64));
    let (metadata, count) = reader.header()?;
    let entries = (0..count).map(|_| reader.entry()).collect::<Result<Vec<_>>>()?;
    let alignment = metadata.count(ALIGNMENT_KEY)?.unwrap_or(DEFAULT_ALIGNMENT);
    if !alignment.is_power_of_two() {
        return Err(damaged(format!("its alignment is {alignment}")));
    }
    let data = (file.len() - reader.0.limit() as usize).next_multiple_of(alignment) as u64;
    let (mut checkpoint, mut free) = (Checkpoint { metadata, tensors: Default::default() }, 0);
    let mut spans = Vec::new();
    for (name, format, shape, offset) in entries {
        let start = data.saturating_add(offset);
        let end = start.saturating_add(shape[0].saturating_mul(shape[1]));
        if end > file.len() as u64 {
            return Err(damaged(format!(
                "`{name}` ends at byte {end}, and the file has {}",
                file.len()
            )));
        }
        let bytes = file.slice(start as usize..end as usize);
        let blocks = Blocks::new(
            format,
            Tensor::from_bytes(DType::U8, &shape.map(|size| size as usize), bytes)?,
        )?;
        if checkpoint.tensors.insert(name.clone(), blocks).is_some() {
            return Err(damaged(format!("it has `{name}` twice")));
        }
        spans.push((start, end, name));
    }
    spans.sort();
    for (start, end, name) in spans {
        if start < std::mem::replace(&mut free, end) {
            return Err(damaged(format!("`{name}` overlaps another tensor")));
        }
    }
    Ok(checkpoint)
}

/// A large model comes in parts, `NAME-00001-of-00003.gguf` and so on.
pub(super) fn read(file: Bytes, files: &Files) -> Result<Checkpoint> {
    let mut checkpoint = read_part(file)?;
    let parts = checkpoint.metadata.count("split.count")?.unwrap_or(1);
    let ending = |part: usize| format!("-{part:05}-of-{parts:05}.gguf");
    for part in 2..=parts {
        let name = files.model_name();
        let stem = name.strip_suffix(&ending(1)).ok_or_else(|| {
            Error::Options(format!(
                "the model is in {parts} parts; give the one whose name ends in {}",
                ending(1)
            ))
        })?;
        checkpoint
            .tensors
            .extend(read_part(files.beside(&format!("{stem}{}", ending(part)))?)?.tensors);
    }
    checkpoint.metadata.0.retain(|key, _| !key.starts_with("split.") && key != ALIGNMENT_KEY);
    Ok(checkpoint)
}

/// Writes a file of version 3.
pub fn write_gguf(
    Checkpoint { metadata, tensors }: &Checkpoint,
    out: &mut dyn Write,
) -> io::Result<()> {
    let size = |size: usize| (size as u64).to_le_bytes();
    let text = |text: &str| [&size(text.len()), text.as_bytes()].concat();
    let list = |kind: u32, count: usize| {
        [&LIST.to_le_bytes(), &kind.to_le_bytes(), &size(count)[..]].concat()
    };
    let lacking = |what: &str| io::Error::other(format!("GGUF cannot hold {what}"));
    let mut header =
        [GGUF_MARK, &3u32.to_le_bytes(), &size(tensors.len())[..], &size(metadata.0.len())]
            .concat();
    for (key, setting) in &metadata.0 {
        header.extend(text(key));
        match setting {
            Setting::Text(one) => header.extend(TEXT.to_le_bytes().into_iter().chain(text(one))),
            Setting::Texts(all) => header.extend(
                list(TEXT, all.len()).into_iter().chain(all.iter().flat_map(|one| text(one))),
            ),
            Setting::Numbers(all) => {
                let known = NUMBERS.iter().find(|known| known.1 == all.dtype());
                let kind = known.ok_or_else(|| lacking(key))?.0;
                header.extend(if all.shape().is_empty() {
                    kind.to_le_bytes().into()
                } else {
                    list(kind, all.len())
                });
                header.extend(all.to_dense_bytes());
            }
        }
    }
    let mut offset = 0;
    for (name, blocks) in tensors {
        let known = BlockFormat::GGUF.iter().find(|known| known.0 == blocks.format());
        let shape = &[blocks.depth(), blocks.rows()][..blocks.rows().min(2)];
        header.extend(text(name).into_iter().chain((shape.len() as u32).to_le_bytes()));
        header.extend(shape.iter().flat_map(|&extent| size(extent)));
        header.extend(
            known.ok_or_else(|| lacking(name))?.1.to_le_bytes().into_iter().chain(size(offset)),
        );
        offset += blocks.bytes().len().next_multiple_of(DEFAULT_ALIGNMENT);
    }
    for part in [header.into()]
        .into_iter()
        .chain(tensors.values().map(|blocks| blocks.bytes().to_dense_bytes()))
    {
        let part: Bytes = part;
        out.write_all(&part)?;
        out.write_all(
            &[0; DEFAULT_ALIGNMENT][..part.len().next_multiple_of(DEFAULT_ALIGNMENT) - part.len()],
        )?;
    }
    Ok(())
}
