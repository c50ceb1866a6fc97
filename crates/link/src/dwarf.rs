//! DWARF 5: one unit, with a subprogram for each function and an inlined subroutine for each node
//! within it.
//!
//! The unit claims to be C++, so that debuggers accept a layer's path as a qualified name.

use std::collections::BTreeMap;

use gimli::write::{
    Address, AttributeValue, DwarfUnit, FileId, LineProgram, LineString, Range, RangeList,
    Relocation, RelocationTarget, Sections, Unit, UnitEntryId,
};
use gimli::{Encoding, Format, LineEncoding, SectionId, constants as dw};
use netkiln_module::{DebugInfo, Function, Module, Name, Routine};

use crate::Error;
use crate::recording::Recording;

/// Strings are kept in place, so these are all the sections there are.
pub const SECTIONS: [SectionId; 4] =
    [SectionId::DebugAbbrev, SectionId::DebugInfo, SectionId::DebugLine, SectionId::DebugRngLists];

/// How to describe an inlined frame whose code is in pieces.
#[derive(Clone, Copy)]
pub enum Pieces {
    /// One entry with a list of ranges, which gives a breakpoint one place.
    Listed,
    /// An entry for each. `dsymutil` loses the base of a list of ranges in a unit that has no table
    /// of addresses.
    Apart,
}

pub struct DebugSection {
    bytes: Vec<u8>,
    /// The one symbol that they refer to is the start of the code.
    pub relocations: Vec<Relocation>,
}

impl DebugSection {
    /// The bytes, for code at the address `text`.
    pub fn linked(&self, text: u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for &Relocation { offset, size, target, addend, .. } in &self.relocations {
            let value = addend as u64
                + if matches!(target, RelocationTarget::Symbol(_)) { text } else { 0 };
            bytes[offset..][..size.into()].copy_from_slice(&value.to_le_bytes()[..size.into()]);
        }
        bytes
    }
}

/// The contents of [`SECTIONS`], or nothing if the module has no debug information.
pub fn sections(module: &Module, pieces: Pieces) -> Result<Vec<DebugSection>, Error> {
    let describe = |debug| describe(&module.functions, debug, 8, pieces);
    module.debug.as_ref().map_or(Ok(Vec::new()), describe)
}

/// The contents of [`SECTIONS`] for functions in rising order, with addresses of `address_size`
/// bytes.
pub fn describe(
    functions: &[Function],
    debug: &DebugInfo,
    address_size: u8,
    pieces: Pieces,
) -> Result<Vec<DebugSection>, Error> {
    let mut dwarf = DwarfUnit::new(Encoding { format: Format::Dwarf32, version: 5, address_size });
    let end = functions.last().map_or(0, |function| function.offset + function.size);
    let mut writer = UnitWriter::new(&mut dwarf.unit, end, debug);
    functions
        .iter()
        .zip(&debug.routines)
        .for_each(|(function, routine)| writer.function(function, routine, pieces));
    let mut sections = Sections::new(Recording::new());
    dwarf.write(&mut sections).map_err(|error| Error::Encoding(error.to_string()))?;
    let section =
        |Recording { bytes, relocations }| DebugSection { bytes: bytes.into_vec(), relocations };
    Ok(SECTIONS.iter().filter_map(|&id| sections.get(id).cloned()).map(section).collect())
}

fn in_text(offset: u32) -> Address {
    Address::Symbol { symbol: 0, addend: offset.into() }
}

/// The attributes that say which code an entry covers.
type Extent = Vec<(dw::DwAt, AttributeValue)>;

fn between(begin: u32, end: u32) -> Extent {
    vec![
        (dw::DW_AT_low_pc, AttributeValue::Address(in_text(begin))),
        (dw::DW_AT_high_pc, AttributeValue::Udata((end - begin).into())),
    ]
}

fn string(text: &str) -> AttributeValue {
    AttributeValue::String(text.into())
}

struct UnitWriter<'a> {
    unit: &'a mut Unit,
    file: FileId,
    namespaces: BTreeMap<&'a [String], UnitEntryId>,
}

