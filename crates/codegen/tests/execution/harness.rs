//! Loads programs, and compares their machine code with the interpreter.

use std::io::{self, Write};
use std::{env, ptr, slice, thread};

use netkiln_codegen::wasm;
use netkiln_kernel::*;
use netkiln_link::Output;
use netkiln_module::Module;

pub use crate::bochs::PAGE;
use crate::emulator;

pub fn machine() -> Machine {
    Machine::new(Architecture::X86, Features::empty(), System::Linux)
}

/// Whether to run what needs an emulator. If not, this says so, past the capture of the test's
/// output.
pub fn emulates() -> bool {
    let wanted = env::var_os("NETKILN_ALL_TARGETS").is_some_and(|value| value == "1");
    if !wanted {
        let test = thread::current().name().unwrap_or_default().to_owned();
        let mut uncaptured = io::stderr();
        writeln!(uncaptured, "SKIPPED on emulated targets, without NETKILN_ALL_TARGETS=1: {test}")
            .unwrap();
    }
    wanted
}

/// One level for each width of vector. The others select all but the dot products as one of these
/// does.
pub fn instruction_sets() -> Vec<Machine> {
    let others = [(Architecture::X86, Features::AVX512), (Architecture::Arm64, Features::empty())];
    let emulated =
        others.map(|(architecture, features)| Machine::new(architecture, features, System::Linux));
    let sse = Machine::new(Architecture::X86, Features::NO_AVX, System::Linux);
    [machine(), sse]
        .into_iter()
        .chain(emulates().then_some(emulated).into_iter().flatten())
        .collect()
}

/// Every level of every architecture.
pub fn levels() -> Vec<Machine> {
    use Architecture::{Arm64, Wasm, X86};
    let x86 = [
        Features::NO_AVX,
        Features::empty(),
        Features::AVX_VNNI,
        Features::AVX512,
        Features::AVX512 | Features::AVX512_VNNI,
    ];
    let arm = [Features::empty(), Features::DOTPROD, Features::DOTPROD | Features::I8MM];
    let native = x86
        .map(|features| (X86, features))
        .into_iter()
        .chain(arm.map(|features| (Arm64, features)));
    let native =
        native.map(|(architecture, features)| Machine::new(architecture, features, System::Linux));
    let wasm = [Features::empty(), Features::RELAXED_SIMD];
    native.chain(wasm.map(|features| Machine::new(Wasm, features, System::Bare))).collect()
}

/// Code that imports nothing needs no more of its system than a caller that keeps the convention.
pub fn conventions() -> Vec<Machine> {
    let other = |machine: &Machine| {
        let system = if machine.architecture == Architecture::Arm64 {
            System::Apple
        } else {
            System::Windows
        };
        Machine { system, ..machine.clone() }
    };
    instruction_sets().into_iter().flat_map(|machine| [other(&machine), machine]).collect()
}

pub fn compile(program: &Program, machine: &Machine) -> Module {
    netkiln_codegen::compile(program, machine).unwrap_or_else(|error| panic!("{error}"))
}

pub fn link(module: &Module, output: &Output) -> Vec<u8> {
    let mut bytes = Vec::new();
    netkiln_link::write(module, output, &mut bytes).unwrap();
    bytes
}

pub fn export(program: &mut Program, function: Function) {
    program.add_function(Function { exported: true, ..function });
}

pub struct Loaded {
    library: libloading::Library,
    /// The loader takes a file with the same inode for the same library, so the file stays.
    _file: tempfile::NamedTempFile,
}

impl Loaded {
    pub fn new(program: &Program) -> Loaded {
        Loaded::from_bytes(&link(&compile(program, &machine()), &Output::default()))
    }

    fn from_bytes(library: &[u8]) -> Loaded {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, library).unwrap();
        // SAFETY: our libraries have no initializers.
        Loaded { library: unsafe { libloading::Library::new(file.path()) }.unwrap(), _file: file }
    }

    /// # Safety
    ///
    /// The function must be sound for these arguments, of which there are at most six.
    pub unsafe fn call(&self, name: &str, args: &[usize]) -> usize {
        let arg = |position: usize| args.get(position).copied().unwrap_or(0);
        type Entry = extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
        // SAFETY: a function ignores the argument registers that it has no parameters for.
        let function = unsafe { self.library.get::<Entry>(name) }.unwrap();
        function(arg(0), arg(1), arg(2), arg(3), arg(4), arg(5))
    }
}

