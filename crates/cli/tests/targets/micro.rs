//! C source for microcontrollers: on this machine under the sanitizers, and on Cortex-M under QEMU.

use std::fmt::Debug;
use std::path::Path;

use netkiln_graph::{Builder, DType, Dim, Expr, Reduction, Tensor, Type, Window, compose};
use serde_json::Value;

use crate::source::{SANITIZED, STRICT};
use crate::support::{Folder, assert_mentions, repository};
use crate::tools::{floats, folder, image, probabilities};

const M4: &str = "--target thumbv7em-none-eabihf";
const M55: &str = "--target thumbv8m.main-none-eabihf --cpu armv8.1-m.main+mve";

fn noise(count: usize) -> impl Iterator<Item = u32> {
    let next = |x: &u32| Some(x.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(next(&(count as u32)), next).skip(3).take(count)
}

fn bytes(shape: &[usize]) -> Tensor {
    Tensor::from_slice(
        shape,
        &Vec::from_iter(noise(shape.iter().product()).map(|x| (x >> 24) as i8)),
    )
}

/// For the caller.
fn write_record<T: Debug>(folder: &Folder, (element, tolerance): (&str, &str), lists: [&[T]; 2]) {
    let [input, expected] =
        lists.map(|list| format!("{list:?}").replace('[', "{").replace(']', "}"));
    let text = format!(
        "typedef {element} Element;\n#define TOLERANCE {tolerance}\n\
         static const Element INPUT[] = {input}, EXPECTED[] = {expected};\n"
    );
    folder.write("record.h", text);
}

/// Writes `model.kiln` with one input and one output of bytes, and the evaluator's answer.
fn write_model(folder: &Folder, shape: &[usize], tolerance: &str, layers: impl Fn(Expr) -> Expr) {
    let b = Builder::new();
    let x = b.input("x", Type::new(DType::I8, shape.iter().map(|&extent| Dim::from(extent))));
    let model = b.finish(vec![("y".into(), layers(x))], &[]).unwrap();
    let mut text = Vec::new();
    netkiln_graph::write_kiln(&model, &mut text).unwrap();
    folder.write("model.kiln", text);
    let answer = netkiln_graph::evaluate(&model, &[bytes(shape)]).unwrap()[0].to_vec::<i8>();
    assert!(answer.iter().any(|&value| value.abs_diff(answer[0]) > 8), "{answer:?} says little");
    write_record(folder, ("int8_t", tolerance), [&bytes(shape).to_vec::<i8>(), &answer]);
}

fn requantize(sums: Expr, scale: f64) -> Expr {
    (sums.cast(DType::F32) * scale).round().clamp(-100.0, 155.0).cast(DType::I16)
}

fn stored(steps: Expr) -> Expr {
    (steps - 28).cast(DType::I8)
}

fn convolve(steps: Expr, [size, inputs, outputs]: [usize; 3], stride: usize) -> Expr {
    let ends = vec![Dim::from(size / 2); 2];
    let window =
        Window { strides: vec![stride; 2], before: ends.clone(), after: ends, ..Window::unit(2) };
    let (filters, channels) =
        (bytes(&[size, size, inputs, outputs]), steps.dim(3).as_usize().unwrap());
    let sums = steps.conv(steps.builder().constant(filters), window, channels / inputs);
    requantize(sums, 0.011 / ((size * size * inputs) as f64).sqrt())
}

/// Dense, depthwise and pointwise layers, a residual sum and an average.
fn write_network(folder: &Folder) {
    write_model(folder, &[1, 37, 24, 3], "0", |x| {
        let wide = convolve(convolve(x.cast(DType::I16) + 28, [3, 3, 16], 1), [3, 16, 32], 1);
        let small = convolve(convolve(wide, [3, 1, 32], 2), [1, 32, 10], 1);
        let sum =
            small.cast(DType::I32) * 3000 + convolve(small, [3, 10, 10], 1).cast(DType::I32) * 4096;
        let squares = Window { strides: vec![2, 2], ..Window::unit(2) };
        let sums = requantize(sum, 1.7e-4).cast(DType::I32).pool(Reduction::Sum, &[2, 2], squares);
        stored(requantize(sums, 0.25))
    });
}

/// Gives what `build` reports.
fn build(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.netkiln(&format!("build {arguments} --json -o model.c"))).unwrap()
}

fn run_here(folder: &Folder) {
    folder.shell(&format!("{SANITIZED} {STRICT} micro_caller.c model.c -lm -o caller; ./caller"));
}

fn ram(report: &Value) -> u64 {
    report["ram"].as_u64().unwrap()
}

#[test]
fn an_int8_network_is_exact_in_place_and_without_floats() {
    let folder = folder();
    write_network(&folder);
    for target in [M4, M55] {
        let report = build(&folder, &format!("model.kiln {target}"));
        assert_eq!(report["float_layers"], serde_json::json!([]));
        // The second layer's input and result.
        assert!(report["context"].as_u64().unwrap() < 37 * 24 * (16 + 32), "{report}");
        run_here(&folder);
    }
}

