//! Whole models under Bochs, which has AVX-512. Each tensor ends at a page that faults.

#[path = "../../../codegen/tests/execution/bochs.rs"]
mod bochs;

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use netkiln::unstable::{self, graph};
use netkiln::{BuildOptions, Model, Target, Tensor};

use bochs::PAGE;
pub use bochs::{Bochs, WITH_AVX512};

const CALLER_ADDRESS: usize = 0x20_0000;

/// The machine code of `bare_caller.c`, and the offset of its entry.
static CALLER: LazyLock<(Vec<u8>, usize)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("caller.c"), include_str!("bare_caller.c")).unwrap();
    let script = "cc -c -O1 -fpie -ffreestanding -fno-stack-protector -mgeneral-regs-only caller.c
                  objcopy -O binary -j .text caller.o caller; nm --extern-only caller.o";
    let output = Command::new("sh").args(["-ec", script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let entry = str::from_utf8(&output.stdout).unwrap().strip_suffix(" T serve\n").expect("it has one symbol");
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
    let words = words.chain(places.iter().map(|place| place.start)).chain(places.iter().map(|place| place.end));
    let header: Vec<u8> = words.chain(dims.iter().map(|&dim| dim as usize)).flat_map(usize::to_le_bytes).collect();
    request[..header.len()].copy_from_slice(&header);

    bochs.run(vec![(CALLER_ADDRESS + CALLER.1, &mut request)])?;
    let outputs = places[inputs.len()..].iter().flat_map(|place| &request[place.clone()]);
    Ok((i32::from_le_bytes(*request.first_chunk().unwrap()), outputs.copied().collect()))
}

pub fn library(model: &Model, target: Target) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("libmodel.so");
    model.build(&path, &BuildOptions::new().target(target).threads(false)).map_err(|error| error.to_string())?;
    Ok(fs::read(path).unwrap())
}

/// The levels add up in different orders, so the last bits of sums tell which one ran.
#[test]
fn a_library_for_two_levels_runs_the_best_that_the_cpu_has() {
    const UNSUPPORTED_CPU: i32 = 2;
    let (b, mut random) = (graph::Builder::new(), fastrand::Rng::with_seed(0));
    let sums = b.input("x", graph::Type::new(graph::DType::F32, [20, 1000].map(graph::Dim::from))).sum(&[1]);
    let model = unstable::model(b.finish(vec![(graph::Port::from("y"), sums)], &[]).unwrap());
    let values: Vec<f32> = (0..20 * 1000).map(|_| random.f32()).collect();
    let inputs = [Tensor::from_slice(&[20, 1000], &values).unwrap()];
    let libraries = ["x86-64-v3", "x86-64-v4", "x86-64-v3,x86-64-v4"]
        .map(|cpu| library(&model, Target::new(Some("x86_64-unknown-linux-gnu"), Some(cpu)).unwrap()).unwrap());
    let run_each = |cpu_model: &str| {
        let mut bochs = Bochs::boot(cpu_model);
        libraries.each_ref().map(|library| call(&mut bochs, library, &inputs, &[], &[20 * 4]).unwrap())
    };

    let [v3, v4, both] = run_each(WITH_AVX512);
    assert!(v3.0 == 0 && v4.0 == 0 && v3 != v4);
    assert_eq!(both, v4);
    let [_, v4, both] = run_each("corei7_haswell_4770");
    assert_eq!((v4.0, both), (UNSUPPORTED_CPU, v3));
    assert_eq!(run_each("corei7_ivy_bridge_3770k").map(|(status, _)| status), [UNSUPPORTED_CPU; 3]);
}
