//! A static executable for Linux. The module's export `main` takes the address of `argc`, and never
//! returns.
//!
//! Each import is bound to the function of that name. The loop IR cannot call the kernel, so two
//! are supplied here:
//!
//! - `linux_call(a, b, c, d, e, number)` makes a system call whose sixth argument is zero;
//! - `linux_spawn(flags, stack, id, entry, argument)` clones a thread that runs `entry(argument)`
//!   and then ends.
//!
//! On ARM64 there is also the C library's `getauxval`, by which code learns the features of the
//! CPU.

use netkiln_module::{Architecture, Function, Module, Place, Relocation, RelocationKind};
use object::elf;

use super::file::{File, Section};
use super::symbols::{Placement, Symbols};
use super::{
    Abi, constants_section, debug_sections, frames_section, loaded, segment, text_section,
    weights_section,
};
use crate::layout::Contents;
use crate::record::record;
use crate::relocate::{Addresses, SLOT_BYTES};
use crate::unwind::Frames;
use crate::{Error, dwarf};

const BASE: u64 = 0x40_0000;

// Positions among the sections.
const CONSTANTS: usize = 0;
const FRAMES: usize = 1;
const SLOTS: usize = 2;
const TEXT: usize = 3;
const WEIGHTS: usize = 4;
const NAMES: usize = 6;

struct Stubs {
    /// It ends with the call of `main`.
    start: Vec<u8>,
    /// That call's kind and addend.
    call_main: (RelocationKind, i64),
    /// The others, by name.
    functions: Vec<(&'static str, Vec<u8>)>,
}

fn x86_stubs() -> Stubs {
    let start: [&[u8]; 2] = [
        &[0x48, 0x89, 0xe7], // mov rdi, rsp
        &[0xe8, 0, 0, 0, 0], // call main
    ];
    let call: [&[u8]; 5] = [
        &[0x4c, 0x89, 0xc8], // mov rax, r9
        &[0x49, 0x89, 0xca], // mov r10, rcx
        &[0x45, 0x31, 0xc9], // xor r9d, r9d
        &[0x0f, 0x05],       // syscall
        &[0xc3],             // ret
    ];
    let spawn: [&[u8]; 11] = [
        &[0x49, 0x89, 0xd2],  // mov r10, rdx
        &[0x49, 0x89, 0xc9],  // mov r9, rcx
        &[0xb8, 56, 0, 0, 0], // mov eax, clone
        &[0x0f, 0x05],        // syscall
        &[0x85, 0xc0],        // test eax, eax
        &[0x75, 13],          // jnz to the ret
        &[0x4c, 0x89, 0xc7],  // mov rdi, r8
        &[0x41, 0xff, 0xd1],  // call r9
        &[0xb8, 60, 0, 0, 0], // mov eax, exit
        &[0x0f, 0x05],        // syscall
        &[0xc3],              // ret
    ];
    let call_main = (RelocationKind::Relative32, -4);
    let functions = vec![("linux_call", call.concat()), ("linux_spawn", spawn.concat())];
    Stubs { start: start.concat(), call_main, functions }
}

fn arm64_stubs() -> Stubs {
    // Nothing else uses the thread's register, so it keeps the address of `argc` for `getauxval`.
    let start: [u32; 3] = [
        0x9100_03e0, // mov x0, sp
        0xd51b_d040, // msr tpidr_el0, x0
        0x9400_0000, // bl main
    ];
    let call: [u32; 4] = [
        0xaa05_03e8, // mov x8, x5
        0xd280_0005, // mov x5, #0
        0xd400_0001, // svc #0
        0xd65f_03c0, // ret
    ];
    let spawn: [u32; 11] = [
        0xaa03_03e9, // mov x9, x3
        0xaa04_03ea, // mov x10, x4
        0xaa02_03e4, // mov x4, x2
        0xd280_1b88, // mov x8, #clone
        0xd400_0001, // svc #0
        0xb500_00a0, // cbnz x0, to the ret
        0xaa0a_03e0, // mov x0, x10
        0xd63f_0120, // blr x9
        0xd280_0ba8, // mov x8, #exit
        0xd400_0001, // svc #0
        0xd65f_03c0, // ret
    ];
    // After `argc` come the arguments and the environment, each ended by null, and then pairs of a
    // key and a value. The last pair is zeros.
    let getauxval: [u32; 11] = [
        0xd53b_d041, // mrs x1, tpidr_el0
        0xf841_0422, // ldr x2, [x1], #16
        0x8b02_0c21, // add x1, x1, x2, lsl #3
        0xf840_8422, // ldr x2, [x1], #8
        0xb5ff_ffe2, // cbnz x2, to that ldr
        0xa8c1_0c22, // ldp x2, x3, [x1], #16
        0xeb00_005f, // cmp x2, x0
        0xfa40_1844, // ccmp x2, #0, #4, ne
        0x54ff_ffa1, // b.ne to the ldp
        0xaa03_03e0, // mov x0, x3
        0xd65f_03c0, // ret
    ];
    let functions = vec![
        ("linux_call", record![call]),
        ("linux_spawn", record![spawn]),
        ("getauxval", record![getauxval]),
    ];
    Stubs { start: record![start], call_main: (RelocationKind::Branch26, 0), functions }
}

fn function_named(module: &Module, name: &str) -> Result<Place, Error> {
    let position = module.functions.iter().position(|function| function.name == name);
    position
        .map(|index| Place::Function(index as u32))
        .ok_or_else(|| Error::Undefined(name.to_owned()))
}

fn with_stubs(module: &Module) -> Result<Module, Error> {
    let Stubs { start, call_main: (kind, addend), functions } = match module.architecture {
        Architecture::X86_64 => x86_stubs(),
        Architecture::Arm64 => arm64_stubs(),
    };
    let mut module = module.clone();
    for (name, code) in functions.into_iter().chain([("_start", start)]) {
        let (name, offset, size) = (name.to_owned(), module.text.len() as u32, code.len() as u32);
        module.functions.push(Function {
            name,
            exported: true,
            offset,
            size,
            frame: Vec::new(),
            lines: Vec::new(),
        });
        module.text.extend(code);
    }
    let (offset, place) = (module.text.len() as u32 - 4, function_named(&module, "main")?);
    module.relocations.push(Relocation { offset, kind, place, addend });
    Ok(module)
}

pub fn executable(original: &Module) -> Result<File<'_>, Error> {
    let (abi, module) = (Abi::of(original), &with_stubs(original)?);
    let symbols = |text, constants| {
        let mut symbols = Symbols::new(abi);
        let placement =
            |position: usize, address| Placement { index: position as u32 + 1, address };
        symbols.definitions(module, placement(TEXT, text), placement(CONSTANTS, constants));
        symbols.into_sections(NAMES as u32 + 1)
    };
    let (frames, debug) =
        (Frames::new(original)?, dwarf::sections(original, dwarf::Pieces::Listed)?);
    let empty_slots = vec![0; module.imports.len() * SLOT_BYTES as usize];
    let mut sections = vec![
        constants_section(module),
        frames_section(frames.bytes().to_vec()),
        Section::new(".got", loaded(elf::SHF_ALLOC, SLOT_BYTES), empty_slots),
        text_section(module.text.clone()),
        weights_section(".weights", original),
    ];
    sections.extend(symbols(0, 0));
    sections.extend(debug_sections(&debug, 0));
    let has_weights = Contents::weights(module).size() > 0;
    let mut file = File::new(abi, elf::ET_EXEC, sections, 3 + usize::from(has_weights));
    file.sections[..=WEIGHTS].iter_mut().for_each(|section| section.header.sh_addr += BASE);