#[test]
fn a_limit_on_ram_is_met_by_tiling_or_refused_with_the_least() {
    let folder = folder();
    write_network(&folder);
    let whole = ram(&build(&folder, &format!("model.kiln {M4}")));
    let refusal = folder.refusal(&format!("build model.kiln {M4} --max-ram 1K -o model.c"));
    let least: u64 = refusal.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert_mentions(&refusal, &[&format!("{} more than --max-ram", least - 1024)]);
    assert!(least < whole / 2, "{least} of {whole}");
    for limit in [least, whole * 3 / 4] {
        assert!(ram(&build(&folder, &format!("model.kiln {M4} --max-ram {limit}"))) <= limit);
        run_here(&folder);
    }
    assert_mentions(&folder.refusal("build model.kiln --max-ram 1M -o libmodel.so"), &["--target"]);
    assert_mentions(
        &folder.refusal(&format!("build digits.onnx {M4} -o model.c")),
        &["--dim batch="],
    );
}

#[test]
fn branches_are_finished_one_at_a_time() {
    let folder = folder();
    write_model(&folder, &[1, 8, 8, 4], "0", |x| {
        let wide = [200, 204, 208].map(|outputs| convolve(x.cast(DType::I16), [1, 4, outputs], 1));
        let narrow = |x| convolve(x, [1, Expr::dim(x, 3).as_usize().unwrap(), 4], 1);
        stored(Expr::concat(&wide.map(narrow), 3))
    });
    assert!(ram(&build(&folder, &format!("model.kiln {M4}"))) < 2 * 64 * 200);
    run_here(&folder);
}

#[test]
fn activations_and_softmax_between_quantized_tensors_need_no_floats() {
    let folder = folder();
    write_model(&folder, &[6, 8], "1", |x| {
        let b = x.builder();
        let pair = |x, scale: f64| {
            let (scale, zero) = (b.scalar(DType::F32, scale), b.scalar(DType::I8, -5.0));
            compose::dequantize(compose::quantize(x, scale, zero, DType::I8), scale, zero)
        };
        let real = x.cast(DType::F32) * 0.03;
        let weights = b.constant(bytes(&[8, 8])).cast(DType::F32) * 0.004;
        let logits = pair((pair(real * real.sigmoid(), 0.03).matmul(weights) + 0.3).max(0.0), 0.02);
        compose::quantize(
            logits.softmax(1),
            x.builder().scalar(DType::F32, 1.0 / 256.0),
            x.like(-128),
            DType::I8,
        )
    });
    assert_eq!(build(&folder, &format!("model.kiln {M4}"))["float_layers"], serde_json::json!([]));
    assert!(!folder.netkiln(&format!("opt model.kiln {M4} --emit plan")).contains("softmax"));
    run_here(&folder);
}

#[test]
fn a_quantized_mean_needs_no_floats() {
    let folder = folder();
    write_model(&folder, &[1, 3, 3, 16], "1", |x| {
        let mean = (x.cast(DType::F32) * 0.03).mean(&[1, 2]).squeeze(&[1, 2]);
        compose::quantize(mean, mean.like(0.02), x.builder().scalar(DType::I8, 3.0), DType::I8)
    });
    assert_eq!(build(&folder, &format!("model.kiln {M4}"))["float_layers"], serde_json::json!([]));
    run_here(&folder);
}

