//! Operators that TFLite defines to be TensorFlow's, and that are translated as those.

use netkiln_graph::Expr;

use super::{Activation, Call, Code, Row, Translation};
use crate::tensorflow::{Attribute, Standalone};
use crate::tflite::quantized::Coding;
use crate::{Error, Result};
use Field::*;
use Inputs::*;

/// Where an attribute of TensorFlow's operator is among the options.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Int(usize),
    Float(usize),
    Flag(usize),
    Ints(usize),
    /// A small number that picks one of these words.
    Choice(usize, &'static [&'static str]),
    /// An option that TensorFlow's operator lacks, and that must be off.
    Unset(usize),
}

/// How quantized inputs are taken.
#[derive(Clone, Copy)]
pub(super) enum Inputs {
    /// These are only moved, so they stay in steps. The others are indices and sizes.
    Moved(&'static [usize]),
    Real,
}

pub(super) struct Equivalent {
    operator: &'static str,
    inputs: Inputs,
    attributes: &'static [(&'static str, Field)],
}

const fn like(
    code: i32,
    name: &'static str,
    operator: &'static str,
    inputs: Inputs,
    attributes: &'static [(&'static str, Field)],
) -> Row {
    Row {
        code: Code::Builtin(code),
        name,
        translation: Translation::Borrowed(Equivalent { operator, inputs, attributes }),
    }
}

const FIRST: Inputs = Moved(&[0]);

const SLICE_MASKS: &[(&str, Field)] = &[
    ("begin_mask", Int(0)),
    ("end_mask", Int(1)),
    ("ellipsis_mask", Int(2)),
    ("new_axis_mask", Int(3)),
    ("shrink_axis_mask", Int(4)),
    ("offset", Unset(5)),
];
const RESPONSE: &[(&str, Field)] =
    &[("depth_radius", Int(0)), ("bias", Float(1)), ("alpha", Float(2)), ("beta", Float(3))];
const FAKE_RANGE: &[(&str, Field)] =
    &[("min", Float(0)), ("max", Float(1)), ("num_bits", Int(2)), ("narrow_range", Flag(3))];

pub(super) const OPERATORS: &[Row] = &[
    like(156, "ATAN2", "Atan2", Real, &[]),
    like(37, "BATCH_TO_SPACE_ND", "BatchToSpaceND", FIRST, &[]),
    like(145, "BROADCAST_ARGS", "BroadcastArgs", Real, &[]),
    like(130, "BROADCAST_TO", "BroadcastTo", FIRST, &[]),
    like(128, "CUMSUM", "Cumsum", Real, &[("exclusive", Flag(0)), ("reverse", Flag(1))]),
    like(5, "DEPTH_TO_SPACE", "DepthToSpace", FIRST, &[("block_size", Int(0))]),
    like(70, "EXPAND_DIMS", "ExpandDims", FIRST, &[]),
    like(80, "FAKE_QUANT", "FakeQuantWithMinMaxArgs", Real, FAKE_RANGE),
    like(94, "FILL", "Fill", Moved(&[1]), &[]),
    like(90, "FLOOR_DIV", "FloorDiv", Real, &[]),
    like(107, "GATHER_ND", "GatherNd", FIRST, &[]),
    like(13, "LOCAL_RESPONSE_NORMALIZATION", "LRN", Real, RESPONSE),
    like(113, "MATRIX_DIAG", "MatrixDiag", FIRST, &[]),
    like(115, "MATRIX_SET_DIAG", "MatrixSetDiag", Moved(&[0, 1]), &[]),
    like(100, "MIRROR_PAD", "MirrorPad", FIRST, &[("mode", Choice(0, &["REFLECT", "SYMMETRIC"]))]),
    like(85, "ONE_HOT", "OneHot", Moved(&[2, 3]), &[("axis", Int(0))]),
    like(34, "PAD", "Pad", FIRST, &[]),
    like(60, "PADV2", "PadV2", Moved(&[0, 2]), &[]),
    like(146, "RANDOM_STANDARD_NORMAL", "RandomStandardNormal", Real, &[]),
    like(148, "RANDOM_UNIFORM", "RandomUniform", Real, &[]),
    like(96, "RANGE", "Range", Real, &[]),
    like(
        112,
        "REVERSE_SEQUENCE",
        "ReverseSequence",
        FIRST,
        &[("seq_dim", Int(0)), ("batch_dim", Int(1))],
    ),
    like(105, "REVERSE_V2", "ReverseV2", FIRST, &[]),
    like(122, "SCATTER_ND", "ScatterNd", Real, &[]),
    like(125, "SEGMENT_SUM", "SegmentSum", Real, &[]),
    like(65, "SLICE", "Slice", FIRST, &[]),
    like(38, "SPACE_TO_BATCH_ND", "SpaceToBatchND", FIRST, &[]),
    like(26, "SPACE_TO_DEPTH", "SpaceToDepth", FIRST, &[("block_size", Int(0))]),
    like(68, "SPARSE_TO_DENSE", "SparseToDense", Moved(&[2, 3]), &[]),
    like(49, "SPLIT", "Split", Moved(&[1]), &[("num_split", Int(0))]),
    like(102, "SPLIT_V", "SplitV", FIRST, &[("num_split", Int(0))]),
    like(43, "SQUEEZE", "Squeeze", FIRST, &[("squeeze_dims", Ints(0))]),
    like(45, "STRIDED_SLICE", "StridedSlice", FIRST, SLICE_MASKS),
    like(69, "TILE", "Tile", FIRST, &[]),
    like(48, "TOPK_V2", "TopKV2", FIRST, &[]),
    like(39, "TRANSPOSE", "Transpose", FIRST, &[]),
    like(103, "UNIQUE", "Unique", FIRST, &[]),
    like(88, "UNPACK", "Unpack", FIRST, &[("num", Int(0)), ("axis", Int(1))]),
    like(154, "UNSORTED_SEGMENT_MAX", "UnsortedSegmentMax", Real, &[]),
    like(157, "UNSORTED_SEGMENT_MIN", "UnsortedSegmentMin", Real, &[]),
    like(153, "UNSORTED_SEGMENT_PROD", "UnsortedSegmentProd", Real, &[]),
    like(155, "UNSORTED_SEGMENT_SUM", "UnsortedSegmentSum", Real, &[]),
    like(109, "WHERE", "Where", Real, &[]),
    like(93, "ZEROS_LIKE", "ZerosLike", FIRST, &[]),
];

