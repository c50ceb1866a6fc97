//! Attention by blocks, with a softmax that is kept up as the keys pass.

use netkiln_graph::DType;
use netkiln_plan::affine::{permuted, typical};
use netkiln_plan::{Formula, ScoredAttention};
use netkiln_runtime::gpu::{MAX_INVOCATIONS, Need};

use super::scheduler::{Dispatch, ENOUGH_GROUPS, Refusal, Scheduler, expected};
use crate::shader::{Run, Writer, elements};

/// The most features of a value whose sums fit in registers.
const MAX_WIDTH: usize = 256;

/// Up to this many queries each read the keys for themselves.
const FEW_QUERIES: i64 = 4;

const SOFTMAX: &str = "
fn seen_score(head: i32, query: i32, key: i32, product: f32) -> f32 {
    if (key < keys_start(query)) | (key >= keys_end(query)) { return -infinity(); }
    return score(head, query, key, product);
}

// Until a score is above minus infinity, every share is zero.
fn share_of(own: f32, peak: f32) -> f32 {
    return select(exponential(own - peak), 0.0, bitcast<u32>(own) == 0xff800000u);
}

fn shares_of(own: vec4<f32>, peak: f32) -> vec4<f32> {
    let low = vec2(share_of(own.x, peak), share_of(own.y, peak));
    return vec4(low, share_of(own.z, peak), share_of(own.w, peak));
}

// A softmax of nothing but minus infinity is NaN, but a sum over no keys is zero.
fn averaged(sums: vec4<f32>, total: f32) -> vec4<f32> {
    let undefined = select(nan(), 0.0, (CLEARS_NAN == 1) | (key_count() <= 0));
    return select(sums / total, vec4(undefined), (total == 0.0) | is_nan(total));
}";

fn declare(work: &ScoredAttention, writer: &mut Writer) {
    let (query, heads) = (work.shape.len() - 1, Vec::from_iter(0..work.shape.len() - 1));
    let (queries, keys) = (&work.shape[query], &work.key_count);
    for (name, view, rows, features) in [
        ("query", &work.queries, queries, work.depth),
        ("key", &work.keys, keys, work.depth),
        ("value", &work.values, keys, work.width),
    ] {
        let space = [&work.shape[..query], &[rows.clone(), features.into()]].concat();
        writer.offset(&format!("{name}_head"), &view.at, (&space, &heads));
        writer.loader(&format!("{name}_features"), view, (&space, &[query + 1]), DType::F32);
        let pitch = writer.size(&view.at.strides[query]);
        writer.declare(&format!(
            "fn {name}(head: i32, row: i32, first: i32) -> vec4<f32> {{
    return {name}_features({name}_head(head) + row * {pitch}, first);\n}}"
        ));
    }
    writer.extent("query_count", queries);
    writer.extent("key_count", keys);
    let (start, end) = match work.causal {
        Some(window) => {
            (format!("max(keys_end(own) - {window}, 0)"), "key_count() - query_count() + own + 1")
        }
        None => ("0".to_owned(), "key_count()"),
    };
    writer.declare(&format!("fn keys_start(own: i32) -> i32 {{ return {start}; }}"));
    writer.declare(&format!("fn keys_end(own: i32) -> i32 {{ return {end}; }}"));

    let locate = |writer: &mut Writer, formula: &Formula| {
        let (located, mut point) =
            writer.locate(&work.shape, &[("head", &heads)], &Vec::from_iter(formula.affines()));
        point[query] = Some("own".to_owned());
        point.push(Some("last".to_owned()));
        (located, point)
    };
    let (located, point) = locate(writer, &work.score);
    let (statements, value) = writer.formula(&work.score, &point, "product");
    writer.declare(&format!(
        "fn score(head: i32, own: i32, last: i32, product: f32) -> f32 {{
{located}{statements}return {value};\n}}"
    ));
    let (located, point) = locate(writer, &work.store);
    let (results, width) = ([0, 1, 2, 3].map(|lane| format!("means[{lane}]")), work.width);
    let stored = writer.store_run(
        &work.store,
        &point,
        Run { axis: query + 1, extent: &width.into(), results: &results },
    );
    writer.declare(&format!(
        "fn finish(head: i32, own: i32, last: i32, means: vec4<f32>) {{
if last >= {width} {{ return; }}\n{located}{stored}}}"
    ));
    writer.constants(&[("DEPTH", work.depth), ("CLEARS_NAN", work.clears_nan.into())]);
    writer.declare(SOFTMAX);
}

impl Scheduler<'_> {
    /// Where the number of queries varies, each call runs the schedule that suits it.
    pub fn attention(&self, attention: &ScoredAttention) -> Result<Vec<Dispatch>, Refusal> {
        let ScoredAttention { shape, key_count, depth, width, .. } = attention;
        if *width > 4 * MAX_INVOCATIONS {
            return Err("its heads are too wide");
        }
        let (count, axes) = (&shape[shape.len() - 1], Vec::from_iter(0..shape.len() - 1));
        let (heads, mut dispatches) = (elements(&permuted(shape, &axes)), Vec::new());
        let few = if *width > MAX_WIDTH { i64::MAX } else { FEW_QUERIES };
        let make = |constants: &[(&str, usize)], body: &str, extent, schedule: &str| {
            let mut writer = self.writer();
            declare(attention, &mut writer);
            writer.constants(constants);
            self.dispatch(
                writer,
                vec![(Need::Nothing, body.to_owned())],
                extent,
                schedule.to_owned(),
            )
        };
        if count.lower_bound() <= few {
            let across = width.div_ceil(4).next_power_of_two().max(2);
            let constants = [("ACROSS", across), ("INVOCATIONS", MAX_INVOCATIONS)];
            let rounds = typical(key_count).div_ceil(MAX_INVOCATIONS) * (depth / 4 + across);
            let (body, extent) =
                (include_str!("attention_query.wgsl"), (elements(shape), rounds / 8));
            dispatches.push(
                make(&constants, body, extent, "a workgroup for each query")?
                    .only_if(count, (0, few)),
            );
        }
        if count.upper_bound() > few {
            let (groups, chunks) = (heads * count.ceil_div(&32.into()), width.div_ceil(32));
            let own = if chunks <= 4 && expected(&groups) >= 2 * ENOUGH_GROUPS { 4 } else { 2 };
            let constants = [("OWN", own), ("CHUNKS", chunks), ("SUMS", own * chunks)];
            let (body, extent) =
                (include_str!("attention_blocks.wgsl"), (groups, typical(key_count) / 32));
            let blocks = make(&constants, body, extent, "blocks of 32 queries and 32 keys")?;
            dispatches.push(blocks.only_if(count, (few + 1, i64::MAX)));
        }
        Ok(dispatches)
    }
}
