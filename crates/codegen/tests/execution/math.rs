//! The elementary functions against `libm`, in units of the last place.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, SQRT_2};

use netkiln_kernel::*;

use crate::harness::*;

const SAMPLES: usize = 100_000;
const EDGES: [f64; 18] = [
    0.0,
    0.5,
    1.0,
    2.0,
    3.0,
    88.5,
    88.72,
    88.73,
    103.0,
    709.7,
    745.0,
    1e-45,
    1e-39,
    5e-324,
    3.4e38,
    1.7e308,
    f64::INFINITY,
    f64::NAN,
];

type Kernel = for<'b> fn(Val<'b>, Val<'b>) -> Val<'b>;

struct Case {
    kernel: Kernel,
    reference: fn(f64, f64) -> f64,
    ulps: f64,
    /// The arguments that the function is meant for.
    domain: fn(f64) -> bool,
    /// An error that is allowed whatever the size of the result, given `x`, the precision and the
    /// least normal.
    slack: fn(f64, f64, f64) -> f64,
}

fn case(kernel: Kernel, reference: fn(f64, f64) -> f64, ulps: f64) -> Case {
    Case { kernel, reference, ulps, domain: |_| true, slack: |_, _, _| 0.0 }
}

fn arguments() -> Vec<(f64, f64)> {
    let edges: Vec<f64> = EDGES.into_iter().flat_map(|edge| [edge, -edge]).collect();
    let mut pairs: Vec<_> =
        edges.iter().flat_map(|&x| edges.iter().map(move |&y| (x, y))).collect();
    let mut random = Random(3);
    for _ in 0..SAMPLES {
        let [x, y] = [(); 2].map(|()| match random.below(7) {
            0 => f32::from_bits(random.bits() as u32).into(),
            1 => f64::from_bits(random.bits()),
            2 => (random.signed_unit() * 6e4).round() * random.pick(&[FRAC_PI_2, 1.0, 0.001]),
            _ => random.signed_unit() * random.pick(&[0.01, 1.5, 6.0, 20.0, 110.0, 750.0]),
        });
        pairs.push((x, y));
    }
    // Powers near overflow and underflow magnify the logarithm's error most.
    for _ in 0..SAMPLES / 5 {
        let x = 1.1 + random.signed_unit() * 0.45;
        pairs.push((x, random.signed_unit() * random.pick(&[88.0, 709.0]) / x.ln()));
    }
    pairs
}

/// Runs a kernel on pairs that its type can hold.
fn evaluate(machine: &Machine, kernel: Kernel, ty: Type, pairs: &[(f64, f64)]) -> Vec<f64> {
    let (b, size) = (Builder::for_machine(machine), element(ty).bytes(8));
    let padded = pairs.len().next_multiple_of(machine.lanes);
    let xs = b.param(Type::Index);
    let ys = xs + padded * size;
    b.each((0, padded * size, if ty.is_vector() { machine.lanes * size } else { size }), |at| {
        store(xs + at, kernel(load(ty, xs + at), load(ty, ys + at)));
    });
    let mut program = Program::new(machine.lanes);
    export(&mut program, b.finish("map", None));

    let encode = |value: f64| {
        if size == 8 { value.to_le_bytes().to_vec() } else { (value as f32).to_le_bytes().to_vec() }
    };
    let column = |part: fn(&(f64, f64)) -> f64| {
        pairs.iter().cycle().take(padded).map(part).flat_map(encode).collect()
    };
    let columns: [Vec<u8>; 2] = [column(|pair| pair.0), column(|pair| pair.1)];
    let mut calls = [Call::new("map", columns.concat())];
    run(machine, &program, &mut calls);
    let decode = |bytes: &[u8]| match bytes.try_into() {
        Ok(double) => f64::from_le_bytes(double),
        Err(_) => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
    };
    calls[0].memory.chunks(size).take(pairs.len()).map(decode).collect()
}

fn check(case: Case) {
    // Its multiply-adds round twice.
    let wasm = levels().into_iter().find(|machine| machine.architecture == Architecture::Wasm);
    instruction_sets().iter().chain(&wasm).for_each(|machine| check_on(machine, &case));
}

