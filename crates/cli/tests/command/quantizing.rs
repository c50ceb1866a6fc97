//! `quantize`, and `--weights`.

use crate::support::{Folder, assert_mentions, npy, write_npz};

/// The example's sample, and the same moved along by a few pixels.
fn samples(folder: &Folder) -> Vec<u8> {
    let sample = folder.read("sample.npy");
    let pixels = &sample[sample.len() - 256..];
    (0..4).flat_map(|moved| [&pixels[4 * moved..], &pixels[..4 * moved]].concat()).collect()
}

fn chance_of_seven(folder: &Folder, model: &str) -> f64 {
    let report: serde_json::Value =
        folder.netkiln(&format!("run {model} --input image=sample.npy --json")).parse().unwrap();
    report["outputs"][0]["values"][7].as_f64().unwrap()
}

#[test]
fn a_quantized_model_is_smaller_and_agrees() {
    let folder = Folder::new();
    for shape in ["4, 1, 8, 8", "4, 1, 1, 8, 8"] {
        write_npz(&folder, "samples.npz", "image", &npy("<f4", false, shape, &samples(&folder)));
        let report = folder.netkiln("quantize digits.onnx --calibration samples.npz -o small.kiln");
        assert_mentions(&report, &["2 layers on 4 samples", "probabilities", "conv", "dense"]);
    }
    assert!(folder.read("small.kiln").len() < folder.read("digits.onnx").len() * 2 / 3);
    assert_mentions(&folder.netkiln("opt small.kiln"), &["i8[256,10]", "i32[1,10]"]);
    assert!(
        (chance_of_seven(&folder, "small.kiln") - chance_of_seven(&folder, "digits.onnx")).abs()
            < 0.01
    );

    folder.netkiln("quantize digits.onnx --calibration samples.npz --skip den* -o part.kiln");
    assert_mentions(&folder.netkiln("opt part.kiln"), &["f32[256,10]", "i8[3,3,1,16]"]);
}

#[test]
fn bad_calibration_data_is_refused_by_name() {
    let folder = Folder::new();
    let not_finite = [&samples(&folder)[..516], &f32::NAN.to_le_bytes(), &[0; 248]].concat();
    let cases: [(&str, Vec<u8>, &[&str]); 4] = [
        ("image", npy("<f4", false, "0, 1, 8, 8", &[]), &["`image` is empty"]),
        (
            "image",
            npy("<f4", false, "3, 1, 8, 8", &not_finite),
            &["`image` is not finite in sample 2"],
        ),
        ("image", npy("<f4", false, "4, 64", &samples(&folder)), &["`image`", "1,8,8", "64"]),
        ("picture", npy("<f4", false, "4, 1, 8, 8", &samples(&folder)), &["`picture`", "`image`"]),
    ];
    for (name, array, words) in cases {
        write_npz(&folder, "samples.npz", name, &array);
        assert_mentions(
            &folder.refusal("quantize digits.onnx --calibration samples.npz -o small.kiln"),
            words,
        );
    }
    assert!(!folder.path("small.kiln").exists());
}

#[test]
fn narrow_weights_stay_narrow_and_agree() {
    let folder = Folder::new();
    let exact = chance_of_seven(&folder, "digits.onnx");
    let weight_bytes = |model: &str| -> usize {
        let plan = folder.netkiln(&format!("opt {model} --emit plan"));
        plan.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let mut wider = weight_bytes("digits.onnx --dim batch=1");
    for (width, slack) in [("f16", 1e-3), ("int8", 0.01), ("int4", 0.1)] {
        folder
            .netkiln(&format!("build digits.onnx --dim batch=1 --weights {width} -o narrow.kiln"));
        assert!((chance_of_seven(&folder, "narrow.kiln") - exact).abs() < slack, "{width}");
        assert!(weight_bytes("narrow.kiln") < wider * 2 / 3, "{width}");
        wider = weight_bytes("narrow.kiln");
    }
}

/// Numbers from -1 to 1 with no pattern, as a list in the text form.
fn scattered(count: usize) -> String {
    format!("{:?}", Vec::from_iter((0..count).map(|at| (at as f32 * 12.9898).sin())))
}

#[test]
fn the_report_shows_a_small_channel_and_the_layer_that_spoils_it() {
    // The second channel of `faint` reads only inputs that are small beside the first, and so are
    // rounded away.
    let model = format!(
        "kiln 1\ninput %x \"x\": f32[1,4]\n%w = constant f32[4,2] [1, 0, 0, 1, 0, 1, 0, 1]\n\
         %v = constant f32[4,2] {}\n%a = matmul %x, %w from \"faint\" \"MatMul\"\n\
         %b = matmul %x, %v from \"sound\" \"MatMul\"\noutput \"a\" = %a\noutput \"b\" = %b\n",
        scattered(8).replace("[0.0", "[0.9")
    );
    let folder = Folder::new();
    folder.write("model.kiln", model);
    let sample = [100.0f32, 0.1, 0.1, 0.1].map(f32::to_le_bytes).concat();
    write_npz(&folder, "samples.npz", "x", &npy("<f4", false, "1, 4", &sample));
    let report =
        folder.netkiln("quantize model.kiln --calibration samples.npz -o small.kiln --json");
    let report: serde_json::Value = report.parse().unwrap();
    let (output, worst) = (&report["outputs"][0], &report["outputs"][0]["worst_channels"][0]);
    assert!(
        output["error"].as_f64() < Some(0.01)
            && worst["error"].as_f64() > Some(0.9)
            && worst["index"] == 1,
        "{report}"
    );
    assert!(
        report["layers"][0]["name"] == "faint" && report["layers"][0]["cost"].as_f64() > Some(0.9),
        "{report}"
    );
}

#[test]
fn a_table_of_embeddings_is_quantized_too() {
    let model = format!(
        "kiln 1\ninput %i \"i\": i64[1]\n%table = constant f32[4096,16] {}\n\
         %w = constant f32[16,16] {}\n\
         %e = gather %table, %i axis=0 from \"embed\" \"Gather\"\n%y = matmul %e, %w\n\
         output \"y\" = %y\n",
        scattered(4096 * 16),
        scattered(256)
    );
    let folder = Folder::new();
    folder.write("model.kiln", model);
    write_npz(&folder, "samples.npz", "i", &npy("<i8", false, "1,", &7i64.to_le_bytes()));
    let [small, large] = ["", "--skip embed"].map(|flag| {
        folder.netkiln(&format!(
            "quantize model.kiln --calibration samples.npz -o small.kiln {flag}"
        ));
        folder.netkiln("build small.kiln -o libsmall.so");
        folder.read("libsmall.so").len()
    });
    assert!(small + 4096 * 16 * 5 / 2 < large, "{small} and {large} bytes");
}
