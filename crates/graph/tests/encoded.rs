//! Weights keep their codes through the builder and the text form, and decode to what their
//! definition says.

use netkiln_graph::compose::{centred_weights, dequantize, dequantize_blocks};
use netkiln_graph::{
    Builder, DType, Dim, Encoded, Expr, Model, Op, Scalar, Tensor, evaluate, read_kiln, write_kiln,
};

const CODES: [DType; 8] =
    [DType::I4, DType::U4, DType::I8, DType::U8, DType::I16, DType::U16, DType::F16, DType::BF16];

/// Values over the whole of an integer type's range, which follow no pattern.
fn varied(dtype: DType, shape: &[usize]) -> Tensor {
    let ((least, greatest), mut count) = (dtype.integer_range(), 0i128);
    Tensor::from_fn(dtype, shape, |_| {
        count += 1;
        Scalar::from_f64(
            dtype,
            (least + (count * count * 7919 + count) / 2 % (greatest - least + 1)) as f64,
        )
    })
}

fn weights(dtype: DType, shape: &[usize], block: &[usize]) -> Encoded {
    let grid: Vec<usize> =
        shape.iter().zip(block).map(|(extent, &block)| extent.div_ceil(block)).collect();
    Encoded::new(
        varied(dtype, shape),
        block,
        Some(varied(DType::F16, &grid)),
        Some(varied(dtype, &grid)),
    )
    .unwrap()
}

fn by_definition(weights: &Encoded) -> Tensor {
    Tensor::from_fn(DType::F32, weights.shape(), |at| {
        let owner: Vec<usize> =
            at.iter().zip(weights.block()).map(|(index, block)| index / block).collect();
        let of = |given: Option<&Tensor>, absent| {
            given.map_or(absent, |given| given.get(&owner).as_f64() as f32)
        };
        let steps = weights.codes().get(at).as_f64() as f32 - of(weights.zero_points(), 0.0);
        Scalar::from_f64(DType::F32, (steps * of(weights.scales(), 1.0)).into())
    })
}

fn model_of(weights: Encoded) -> Model {
    let b = Builder::new();
    b.finish(vec![("y".into(), b.encoded(weights))], &[]).unwrap()
}

#[test]
fn every_type_and_block_decodes_by_its_definition() {
    for dtype in CODES {
        for block in [[3, 7, 5], [1, 7, 5], [3, 7, 1], [1, 4, 1], [2, 3, 2], [1, 1, 1]] {
            for order in [[0, 1, 2], [2, 0, 1]] {
                let weights = weights(dtype, &[3, 7, 5], &block).transposed(&order);
                assert_eq!(
                    weights.decode(),
                    by_definition(&weights),
                    "{dtype} by {block:?} in the order {order:?}"
                );
            }
        }
    }
}

#[test]
fn changes_of_layout_keep_the_codes() {
    fn reshape<'b>(x: Expr<'b>, shape: &[usize]) -> Expr<'b> {
        x.reshape(&shape.iter().map(|&extent| extent.into()).collect::<Vec<Dim>>())
    }
    type Change = fn(Expr) -> Expr;
    let changes: [(&str, Change); 10] = [
        ("transpose", |x| x.transpose(&[2, 0, 1])),
        ("merge", |x| reshape(x, &[24, 8])),
        ("flatten", |x| x.flatten()),
        ("split", |x| reshape(x, &[2, 2, 1, 6, 2, 4])),
        ("regroup", |x| reshape(x, &[6, 4, 8])),
        ("transpose and merge", |x| reshape(x.transpose(&[1, 0, 2]), &[24, 8])),
        ("narrow", |x| x.narrow(2, 4, 3).narrow(0, 1, 2)),
        ("reverse", |x| x.reverse(0)),
        ("pick", |x| x.at(1, 5)),
        ("join", |x| Expr::concat(&[x, x.narrow(0, 1, 2)], 0)),
    ];
    for (name, change) in changes {
        for block in [[4, 6, 8], [1, 6, 8], [4, 1, 8], [1, 1, 4], [1, 4, 4]] {
            let (b, weights) = (Builder::new(), weights(DType::U8, &[4, 6, 8], &block));
            let expected = change(b.constant(weights.decode())).as_constant();
            let changed = change(b.encoded(weights))
                .as_encoded()
                .unwrap_or_else(|| panic!("{name} by {block:?}"));
            assert_eq!(changed.codes().dtype(), DType::U8);
            assert_eq!(Some(by_definition(&changed)), expected, "{name} by {block:?}");
        }
    }
}