fn check_on(machine: &Machine, case: &Case) {
    // Bochs 2.7 gives zero for a fused `F64` multiply-add that cancels all but its last bits, which
    // reductions rely on.
    let doubles = (!machine.has(Features::AVX512)).then_some(Type::F64);
    for ty in [Type::F32, Type::VF32].into_iter().chain(doubles) {
        let round = |value: f64| if ty == Type::F64 { value } else { f64::from(value as f32) };
        let (epsilon, least) = match ty {
            Type::F64 => (f64::EPSILON, f64::MIN_POSITIVE),
            _ => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        };
        let pairs = arguments().into_iter().map(|(x, y)| (round(x), round(y)));
        let pairs: Vec<_> = pairs.filter(|&(x, _)| x.is_nan() || (case.domain)(x)).collect();
        let errors = pairs.iter().zip(evaluate(machine, case.kernel, ty, &pairs)).map(
            |(&(x, y), actual)| {
                let expected = (case.reference)(x, y);
                let ulp = libm::scalbn(epsilon, libm::ilogb(expected.abs().max(least)));
                let slack = (case.slack)(x, epsilon, least);
                let error = match actual {
                    _ if actual.is_nan() && expected.is_nan()
                        || actual.to_bits() == round(expected).to_bits() =>
                    {
                        0.0
                    }
                    _ if (actual - expected).abs() < slack => 0.0,
                    _ if actual.is_finite()
                        && actual.is_sign_negative() == expected.is_sign_negative() =>
                    {
                        (actual - expected).abs() / ulp
                    }
                    _ => f64::INFINITY,
                };
                (error.abs(), x, y, actual, expected)
            },
        );
        let (error, x, y, actual, expected) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let report = format!(
            "{:?} {ty:?}: {error:.2} ULP at ({x:e}, {y:e}): {actual:e} for {expected:e}",
            (machine.architecture, machine.features)
        );
        println!("{report}");
        assert!(error <= case.ulps, "{report}");
    }
}

fn logistic(x: f64) -> f64 {
    if x < 0.0 { libm::exp(x) / (1.0 + libm::exp(x)) } else { 1.0 / (1.0 + libm::exp(-x)) }
}

/// `x * gate`, with its limit for an infinite `x`.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { -0.0 } else { x * gate }
}

/// For results whose error below zero is absolute.
fn negative_tail(x: f64, epsilon: f64, least: f64) -> f64 {
    if x <= 0.0 { 0.84 * epsilon * x.abs().clamp(1.0, 10.0) } else { least }
}

#[test]
fn exponentials() {
    check(case(|x, _| math::exp(x), |x, _| libm::exp(x), 1.5));
    check(case(|x, _| math::expm1(x), |x, _| libm::expm1(x), 2.0));
    let short = case(|x, _| math::exp_nonpositive(x), |x, _| libm::exp(x), 6.0);
    check(Case {
        domain: |x| x <= 0.0,
        slack: |x, _, least| if x.is_finite() { least } else { 0.0 },
        ..short
    });
}

#[test]
fn logarithms() {
    check(case(|x, _| math::log(x), |x, _| libm::log(x), 1.5));
    check(case(|x, _| math::log1p(x), |x, _| libm::log1p(x), 1.5));
}

#[test]
fn powers() {
    check(case(math::pow, libm::pow, 2.0));
}

#[test]
fn remainders_are_exact() {
    check(case(math::fmod, libm::fmod, 0.0));
}

#[test]
fn trigonometry() {
    let domain = |x: f64| x.abs() <= 1e6 || x.is_infinite();
    check(Case { domain, ..case(|x, _| math::sin(x), |x, _| libm::sin(x), 2.0) });
    check(Case { domain, ..case(|x, _| math::cos(x), |x, _| libm::cos(x), 2.0) });
    check(case(|x, _| math::atan(x), |x, _| libm::atan(x), 2.0));
    let any_size =
        |case: Case| Case { domain: f64::is_finite, slack: |_, epsilon, _| 2.0 * epsilon, ..case };
    check(any_size(case(|x, _| math::sin(x), |x, _| libm::sin(x), 0.0)));
    check(any_size(case(|x, _| math::cos(x), |x, _| libm::cos(x), 0.0)));
}

#[test]
fn s_shapes() {
    check(case(|x, _| math::tanh(x), |x, _| libm::tanh(x), 3.0));
    check(case(|x, _| math::erf(x), |x, _| libm::erf(x), 2.0));
    check(Case {
        slack: |_, _, least| least,
        ..case(|x, _| math::sigmoid(x), |x, _| logistic(x), 7.0)
    });
}

#[test]
fn activations() {
    let silu = case(|x, _| math::silu(x), |x, _| gated(x, logistic(x)), 7.0);
    check(Case { slack: |x, _, least| least * x.abs().clamp(1.0, 1e3), ..silu });
    let gelu =
        case(|x, _| math::gelu(x), |x, _| gated(x, libm::erfc(-x * FRAC_1_SQRT_2) / 2.0), 6.0);
    check(Case { slack: negative_tail, ..gelu });
    let reference =
        |x: f64, _| gated(x, logistic(SQRT_2 * FRAC_2_SQRT_PI * (x + 0.044715 * x * x * x)));
    check(Case { slack: negative_tail, ..case(|x, _| math::gelu_tanh(x), reference, 4.0) });
}

#[test]
fn bfloat16_rounds_to_even() {
    let cases = [
        (0x3f80_8000, 0x3f80),
        (0x3f81_8000, 0x3f82),
        (0xbf80_8001, 0xbf81),
        (0x7f7f_ffff, 0x7f80),
        (0x7fff_ffff, 0x7fff),
    ];
    let pairs = cases.map(|(bits, _)| (f64::from(f32::from_bits(bits)), 0.0));
    for machine in &instruction_sets() {
        for ty in [Type::F32, Type::VF32] {
            assert_eq!(
                evaluate(machine, |x, _| math::to_bf16_bits(x).to(Type::F32), ty, &pairs),
                cases.map(|case| f64::from(case.1))
            );
        }
    }
}
