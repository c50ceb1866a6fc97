//! C11 source, for any machine that has a C compiler. Each instruction becomes one statement, which
//! calls the small functions in `scalars.h` and `vectors.h`. Those choose between the compiler's
//! vectors and plain C.
//!
//! One file serves every machine. An `Index` has 64 bits even where addresses have 32, and the
//! constants are little-endian, which a big-endian machine makes up for as it loads them. A
//! microcontroller's file has an `Index` as wide as an address, and what `micro.h` adds.

mod body;
mod constants;
mod expression;
mod memory;

use netkiln_kernel::{Function, Global, Machine, Program, Type, Value};

use crate::Error;
pub use constants::ConstantsWriter;

/// Of the constants, and of each item among them.
const ALIGNMENT: usize = 64;

/// How one of the program's functions appears.
pub struct Naming {
    /// A C identifier. The function is static.
    pub identifier: String,
    /// For `#line`: the function's own line, and then one for each origin from 1 on. It may be
    /// empty.
    pub lines: Vec<u32>,
}

/// A C file, but for its constants, which end it.
pub struct CFile {
    pub code: String,
    data: Vec<u8>,
}

impl CFile {
    /// Begins the constants with the program's data. The weights go next.
    pub fn constants<'a>(
        &self,
        out: &'a mut dyn std::io::Write,
    ) -> std::io::Result<ConstantsWriter<'a>> {
        ConstantsWriter::begin(out, &self.data)
    }
}

/// What the functions of one file share.
struct Unit<'a> {
    program: &'a Program,
    names: &'a [Naming],
    /// The file that `#line` names, as a literal.
    listing: String,
    data_offsets: Vec<usize>,
    weights_offset: usize,
    /// What each function's declaration begins with.
    storage: &'static str,
}

/// The parameters of a host's `parallel_for`, and of the tasks that it is given. Only these cross
/// to other code by address, so only these have pointers among their C types.
const PARALLEL_FOR: &[Type] = &[Type::Index, Type::Index, Type::Index, Type::I32];
const TASK: &[Type] = &[Type::Index, Type::I32];

fn types_of(function: &Function, values: &[Value]) -> Vec<Type> {
    values.iter().map(|&value| function.type_of(value)).collect()
}

fn is_task(function: &Function) -> bool {
    types_of(function, &function.body.params) == TASK && function.body.yields.is_empty()
}

fn c_type(ty: Type) -> &'static str {
    match ty {
        Type::Bool | Type::I32 => "uint32_t",
        Type::I64 => "uint64_t",
        Type::Index => "nk_index",
        Type::F32 => "float",
        Type::F64 => "double",
        Type::VF32 => "nk_vf",
        Type::Mask | Type::VI32 | Type::VI16 | Type::VI8 => "nk_vi",
    }
}

fn result_type(types: &[Type]) -> &'static str {
    types.first().map_or("void", |&ty| c_type(ty))
}

fn parameter_list(parameters: impl Iterator<Item = String>) -> String {
    let list = parameters.collect::<Vec<_>>().join(", ");
    if list.is_empty() { "void".to_owned() } else { list }
}

impl Unit<'_> {
    fn heading(&self, index: usize) -> String {
        let function = &self.program.functions[index];
        let parameter =
            |value: &Value| format!("{} v{}", c_type(function.type_of(*value)), value.0);
        format!(
            "{} {} {}({})",
            self.storage,
            result_type(&types_of(function, &function.body.yields)),
            self.names[index].identifier,
            parameter_list(function.body.params.iter().map(parameter))
        )
    }

    fn address(&self, global: Global) -> String {
        match global {
            Global::Function(index) => {
                let is_task = is_task(&self.program.functions[index as usize]);
                let name = &self.names[index as usize].identifier;
                format!("nk_address({name}{})", if is_task { "_task" } else { "" })
            }
            Global::Import(index) => {
                format!("nk_address({})", self.program.imports[index as usize].name)
            }
            Global::Data(index) => {
                format!("nk_address(&nk_constants) + {}", self.data_offsets[index as usize])
            }
            Global::Weights => format!("nk_address(&nk_constants) + {}", self.weights_offset),
        }
    }
}

/// The program's data, and the offset of each item.
fn joined_data(program: &Program) -> (Vec<u8>, Vec<usize>) {
    let (mut data, mut offsets) = (Vec::new(), Vec::new());
    for item in &program.data {
        offsets.push(data.len());
        data.extend(&item.bytes);
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    (data, offsets)
}

/// The size of the one array that holds a file's constants.
pub fn constant_bytes(program: &Program, weights_bytes: usize) -> usize {
    constants::rows(joined_data(program).0.len() + weights_bytes) * constants::ROW_BYTES
}

/// Prints a program for 64-bit addresses, whose weights take `weights_bytes`. What comes before the
/// code must declare the imports, whose `Index` parameters are pointers. `interface` goes between
/// the functions' declarations and their definitions, where no `#line` has had an effect.
pub fn compile(
    (program, machine): (&Program, &Machine),
    names: &[Naming],
    interface: &str,
    listing: &str,
    weights_bytes: usize,
) -> Result<CFile, Error> {
    if !matches!(program.lanes, 4 | 8 | 16) {
        return Err(Error::Lanes { program: program.lanes, machine: 4 });
    }
    netkiln_kernel::verify(program)?;
    let (data, data_offsets) = joined_data(program);
    let listing = constants::literal(listing.as_bytes());
    // Inlined layers would compete for a small core's registers, and their frames would add up.
    let storage = if machine.is_micro() { "NK_APART" } else { "NK_STATIC" };
    let unit = Unit { program, names, listing, data_offsets, weights_offset: data.len(), storage };

    let mut code = constants::declaration(data.len() + weights_bytes);
    let is_micro = u8::from(machine.is_micro());
    code += &format!("#define NK_LANES {}\n#define NK_MICRO {is_micro}\n\n", program.lanes);
    code.extend([include_str!("scalars.h"), "\n", include_str!("vectors.h"), "\n"]);
    code.extend(machine.is_micro().then_some(concat!(include_str!("micro.h"), "\n")));
    for (index, function) in program.functions.iter().enumerate() {
        code += &format!("{};\n", unit.heading(index));
        if is_task(function) {
            let name = &names[index].identifier;
            code += &format!(
                "NK_STATIC void {name}_task(void *argument, int32_t number) {{\n  \
                 {name}(nk_address(argument), (uint32_t)number);\n}}\n"
            );
        }
    }
    code.extend(["\n", interface]);
    for (index, function) in program.functions.iter().enumerate() {
        code.push('\n');
        body::print(&unit, index, &mut code)
            .map_err(|reason| Error::Function { function: function.name.clone(), reason })?;
    }
    Ok(CFile { code, data })
}
