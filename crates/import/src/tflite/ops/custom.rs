//! The custom operators of MediaPipe and of the object detection models.

use netkiln_graph::compose::{self, OddPadding};
use netkiln_graph::{DType, Dim, Expr, Reduction, Window, ensure};

use super::borrowed::borrow;
use super::network::transposed;
use super::{Call, Row, custom};
use crate::tensorflow::Attribute;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] = &[
    custom("Convolution2DTransposeBias", deconvolve),
    custom("MaxPoolingWithArgmax2D", pool_with_positions),
    custom("MaxUnpooling2D", unpool),
    custom("TFLite_Detection_PostProcess", detect),
];

/// MediaPipe's options are a C struct of integers, which begins with the padding.
const SAME_PADDING: usize = 1;

fn fields<const COUNT: usize>(n: &Call) -> Result<[usize; COUNT]> {
    let words = n.operator.custom_options.as_chunks::<4>().0.first_chunk::<COUNT>();
    let fields =
        words.map(|words| words.map(|word| u32::from_le_bytes(word) as usize)).filter(|fields| !fields.contains(&0));
    fields.ok_or_else(|| Error::Malformed("its options are incomplete".to_owned()))
}

fn deconvolve<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let ([padding, across, down], x, w) = (fields(n)?, n.real(0)?, n.real(1)?.transpose(&[1, 2, 3, 0]));
    ensure!(x.rank() == 4 && w.rank() == 4, "it needs an image and its filters");
    let (mut window, mut shape) = (Window { strides: vec![down, across], ..Window::unit(2) }, x.shape());
    for axis in 0..2 {
        let spread = x.dim(axis + 1) * window.strides[axis] as i64;
        shape[axis + 1] =
            if padding == SAME_PADDING { spread } else { spread + w.dim(axis) - window.strides[axis] as i64 };
    }
    if padding == SAME_PADDING {
        window.pad_same(&shape[1..3], &w.shape()[..2], OddPadding::After);
    }
    Ok(vec![transposed(x, w, window, &shape)? + n.real(2)?])
}

/// The rows and columns of windows that neither overlap nor leave gaps.
fn tiling(n: &Call) -> Result<[Dim; 2]> {
    match fields(n)? {
        [_, across, down, width, height] if (across, down) == (width, height) => Ok([height.into(), width.into()]),
        _ => Err(Error::Unsupported("a window whose size is not its stride".to_owned())),
    }
}

/// Each maximum, and its position in its window. Positions are floats, a tenth above the whole number.
fn pool_with_positions<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, [height, width]) = (n.real(0)?, tiling(n)?);
    let (rows, columns) = (x.dim(1).floor_div(&height), x.dim(2).floor_div(&width));
    let split = x.reshape(&[x.dim(0), rows.clone(), height.clone(), columns.clone(), width.clone(), x.dim(3)]);
    let windows = split.transpose(&[0, 1, 3, 2, 4, 5]).reshape(&[x.dim(0), rows, columns, height * width, x.dim(3)]);
    let positions = compose::arg_extreme(windows, Reduction::Max, 3, false).cast(DType::F32) + 0.1;
    Ok(vec![windows.reduce(Reduction::Max, &[3]).squeeze(&[3]), positions.squeeze(&[3])])
}

fn unpool<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let (x, [height, width]) = (n.real(0)?, tiling(n)?);
    let within =
        n.builder.iota(&height * &width).cast(DType::F32).reshape(&[height.clone(), Dim::ONE, width.clone(), Dim::ONE]);
    let spread = n.real(1)?.floor().unsqueeze(&[2, 4]).equal(within).select(x.unsqueeze(&[2, 4]), 0.0);
    Ok(vec![spread.reshape(&[x.dim(0), x.dim(1) * height, x.dim(2) * width, x.dim(3)])])
}

/// Decodes boxes against their anchors, and keeps the best that do not overlap: boxes, classes, scores and count.
fn detect<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let options = flexbuffers::Reader::get_root(n.operator.custom_options).and_then(|root| root.get_map());
    let options = options.map_err(|cause| Error::Malformed(format!("its options are damaged: {cause}")))?;
    let (b, real) = (n.builder, |key: &str| options.idx(key).as_f64());
    let whole = |key: &str| Dim::from(options.idx(key).as_i32().max(0));
    if whole("max_classes_per_detection") != Dim::ONE {
        return Err(Error::Unsupported("more than one class for each detection".to_owned()));
    }
    let (offsets, anchors, scores) = (n.real(0)?.squeeze(&[0]), n.real(2)?, n.real(1)?.squeeze(&[0]));
    let scales =
        |keys: [&str; 2]| b.constant(netkiln_graph::Tensor::from_slice(&[2], &keys.map(|key| real(key) as f32)));
    let sizes = anchors.narrow(1, 2, 2);
    let centres = offsets.narrow(1, 0, 2) / scales(["y_scale", "x_scale"]) * sizes + anchors.narrow(1, 0, 2);
    let halves = (offsets.narrow(1, 2, 2) / scales(["h_scale", "w_scale"])).exp() * sizes * 0.5;
    let boxes = Expr::concat(&[centres - halves, centres + halves], 1);
    // Any classes before these are background.
    let scores = scores.narrow(1, scores.dim(1) - whole("num_classes"), whole("num_classes"));

    // A score at the threshold is kept here, and is not by TensorFlow.
    let least = b.scalar(DType::F32, (real("nms_score_threshold") as f32).next_down().into());
    let overlap = b.scalar(DType::F32, real("nms_iou_threshold"));
    // The boxes that survive by one score, and their scores, with minus infinity for each place that is left empty.
    let survivors = |scores: Expr<'b>, most: &Dim| -> Result<Vec<Expr<'b>>> {
        let padded = vec![("pad_to_max_output_size", Attribute::Flag(true))];
        let kept = borrow(n, "NonMaxSuppressionV4", padded, &[boxes, scores, b.dim(most), overlap, least])?;
        let is_kept = b.iota(most).less(kept[1].cast(DType::I64));
        Ok(vec![kept[0], is_kept.select(scores.gather(0, kept[0]), f64::NEG_INFINITY)])
    };
    let most = whole("max_detections");
    let (chosen, classes, best) = if options.idx("use_regular_nms").as_bool() {
        let each =
            options.index("detections_per_class").map_or(100.into(), |_| whole("detections_per_class")).minimum(&most);
        let by_class = compose::scan(b, &scores.dim(1), &[], |class, _| survivors(scores.gather(1, class), &each))?;
        let all = |x: Expr<'b>, fill: f64| x.flatten().pad(&[Dim::ZERO], std::slice::from_ref(&most), fill);
        let (best, at) = compose::top_k(all(by_class[1], f64::NEG_INFINITY), 0, &most, true);
        (all(by_class[0], 0.0).gather(0, at), at / &each, best)
    } else {
        let kept = survivors(scores.reduce(Reduction::Max, &[1]).flatten(), &most)?;
        (kept[0], compose::arg_extreme(scores.gather(0, kept[0]), Reduction::Max, 1, false).flatten(), kept[1])
    };
    let found = best.greater(f64::NEG_INFINITY);
    let listed = |x: Expr<'b>| found.along(0, x.rank()).select(x.cast(DType::F32), 0.0).unsqueeze(&[0]);
    Ok(vec![listed(boxes.gather(0, chosen)), listed(classes), listed(best), found.cast(DType::F32).sum(&[0])])
}
