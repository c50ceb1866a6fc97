//! The parts of a TFLite file that are read, by their field numbers in its schema.

use std::cell::OnceCell;

use bytes::Bytes;
use netkiln_graph::{DType, Quantization, ensure};

use super::flat::{Table, damaged};
use crate::tensorflow::Standalone;
use crate::{Error, Result};

/// A file may describe this many tables and list elements, and one more for each of its bytes, up
/// to the most. A table may be listed many times over, so a small file could otherwise describe any
/// number of them.
const BASE_ENTRIES: usize = 1 << 16;
const MAX_ENTRIES: usize = 1 << 24;

/// Reading this many bytes of text or numbers costs as much as an entry.
const BYTES_PER_ENTRY: usize = 32;

const CUSTOM_CODE: i32 = 32;

pub(super) struct File<'a> {
    pub subgraphs: Vec<Subgraph<'a>>,
    pub signatures: Vec<Signature<'a>>,
    /// The entries that are text.
    pub metadata: Vec<(String, String)>,
}

pub(super) struct Signature<'a> {
    pub key: &'a str,
    pub subgraph: usize,
    pub inputs: Vec<(&'a str, usize)>,
    pub outputs: Vec<(&'a str, usize)>,
}

pub(super) struct Subgraph<'a> {
    pub tensors: Vec<TensorInfo<'a>>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator<'a>>,
}

pub(super) struct TensorInfo<'a> {
    pub name: &'a str,
    type_code: i8,
    pub shape: Vec<usize>,
    /// Whether each extent may differ from `shape`'s; empty if none may.
    pub open: Vec<bool>,
    pub data: Option<Bytes>,
    pub quantization: Option<Quantization>,
    /// The tensors that scale its blocks, and their size, if it is quantized by blocks.
    pub blocks: Option<Table<'a>>,
    pub sparsity: Option<Table<'a>>,
    /// Whether a recurrent operator keeps its state here from call to call.
    pub is_variable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Code<'a> {
    Builtin(i32),
    Custom(&'a str),
}

pub(super) struct Operator<'a> {
    pub code: Code<'a>,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub options: Table<'a>,
    pub custom_options: &'a [u8],
    /// The TensorFlow node that it is translated as, once that has been made.
    pub borrowed: OnceCell<Standalone>,
}

pub(super) fn dtype(code: i8) -> Result<DType> {
    use DType::*;
    let known = [
        (0, F32),
        (1, F16),
        (2, I32),
        (3, U8),
        (4, I64),
        (6, Bool),
        (7, I16),
        (9, I8),
        (10, F64),
        (12, U64),
    ];
    let newer = [(15, U32), (16, U16), (17, I4), (18, BF16), (20, U4)];
    known.into_iter().chain(newer).find(|entry| entry.0 == code).map(|entry| entry.1).ok_or_else(
        || {
            let others = [
                (5, "string"),
                (8, "complex64"),
                (11, "complex128"),
                (13, "resource"),
                (14, "variant"),
                (19, "int2"),
            ];
            let name = others
                .iter()
                .find(|entry| entry.0 == code)
                .map_or(format!("number {code}"), |entry| entry.1.into());
            Error::Unsupported(format!("the element type {name}"))
        },
    )
}

impl TensorInfo<'_> {
    pub fn dtype(&self) -> Result<DType> {
        dtype(self.type_code)
    }

    /// The type of each part, if its elements are complex.
    pub fn part_dtype(&self) -> Option<DType> {
        [(8, DType::F32), (11, DType::F64)]
            .into_iter()
            .find(|entry| entry.0 == self.type_code)
            .map(|entry| entry.1)
    }
}

struct Reader<'a> {
    file: &'a Bytes,
    buffers: Vec<Table<'a>>,
    codes: Vec<Code<'a>>,
    entries: usize,
}