    let [constants, slots, text, weights] =
        [CONSTANTS, SLOTS, TEXT, WEIGHTS].map(|at| file.sections[at].header.sh_addr);
    let addresses = Addresses { text, constants, slots, weights };
    let address_of =
        |name: &str| function_named(module, name).map(|place| addresses.of(module, place));
    let filled: Vec<u64> =
        module.imports.iter().map(|name| address_of(name)).collect::<Result<_, _>>()?;
    file.sections[SLOTS].contents = record![filled].into();
    file.sections[TEXT].contents = addresses.link(module)?.into();
    let [table, _] = symbols(text, constants);
    file.sections[NAMES - 1].contents = table.contents;
    file.sections[FRAMES].contents =
        frames.linked(original, text, file.sections[FRAMES].header.sh_addr)?.into();
    for (section, linked) in file.sections[NAMES + 1..].iter_mut().zip(debug_sections(&debug, text))
    {
        section.contents = linked.contents;
    }
    file.entry = address_of("_start")?;

    let end = |position: usize| {
        file.sections[position].header.sh_addr + file.sections[position].header.sh_size
    };
    let load = |flags, start, end| segment(elf::PT_LOAD, flags, start..end, BASE, abi.page);
    let mut segments =
        vec![load(elf::PF_R, BASE, end(SLOTS)), load(elf::PF_R | elf::PF_X, text, end(TEXT))];
    segments.extend(has_weights.then(|| load(elf::PF_R, weights, end(WEIGHTS))));
    segments.push(segment(elf::PT_GNU_STACK, elf::PF_R | elf::PF_W, 0..0, 0, 16));
    file.segments = segments;
    Ok(file)
}
