//! The cases in `tests/formats/cases`, whose answers come from each format's own runtime.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use netkiln_graph::{DType, Tensor};

use crate::support::{Folder, lavapipe, repository};

/// The arrays of a file in which all are little-endian and in C order.
fn arrays(file: &Path) -> BTreeMap<String, Tensor> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(file).unwrap()).unwrap();
    let count = archive.len();
    let read = |index: usize| {
        let mut entry = archive.by_index(index).unwrap();
        let name = entry.name().unwrap().strip_suffix(".npy").unwrap().to_owned();
        let (header, mut bytes) = (npyz::NpyHeader::from_reader(&mut entry).unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        let npyz::DType::Plain(ty) = header.dtype() else { panic!("{name} holds records") };
        assert!(header.order() == npyz::Order::C, "{name} is in Fortran order");
        let is_it = |dtype: &DType| {
            dtype.name().starts_with(ty.type_char().to_str())
                && u64::from(dtype.bits()) == ty.size_field() * 8
        };
        let shape: Vec<usize> = header.shape().iter().map(|&extent| extent as usize).collect();
        (
            name,
            Tensor::from_bytes(DType::ALL.into_iter().find(is_it).unwrap(), &shape, bytes.into())
                .unwrap(),
        )
    };
    (0..count).map(read).collect()
}

fn check(case: &Path, folder: &Folder, options: &[&str]) -> Result<(), String> {
    let names = ["model.onnx", "model.tflite", "model.pb", "model.pbtxt", "model"];
    let model = names
        .iter()
        .map(|name| case.join(name))
        .find(|path| path.exists())
        .expect("a case has a model");
    let (expected, inputs) = (arrays(&case.join("expected.npz")), case.join("inputs.npz"));
    let mut arguments = vec![
        "run",
        model.to_str().unwrap(),
        "--inputs",
        inputs.to_str().unwrap(),
        "--outputs",
        "out.npz",
    ];
    if model.extension().is_some_and(|extension| extension == "pb" || extension == "pbtxt") {
        arguments.extend(expected.keys().flat_map(|name| ["--fetch", name]));
    }
    let output = folder.attempt(arguments.into_iter().chain(options.iter().copied()));
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let actual = arrays(&folder.path("out.npz"));
    for (name, wanted) in &expected {
        let got = actual
            .get(name)
            .filter(|got| got.ty() == wanted.ty())
            .ok_or(format!("`{name}` is not {}", wanted.ty()))?;
        // Runtimes round quantized results each in their own way.
        let step = f64::from(u8::from(case.to_str().unwrap().ends_with("-quantized")));
        let slack =
            |wanted: f64| if got.dtype().is_float() { 1e-4 + 1e-3 * wanted.abs() } else { step };
        let close =
            |(a, e): (f64, f64)| a == e || (a.is_nan() && e.is_nan()) || (a - e).abs() <= slack(e);
        if let Some(at) =
            got.to_f64s().into_iter().zip(wanted.to_f64s()).position(|pair| !close(pair))
        {
            return Err(format!(
                "`{name}` is {} at {at}, not {}",
                got.to_f64s()[at],
                wanted.to_f64s()[at]
            ));
        }
    }
    Ok(())
}

fn check_all(folder: &Folder, options: &[&str]) {
    let cases: Vec<_> = std::fs::read_dir(repository().join("tests/formats/cases"))
        .unwrap()
        .map(|case| case.unwrap().path())
        .collect();
    let failure = |case: &std::path::PathBuf| {
        check(case, folder, options).err().map(|why| format!("{}: {why}", case.display()))
    };
    let failures: Vec<String> = cases.iter().filter_map(failure).collect();
    assert!(!cases.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn answers_match_each_formats_own_runtime() {
    check_all(&Folder::new(), &[]);
}

#[test]
fn answers_match_on_a_gpu() {
    let Some(environment) = lavapipe() else { return };
    check_all(&Folder::new().with(environment), &["--device", "gpu", "--pin", "*=gpu"]);
}
