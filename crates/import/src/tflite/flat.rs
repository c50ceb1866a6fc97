//! Tables of a flatbuffer, read by field number with every offset checked.

use planus::errors::ErrorKind;
use planus::{SliceWithStartOffset, TableRead, Vector, VectorRead, VectorReadInner};

use crate::{Error, Result};

/// A table. An absent one has every field at its default.
#[derive(Clone, Copy, Default)]
pub(super) struct Table<'a>(Option<planus::table_reader::Table<'a>>);

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("the TFLite file is truncated or damaged: {cause}"))
}

impl<'a> TableRead<'a> for Table<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        planus::table_reader::Table::from_buffer(buffer, offset).map(|table| Table(Some(table)))
    }
}

impl<'a> VectorReadInner<'a> for Table<'a> {
    type Error = planus::Error;
    const STRIDE: usize = 4;

    // SAFETY: the trait makes this `unsafe` so that a reader may skip checking bounds. This one
    // checks them itself.
    unsafe fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> planus::Result<Self> {
        let located =
            |kind: ErrorKind| kind.with_error_location("list", "get", buffer.offset_from_start);
        TableRead::from_buffer(buffer, offset).map_err(located)
    }
}

impl<'a> Table<'a> {
    pub fn root(file: &'a [u8]) -> Result<Table<'a>> {
        TableRead::from_buffer(SliceWithStartOffset { buffer: file, offset_from_start: 0 }, 0)
            .map_err(damaged)
    }

    pub fn is_present(self) -> bool {
        self.0.is_some()
    }

    pub fn optional<T: TableRead<'a>>(self, field: usize) -> Result<Option<T>> {
        self.0.map_or(Ok(None), |table| {
            table.access(field, "table", "field").map_err(|error| damaged(error.error_kind))
        })
    }

    /// A number, text, bytes or table whose default is zero or empty.
    pub fn get<T: TableRead<'a> + Default>(self, field: usize) -> Result<T> {
        Ok(self.optional(field)?.unwrap_or_default())
    }

    pub fn list<T: VectorRead<'a>>(self, field: usize) -> Result<Vec<T>> {
        Ok(self
            .optional::<Vector<'a, T>>(field)?
            .map_or_else(Vec::new, |list| list.iter().collect()))
    }

    pub fn tables(self, field: usize) -> Result<Vec<Table<'a>>> {
        self.list::<planus::Result<Table>>(field)?
            .into_iter()
            .map(|table| table.map_err(|e| damaged(e.error_kind)))
            .collect()
    }
}