/// Translates TensorFlow's `operator` in place of the one at hand, which can borrow only that one.
pub(super) fn borrow<'b>(
    n: &Call<'_, 'b>,
    operator: &str,
    attributes: Vec<(&str, Attribute)>,
    inputs: &[Expr<'b>],
) -> Result<Vec<Expr<'b>>> {
    n.operator
        .borrowed
        .get_or_init(|| Standalone::new(operator, attributes))
        .translate(n.interface(), inputs)
}

impl Equivalent {
    pub fn translate<'b>(&self, n: &Call<'_, 'b>) -> Result<Vec<Expr<'b>>> {
        let input = |input: usize| match self.inputs {
            Moved(data) if data.contains(&input) => n.moved(input),
            Moved(_) => n.stored(input),
            Real => n.real(input),
        };
        let inputs: Vec<Expr> = (0..n.count()).map(input).collect::<Result<_>>()?;
        let output =
            |(index, y): (usize, Expr<'b>)| match (self.inputs, Coding::of(n.output(index)?)?) {
                (Moved(_), Some(_)) => Ok(y),
                _ => n.finish(index, y, Activation::NONE),
            };
        borrow(n, self.operator, self.attributes(n)?, &inputs)?
            .into_iter()
            .enumerate()
            .map(output)
            .collect()
    }

    fn attributes(&self, n: &Call) -> Result<Vec<(&'static str, Attribute)>> {
        let mut attributes = Vec::new();
        for &(name, field) in self.attributes {
            let unsupported = || Error::Unsupported(format!("this value of its option `{name}`"));
            let value = match field {
                Int(field) => Attribute::Int(n.option::<i32>(field)?.into()),
                Float(field) => Attribute::Float(n.option(field)?),
                Flag(field) => Attribute::Flag(n.option(field)?),
                Ints(field) => Attribute::ints(
                    n.operator.options.list::<i32>(field)?.into_iter().map(i64::from).collect(),
                ),
                Choice(field, words) => Attribute::Text(
                    (*words.get(usize::from(n.option::<u8>(field)?)).ok_or_else(unsupported)?)
                        .into(),
                ),
                Unset(field) if n.option(field)? => return Err(unsupported()),
                Unset(_) => continue,
            };
            attributes.push((name, value));
        }
        Ok(attributes)
    }
}
