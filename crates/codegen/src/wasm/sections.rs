//! The sections of a module that surround its code.

use netkiln_kernel::{Import, Program, Type};
use wasm_encoder::Instruction::*;
use wasm_encoder::{
    BlockType, ConstExpr, ElementSection, Elements, Encode, EntityType, ExportKind, ExportSection,
    GlobalSection, GlobalType, ImportSection, NameMap, NameSection, RefType, Section, SectionId,
    TableSection, TableType, ValType,
};

use super::{FIRST_ADDRESS, FIRST_SLOT, HOST, Options, STACK_POINTER, Unit, WORD, value_type};

/// Where a shared memory says that an instance has copied the data into it.
const IS_FILLED: i32 = 64;

// The globals that follow the stack pointer.
const HEAP_BASE: u32 = 1;
const STACK_SIZE: u32 = 2;

/// Sleeping and waking are instructions here, which the thread pool calls as it calls a system.
pub fn imports(program: &Program, unit: &mut Unit) -> ImportSection {
    const NO_TIMEOUT: i64 = -1;
    let mut section = ImportSection::new();
    for Import { name, params, result } in &program.imports {
        let call = match name.as_str() {
            "memory_wait" => vec![I64Const(NO_TIMEOUT), MemoryAtomicWait32(WORD)],
            "memory_notify" => vec![MemoryAtomicNotify(WORD)],
            _ => {
                let types = |types: &[Type]| types.iter().copied().map(value_type).collect();
                let signature = (types(params), types(result.as_slice()));
                let signature = unit.signatures.insert_full(signature).0 as u32;
                section.import(HOST, name, EntityType::Function(signature));
                vec![Call(section.len() - 1)]
            }
        };
        unit.import_calls.push(call);
    }
    unit.first_function = section.len();
    section
}

/// The start function. The first instance is made before any thread has another.
pub fn fill_once(address: usize, bytes: usize) -> wasm_encoder::Function {
    let is_first = [I32Const(IS_FILLED), I32Const(1), I32AtomicRmwXchg(WORD), I32Eqz];
    let range = [address, 0, bytes].map(|number| I32Const(number as i32));
    let fill = [MemoryInit { mem: 0, data_index: 0 }, End, DataDrop(0), End];
    let mut function = wasm_encoder::Function::new([]);
    for instruction in [&is_first[..], &[If(BlockType::Empty)], &range, &fill].concat() {
        function.instruction(&instruction);
    }
    function
}

pub fn function_table(first: u32, count: usize) -> (TableSection, ElementSection) {
    let (mut table, mut elements) = (TableSection::new(), ElementSection::new());
    let (element_type, size) = (RefType::FUNCREF, (FIRST_SLOT + count) as u64);
    table.table(TableType {
        element_type,
        table64: false,
        minimum: size,
        maximum: Some(size),
        shared: false,
    });
    elements.active(
        None,
        &ConstExpr::i32_const(FIRST_SLOT as i32),
        Elements::Functions((first..first + count as u32).collect()),
    );
    (table, elements)
}

pub fn globals(stack_top: usize, heap_base: usize) -> GlobalSection {
    let mut section = GlobalSection::new();
    for (mutable, address) in
        [(true, stack_top), (false, heap_base), (false, stack_top - FIRST_ADDRESS)]
    {
        let ty = GlobalType { val_type: ValType::I32, mutable, shared: false };
        section.global(ty, &ConstExpr::i32_const(address as i32));
    }
    section
}

pub fn exports(program: &Program, first: u32, options: Options) -> ExportSection {
    let mut section = ExportSection::new();
    section.export("memory", ExportKind::Memory, 0);
    section.export("__heap_base", ExportKind::Global, HEAP_BASE);
    if options.shared_memory {
        section.export("__stack_pointer", ExportKind::Global, STACK_POINTER);
        section.export("__stack_size", ExportKind::Global, STACK_SIZE);
    }
    for (index, function) in (first..).zip(&program.functions).filter(|(_, each)| each.exported) {
        section.export(&function.name, ExportKind::Func, index);
    }
    section
}

/// Appends a data section with one segment, of which the last `missing` bytes are still to be
/// written. The engine copies it to its `address`, if it has one.
pub fn open_data_section(file: &mut Vec<u8>, address: Option<usize>, data: &[u8], missing: usize) {
    let (segments, is_passive) = (1, address.is_none());
    let mut start = vec![segments, is_passive.into()];
    address.iter().for_each(|&address| ConstExpr::i32_const(address as i32).encode(&mut start));
    (data.len() + missing).encode(&mut start);
    start.extend(data);
    file.push(SectionId::Data.into());
    (start.len() + missing).encode(file);
    file.extend(start);
}

/// The section from which profilers name functions.
pub fn names(program: &Program, first: u32) -> Vec<u8> {
    let (mut names, mut section, mut bytes) = (NameMap::new(), NameSection::new(), Vec::new());
    (first..)
        .zip(&program.functions)
        .for_each(|(index, function)| names.append(index, &function.name));
    section.functions(&names);
    section.append_to(&mut bytes);
    bytes
}
