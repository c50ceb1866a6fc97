//! The rules, and the order in which they run.

mod activation;
mod algebra;
mod encoded;
mod movement;
mod norm;
mod prune;
mod quantized;
mod transpose;
mod weights;

use crate::site::Rule;

pub(crate) const PASSES: &[&[Rule]] = &[
    // Quantized patterns are matched just as they were imported.
    &[
        quantized::HOLD_AS_STEPS,
        quantized::MOVE_STEPS,
        quantized::INTEGER_PRODUCT,
        quantized::INTEGER_ARITHMETIC,
    ],
    // Recognition comes before constants are combined, which would blur the patterns.
    &[
        norm::RECOGNIZE_NORM,
        norm::RECOGNIZE_SOFTMAX,
        activation::RECOGNIZE_ACTIVATION,
        algebra::REMOVE_IDENTITY,
        algebra::DIVIDE_AS_MULTIPLY,
        algebra::SUBTRACT_AS_ADD,
        encoded::KEEP_BLOCKS,
        encoded::GATHER_CODES,
    ],
    &[transpose::SINK_TRANSPOSE],
    // With the transposes gone, a convolution meets its neighbours.
    &[
        transpose::TRANSPOSE_AS_RESHAPE,
        algebra::REMOVE_IDENTITY,
        algebra::COMBINE_CONSTANTS,
        algebra::SCALE_PRODUCT,
        weights::FOLD_OUTPUT_SCALE,
        weights::FOLD_INPUT_AFFINE,
        movement::FOLD_PAD_INTO_CONV,
        prune::DROP_UNREAD_CHANNELS,
        movement::FLATTEN_CONCAT,
        movement::MERGE_SLICES,
        movement::NARROW_GATHERED,
        encoded::DECODE_IN_CALL,
    ],
];
