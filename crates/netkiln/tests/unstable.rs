//! A program that was written against the first release's `unstable` module.

#![allow(deprecated)]

use std::path::Path;

use netkiln::unstable::import::{self, Access};
use netkiln::unstable::{
    self, Decision, SharedWeights, Stage, StepInfo, Storage, Way, graph, optimize,
};
use netkiln::{BuildOptions, Model, ModelOptions, Target, Tensor};

const DIGITS: &str = "../../examples/digits/digits.onnx";

#[test]
fn a_model_is_read_and_looked_into() {
    let (path, options) =
        (Path::new(DIGITS), unstable::with_open_dims(ModelOptions::new(), 16).dim("batch", 1..=1));
    let (read, files) = import::track_reads(Access::Map, || unstable::import(path, &options));
    assert_eq!((&*files[0].path, import::note_read(path)), (path, Access::Copy));
    assert_eq!(*unstable::map_file(path).unwrap(), *import::map_file(path).unwrap());
    assert_eq!(
        unstable::declared_as_json(&import::declared(path).unwrap().unwrap())["inputs"][0]["name"],
        "image"
    );
    assert!(
        unstable::import_options(&options).unwrap().dims.contains_key("batch")
            && !unstable::narrows(&options)
    );
    assert!(unstable::is_disruptive('\n') && unstable::printable("\n") == "\\n");

    let (optimized, _) = optimize::optimize(read.unwrap(), &Default::default()).unwrap();
    let model = unstable::model(unstable::narrowed(optimized, &options).unwrap());
    let target = unstable::in_miniature(Target::new(None, Some("native")).unwrap(), 1);
    for stage in [Stage::Plan, Stage::Kernels, Stage::Assembly] {
        assert!(
            unstable::dump(&model, stage, target.clone(), &BuildOptions::new())
                .unwrap()
                .contains("product")
        );
    }
    let (steps, decisions): (Vec<StepInfo>, _) =
        unstable::planned(&model, target, &BuildOptions::new()).unwrap();
    assert!(steps.iter().any(|step| step.writes.contains(&Storage::Output(0))));
    let is_costed = |way: &Way| way.cycles > 0.0;
    assert!(
        decisions.iter().any(
            |each| matches!(each, Decision::Choice { ways, .. } if ways.iter().any(is_costed))
        )
    );
}

#[test]
fn a_model_is_called_in_each_way() {
    let model = Model::load(DIGITS, &ModelOptions::new().dim("batch", 1..=2)).unwrap();
    let inputs = [Tensor::from_slice(&[1, 1, 8, 8], &[1.0f32; 64]).unwrap()];
    let wanted =
        graph::evaluate(unstable::graph_of(&model), &[unstable::view_of(&inputs[0]).clone()])
            .unwrap();
    let wanted = unstable::tensor(&wanted[0]).to_vec::<f32>();

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("libdigits.so");
    unstable::replace_file(&path, b"old").unwrap();
    model.build(&path, &BuildOptions::new()).unwrap();
    let traced = model.compile(&unstable::with_tracing(BuildOptions::new())).unwrap();
    let mut shared = SharedWeights::of([&traced]);
    // SAFETY: this test writes the files.
    let loaded = unsafe {
        [unstable::open_library(&path, None), shared.cached(&model, folder.path(), "key")]
    };
    for library in loaded.into_iter().chain([shared.compile(&model)]).map(Result::unwrap) {
        let (mut session, dims) = (
            library.session(1).unwrap(),
            unstable::dims_for(library.signature(), &[&[1, 1, 8, 8]]),
        );
        // SAFETY: the input has the shape that gave `dims`.
        unsafe {
            unstable::call_at(
                &mut session,
                &[inputs[0].as_bytes().as_ptr() as usize],
                &[None],
                &dims.unwrap(),
            )
        }
        .unwrap();
        let got = unstable::output(&mut session, 0).unwrap().to_vec::<f32>();
        assert!(
            got.len() == 10
                && got.iter().zip(&wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-5)
        );
    }
    let (mut session, mut visits) = (traced.session(1).unwrap(), 0);
    unstable::prepare(&mut session, &inputs).unwrap()().unwrap();
    unstable::trace(&mut session, &inputs, &mut |_| visits += 1).unwrap();
    assert_eq!(visits, unstable::steps(&traced).len());
}
