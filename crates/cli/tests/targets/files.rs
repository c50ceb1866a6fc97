//! What can be checked of every target with no outside tool.

use netkiln::Target;
use object::read::archive::ArchiveFile;
use object::{Architecture, BinaryFormat, Object, ObjectKind, ObjectSymbol};

use crate::apple::is_signed;
use crate::support::assert_mentions;
use crate::tools::folder;

fn check_object(bytes: &[u8], triple: &str, kind: ObjectKind) {
    let file = object::File::parse(bytes).unwrap();
    let architecture = if triple.starts_with("x86_64") { Architecture::X86_64 } else { Architecture::Aarch64 };
    let (format, prefix) = match kind {
        _ if triple.contains("apple") => (BinaryFormat::MachO, "_"),
        ObjectKind::Dynamic if triple.contains("windows") => (BinaryFormat::Pe, ""),
        _ if triple.contains("windows") => (BinaryFormat::Coff, ""),
        _ => (BinaryFormat::Elf, ""),
    };
    assert_eq!((file.format(), file.architecture(), file.kind()), (format, architecture, kind), "{triple}");
    let wanted = if kind == ObjectKind::Executable { "_start".to_owned() } else { format!("{prefix}tally_run") };
    let is_defined = match format {
        BinaryFormat::Pe => bytes.windows(wanted.len()).any(|window| window == wanted.as_bytes()),
        _ => file.symbol_by_name(&wanted).is_some_and(|symbol| symbol.is_global() && symbol.is_definition()),
    };
    assert!(is_defined, "{triple} lacks {wanted}");
}

fn check_archive(bytes: &[u8], triple: &str) {
    let archive = ArchiveFile::parse(bytes).unwrap();
    let mut symbols = archive.symbols().unwrap().unwrap().map(Result::unwrap);
    let symbol = symbols.find(|symbol| symbol.name().ends_with(b"tally_run")).unwrap();
    check_object(archive.member(symbol.offset()).unwrap().data(bytes).unwrap(), triple, ObjectKind::Relocatable);
}

#[test]
fn every_file_of_every_target_parses_and_is_reproducible() {
    let folder = folder();
    for target in Target::all() {
        let (triple, cpu) = (target.triple(), target.cpu());
        for extension in target.extensions() {
            let file = format!("tally.{extension}");
            let file = file.trim_end_matches('.');
            let [bytes, again] = [(); 2].map(|()| {
                folder.netkiln(&format!("build tally.kiln --target {triple} --cpu {cpu} -o {file}"));
                folder.read(file)
            });
            assert!(bytes == again, "two builds of {file} for {triple} differ");
            match extension {
                "wasm" => drop(wasmparser::validate(&bytes).unwrap()),
                "a" | "lib" => check_archive(&bytes, triple),
                "o" | "obj" => check_object(&bytes, triple, ObjectKind::Relocatable),
                "" => check_object(&bytes, triple, ObjectKind::Executable),
                _ => check_object(&bytes, triple, ObjectKind::Dynamic),
            }
        }
    }
}

#[test]
fn a_signature_covers_the_code() {
    let folder = folder();
    folder.netkiln("build digits.onnx --dim batch=1 --target x86_64-apple-darwin -o libdigits.dylib");
    let mut bytes = folder.read("libdigits.dylib");
    assert!(is_signed(&bytes));
    bytes[5000] ^= 1;
    assert!(!is_signed(&bytes));
}

#[test]
fn what_a_target_lacks_is_refused_with_the_choices() {
    let folder = folder();
    let refusal = |rest: &str| folder.refusal(&format!("build tally.kiln {rest}"));
    assert_mentions(&refusal("--target sparc-sun-solaris -o tally.o"), &["wasm32-unknown-unknown"]);
    assert_mentions(&refusal("--target x86_64-apple-darwin -o tally.dll"), &[".dylib", "x86_64-pc-windows-msvc"]);
    assert_mentions(&refusal("--target wasm32-unknown-unknown -o tally"), &[".wasm", "x86_64-unknown-linux-gnu"]);
    assert_mentions(&refusal("--target wasm32-unknown-unknown --cpu x86-64-v3 -o tally.wasm"), &["simd128"]);
}

#[test]
fn code_for_another_system_is_not_loaded() {
    let model = netkiln::Model::load(folder().path("tally.kiln"), &netkiln::ModelOptions::new()).unwrap();
    let options = netkiln::BuildOptions::new().target(Target::new(Some("wasm32-unknown-unknown"), None).unwrap());
    assert_mentions(&model.compile(&options).err().unwrap().to_string(), &["cannot run on"]);
}
