//! A library as one C file: its header, its interface around the printed code, and its weights.

use std::io::{self, Write};

use netkiln_codegen::c::{self, CFile, Naming};
use netkiln_module::{DebugInfo, Function};

use crate::compile::Lowered;
use crate::header::c_type;
use crate::listing::Listing;
use crate::{Error, Result, Signature};

const NEEDS_LITTLE_ENDIAN: &str = r#"
#if defined __BYTE_ORDER__ ? __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ : !defined _WIN32
#error "A weights file needs a little-endian machine. Build without --weights-file."
#endif
"#;

const NEEDS_WIDE_ADDRESSES: &str = r#"
_Static_assert(sizeof(void *) == 8 && sizeof(size_t) == 8,
               "An operator that is left to a C function needs 64-bit addresses.");
"#;

/// With a `listing`, this fills it in, and the code points into it.
pub fn print(
    lowered: &Lowered,
    name: &str,
    signature: &Signature,
    listing: Option<&mut Listing>,
) -> Result<CFile> {
    let program = &lowered.levels[0].program;
    let path = listing.as_ref().map(|listing| listing.path.to_string_lossy().into_owned());
    let debug = listing.map(|listing| describe(lowered, name, listing));
    let naming = |(index, function): (usize, &netkiln_kernel::Function)| {
        // Each ends in its position, which keeps it apart from every other name in the file.
        let identifier = match &lowered.functions[index] {
            Some(info) => info.path.join("_"),
            None if function.exported => format!("nk_body{}", &function.name[name.len()..]),
            None => format!("{}_{index}", function.name),
        };
        let lines = debug.iter().map(|debug| &debug.routines[index]).flat_map(|routine| {
            [routine.name.line].into_iter().chain(routine.parts.iter().map(|part| part.line))
        });
        Naming { identifier, lines: lines.collect() }
    };
    let names: Vec<Naming> = program.functions.iter().enumerate().map(naming).collect();
    let mut interface = interface(name, signature);
    interface.extend(lowered.checksum.map(|_| NEEDS_LITTLE_ENDIAN));
    interface.extend(program.imports.first().map(|_| NEEDS_WIDE_ADDRESSES));
    let weights_bytes = lowered.embedded_weights().map_or(0, |weights| weights.size());
    let machine = &lowered.levels[0].scheduled.machine;
    c::compile((program, machine), &names, &interface, &path.unwrap_or_default(), weights_bytes)
        .map_err(Error::internal)
}

/// The header is repeated in the file, which then compiles wherever it is put.
pub fn write(lowered: &Lowered, header: &str, file: &CFile, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{header}\n{}", file.code)?;
    let mut constants = file.constants(out)?;
    lowered.embedded_weights().iter().try_for_each(|weights| weights.write_to(&mut constants))?;
    constants.finish()
}

fn describe(lowered: &Lowered, name: &str, listing: &mut Listing) -> DebugInfo {
    let unplaced = |function: &netkiln_kernel::Function| Function {
        name: function.name.clone(),
        exported: function.exported,
        offset: 0,
        size: 0,
        frame: Vec::new(),
        lines: Vec::new(),
    };
    let functions = Vec::from_iter(lowered.levels[0].program.functions.iter().map(unplaced));
    listing.describe(name, &functions, &lowered.functions)
}

fn interface(name: &str, signature: &Signature) -> String {
    // The header's names for these could be macros of the headers that the code includes.
    let (mut parameters, mut arguments) = (String::new(), String::new());
    let inputs = signature.inputs.iter().map(|port| ("const ", port));
    let outputs = signature.outputs.iter().map(|port| ("", port));
    for (index, (qualifier, port)) in inputs.chain(outputs).enumerate() {
        parameters += &format!(",\n    {qualifier}{} *tensor{index}", c_type(port.dtype));
        arguments += &format!(",\n      nk_address(tensor{index})");
    }
    for index in 0..signature.dims.len() {
        parameters += &format!(",\n    int64_t dim{index}");
        arguments += &format!(",\n      (uint64_t)dim{index}");
    }
    include_str!("source.c.in")
        .replace("@NAME@", name)
        .replace("@PARAMETERS@", &parameters)
        .replace("@ARGUMENTS@", &arguments)
        .replace("@INPUTS@", &signature.inputs.len().to_string())
        .replace("@OUTPUTS@", &signature.outputs.len().to_string())
}