pub(super) fn read(file: &Bytes) -> Result<File<'_>> {
    let model = Table::root(file)?;
    let codes = model.tables(1)?.into_iter().map(code).collect::<Result<_>>()?;
    let mut reader = Reader { file, buffers: model.tables(4)?, codes, entries: 0 };
    let subgraphs: Vec<Subgraph> =
        model.tables(2)?.into_iter().map(|table| reader.subgraph(table)).collect::<Result<_>>()?;
    if subgraphs.is_empty() {
        return Err(damaged("it has no graph"));
    }
    let mut metadata = Vec::new();
    for entry in model.tables(6)? {
        let (key, data): (&str, _) =
            (entry.get(0)?, reader.buffer(entry.get(1)?)?.unwrap_or_default());
        reader.count(0, key.len() + data.len())?;
        let text = str::from_utf8(&data)
            .map(|text| text.trim_end_matches('\0'))
            .ok()
            .filter(|text| !text.contains('\0'));
        if let Some(text) = text {
            metadata.push((key.to_owned(), text.to_owned()));
        }
    }
    let signatures = model
        .tables(7)?
        .into_iter()
        .map(|table| reader.signature(table, &subgraphs))
        .collect::<Result<_>>()?;
    Ok(File { subgraphs, signatures, metadata })
}

fn code(table: Table<'_>) -> Result<Code<'_>> {
    // Early files have only the one-byte field, and later ones cap it.
    Ok(match i32::from(table.get::<i8>(0)?).max(table.get(3)?) {
        CUSTOM_CODE => Code::Custom(table.get(1)?),
        builtin => Code::Builtin(builtin),
    })
}

fn blocks<'a>(quantization: Table<'a>, name: &str) -> Result<Option<Table<'a>>> {
    match quantization.get::<u8>(4)? {
        0 => Ok(None),
        2 => quantization.get(5).map(Some),
        _ => Err(Error::Unsupported(format!("the custom quantization of `{name}`"))),
    }
}

fn index(number: impl TryInto<usize>, count: usize, what: &str) -> Result<usize> {
    number
        .try_into()
        .ok()
        .filter(|&index| index < count)
        .ok_or_else(|| damaged(format!("it names a {what} that it lacks")))
}

impl<'a> Reader<'a> {
    /// Counts a table that has some list elements, and some further bytes.
    fn count(&mut self, elements: usize, bytes: usize) -> Result<()> {
        let limit = (BASE_ENTRIES + self.file.len()).min(MAX_ENTRIES);
        self.entries += 1 + elements + bytes / BYTES_PER_ENTRY;
        ensure!(
            self.entries <= limit,
            "its tables pass the limit of {limit} entries for a file of its size"
        );
        Ok(())
    }

    /// Bytes that are inside the flatbuffer or, in a large file, after it.
    fn bytes(&self, inside: &[u8], offset: u64, size: u64) -> Result<Bytes> {
        if offset <= 1 {
            return Ok(self.file.slice_ref(inside));
        }
        let end = offset.checked_add(size).filter(|&end| end <= self.file.len() as u64);
        Ok(self.file.slice(
            offset as usize..end.ok_or_else(|| damaged("a buffer lies past its end"))? as usize,
        ))
    }

    fn buffer(&self, number: u32) -> Result<Option<Bytes>> {
        if number == 0 {
            return Ok(None);
        }
        let table = self.buffers[index(number, self.buffers.len(), "buffer")?];
        Ok(Some(self.bytes(table.get(0)?, table.get(1)?, table.get(2)?)?)
            .filter(|data| !data.is_empty()))
    }

