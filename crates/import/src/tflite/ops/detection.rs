//! Choosing boxes: non-maximum suppression, and the custom operator that ends the object detection
//! models.

use netkiln_graph::compose::{self, Suppression};
use netkiln_graph::{DType, Dim, Expr, Reduction, Tensor, ensure};

use super::{Call, Row, custom, many};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Row] = &[
    many(120, "NON_MAX_SUPPRESSION_V4", |n| suppress(n, false)),
    many(121, "NON_MAX_SUPPRESSION_V5", |n| suppress(n, true)),
    custom("TFLite_Detection_PostProcess", detect),
];

/// Unlike TensorFlow's, it removes a box that just reaches the threshold, and does so in soft
/// suppression too.
fn suppress<'b>(n: &Call<'_, 'b>, is_soft: bool) -> Result<Vec<Expr<'b>>> {
    let (boxes, scores, room) =
        (n.real(0)?, n.real(1)?, n.interface().size(n.stored(2)?, "selected")?);
    ensure!(boxes.rank() == 2 && scores.rank() == 1, "it needs a list of boxes and their scores");
    let number = |input| n.real(input).map(|x| x.reshape(&[]));
    let (threshold, floor) = (number(3)?, number(4)?);
    let sigma = if is_soft { number(5)? } else { scores.like(0.0) };
    let suppression =
        Suppression { limit: n.builder.dim(&room), threshold, removes_ties: true, floor, sigma };
    let [count, taken, kept] = suppression.apply(boxes, scores, &room)?;
    let (indices, count) = (taken.narrow(0, 0, &room).cast(DType::I32), count.cast(DType::I32));
    Ok(if is_soft { vec![indices, kept.narrow(0, 0, &room), count] } else { vec![indices, count] })
}

/// Decodes boxes against their anchors, and keeps the best that do not overlap: boxes, classes,
/// scores and count.
fn detect<'b>(n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
    let options =
        flexbuffers::Reader::get_root(n.operator.custom_options).and_then(|root| root.get_map());
    let options =
        options.map_err(|cause| Error::Malformed(format!("its options are damaged: {cause}")))?;
    let (b, real) = (n.builder, |key: &str| options.idx(key).as_f64());
    let whole = |key: &str| Dim::from(options.idx(key).as_i32().max(0));
    if whole("max_classes_per_detection") != Dim::ONE {
        return Err(Error::Unsupported("more than one class for each detection".to_owned()));
    }
    let (offsets, anchors, scores) =
        (n.real(0)?.squeeze(&[0]), n.real(2)?, n.real(1)?.squeeze(&[0]));
    let scales =
        |keys: [&str; 2]| b.constant(Tensor::from_slice(&[2], &keys.map(|key| real(key) as f32)));
    let sizes = anchors.narrow(1, 2, 2);
    let centres =
        offsets.narrow(1, 0, 2) / scales(["y_scale", "x_scale"]) * sizes + anchors.narrow(1, 0, 2);
    let halves = (offsets.narrow(1, 2, 2) / scales(["h_scale", "w_scale"])).exp() * sizes * 0.5;
    let boxes = Expr::concat(&[centres - halves, centres + halves], 1);
    // Any classes before these are background.
    let scores = scores.narrow(1, scores.dim(1) - whole("num_classes"), whole("num_classes"));

    // A score at the threshold counts.
    let floor = b.scalar(DType::F32, (real("nms_score_threshold") as f32).next_down().into());
    let threshold = b.scalar(DType::F32, real("nms_iou_threshold"));
    // The boxes that survive by one score, and their scores, with minus infinity for each place
    // that is left empty.
    let survivors = |scores: Expr<'b>, maximum: &Dim| -> Result<Vec<Expr<'b>>> {
        let suppression = Suppression {
            limit: b.dim(maximum),
            threshold,
            removes_ties: false,
            floor,
            sigma: floor.like(0.0),
        };
        let [count, taken, kept] = suppression.apply(boxes, scores, maximum)?;
        let is_kept = b.iota(maximum).less(count);
        Ok(vec![
            taken.narrow(0, 0, maximum),
            is_kept.select(kept.narrow(0, 0, maximum), f64::NEG_INFINITY),
        ])
    };
    let maximum = whole("max_detections");
    let (chosen, classes, best) = if options.idx("use_regular_nms").as_bool() {
        let each = options
            .index("detections_per_class")
            .map_or(100.into(), |_| whole("detections_per_class"))
            .minimum(&maximum);
        let by_class = compose::scan(b, &scores.dim(1), &[], |class, _| {
            survivors(scores.gather(1, class), &each)
        })?;
        let all = |x: Expr<'b>, fill: f64| {
            x.flatten().pad(&[Dim::ZERO], std::slice::from_ref(&maximum), fill)
        };
        let (best, at) = compose::top_k(all(by_class[1], f64::NEG_INFINITY), 0, &maximum, true);
        (all(by_class[0], 0.0).gather(0, at), at / &each, best)
    } else {
        let kept = survivors(scores.reduce(Reduction::Max, &[1]).flatten(), &maximum)?;
        (
            kept[0],
            compose::arg_extreme(scores.gather(0, kept[0]), Reduction::Max, 1, false).flatten(),
            kept[1],
        )
    };
    let found = best.greater(f64::NEG_INFINITY);
    let listed =
        |x: Expr<'b>| found.along(0, x.rank()).select(x.cast(DType::F32), 0.0).unsqueeze(&[0]);
    Ok(vec![
        listed(boxes.gather(0, chosen)),
        listed(classes),
        listed(best),
        found.cast(DType::F32).sum(&[0]),
    ])
}
