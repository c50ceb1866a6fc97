//! Products by blocks, their rows, and attention.

use netkiln_graph::compose::{block_product, block_rows};
use netkiln_graph::{Attention, BlockFormat, Blocks, DType, Encoded, Op, Tensor};

use crate::guarded::SEED;
use crate::problem::{Problem, Size, trials};

/// Any bytes, but for scales and floats that would make a weight large.
fn blocks(p: &Problem, rows: usize) -> Blocks {
    let named = BlockFormat::GGUF.map(|(format, _)| format);
    let format = p.pick(&if p.one_in(4) { BlockFormat::all().collect() } else { named.to_vec() });
    let count = p.number(1..=300usize.div_ceil(format.size()));
    let block = || loop {
        let bytes = p.values(DType::U8, &[1, format.bytes()]);
        let values = Blocks::new(format, bytes.clone()).unwrap().decode_row(0);
        if values.iter().all(|x| x.abs() < 4.0) && values.iter().any(|x| x.abs() > 0.02) {
            break bytes.to_vec::<u8>();
        }
    };
    let kinds: Vec<Vec<u8>> = (0..23).map(|_| block()).collect();
    let bytes: Vec<u8> = (0..rows * count).flat_map(|_| p.pick(&kinds)).collect();
    Blocks::new(format, Tensor::from_slice(&[rows, count * format.bytes()], &bytes)).unwrap()
}

#[test]
fn block_products() {
    trials(60, |p| {
        let weights = blocks(p, p.number(1..=p.pick(&[20, 150])));
        let shape = [p.size(0..=p.pick(&[2, 9, 60])), weights.depth().into()];
        let x = match p.one_in(4) {
            true => p.input(DType::F32, &[shape[1].clone(), shape[0].clone()]).transpose(&[1, 0]),
            false => p.input(DType::F32, &shape),
        };
        // Inputs at the ends of their range give the greatest sums.
        let x = if p.one_in(4) { x.greater(-0.9).select(x.like(1.0), -1.0) } else { x };
        let y = block_product(x, &weights, !p.one_in(3));
        let second = p.one_in(3).then(|| block_product(x, &weights.narrow(0..1), true));
        let y = if p.one_in(2) { y + p.constant(DType::F32, &[weights.rows()]) } else { y };
        [y].into_iter().chain(second).collect()
    });
}

/// Each row has the least or the greatest code throughout, and meets inputs that are all 127
/// levels.
#[test]
fn the_greatest_sums_do_not_saturate() {
    use BlockFormat::*;
    // With each goes the place of its scale's high byte, and that of its minimum's.
    let formats: [(_, &[usize]); 7] = [
        (Q4_0, &[1]),
        (Q5_0, &[1]),
        (Q5_1, &[1, 3]),
        (Q8_0, &[1]),
        (Q3_K, &[109]),
        (Q5_K, &[1, 3]),
        (Q6_K, &[209, 192]),
    ];
    trials(formats.len() as u64, |p| {
        let (format, tamed) = formats[SEED.get() as usize % formats.len()];
        let byte = |fill: u8, at| if tamed.contains(&at) { 0x14 } else { fill };
        let row = |fill: u8| (0..format.bytes()).map(move |at| byte(fill, at));
        let bytes: Vec<u8> = [0, 0x7f, 0x80, 0xff].into_iter().flat_map(row).collect();
        let weights =
            Blocks::new(format, Tensor::from_slice(&[4, format.bytes()], &bytes)).unwrap();
        let products = [1, 7].map(|rows: usize| {
            let is_positive = p.input(DType::F32, &[rows.into(), 1.into()]).greater(0.0);
            let x = is_positive.select(p.b.scalar(DType::F32, 1.0), -1.0);
            block_product(x.broadcast_to(&[rows.into(), format.size().into()]), &weights, true)
        });
        products.into()
    });
}

#[test]
fn rows_of_blocks() {
    trials(25, |p| {
        let (table, count) = (blocks(p, p.number(1..=40)), p.size(0..=9));
        // One table in five is asked for a row that it lacks.
        let limit = table.rows() + usize::from(p.one_in(5));
        let indices: Vec<i32> = (0..count.value).map(|_| p.number(0..=limit - 1) as i32).collect();
        let indices = p.given(&[count], Tensor::from_slice(&[indices.len()], &indices));
        vec![block_rows(&table, if p.one_in(2) { indices.cast(DType::I64) } else { indices }) * 3.0]
    });
}

/// The rewritten form takes the kernels for blocks, and the evaluator decodes the weights.
#[test]
fn weights_that_are_encoded_by_blocks() {
    trials(25, |p| {
        let dtype = p.pick(&[DType::U4, DType::I4, DType::U8, DType::I8]);
        let (rows, size) = (p.number(2..=40), p.pick(&[32, 64, 96, 128, 512]));
        let depth = p.number(size + 1..=3 * size);
        let grid = [rows, depth.div_ceil(size)];
        let (scales, zeros) = (
            p.values(p.pick(&[DType::F16, DType::F32]), &grid),
            p.one_in(2).then(|| p.values(dtype, &grid)),
        );
        let weights = p.b.encoded(
            Encoded::new(p.values(dtype, &[rows, depth]), &[1, size], Some(scales), zeros).unwrap(),
        );
        let x = p.input(DType::F32, &[p.size(1..=3), p.size(1..=5), depth.into()]) * 0.1;
        let indices = p.input(DType::U8, &[2.into(), p.size(1..=3)]).cast(DType::I32) % rows as i64;
        vec![x.matmul(weights.transpose(&[1, 0])), weights.gather(0, indices)]
    });
}

#[test]
fn attention() {
    trials(50, |p| {
        let (groups, size) = (p.number(1..=3), p.pick(&[1, 6, 16, 20, 64, 80]));
        let (heads, count) = (groups * p.pick(&[1, 2, 3, 4, 7]), p.size(1..=p.pick(&[1, 5, 70])));
        let past = p.size(0..=p.pick(&[3, 130]));
        let total = Size { dim: &past.dim + &count.dim, value: past.value + count.value };
        let dtype = p.pick(&[DType::F16, DType::F32]);
        let queries = p.input(DType::F32, &[count.clone(), heads.into(), size.into()]);
        let cache = || {
            let parts = [&past, &count]
                .map(|length| p.input(dtype, &[groups.into(), length.clone(), size.into()]));
            netkiln_graph::Expr::concat(&parts, 1).with_extent(1, &total.dim)
        };
        let window = p.one_in(3).then(|| p.number(1..=p.pick(&[4, 110])) as u32);
        let op = Op::Attention(Attention { scale: p.pick(&[0.2, 3.0]), window });
        let y = p.b.emit(op, &[queries, cache(), cache()]);
        vec![if p.one_in(2) { y.tanh() } else { y }]
    });
}
