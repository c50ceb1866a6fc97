//! WebAssembly with 128-bit SIMD. Its control flow is structured like the loop IR's, and its
//! engines allocate registers, so this back end is a direct translation that shares nothing with
//! the native ones.
//!
//! Memory holds, in order: an unused page, the stack, the program's data, the weights, the vector
//! constants, and from `__heap_base` on whatever the caller puts there.
//!
//! With shared memory, each thread has an instance of its own. They import the one memory, and each
//! but the first is given a stack through `__stack_pointer`.

mod arithmetic;
mod body;
mod fused;
mod half;
mod locals;
mod memory;
mod sections;

use indexmap::IndexSet;
use netkiln_kernel::{Function, Global, Program, Type, Value};
use wasm_encoder::{
    CodeSection, DataCountSection, Encode, FunctionSection, Instruction, MemArg, MemArgTarget,
    MemorySection, MemoryType, Section, StartSection, TypeSection, ValType,
};

use self::sections::{
    exports, fill_once, function_table, globals, imports, names, open_data_section,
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

const VECTOR_BYTES: usize = 16;
/// Where the module's imports come from.
const HOST: &str = "netkiln";

/// The index of a global.
const STACK_POINTER: u32 = 0;

/// The operand of an atomic instruction, which must state its alignment.
const WORD: MemArg = MemArg { align: 2, ..at(0) };

const fn at(offset: i32) -> MemArg {
    MemArg { offset: offset as u64, align: 0, target: MemArgTarget::Memory(0), ordering: None }
}

/// The proposals that a module uses beyond SIMD.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub relaxed: bool,
    pub shared_memory: bool,
}

/// A `.wasm` file, but for the weights that go between its two parts.
pub struct WasmFile {
    pub front: Vec<u8>,
    pub back: Vec<u8>,
    /// With offsets from the start of the code section's contents, which is how DWARF counts them.
    pub functions: Vec<netkiln_module::Function>,
    /// The least and the most pages that its memory has.
    pub pages: [usize; 2],
}

/// What the functions of one module share.
struct Unit {
    options: Options,
    signatures: IndexSet<(Vec<ValType>, Vec<ValType>)>,
    data_addresses: Vec<usize>,
    weights_address: usize,
    constants_address: usize,
    constants: IndexSet<i128>,
    /// What follows the arguments in a call of each import.
    import_calls: Vec<Vec<Instruction<'static>>>,
    /// The imported functions are numbered before the program's own.
    first_function: u32,
}

impl Unit {
    fn signature(&mut self, function: &Function, params: &[Value], results: &[Value]) -> u32 {
        let types = |values: &[Value]| {
            values.iter().map(|&value| value_type(function.type_of(value))).collect()
        };
        self.signatures.insert_full((types(params), types(results))).0 as u32
    }

    fn constant_address(&mut self, bits: i128) -> usize {
        self.constants_address + VECTOR_BYTES * self.constants.insert_full(bits).0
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
pub fn compile(
    program: &Program,
    weights_bytes: usize,
    options: Options,
) -> Result<WasmFile, Error> {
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
    let constants_address = (weights_address + weights_bytes).next_multiple_of(ALIGNMENT);
    if constants_address >= MAX_MEMORY {
        return Err(Error::TooLarge);
    }

    let mut unit = Unit {
        options,
        signatures: IndexSet::new(),
        data_addresses,
        weights_address,
        constants_address,
        constants: IndexSet::new(),
        import_calls: Vec::new(),
        first_function: 0,
    };
    let mut imports = imports(program, &mut unit);
    let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
    let (mut placed, mut count) = (Vec::new(), Vec::new());
    (program.functions.len() + usize::from(options.shared_memory)).encode(&mut count);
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
    let mut back = vec![0; constants_address - weights_address - weights_bytes];
    back.extend(unit.constants.iter().flat_map(|bits| bits.to_le_bytes()));
    let missing = weights_bytes + back.len();
    let heap_base = (weights_address + missing).next_multiple_of(ALIGNMENT);
    if heap_base >= MAX_MEMORY {
        return Err(Error::TooLarge);
    }
    let (first, pages) = (unit.first_function, [heap_base.div_ceil(PAGE), MAX_MEMORY / PAGE]);
    let memory = MemoryType {
        minimum: pages[0] as u64,
        maximum: Some(pages[1] as u64),
        memory64: false,
        shared: options.shared_memory,
        page_size_log2: None,
    };
    if options.shared_memory {
        imports.import(HOST, "memory", memory);
        functions.function(unit.signatures.insert_full(Default::default()).0 as u32);
        code.function(&fill_once(stack_top, data.len() + missing));
    }
    let mut types = TypeSection::new();
    unit.signatures.into_iter().for_each(|(params, results)| types.ty().function(params, results));
    let (table, elements) = function_table(first, program.functions.len());

    let mut module = wasm_encoder::Module::new();
    module.section(&types);
    if !imports.is_empty() {
        module.section(&imports);
    }
    module.section(&functions).section(&table);
    if !options.shared_memory {
        module.section(MemorySection::new().memory(memory));
    }
    module.section(&globals(stack_top, heap_base)).section(&exports(program, first, options));
    if options.shared_memory {
        let start = StartSection { function_index: first + program.functions.len() as u32 };
        module.section(&start).section(&elements).section(&DataCountSection { count: 1 });
    } else {
        module.section(&elements);
    }
    module.section(&code);
    let mut front = module.finish();
    open_data_section(&mut front, (!options.shared_memory).then_some(stack_top), &data, missing);
    back.extend(names(program, first));
    Ok(WasmFile { front, back, functions: placed, pages })
}

/// A section that engines ignore, to go at a file's end.
pub fn custom_section(name: &str, contents: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    wasm_encoder::CustomSection { name: name.into(), data: contents.into() }.append_to(&mut bytes);
    bytes
}
