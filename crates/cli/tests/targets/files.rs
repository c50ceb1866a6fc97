//! What can be checked of every target with no outside tool.

use netkiln_driver::Target;
use object::read::archive::ArchiveFile;
use object::{Architecture, BinaryFormat, Object, ObjectKind, ObjectSegment, ObjectSymbol};

use crate::apple::is_signed;
use crate::support::assert_mentions;
use crate::tools::{every_level, folder};

fn check_object(bytes: &[u8], triple: &str, kind: ObjectKind) {
    let file = object::File::parse(bytes).unwrap();
    let architecture =
        if triple.starts_with("x86_64") { Architecture::X86_64 } else { Architecture::Aarch64 };
    let (format, prefix) = match kind {
        _ if triple.contains("apple") => (BinaryFormat::MachO, "_"),
        ObjectKind::Dynamic if triple.contains("windows") => (BinaryFormat::Pe, ""),
        _ if triple.contains("windows") => (BinaryFormat::Coff, ""),
        _ => (BinaryFormat::Elf, ""),
    };
    assert_eq!(
        (file.format(), file.architecture(), file.kind()),
        (format, architecture, kind),
        "{triple}"
    );
    let wanted = if kind == ObjectKind::Executable {
        "_start".to_owned()
    } else {
        format!("{prefix}tally_run")
    };
    let is_defined = match format {
        BinaryFormat::Pe => bytes.windows(wanted.len()).any(|window| window == wanted.as_bytes()),
        _ => file
            .symbol_by_name(&wanted)
            .is_some_and(|symbol| symbol.is_global() && symbol.is_definition()),
    };
    assert!(is_defined, "{triple} lacks {wanted}");
    if (format, architecture) == (BinaryFormat::Elf, Architecture::Aarch64) {
        check_largest_pages(&file);
    }
}

/// Each segment can be mapped by pages of 64 KB, and shares none with another.
fn check_largest_pages(file: &object::File) {
    const PAGE: u64 = 65536;
    let mut free_page = 0;
    for segment in file.segments() {
        let address = segment.address();
        assert!(
            segment.align() % PAGE == 0 && address % PAGE == segment.file_range().0 % PAGE,
            "{segment:?}"
        );
        assert!(address / PAGE >= free_page, "{segment:?}");
        free_page = (address + segment.size()).div_ceil(PAGE);
    }
}

fn check_archive(bytes: &[u8], triple: &str) {
    let archive = ArchiveFile::parse(bytes).unwrap();
    let mut symbols = archive.symbols().unwrap().unwrap().map(Result::unwrap);
    let symbol = symbols.find(|symbol| symbol.name().ends_with(b"tally_run")).unwrap();
    check_object(
        archive.member(symbol.offset()).unwrap().data(bytes).unwrap(),
        triple,
        ObjectKind::Relocatable,
    );
}

#[test]
fn every_file_of_every_target_parses_and_is_reproducible() {
    let folder = folder();
    let mut targets = Target::all();
    let pairs = targets
        .chunk_by(|a, b| a.triple() == b.triple())
        .filter(|levels| levels.len() > 1 && levels[0].extensions().any(|file| file == "o"));
    let joined = |levels: &[Target]| levels.iter().map(Target::cpu).collect::<Vec<_>>().join(",");
    let several =
        pairs.map(|levels| Target::new(Some(levels[0].triple()), Some(&joined(levels))).unwrap());
    targets.extend(several.collect::<Vec<_>>());
    for target in targets {
        let (triple, cpu) = (target.triple(), target.cpu());
        for extension in
            target.extensions().filter(|extension| !(extension.is_empty() && cpu.contains(',')))
        {
            folder.shell("rm -f tally.h");
            let file = format!("tally.{extension}");
            let file = file.trim_end_matches('.');
            let [bytes, again] = [(); 2].map(|()| {
                folder
                    .netkiln(&format!("build tally.kiln --target {triple} --cpu {cpu} -o {file}"));
                folder.read(file)
            });
            assert!(bytes == again, "two builds of {file} for {triple} differ");
            assert_eq!(
                folder.path("tally.h").exists(),
                !extension.is_empty(),
                "the header of {file}"
            );
            match extension {
                "c" => assert!(bytes.starts_with(&folder.read("tally.h"))),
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
    folder
        .netkiln("build digits.onnx --dim batch=1 --target x86_64-apple-darwin -o libdigits.dylib");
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
    assert_mentions(
        &refusal("--target x86_64-apple-darwin -o tally.dll"),
        &[".dylib", "x86_64-pc-windows-msvc"],
    );
    assert_mentions(
        &refusal("--target wasm32-unknown-unknown -o tally"),
        &[".wasm", "x86_64-unknown-linux-gnu"],
    );
    assert_mentions(
        &refusal("--target wasm32-unknown-unknown --cpu x86-64-v3 -o tally.wasm"),
        &["simd128"],
    );
    assert_mentions(
        &refusal("--target aarch64-apple-ios -o tally.dylib"),
        &[".a, .o", "aarch64-apple-darwin"],
    );
    assert_mentions(
        &refusal("--target aarch64-apple-ios --cpu armv8.2-a+dotprod -o tally.a"),
        &["takes armv8-a"],
    );
}

#[test]
fn weights_over_two_gigabytes_need_their_own_file() {
    let folder = folder();
    let product = "%w = constant f32[24000,24000] @0\n%y = matmul %x, %w";
    let text = format!("kiln 1\ninput %x \"x\": f32[1,24000]\n{product}\noutput \"y\" = %y\n");
    // The first weight differs from the rest, which are a hole in the file.
    folder.write("large.kiln", format!("{text:\0<128}abcd"));
    let file = std::fs::File::options().write(true).open(folder.path("large.kiln")).unwrap();
    file.set_len(4096 + 4 * 24000 * 24000).unwrap();
    assert_mentions(&folder.refusal("build large.kiln -o large.so"), &["2 GB", "--weights-file"]);
    assert_mentions(
        &folder.refusal("build large.kiln --target wasm32-unknown-unknown -o large.wasm"),
        &["2 GB"],
    );
}

#[test]
fn without_threads_an_object_imports_nothing() {
    let folder = folder();
    for target in
        Target::all().iter().filter(|target| target.extensions().any(|extension| extension == "o"))
    {
        folder.netkiln(&format!(
            "build tally.kiln --no-threads --target {} -o tally.o",
            every_level(target.triple())
        ));
        let bytes = folder.read("tally.o");
        let file = object::File::parse(&*bytes).unwrap();
        assert_eq!(
            file.symbols().find(|symbol| symbol.is_undefined()).map(|symbol| symbol.name()),
            None
        );
    }
}

#[test]
fn code_for_another_system_is_not_loaded() {
    let model = netkiln_driver::Model::load(
        folder().path("tally.kiln"),
        &netkiln_driver::ModelOptions::new(),
    )
    .unwrap();
    let options = netkiln_driver::BuildOptions::new()
        .target(Target::new(Some("wasm32-unknown-unknown"), None).unwrap());
    assert_mentions(&model.compile(&options).err().unwrap().to_string(), &["cannot run on"]);
}
