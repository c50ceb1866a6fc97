//! Joins encoded functions in a module, with one pool for all their constants.

use indexmap::IndexSet;
use netkiln_kernel::{Global, Program};
use netkiln_module::{
    Data, FrameRecord, Function, Line, Module, Place, Relocation, RelocationKind, SECTION_ALIGNMENT,
};

use super::Target;
use crate::Error;

/// The lanes of a vector in the pool. A scalar is kept repeated, so that it can be read at any
/// width.
pub type Constant = [u32; 8];

/// The indices of a shuffle of 512 bits.
pub type Pattern = [u8; 64];

#[derive(Clone, Copy, Debug)]
pub enum Symbol {
    /// For an import, this is the slot that holds its address.
    Global(Global),
    /// The slot of a function of the C library that the back end itself calls.
    Libc(&'static str),
    Constant(Constant),
    Pattern(&'static Pattern),
    /// The start of the function's own [`Encoded::table`].
    Table,
}

#[derive(Clone)]
pub struct Reference {
    pub offset: usize,
    pub kind: RelocationKind,
    pub symbol: Symbol,
    pub addend: i64,
}

/// A function's code, with offsets from its own start.
#[derive(Clone, Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    pub references: Vec<Reference>,
    /// Constants that the code reaches from one base address.
    pub table: Vec<u8>,
    pub frame: Vec<FrameRecord>,
    pub lines: Vec<Line>,
}

pub fn module<T: Target>(program: &Program, encoded: Vec<Encoded>) -> Result<Module, Error> {
    let mut constants = Vec::new();
    let mut data = Vec::new();
    for item in &program.data {
        data.push(Data {
            name: item.name.clone(),
            offset: constants.len() as u32,
            size: item.bytes.len() as u32,
        });
        constants.extend(&item.bytes);
        constants.resize(constants.len().next_multiple_of(size_of::<Constant>()), 0);
    }

    let mut tables = Vec::new();
    for function in &encoded {
        tables.push(constants.len());
        constants.extend(&function.table);
    }
    constants.resize(constants.len().next_multiple_of(size_of::<Constant>()), 0);

    let references = encoded.iter().flat_map(|function| &function.references);
    let patterns =
        IndexSet::<&Pattern>::from_iter(references.filter_map(
            |reference| match reference.symbol {
                Symbol::Pattern(pattern) => Some(pattern),
                _ => None,
            },
        ));
    if !patterns.is_empty() {
        constants.resize(constants.len().next_multiple_of(size_of::<Pattern>()), 0);
    }
    let first_pattern = constants.len();
    constants.extend(patterns.iter().copied().flatten());

    let mut imports: Vec<String> =
        program.imports.iter().map(|import| import.name.clone()).collect();
    let mut pool = IndexSet::new();
    let (mut text, mut functions, mut relocations) = (Vec::new(), Vec::new(), Vec::new());
    for ((function, table), Encoded { bytes, references, frame, lines, .. }) in
        program.functions.iter().zip(tables).zip(encoded)
    {
        text.resize(text.len().next_multiple_of(SECTION_ALIGNMENT), T::TRAP);
        for Reference { offset, kind, symbol, addend } in references {
            let (place, start) = match symbol {
                Symbol::Global(Global::Function(index)) => (Place::Function(index), 0),
                Symbol::Global(Global::Import(index)) => (Place::ImportSlot(index), 0),
                Symbol::Global(Global::Data(index)) => {
                    (Place::Constants, data[index as usize].offset as usize)
                }
                Symbol::Global(Global::Weights) => (Place::Weights, 0),
                Symbol::Libc(name) => {
                    let index =
                        imports.iter().position(|import| import == name).unwrap_or_else(|| {
                            imports.push(name.to_owned());
                            imports.len() - 1
                        });
                    (Place::ImportSlot(index as u32), 0)
                }
                Symbol::Table => (Place::Constants, table),
                Symbol::Pattern(pattern) => {
                    let position =
                        patterns.get_index_of(pattern).expect("every pattern was gathered");
                    (Place::Constants, first_pattern + position * size_of::<Pattern>())
                }
                Symbol::Constant(lanes) => (
                    Place::Constants,
                    constants.len() + pool.insert_full(lanes).0 * size_of::<Constant>(),
                ),
            };
            relocations.push(Relocation {
                offset: (text.len() + offset) as u32,
                kind,
                place,
                addend: addend + start as i64,
            });
        }
        let (offset, size) = (text.len() as u32, bytes.len() as u32);
        functions.push(Function {
            name: function.name.clone(),
            exported: function.exported,
            offset,
            size,
            frame,
            lines,
        });
        text.extend(bytes);
    }
    constants.extend(pool.iter().flatten().flat_map(|lane| lane.to_le_bytes()));
    if i32::try_from(text.len() + constants.len()).is_err() {
        return Err(Error::TooLarge);
    }
    Ok(Module {
        architecture: T::ARCHITECTURE,
        text,
        constants,
        functions,
        data,
        imports,
        relocations,
        weights: None,
        debug: None,
    })
}

/// What a listing calls the byte at `offset` in a place.
pub fn place_name(module: &Module, place: Place, offset: i64) -> String {
    let name = match place {
        Place::Function(index) => &module.functions[index as usize].name,
        Place::ImportSlot(index) => &module.imports[index as usize],
        Place::Weights => "weights",
        Place::Constants => {
            match module.data.iter().find(|data| i64::from(data.offset) == offset) {
                Some(data) => &data.name,
                None => return format!("constants+{offset:#x}"),
            }
        }
    };
    name.escape_debug().to_string()
}