/// Whole pages between two that fault when touched.
struct Guarded(&'static mut [u8]);

impl Guarded {
    fn new(contents: &[u8]) -> Guarded {
        let (bytes, flags) = (contents.len(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and the slice covers its accessible part until `drop`.
        let memory = unsafe {
            let mapping =
                libc::mmap(ptr::null_mut(), bytes + 2 * PAGE, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(
                libc::mprotect(mapping.add(PAGE), bytes, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            slice::from_raw_parts_mut(mapping.add(PAGE).cast(), bytes)
        };
        memory.copy_from_slice(contents);
        Guarded(memory)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made.
        unsafe { libc::munmap(self.0.as_mut_ptr().sub(PAGE).cast(), self.0.len() + 2 * PAGE) };
    }
}

/// A function that takes the address of some memory, and keeps within it.
pub struct Call {
    pub name: String,
    pub memory: Vec<u8>,
}

impl Call {
    pub fn new(name: &str, mut memory: Vec<u8>) -> Call {
        memory.resize(memory.len().next_multiple_of(PAGE), 0);
        Call { name: name.to_owned(), memory }
    }
}

/// Also requires the function to restore the registers that only Windows preserves.
///
/// # Safety
///
/// The function must be sound for this argument.
unsafe fn call_as_windows(function: extern "win64" fn(*mut u8), memory: *mut u8) {
    let before: [u64; 12] = std::array::from_fn(|position| 0x0123_4567_89ab_cd00 + position as u64);
    let mut r = before;
    // SAFETY: the callee gets its shadow space, and all that it may change is declared.
    unsafe {
        std::arch::asm!(
            "sub rsp, 32", "call rax", "add rsp, 32", in("rax") function, in("rcx") memory,
            inout("rsi") r[0], inout("rdi") r[1], inout("xmm6") r[2], inout("xmm7") r[3],
            inout("xmm8") r[4], inout("xmm9") r[5], inout("xmm10") r[6], inout("xmm11") r[7],
            inout("xmm12") r[8], inout("xmm13") r[9],
            inout("xmm14") r[10], inout("xmm15") r[11], clobber_abi("win64"),
        );
    }
    assert_eq!(r, before);
}

pub fn compile_wasm(
    program: &Program,
    machine: &Machine,
) -> Result<wasm::WasmFile, netkiln_codegen::Error> {
    let relaxed = machine.has(Features::RELAXED_SIMD);
    wasm::compile(program, 0, wasm::Options { relaxed, shared_memory: false })
}

/// Makes each call, with its memory between pages that fault.
pub fn run(machine: &Machine, program: &Program, calls: &mut [Call]) {
    if machine.architecture == Architecture::Wasm {
        let file = compile_wasm(program, machine).unwrap_or_else(|error| panic!("{error}"));
        return emulator::run_wasm(&[file.front, file.back].concat(), calls);
    }
    let library = link(&compile(program, machine), &Output::default());
    if machine.architecture == Architecture::Arm64 {
        return emulator::run_arm64(&library, calls);
    }
    if machine.has(Features::AVX512) {
        return emulator::run_avx512(&library, calls);
    }
    if machine.has(Features::AVX_VNNI) && !is_x86_feature_detected!("avxvnni") {
        return emulator::run_avx512(&crate::vnni::as_evex(&library), calls);
    }
    let Loaded { library, .. } = &Loaded::from_bytes(&library);
    for Call { name, memory } in calls {
        let (guarded, name) = (Guarded::new(memory), name.as_str());
        // SAFETY: the function was compiled for this convention, and the guards stop it if it
        // strays.
        unsafe {
            match machine.system {
                System::Windows => {
                    call_as_windows(*library.get(name).unwrap(), guarded.0.as_mut_ptr())
                }
                _ => library.get::<extern "C" fn(*mut u8)>(name).unwrap()(guarded.0.as_mut_ptr()),
            }
        }
        memory.copy_from_slice(guarded.0);
    }
}

/// Requires each exported function, given the address of its `memory`, to change it as the
/// interpreter does.
pub fn assert_agreement(machine: &Machine, program: &Program, memory: impl Fn(usize) -> Vec<u8>) {
    let mut interpreter = Interpreter::new(program, &[]).unwrap();
    let (mut calls, mut addresses) = (Vec::new(), Vec::new());
    for (index, Function { name, .. }) in
        program.functions.iter().enumerate().filter(|entry| entry.1.exported)
    {
        let call = Call::new(name, memory(index));
        let address = interpreter.allocate(&call.memory);
        interpreter
            .call(Global::Function(index as u32), &[address])
            .unwrap_or_else(|fault| panic!("{name}: {fault}"));
        calls.push(call);
        addresses.push(address);
    }
    run(machine, program, &mut calls);
    let mut failures = Vec::new();
    for (Call { name, memory }, address) in calls.iter().zip(addresses) {
        let expected = interpreter.memory(address, memory.len()).unwrap();
        if let Some(at) = (0..memory.len()).find(|&at| expected[at] != memory[at]) {
            let word = at / 8 * 8..at / 8 * 8 + 8;
            failures.push(format!(
                "{name}: at {word:?}, {:02x?} for {:02x?}",
                &memory[word.clone()],
                &expected[word.clone()]
            ));
        }
    }
    let Machine { architecture, features, system, .. } = machine;
    assert!(
        failures.is_empty(),
        "{} functions differ for {architecture:?} with {features:?} on {system:?}:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

pub fn element(ty: Type) -> Element {
    match ty.lane() {
        Type::I64 => Element::I64,
        Type::Index => Element::Index,
        Type::F32 => Element::F32,
        Type::F64 => Element::F64,
        _ => Element::I32,
    }
}

pub fn load(ty: Type, address: Val) -> Val {
    let b = address.builder;
    let value = if ty.is_vector() {
        b.load_vector(element(ty), address, None)
    } else {
        b.load(element(ty), address)
    };
    if ty.lane() == Type::Bool { (value & 1).ne(0) } else { value }
}

/// Stores every NaN alike, because its sign and payload are not specified.
pub fn store<'b>(address: Val<'b>, value: Val<'b>) {
    let stored = match value.ty().lane() {
        Type::Bool => value.to(Type::I32),
        Type::F32 | Type::F64 => value.eq(value).select(value, f64::NAN),
        _ => value,
    };
    address.builder.store(element(value.ty()), address, stored);
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// From -1 to 1.
    pub fn signed_unit(&mut self) -> f64 {
        self.bits() as i64 as f64 / i64::MAX as f64
    }

    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.bits() as u8).collect()
    }
}
