//! Counts the runs of tokens that are in a vocabulary.

use netkiln_graph::{Binary, DType, Dim, Expr, Reduction, ensure};

use super::{Call, Operator, one, strings};
use crate::Result;

pub(super) const OPERATORS: &[Operator] = &[one("TfIdfVectorizer", 9, vectorize)];

/// The most tokens that may be skipped, since each count takes a comparison of its own.
const MAX_SKIPPED: usize = 256;

/// How often each row of `grams` occurs in each row of `tokens`, with its tokens `step` apart.
fn occurrences<'b>(tokens: Expr<'b>, grams: Expr<'b>, step: usize) -> Expr<'b> {
    let (b, length) = (tokens.builder(), grams.dim(1));
    let starts = b.iota((tokens.dim(1) - (&length - 1) * step).maximum(&Dim::ZERO));
    let runs = tokens.gather(1, starts.unsqueeze(&[1]) + b.iota(length) * step as i64);
    let matches = runs.unsqueeze(&[2]).equal(grams).cast(DType::F32).reduce(Reduction::Min, &[3]);
    matches.sum(&[1]).squeeze(&[1, 3])
}

fn vectorize<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (b, skipped) = (n.builder, n.count("max_skip_count", 0)?);
    let words = n.strings("pool_strings").unwrap_or_default();
    let (x, pool) = match strings::look_up(n, &words)? {
        Some(x) => (x, strings::first_places(&words)),
        None => (n.input(0)?, n.required("pool_int64s", Call::ints)?.to_vec()),
    };
    let pool = &pool[..];
    let (starts, columns) =
        (n.required("ngram_counts", Call::ints)?, n.required("ngram_indexes", Call::ints)?);
    let lengths = n.count("min_gram_length", 1)?..=n.count("max_gram_length", 1)?;
    ensure!(skipped <= MAX_SKIPPED, "its max_skip_count is above {MAX_SKIPPED}");
    ensure!(!starts.is_empty(), "its ngram_counts is empty");
    let vector = |values: &[i64]| n.vector(values);
    let (tokens, mut counts) = (x.with_rank(2).cast(DType::I64), Vec::new());
    for (length, &start) in (1..).zip(starts) {
        let size = Dim::from(starts.get(length).copied().unwrap_or(pool.len() as i64)) - start;
        let grams = vector(pool)
            .narrow(0, start, &size)
            .reshape(&[size.floor_div(&length.into()), length.into()]);
        let steps =
            if lengths.contains(&length) { 1 + skipped * usize::from(length > 1) } else { 0 };
        let none = b.full(DType::F32, &[tokens.dim(0), grams.dim(0)], 0.0);
        counts.push((1..=steps).fold(none, |total, step| total + occurrences(tokens, grams, step)));
    }
    let weights = n.floats("weights").map(|list| n.vector(list));
    let (counts, weights) =
        (Expr::concat(&counts, 1), weights.unwrap_or(b.scalar(DType::F32, 1.0)));
    let values = n.choice(
        "mode",
        &[("TF", counts), ("IDF", counts.min(1.0) * weights), ("TFIDF", counts * weights)],
    )?;
    let width = Dim::from(columns.iter().copied().max().unwrap_or(-1)) + 1;
    let zeros = b.full(DType::F32, &[width, tokens.dim(0)], 0.0);
    let y = zeros
        .scatter(vector(columns), values.transpose(&[1, 0]), Some(Binary::Add))
        .transpose(&[1, 0]);
    Ok(if x.rank() == 1 { y.squeeze(&[0]) } else { y })
}