#[test]
fn a_slice_across_blocks_has_the_right_values() {
    let (b, weights) = (Builder::new(), weights(DType::I4, &[2, 9], &[1, 4]));
    let expected = weights.decode().sliced(&[0, 3], &[1, 1], &[2, 5]);
    assert_eq!(b.encoded(weights).narrow(1, 3, 5).as_constant(), Some(expected));
}

#[test]
fn dequantizing_a_constant_keeps_its_bytes() {
    let (b, codes) = (Builder::new(), varied(DType::U8, &[40, 3]));
    let (scales, zeros) =
        (Tensor::from_slice(&[3], &[0.5f32, 2.0, 4.0]), Tensor::from_slice(&[3], &[1u8, 128, 255]));
    let real = dequantize(b.constant(codes.clone()), b.constant(scales), b.constant(zeros));
    let weights = (real * 3.0).as_encoded().unwrap();
    assert_eq!(weights.codes().raw().as_ptr(), codes.raw().as_ptr());
    assert_eq!((weights.block(), weights.stored_bytes()), (&[40, 1][..], 120 + 12 + 3));
    assert_eq!(weights.scales().unwrap().to_f64s(), [1.5, 6.0, 12.0]);
    assert_eq!(weights.zero_points().unwrap().to_f64s(), [1.0, 128.0, 255.0]);
    assert!(matches!((real + 1.0).node().unwrap().op, Op::Constant(_)));
}

#[test]
fn blocks_of_nibbles_stay_packed() {
    let (b, given) = (Builder::new(), weights(DType::U4, &[3, 10], &[1, 4]));
    let parameters = [given.scales(), given.zero_points()].map(|x| b.constant(x.unwrap().clone()));
    assert_eq!(
        dequantize_blocks(b.constant(given.codes().clone()), parameters, 1, 4).as_encoded(),
        Some(given)
    );
}

#[test]
fn widened_matrices_are_encoded_and_vectors_are_not() {
    let b = Builder::new();
    let widened =
        |shape: &[usize]| b.constant(varied(DType::F16, shape)).cast(DType::F32).as_encoded();
    assert_eq!(widened(&[4, 5]).map(|weights| weights.stored_bytes()), Some(40));
    assert_eq!(widened(&[20]), None);
}

#[test]
fn centred_weights_are_bytes_where_they_fit() {
    let b = Builder::new();
    let codes = b.constant(Tensor::from_slice(&[2, 2], &[0u8, 100, 227, 7]));
    for (zero, dtype) in
        [(128.0, DType::I8), (100.0, DType::I8), (99.0, DType::I16), (129.0, DType::I16)]
    {
        let steps = centred_weights(codes, b.scalar(DType::U8, zero)).as_constant().unwrap();
        assert_eq!(
            (steps.dtype(), steps.to_f64s()),
            (dtype, [0.0, 100.0, 227.0, 7.0].map(|q| q - zero).to_vec())
        );
    }
}

#[test]
fn a_file_keeps_the_encoding_and_says_that_it_is_of_version_two() {
    for dtype in CODES {
        let weights = weights(dtype, &[33, 7], &[4, 1]).transposed(&[1, 0]);
        let (model, mut file) = (model_of(weights.clone()), Vec::new());
        write_kiln(&model, &mut file).unwrap();
        assert!(file.starts_with(b"kiln 2\n"));
        let read = read_kiln(file).unwrap();
        assert_eq!(read.graph.nodes[0].op, Op::Encoded(weights.clone().into()));
        assert_eq!(evaluate(&read, &[]).unwrap(), [by_definition(&weights)]);
    }
}

#[test]
fn a_damaged_encoding_is_refused() {
    let cases = [
        (1, "i8[2,2] [1, 2, 3, 4] block=[2, 2]", "kiln 2"),
        (2, "i32[2,2] [1, 2, 3, 4] block=[2, 2]", "16 bits"),
        (2, "i8[2,2] [1, 2, 3, 4] block=[2, 0]", "cannot be cut"),
        (2, "i8[2,2] [1, 2, 3, 4] block=[2]", "cannot be cut"),
        (2, "i8[2,2] [1, 2, 3, 4] block=[2, 1] scales=f32[2,2] 1.0", "does not fit"),
        (2, "i8[2,2] [1, 2, 3, 4] block=[2, 1] zero_points=i64[1,2] 1", "narrower"),
        (2, "i8[0,2] [] block=[1, 1]", "empty"),
        (2, "i8[100000,100000] 1 block=[1, 1]", "repeat"),
    ];
    for (version, attributes, cause) in cases {
        let error =
            read_kiln(format!("kiln {version}\n%y = encoded {attributes}\noutput \"y\" = %y"))
                .unwrap_err();
        assert!(error.to_string().contains(cause), "{attributes}: {error}");
    }
}
