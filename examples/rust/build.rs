use netkiln::{BuildOptions, ModelOptions};

fn main() -> netkiln::Result<()> {
    let options = ModelOptions::new().dim("batch", 1..=16);
    netkiln::build_for_cargo("../digits/digits.onnx", &options, &BuildOptions::new())
}
