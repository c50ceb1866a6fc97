//! WebAssembly with 128-bit SIMD. Its control flow is structured like the loop IR's, and its
//! engines allocate registers, so this back end is a direct translation that shares nothing with
//! the native ones.
//!
//! Memory holds, in order: an unused page, the stack, the program's data, the weights, and from
//! `__heap_base` on whatever the caller puts there.

mod arithmetic;
mod body;
mod fused;
mod half;
mod locals;
mod memory;

use indexmap::IndexSet;
use netkiln_kernel::{Function, Global, Import, Program, Type, Value};
use wasm_encoder::{
    CodeSection, ConstExpr, ElementSection, Elements, Encode, EntityType, ExportKind,
    ExportSection, FunctionSection, GlobalSection, GlobalType, ImportSection, MemorySection,
    MemoryType, NameMap, NameSection, RefType, Section, SectionId, TableSection, TableType,
    TypeSection, ValType,
};

use crate::Error;

const PAGE: usize = 1 << 16;
/// Nothing is below this address.
const FIRST_ADDRESS: usize = PAGE;
/// `Index` is signed, so addresses stay below this.
const MAX_MEMORY: usize = 1 << 31;
const ALIGNMENT: usize = 64;
/// Frames hold only argument lists and a few vectors, since engines keep the values elsewhere.
const LEAST_STACK: usize = 1 << 20;
/// The first entry of the table stays empty, so that no function's address is null.
const FIRST_SLOT: usize = 1;

// Indices of globals.
const STACK_POINTER: u32 = 0;
const HEAP_BASE: u32 = 1;

/// A `.wasm` file, but for the weights that go between its two parts.
pub struct WasmFile {
    pub front: Vec<u8>,
    pub back: Vec<u8>,
    /// With offsets from the start of the code section's contents, which is how DWARF counts them.
    pub functions: Vec<netkiln_module::Function>,
}

/// What the functions of one module share.
struct Unit {
    signatures: IndexSet<(Vec<ValType>, Vec<ValType>)>,
    data_addresses: Vec<usize>,
    weights_address: usize,
    /// The imported functions are numbered before the program's own.
    imports: u32,
}

impl Unit {
    fn signature(&mut self, function: &Function, params: &[Value], results: &[Value]) -> u32 {
        let types = |values: &[Value]| {
            values.iter().map(|&value| value_type(function.type_of(value))).collect()
        };
        self.signatures.insert_full((types(params), types(results))).0 as u32
    }

    fn address(&self, global: Global) -> Result<usize, String> {
        match global {
            Global::Function(index) => Ok(FIRST_SLOT + index as usize),
            Global::Data(index) => Ok(self.data_addresses[index as usize]),
            Global::Weights => Ok(self.weights_address),
            Global::Import(_) => Err("an import has no address".to_owned()),
        }
    }
}

fn value_type(ty: Type) -> ValType {
    match ty {
        Type::Bool | Type::I32 | Type::Index => ValType::I32,
        Type::I64 => ValType::I64,
        Type::F32 => ValType::F32,
        Type::F64 => ValType::F64,
        Type::Mask | Type::VI32 | Type::VF32 | Type::VI16 | Type::VI8 => ValType::V128,
    }
}