impl<'a> UnitWriter<'a> {
    fn new(unit: &'a mut Unit, end: u32, debug: &DebugInfo) -> UnitWriter<'a> {
        // Tools disagree on whether files count from 0 or from 1, so the listing is both, under two
        // spellings.
        let [directory, unit_name, name] =
            [&debug.directory, &format!("./{}", debug.file), &debug.file]
                .map(|text| LineString::String(text.as_str().into()));
        unit.line_program = LineProgram::new(
            unit.encoding(),
            LineEncoding::default(),
            directory,
            None,
            unit_name,
            None,
        );
        let file = unit.line_program.add_file(name, unit.line_program.default_directory(), None);
        let root = unit.get_mut(unit.root());
        root.set(dw::DW_AT_producer, string(&debug.producer));
        root.set(dw::DW_AT_language, AttributeValue::Language(dw::DW_LANG_C_plus_plus));
        root.set(dw::DW_AT_name, string(&debug.file));
        root.set(dw::DW_AT_comp_dir, string(&debug.directory));
        between(0, end).into_iter().for_each(|(name, value)| root.set(name, value));
        UnitWriter { unit, file, namespaces: BTreeMap::new() }
    }

    fn declare(&mut self, name: &'a Name) -> UnitEntryId {
        let mut parent = self.unit.root();
        for depth in 1..name.path.len() {
            parent = *self.namespaces.entry(&name.path[..depth]).or_insert_with(|| {
                let namespace = self.unit.add(parent, dw::DW_TAG_namespace);
                self.unit.get_mut(namespace).set(dw::DW_AT_name, string(&name.path[depth - 1]));
                namespace
            });
        }
        let id = self.unit.add(parent, dw::DW_TAG_subprogram);
        let entry = self.unit.get_mut(id);
        entry.set(dw::DW_AT_name, string(&name.path[name.path.len() - 1]));
        entry.set(dw::DW_AT_linkage_name, string(&name.symbol));
        entry.set(dw::DW_AT_description, string(&name.description));
        entry.set(dw::DW_AT_decl_file, AttributeValue::FileIndex(Some(self.file)));
        entry.set(dw::DW_AT_decl_line, AttributeValue::Udata(name.line.into()));
        id
    }

    fn function(&mut self, function: &Function, routine: &'a Routine, pieces: Pieces) {
        let id = self.declare(&routine.name);
        let entry = self.unit.get_mut(id);
        between(function.offset, function.offset + function.size)
            .into_iter()
            .for_each(|(name, value)| entry.set(name, value));
        entry.set(dw::DW_AT_external, AttributeValue::Flag(function.exported));

        let (lines, mut ranges) =
            (&mut self.unit.line_program, vec![Vec::new(); routine.parts.len()]);
        lines.begin_sequence(Some(in_text(function.offset)));
        let ends = function.lines.iter().skip(1).map(|line| line.offset).chain([function.size]);
        for (line, end) in function.lines.iter().zip(ends).filter(|(line, end)| line.offset < *end)
        {
            let part = (line.origin as usize).checked_sub(1).filter(|&part| part < ranges.len());
            let row = lines.row();
            (row.file, row.address_offset) = (self.file, line.offset.into());
            row.line = part.map_or(routine.name.line, |part| routine.parts[part].line).into();
            lines.generate_row();
            if let Some(part) = part {
                // Equal parts are one frame, so that a breakpoint has one place in a function.
                let first =
                    routine.parts.iter().position(|other| other.line == routine.parts[part].line);
                ranges[first.unwrap_or(part)]
                    .push((function.offset + line.offset, function.offset + end));
            }
        }
        lines.end_sequence(function.size.into());

        for (part, ranges) in routine.parts.iter().zip(ranges) {
            if ranges.is_empty() || part.frames.is_empty() {
                continue;
            }
            let extents: Vec<Extent> = match pieces {
                Pieces::Listed => {
                    let pair = |(begin, end): (u32, u32)| Range::OffsetPair {
                        begin: begin.into(),
                        end: end.into(),
                    };
                    let list =
                        self.unit.ranges.add(RangeList(ranges.into_iter().map(pair).collect()));
                    vec![vec![(dw::DW_AT_ranges, AttributeValue::RangeListRef(list))]]
                }
                Pieces::Apart => {
                    ranges.into_iter().map(|(begin, end)| between(begin, end)).collect()
                }
            };
            self.inline(&part.frames, &extents, (id, routine.name.line));
        }
    }

    /// Nests `frames` over each of `extents`, in a function on some line.
    fn inline(
        &mut self,
        frames: &'a [Name],
        extents: &[Extent],
        (function, mut line): (UnitEntryId, u32),
    ) {
        let mut parents = vec![function; extents.len()];
        for frame in frames {
            let declared = self.declare(frame);
            self.unit
                .get_mut(declared)
                .set(dw::DW_AT_inline, AttributeValue::Inline(dw::DW_INL_inlined));
            for (parent, extent) in parents.iter_mut().zip(extents) {
                *parent = self.unit.add(*parent, dw::DW_TAG_inlined_subroutine);
                let entry = self.unit.get_mut(*parent);
                entry.set(dw::DW_AT_abstract_origin, AttributeValue::UnitRef(declared));
                extent.iter().for_each(|(name, value)| entry.set(*name, value.clone()));
                entry.set(dw::DW_AT_call_file, AttributeValue::FileIndex(Some(self.file)));
                entry.set(dw::DW_AT_call_line, AttributeValue::Udata(line.into()));
            }
            line = frame.line;
        }
    }
}