    fn subgraph(&mut self, table: Table<'a>) -> Result<Subgraph<'a>> {
        let tensors: Vec<TensorInfo> =
            table.tables(0)?.into_iter().map(|table| self.tensor(table)).collect::<Result<_>>()?;
        let operators = table
            .tables(3)?
            .into_iter()
            .map(|table| self.operator(table, tensors.len()))
            .collect::<Result<_>>()?;
        let (inputs, outputs) = (
            self.tensor_list(table, 1, tensors.len())?,
            self.tensor_list(table, 2, tensors.len())?,
        );
        Ok(Subgraph { tensors, inputs, outputs, operators })
    }

    fn tensor_list(&mut self, table: Table<'a>, field: usize, count: usize) -> Result<Vec<usize>> {
        let numbers = table.list::<i32>(field)?;
        self.count(numbers.len(), 0)?;
        numbers.into_iter().map(|number| index(number, count, "tensor")).collect()
    }

    fn tensor(&mut self, table: Table<'a>) -> Result<TensorInfo<'a>> {
        let name: &str = table.get(3)?;
        let extent = |extent: i32| {
            usize::try_from(extent).map_err(|_| damaged(format!("`{name}` has a negative extent")))
        };
        let shape: Vec<usize> = table.list(0)?.into_iter().map(extent).collect::<Result<_>>()?;
        let open: Vec<bool> = table.list::<i32>(7)?.into_iter().map(|extent| extent < 0).collect();
        let quantization = self.quantization(table.get(4)?)?;
        self.count(shape.len() + open.len(), name.len())?;
        if table.get::<u32>(10)? != 0 {
            return Err(Error::Unsupported(format!(
                "the tensor `{name}`, whose data is in another file,"
            )));
        }
        let (type_code, data) = (table.get(1)?, self.buffer(table.get(2)?)?);
        Ok(TensorInfo {
            name,
            type_code,
            shape,
            open,
            data,
            quantization,
            blocks: blocks(table.get(4)?, name)?,
            sparsity: table.optional(6)?,
            is_variable: table.get(5)?,
        })
    }

    fn operator(&mut self, table: Table<'a>, tensors: usize) -> Result<Operator<'a>> {
        let input =
            |number: i32| (number != -1).then(|| index(number, tensors, "tensor")).transpose();
        let inputs: Vec<Option<usize>> =
            table.list(1)?.into_iter().map(input).collect::<Result<_>>()?;
        self.count(inputs.len(), 0)?;
        let custom_options = match (table.get::<u64>(9)? as usize, table.get::<u64>(10)? as usize) {
            (0 | 1, _) => table.get(5)?,
            (offset, size) => self
                .file
                .get(offset..offset.saturating_add(size))
                .ok_or_else(|| damaged("options lie past its end"))?,
        };
        Ok(Operator {
            code: self.codes[index(table.get::<u32>(0)?, self.codes.len(), "kind of operator")?],
            inputs,
            outputs: self.tensor_list(table, 2, tensors)?,
            options: table.optional(4)?.map_or_else(|| table.get(12), Ok)?,
            custom_options,
            borrowed: OnceCell::new(),
        })
    }

    fn signature(&mut self, table: Table<'a>, subgraphs: &[Subgraph]) -> Result<Signature<'a>> {
        let subgraph = index(table.get::<u32>(4)?, subgraphs.len(), "graph")?;
        let mut port = |port: Table<'a>| {
            let name: &str = port.get(0)?;
            self.count(0, name.len())?;
            Ok((name, index(port.get::<u32>(1)?, subgraphs[subgraph].tensors.len(), "tensor")?))
        };
        let mut ports = |field: usize| {
            table.tables(field)?.into_iter().map(&mut port).collect::<Result<Vec<_>>>()
        };
        let (inputs, outputs) = (ports(0)?, ports(1)?);
        let key: &str = table.get(2)?;
        self.count(0, key.len())?;
        Ok(Signature { key, subgraph, inputs, outputs })
    }

    fn quantization(&mut self, table: Table) -> Result<Option<Quantization>> {
        if table.get::<u8>(4)? != 0 {
            return Ok(None);
        }
        let (scale, mut zero_point) = (table.list::<f32>(2)?, table.list::<i64>(3)?);
        self.count(0, size_of_val(&scale[..]) + size_of_val(&zero_point[..]))?;
        if scale.is_empty() {
            return Ok(None);
        }
        zero_point.resize(scale.len(), zero_point.first().copied().unwrap_or(0));
        let axis = (scale.len() > 1).then_some(table.get::<i32>(6)? as usize);
        Ok(Some(Quantization { scale, zero_point, axis, block: None }))
    }
}
