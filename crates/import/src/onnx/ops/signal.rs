//! Fourier transforms, and the windows and filters that go with them.

use std::f64::consts::{LN_10, TAU};

use netkiln_graph::compose::{fourier_sums, positions_along};
use netkiln_graph::{DType, Dim, Expr, ensure, invalid};

use super::{Call, Operator, one};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 17, |n| cosine_window(n, [0.42, 0.5, 0.08])),
    one("DFT", 17, |n| transform(n, n.int("axis", 1))),
    one("DFT", 20, |n| transform(n, n.known_int(2, "axis")?.unwrap_or(-2))),
    one("HammingWindow", 17, |n| cosine_window(n, [25.0 / 46.0, 21.0 / 46.0, 0.0])),
    one("HammingWindow", 29, |n| {
        cosine_window(n, [n.float("alpha", 0.54), n.float("beta", 0.46), 0.0])
    }),
    one("HannWindow", 17, |n| cosine_window(n, [0.5, 0.5, 0.0])),
    one("MelWeightMatrix", 17, mel_weights),
    one("STFT", 17, short_time_transform),
];

fn as_output<'b>(n: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    Ok(x.cast(n.dtype("output_datatype")?.unwrap_or(DType::F32)))
}

fn cosine_window<'b>(n: &Call<'_, 'b>, [level, first, second]: [f64; 3]) -> Result<Expr<'b>> {
    let size = n.interface.size(n.input(0)?, "size")?;
    let period = &size - i64::from(!n.flag("periodic", true));
    let angles = n.builder.iota(size).cast(DType::F64) * TAU / &period;
    as_output(n, (angles * 2.0).cos() * second - angles.cos() * first + level)
}

/// The real part, and the imaginary part if the last axis has one.
fn parts(x: Expr) -> Result<(Expr, Option<Expr>)> {
    let last = x.axis(-1)?;
    ensure!(
        matches!(x.dim(last).as_const(), Some(1 | 2)),
        "the last axis of its signal must have extent 1 or 2"
    );
    Ok((x.at(last, 0), (!x.dim(last).is_one()).then(|| x.at(last, 1))))
}

fn bin_count(length: &Dim, is_onesided: bool) -> Dim {
    if is_onesided { length.floor_div(&2.into()) + 1 } else { length.clone() }
}

fn transform<'b>(n: &Call<'_, 'b>, axis: i64) -> Result<Expr<'b>> {
    let x = n.input(0)?;
    let (axis, last) = (x.axis(axis)?, x.axis(-2)?);
    ensure!(axis <= last, "it cannot transform the axis of real and imaginary parts");
    let (is_inverse, is_onesided) = (n.flag("inverse", false), n.flag("onesided", false));
    let natural = if is_inverse && is_onesided { x.dim(axis) * 2 - 2 } else { x.dim(axis) };
    let length = n.optional(1)?.map_or(Ok(natural), |length| n.interface.size(length, "length"))?;
    let mut signal = x.widen().move_axis(axis, last);
    if is_inverse && is_onesided {
        // Each bin between the first and the middle one also stands for its mirror image.
        signal = signal.narrow(last, 0, x.dim(axis).minimum(&bin_count(&length, true)));
        let bins = positions_along(signal, last);
        signal = (bins.equal(0) | (bins * 2).equal(&length)).select(signal, signal * 2.0);
    }
    let (real, imaginary) = parts(signal)?;
    let bins = bin_count(&length, is_onesided && !is_inverse);
    let sums = fourier_sums(real, imaginary, &length, &bins, if is_inverse { 1.0 } else { -1.0 })?;
    let y = Expr::stack(if is_inverse && is_onesided { &sums[..1] } else { &sums }, last + 1);
    Ok(if is_inverse { y / &length } else { y }.move_axis(last, axis).cast(x.dtype()))
}

/// `[batch, count, length, part]`, from `[batch, samples, part]`. They are gathered in the longest
/// runs of samples that the frames have in common.
fn frames<'b>(signal: Expr<'b>, count: &Dim, step: i64, length: &Dim) -> Expr<'b> {
    let (mut run, mut rest) = (step, length.as_const().filter(|&known| known > 0).unwrap_or(1));
    while rest > 0 {
        (run, rest) = (rest, run % rest);
    }
    let (b, [batch, parts]) = (signal.builder(), [0, 2].map(|axis| signal.dim(axis)));
    let [all, each] = [&signal.dim(1), length].map(|samples| samples.floor_div(&run.into()));
    let shape = [batch.clone(), all.clone(), run.into(), parts.clone()];
    let runs = signal.narrow(1, 0, all * run).reshape(&shape);
    let places = (b.iota(count) * (step / run)).unsqueeze(&[1]) + b.iota(each);
    runs.gather(1, places).reshape(&[batch, count.clone(), length.clone(), parts])
}

fn short_time_transform<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (b, x, window) = (n.builder, n.input(0)?, n.optional(2)?);
    let step = n.known_int(1, "frame_step")?.filter(|step| (1..=i32::MAX.into()).contains(step));
    let step = step.ok_or_else(|| invalid!("its frame_step must be positive"))?;
    let length = match (window, n.optional(3)?) {
        (_, Some(length)) => n.interface.size(length, "length")?,
        (window, None) => window.map_or(x.dim(1), |window| window.dim(0)),
    };
    b.require_at_most(&length, &x.dim(1), || "the signal is shorter than a frame".to_owned());
    ensure!(x.rank() <= 3, "its signal must have the axes [batch, samples, part]");
    let count = (x.dim(1) - &length).floor_div(&step.into()) + 1;
    let signal = if x.rank() == 2 { x.unsqueeze(&[2]) } else { x };
    let frames = frames(signal.widen(), &count, step, &length);
    let (real, imaginary) =
        parts(window.map_or(frames, |window| frames * window.widen().unsqueeze(&[1])))?;
    let sums = fourier_sums(
        real,
        imaginary,
        &length,
        &bin_count(&length, n.flag("onesided", true)),
        -1.0,
    )?;
    Ok(Expr::stack(&sums, 3).cast(x.dtype()))
}

fn mel_weights<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (bands, length) =
        (n.interface.size(n.input(0)?, "bands")?, n.interface.size(n.input(1)?, "length")?);
    let [rate, low, high] =
        [n.input(2)?, n.input(3)?, n.input(4)?].map(|x| x.reshape(&[]).cast(DType::F64));
    let [low, high] = [low, high].map(|hertz| (hertz / 700.0).ln_1p() / LN_10);
    let mels = n.builder.iota(&bands + 2).cast(DType::F64) * ((high - low) / &(&bands + 2)) + low;
    let edges = ((mels * LN_10).exp_m1() * 700.0 * &(&length + 1) / rate).floor();
    let [left, centre, right] = [0, 1, 2].map(|start| edges.narrow(0, start, &bands));
    let bins = n.builder.iota(bin_count(&length, true)).cast(DType::F64).unsqueeze(&[1]);
    let slopes = bins
        .less(centre)
        .select((bins - left) / (centre - left), (right - bins) / (right - centre));
    as_output(n, bins.equal(centre).select(bins.like(1.0), slopes.max(0.0)))
}
