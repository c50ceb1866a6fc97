//! Whole models under Bochs, which has AVX-512. Each tensor ends at a page that faults.

#[path = "../../../codegen/tests/execution/bochs.rs"]
mod bochs;
#[path = "../../../codegen/tests/execution/vnni.rs"]
mod vnni;

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use netkiln_driver::{Model, Target, Tensor};
use netkiln_graph as graph;

use bochs::PAGE;
pub use bochs::{Bochs, WITH_AVX512};
pub use vnni::as_evex;

const CALLER_ADDRESS: usize = 0x20_0000;

/// The machine code of `bare_caller.c`, and the offset of its entry.
static CALLER: LazyLock<(Vec<u8>, usize)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("caller.c"), include_str!("bare_caller.c")).unwrap();
    let script = "cc -c -O1 -fpie -ffreestanding -fno-stack-protector -mgeneral-regs-only caller.c
                  objcopy -O binary -j .text caller.o caller; nm --extern-only caller.o";
    let output = Command::new("sh").args(["-ec", script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let entry = str::from_utf8(&output.stdout)
        .unwrap()
        .strip_suffix(" T serve\n")
        .expect("it has one symbol");
    (fs::read(folder.path().join("caller")).unwrap(), usize::from_str_radix(entry, 16).unwrap())
});

/// Gives the status of a call, and the bytes of its outputs, whose sizes must be known.
pub fn call(
    bochs: &mut Bochs,
    library: &[u8],
    inputs: &[Tensor],
    dims: &[i64],
    output_bytes: &[usize],
) -> Result<(i32, Vec<u8>), String> {
    let exports = bochs.load(library);
    bochs.record(&CALLER.0, CALLER_ADDRESS, 0);

    let blanks: Vec<Vec<u8>> = output_bytes.iter().map(|&bytes| vec![0xff; bytes]).collect();
    let (mut request, mut places) = (vec![0; 2 * PAGE], Vec::new());
    for tensor in inputs.iter().map(Tensor::as_bytes).chain(blanks.iter().map(Vec::as_slice)) {
        let end = (request.len() + tensor.len()).next_multiple_of(PAGE);
        request.resize(end + PAGE, 0xff);
        request[end - tensor.len()..end].copy_from_slice(tensor);
        places.push(end - tensor.len()..end);
    }
    let [context_size, init, call] =
        ["context_size", "init_with", "call"].map(|name| exports[&format!("model_{name}")]);
    let words = [0, context_size, init, call, inputs.len(), blanks.len()].into_iter();
    let words = words
        .chain(places.iter().map(|place| place.start))
        .chain(places.iter().map(|place| place.end));
    let header: Vec<u8> =
        words.chain(dims.iter().map(|&dim| dim as usize)).flat_map(usize::to_le_bytes).collect();
    request[..header.len()].copy_from_slice(&header);

    bochs.run(vec![(CALLER_ADDRESS + CALLER.1, &mut request)])?;
    let outputs = places[inputs.len()..].iter().flat_map(|place| &request[place.clone()]);
    Ok((i32::from_le_bytes(*request.first_chunk().unwrap()), outputs.copied().collect()))
}

pub fn library(model: &Model, target: Target) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("libmodel.so");
    model
        .build(&path, &crate::guarded::build_options(target).threads(false))
        .map_err(|error| error.to_string())?;
    Ok(fs::read(path).unwrap())
}

/// Vectors of different widths add up in different orders, so the last bits of sums tell which
/// width ran.
#[test]
fn each_level_runs_only_where_the_cpu_has_it_and_a_library_of_all_runs_the_best() {
    const UNSUPPORTED_CPU: i32 = 2;
    const LEVELS: [&str; 4] = ["x86-64-v3", "x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni"];
    let (b, mut random) = (graph::Builder::new(), fastrand::Rng::with_seed(0));
    let sums = b
        .input("x", graph::Type::new(graph::DType::F32, [20, 1000].map(graph::Dim::from)))
        .sum(&[1]);
    let model = Model::from_graph(b.finish(vec![(graph::Port::from("y"), sums)], &[]).unwrap());
    let values: Vec<f32> = (0..20 * 1000).map(|_| random.f32()).collect();
    let inputs = [Tensor::from_slice(&[20, 1000], &values).unwrap()];
    let build = |cpu: &str| {
        library(&model, Target::new(Some("x86_64-unknown-linux-gnu"), Some(cpu)).unwrap()).unwrap()
    };
    let (each, all) = (LEVELS.map(build), build(&LEVELS.join(",")));
    let run =
        |bochs: &mut Bochs, library: &[u8]| call(bochs, library, &inputs, &[], &[20 * 4]).unwrap();

    for (cpu_model, has) in [
        (WITH_AVX512, [true, false, true, true]),
        ("corei7_skylake_x", [true, false, true, false]),
        ("corei7_haswell_4770", [true, false, false, false]),
        ("corei7_ivy_bridge_3770k", [false; 4]),
    ] {
        let mut bochs = Bochs::boot(cpu_model);
        let results = each.each_ref().map(|library| run(&mut bochs, library));
        let statuses = results.each_ref().map(|result| result.0);
        assert_eq!(statuses, has.map(|has| if has { 0 } else { UNSUPPORTED_CPU }), "{cpu_model}");
        let best = has.iter().rposition(|&has| has).unwrap_or(0);
        assert_eq!(run(&mut bochs, &all), results[best], "{cpu_model}");
        if cpu_model == WITH_AVX512 {
            assert_ne!(results[0], results[best]);
            assert_eq!(run(&mut bochs, &as_evex(&each[1])), results[0]);
        }
    }
}