/// Compiles a program of four lanes, whose weights take `weights_bytes`.
pub fn compile(program: &Program, weights_bytes: usize) -> Result<WasmFile, Error> {
    if program.lanes != memory::LANES as usize {
        return Err(Error::Lanes { program: program.lanes, machine: memory::LANES.into() });
    }
    netkiln_kernel::verify(program)?;
    // No function calls itself, so the stack never holds more than one frame of each.
    let frames: usize =
        program.functions.iter().map(|function| body::frame_bytes(&function.body)).sum();
    let stack_top = FIRST_ADDRESS + frames.max(LEAST_STACK).next_multiple_of(ALIGNMENT);
    let (mut data, mut data_addresses) = (Vec::new(), Vec::new());
    for item in &program.data {
        data_addresses.push(stack_top + data.len());
        data.extend(&item.bytes);
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    let weights_address = stack_top + data.len();
    let heap_base = (weights_address + weights_bytes).next_multiple_of(ALIGNMENT);
    if heap_base >= MAX_MEMORY {
        return Err(Error::TooLarge);
    }

    let first = program.imports.len() as u32;
    let mut unit =
        Unit { signatures: IndexSet::new(), data_addresses, weights_address, imports: first };
    let imports = imports(program, &mut unit);
    let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
    let (mut placed, mut count) = (Vec::new(), Vec::new());
    program.functions.len().encode(&mut count);
    for function in &program.functions {
        functions.function(unit.signature(function, &function.body.params, &function.body.yields));
        let (name, exported) = (function.name.clone(), function.exported);
        let (compiled, lines) = body::compile(function, &mut unit)
            .map_err(|reason| Error::Function { function: name.clone(), reason })?;
        let (size, end) =
            (compiled.byte_len() as u32, count.len() + code.function(&compiled).byte_len());
        placed.push(netkiln_module::Function {
            name,
            exported,
            offset: end as u32 - size,
            size,
            frame: Vec::new(),
            lines,
        });
    }
    let mut types = TypeSection::new();
    unit.signatures.into_iter().for_each(|(params, results)| types.ty().function(params, results));
    let (table, elements) = function_table(first, program.functions.len());

    let mut module = wasm_encoder::Module::new();
    module.section(&types);
    if !imports.is_empty() {
        module.section(&imports);
    }
    module.section(&functions).section(&table).section(&memory_of(heap_base));
    module
        .section(&globals(stack_top, heap_base))
        .section(&exports(program))
        .section(&elements)
        .section(&code);
    let mut front = module.finish();
    open_data_section(&mut front, stack_top, &data, weights_bytes);
    Ok(WasmFile { front, back: names(program), functions: placed })
}

fn imports(program: &Program, unit: &mut Unit) -> ImportSection {
    let mut section = ImportSection::new();
    for Import { name, params, result } in &program.imports {
        let types = |types: &[Type]| types.iter().copied().map(value_type).collect();
        let signature = unit.signatures.insert_full((types(params), types(result.as_slice()))).0;
        section.import("netkiln", name, EntityType::Function(signature as u32));
    }
    section
}

fn function_table(first: u32, count: usize) -> (TableSection, ElementSection) {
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

fn memory_of(bytes: usize) -> MemorySection {
    let mut section = MemorySection::new();
    let (minimum, maximum) = (bytes.div_ceil(PAGE) as u64, Some((MAX_MEMORY / PAGE) as u64));
    section.memory(MemoryType {
        minimum,
        maximum,
        memory64: false,
        shared: false,
        page_size_log2: None,
    });
    section
}

fn globals(stack_top: usize, heap_base: usize) -> GlobalSection {
    let mut section = GlobalSection::new();
    for (mutable, address) in [(true, stack_top), (false, heap_base)] {
        let ty = GlobalType { val_type: ValType::I32, mutable, shared: false };
        section.global(ty, &ConstExpr::i32_const(address as i32));
    }
    section
}

fn numbered(program: &Program) -> impl Iterator<Item = (u32, &Function)> {
    (program.imports.len() as u32..).zip(&program.functions)
}

fn exports(program: &Program) -> ExportSection {
    let mut section = ExportSection::new();
    section.export("memory", ExportKind::Memory, 0).export(
        "__heap_base",
        ExportKind::Global,
        HEAP_BASE,
    );
    for (index, function) in numbered(program).filter(|(_, function)| function.exported) {
        section.export(&function.name, ExportKind::Func, index);
    }
    section
}

/// Appends a data section with one segment, of which the last `missing` bytes are still to be
/// written.
fn open_data_section(file: &mut Vec<u8>, address: usize, data: &[u8], missing: usize) {
    let (segments, active) = (1, 0);
    let mut start = vec![segments, active];
    ConstExpr::i32_const(address as i32).encode(&mut start);
    (data.len() + missing).encode(&mut start);
    start.extend(data);
    file.push(SectionId::Data.into());
    (start.len() + missing).encode(file);
    file.extend(start);
}

/// The section from which profilers name functions.
fn names(program: &Program) -> Vec<u8> {
    let (mut names, mut section, mut bytes) = (NameMap::new(), NameSection::new(), Vec::new());
    numbered(program).for_each(|(index, function)| names.append(index, &function.name));
    section.functions(&names);
    section.append_to(&mut bytes);
    bytes
}

/// A section that engines ignore, to go at a file's end.
pub fn custom_section(name: &str, contents: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    wasm_encoder::CustomSection { name: name.into(), data: contents.into() }.append_to(&mut bytes);
    bytes
}