#[test]
fn scaling_in_integers_rounds_as_floats_do() {
    const COUNT: usize = 1 << 18;
    let folder = folder();
    let odd = [0.0, -0.25, 0.5, 3.0, 1e30, 1e-40, f32::INFINITY, f32::NAN, 1.0 / 64.0];
    let scale = |x: u32| match x >> 8 & 15 {
        0 => odd[(x >> 16) as usize % odd.len()],
        _ => f32::from_bits((x >> 9) | (90 + x % 37) << 23),
    };
    let scales = Vec::from_iter(noise(COUNT).map(scale));
    // Most are as near to a tie as a sum can be.
    let sum = |(x, scale): (u32, &f32)| match x >> 12 & 7 {
        0 => x as i32 >> (x >> 15 & 31),
        kind => {
            ((f64::from(x as i32 >> if kind < 3 { 16 } else { 23 }) + 0.5) / f64::from(*scale))
                as i32
        }
    };
    let sums = Vec::from_iter(noise(COUNT + 1).zip(&scales).map(sum));
    let inputs = [Tensor::from_slice(&[COUNT], &sums), Tensor::from_slice(&[COUNT], &scales)];
    folder.write("inputs", inputs.map(|input| input.to_dense_bytes()).concat());
    let caller = format!(
        "#include <stdio.h>\n#include \"model.h\"\n\
         char context[model_CONTEXT_SIZE]; int32_t x[{COUNT}]; float s[{COUNT}];\n\
         int8_t bytes[{COUNT}]; int16_t words[{COUNT}];\n\
         int main(void) {{\n\
         return !fread(x, sizeof x, 1, stdin) || !fread(s, sizeof s, 1, stdin)\n\
         || model_init(context, 1) || model_run(context, x, s, x, bytes, words)\n\
         || !fwrite(bytes, sizeof bytes, 1, stdout) || !fwrite(words, sizeof words, 1, stdout); }}"
    );
    folder.write("scale.c", caller);
    let model = format!(
        "kiln 1\ninput %x \"x\": i32[{COUNT}]\ninput %s \"s\": f32[{COUNT}]\n\
         input %z \"z\": i32[{COUNT}]\n%real = cast %x to=f32\n\
         %product = mul %real, %s from \"layer\" \"Mul\"\n%whole = round %product\n\
         %bytes = cast %whole to=i8\noutput \"bytes\" = %bytes\n\
         %same = cast %z to=f32\n%again = mul %s, %same\n%other = round %again\n\
         %words = cast %other to=i16\noutput \"words\" = %words"
    );
    folder.write("model.kiln", model);
    build(&folder, &format!("model.kiln {M4}"));
    assert_mentions(
        &folder.netkiln(&format!("opt model.kiln {M4} --emit kernels")),
        &["requantize"],
    );
    folder.shell(&format!("{SANITIZED} scale.c model.c -lm -o scale; ./scale < inputs > outputs"));
    let whole = || sums.iter().zip(&scales).map(|(&x, scale)| (x as f32 * scale).round_ties_even());
    let wanted =
        whole().map(|x| x as i8 as u8).chain(whole().flat_map(|x| (x as i16).to_le_bytes()));
    assert_eq!(folder.read("outputs").into_iter().zip(wanted).position(|(a, b)| a != b), None);
}

/// Each board's target, compiler options and QEMU machine, and an instruction for its products.
const BOARDS: [(&str, &str, &str, &str); 5] = [
    ("--target thumbv7m-none-eabi", "-mcpu=cortex-m3", "mps2-an385", "mla"),
    ("--target thumbv6m-none-eabi", "-mcpu=cortex-m0", "mps2-an385", "muls"),
    ("--target thumbv7em-none-eabi", "-mcpu=cortex-m4", "mps2-an386", "smlad"),
    (M4, "-mcpu=cortex-m4 -mfloat-abi=hard", "mps2-an386", "smlad"),
    (M55, "-mcpu=cortex-m55 -mfloat-abi=hard", "mps3-an547", "vmlava.s8"),
];

#[test]
#[ignore = "it needs Arm's compiler and QEMU's boards; `scripts/test --all` runs it"]
fn a_float_and_an_int8_model_run_on_cortex_m() {
    let (folder, board) = (folder(), repository().join("examples/cortex-m").display().to_string());
    for (target, cpu, machine, instruction) in BOARDS {
        // Gives the model's instructions and what it imports.
        let run = || {
            folder.shell(&format!(
                "arm-none-eabi-gcc {cpu} -O2 {STRICT} -c model.c
                 arm-none-eabi-gcc {cpu} -O2 micro_caller.c model.o {board}/board.c \
                 -T {board}/board.ld \
                   -nostartfiles --specs=nano.specs -lm -o model.elf
                 timeout 60 qemu-system-arm -M {machine} -display none -semihosting \
                 -kernel model.elf
                 arm-none-eabi-objdump -m armv8.1-m.main -dr model.o"
            ))
        };
        write_record(
            &folder,
            ("float", "1e-5f"),
            [&floats(&image(&folder)), &probabilities(&folder)],
        );
        let report = build(&folder, &format!("digits.onnx --dim batch=1 {target}"));
        assert!(report["float_layers"][0].is_string() && report["double_layers"][0].is_null());
        let code = run();
        assert!(!code.contains("__aeabi_d") && !code.contains(".f64"), "{target} has doubles");

        write_network(&folder);
        build(&folder, &format!("model.kiln {target}"));
        let code = run();
        assert!(code.contains(instruction), "{target} has no {instruction}");
        assert!(!code.contains("__aeabi_f") && !code.contains(".f32"), "{target} has floats");
    }
}

#[test]
#[ignore = "it downloads a model, unless KWS_MODEL names it; `scripts/test --all` runs it"]
fn the_keyword_spotter_hears_its_word() {
    let example = repository().join("examples/cortex-m");
    let programs = Path::new(env!("CARGO_BIN_EXE_netkiln")).parent().unwrap().display();
    let script = format!("PATH={programs}:$PATH make -s -C {} BUILD=$PWD 2>&1", example.display());
    assert_mentions(&Folder::new().shell(&script), &["heard: yes"]);
}
