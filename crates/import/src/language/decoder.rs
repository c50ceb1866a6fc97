//! The graph of a decoder, from a checkpoint.

use std::cell::RefCell;

use netkiln_graph::compose::{block_product, block_rows, rotated_halves};
use netkiln_graph::{
    Attention, Blocks, Builder, DType, Dim, Expr, Fault, Model, Op, Origin, Scalar, Symbol, Tensor,
    Type, Unary, Variable,
};
use rustc_hash::FxHashSet;

use super::architecture::{Architecture, GEMMA3, Pairs};
use super::checkpoint::{Checkpoint, EMBEDDINGS, OUTPUT, POSITIONS};
use super::metadata::{ARCHITECTURE, Setting, Settings};
use super::rotary::Rotary;
use crate::file::Files;
use crate::interface::{self, DeclaredInput};
use crate::{Error, Extent, Options, Result};

const COUNT: &str = "count";
const CONTEXT: &str = "context";

/// The cache's room where `--dim` gives none, unless the model was trained on less.
const DEFAULT_CONTEXT: usize = 4096;
/// Up to here an f32 holds each position.
const MAX_CONTEXT: usize = 1 << 24;

/// What the signature passes on from the model's metadata.
const PASSED_ON: [&str; 5] = [
    ARCHITECTURE,
    "general.name",
    "general.license",
    "tokenizer.ggml.bos_token_id",
    "tokenizer.ggml.eos_token_id",
];

pub(super) fn build(checkpoint: &Checkpoint, files: &Files, options: &Options) -> Result<Model> {
    let metadata = &checkpoint.metadata;
    let lacking = || Error::Malformed(format!("the model lacks its `{ARCHITECTURE}`"));
    let name = metadata.text(ARCHITECTURE)?.ok_or_else(lacking)?;
    let architecture = Architecture::find(name, |known| std::slice::from_ref(&known.name))?;
    let settings = Settings { metadata, architecture: architecture.name };
    if settings.size("expert_count")?.is_some() {
        return Err(Error::Unsupported("a mixture of experts".to_owned()));
    }
    let (options, context) =
        settled(options, settings.required("context_length", Settings::size)?)?;
    let mut model = interface::translate(&options, files, |interface| {
        let shape = Some(vec![Some(Extent::Named(COUNT.to_owned()))]);
        let declared = DeclaredInput { port: "tokens".into(), dtype: DType::I32, shape };
        let tokens = interface.declare_inputs(&[declared], &[])?[0];
        let decoder = Decoder {
            b: &interface.builder,
            checkpoint,
            architecture,
            settings,
            epsilon: settings.required(architecture.epsilon_key(), Settings::real)? as f32,
            context,
            past: Symbol::new("past", 0, context as i64).into(),
            used: RefCell::default(),
            caches: RefCell::default(),
        };
        let logits = decoder.logits(tokens)?;
        if let Some(name) =
            checkpoint.tensors.keys().find(|&name| !decoder.used.borrow().contains(name))
        {
            return Err(Error::Unsupported(format!(
                "the tensor `{name}` in a model of `{}`",
                architecture.name
            )));
        }
        interface.finish_with_state(vec![("logits".into(), logits)], &decoder.caches.take())
    })?;
    let text = |key: &str| match metadata.0.get(key)? {
        Setting::Text(text) => Some((key.to_owned(), text.clone())),
        Setting::Numbers(all) => Some((key.to_owned(), all.as_splat()?.to_string())),
        Setting::Texts(_) => None,
    };
    model.metadata = PASSED_ON.into_iter().filter_map(text).collect();
    Ok(model)
}

/// The options with bounds for the count of tokens, and the cache's room.
fn settled(options: &Options, trained: usize) -> Result<(Options, usize)> {
    let flags = [
        ("--feed", options.feeds.is_empty()),
        ("--fetch", options.fetches.is_empty()),
        ("--state", options.states.is_empty()),
        ("--wrt", options.wrt.is_empty()),
        ("--signature", options.signature.is_none()),
    ];
    if let Some((flag, _)) = flags.iter().find(|(_, is_absent)| !is_absent) {
        return Err(Error::Options(format!("{flag} cannot change a language model")));
    }
    let mut options = options.clone();
    let context = match options.dims.remove(CONTEXT).map(|bounds| bounds.into_inner()) {
        None => trained.min(DEFAULT_CONTEXT) as i64,
        Some((least, greatest))
            if least == greatest && (1..=MAX_CONTEXT as i64).contains(&least) =>
        {
            least
        }
        Some(_) => {
            return Err(Error::Options(format!(
                "--dim {CONTEXT} takes one number, from 1 to {MAX_CONTEXT}"
            )));
        }
    };
    let count = options.dims.entry(COUNT.to_owned()).or_insert(1..=context);
    *count = (*count.start()).max(1)..=(*count.end()).min(context);
    if count.is_empty() {
        return Err(Error::Options(format!(
            "--dim {COUNT} must allow from 1 to the context's {context} tokens"
        )));
    }
    Ok((options, context as usize))
}

struct Decoder<'a, 'b> {
    b: &'b Builder,
    checkpoint: &'a Checkpoint,
    architecture: Architecture,
    settings: Settings<'a>,
    epsilon: f32,
    context: usize,
    /// The tokens in the cache.
    past: Dim,
    /// The names of the tensors that have been asked for.
    used: RefCell<FxHashSet<String>>,
    /// The next value of each variable.
    caches: RefCell<Vec<Expr<'b>>>,
}

/// A matrix and its bias, or some rows of them.
struct Projection<'b> {
    name: String,
    weights: Blocks,
    bias: Option<Expr<'b>>,
}

impl<'b> Projection<'b> {
    fn apply(&self, x: Expr<'b>) -> Result<Expr<'b>> {
        if x.dim(1) != self.weights.depth().into() {
            let (name, depth) = (&self.name, self.weights.depth());
            return Err(Error::Malformed(format!(
                "`{name}` takes {depth} features, and is given {}",
                x.dim(1)
            )));
        }
        x.builder().set_origin(Origin::new(&self.name, "Linear"));
        let product = block_product(x, &self.weights, true);
        Ok(self.bias.map_or(product, |bias| product + bias))
    }

    /// Its parts, which have so many rows each.
    fn split<const N: usize>(&self, rows: [usize; N]) -> Result<[Projection<'b>; N]> {
        if rows.iter().sum::<usize>() != self.weights.rows() || rows.contains(&0) {
            return Err(Error::Malformed(format!("`{}` does not have {rows:?} rows", self.name)));
        }
        let mut end = 0;
        Ok(rows.map(|count| {
            end += count;
            let (weights, bias) = (self.weights.narrow(end - count..end), self.bias);
            Projection {
                name: self.name.clone(),
                weights,
                bias: bias.map(|all| all.narrow(0, end - count, count)),
            }
        }))
    }
}

impl<'a, 'b> Decoder<'a, 'b> {
    fn tensor(&self, name: &str) -> Option<&'a Blocks> {
        self.used.borrow_mut().insert(name.to_owned());
        self.checkpoint.tensors.get(name)
    }

    fn required(&self, name: &str) -> Result<&'a Blocks> {
        self.tensor(name)
            .ok_or_else(|| Error::Malformed(format!("the model lacks the tensor `{name}`")))
    }

    fn has(&self, layer: &str) -> bool {
        self.checkpoint.tensors.contains_key(&format!("{layer}.weight"))
    }

    fn values(&self, name: &str, length: usize) -> Result<Option<Vec<f32>>> {
        let values = |blocks: &Blocks| match (blocks.rows(), blocks.depth()) == (1, length) {
            true => Ok(blocks.decode_row(0)),
            false => Err(Error::Malformed(format!("`{name}` is not a vector of {length}"))),
        };
        self.tensor(name).map(values).transpose()
    }

    fn vector(&self, name: &str, length: usize) -> Result<Option<Expr<'b>>> {
        Ok(self
            .values(name, length)?
            .map(|values| self.b.constant(Tensor::from_slice(&[length], &values))))
    }

    fn projection(&self, name: String) -> Result<Projection<'b>> {
        let weights = self.required(&format!("{name}.weight"))?.clone();
        Ok(Projection {
            bias: self.vector(&format!("{name}.bias"), weights.rows())?,
            name,
            weights,
        })
    }

    /// Along the last axis.
    fn norm(&self, x: Expr<'b>, name: &str) -> Result<Expr<'b>> {
        self.b.check()?;
        self.b.set_origin(Origin::new(name, "Norm"));
        let (last, weight) = (x.rank() - 1, format!("{name}.weight"));
        let size = x.dim(last).upper_bound() as usize;
        self.required(&weight)?;
        let normal = x.normalize(&[last], self.epsilon, self.architecture.subtracts_mean);
        let scaled = self.vector(&weight, size)?.map_or(normal, |scale| normal * scale);
        Ok(self.vector(&format!("{name}.bias"), size)?.map_or(scaled, |bias| scaled + bias))
    }

    fn norm_if(&self, is_there: bool, x: Expr<'b>, name: &str) -> Result<Expr<'b>> {
        if is_there { self.norm(x, name) } else { Ok(x) }
    }

    /// Those of the last `count` of `all` tokens in this call.
    fn positions(&self, all: &Dim, count: Dim) -> Expr<'b> {
        self.b.iota(&count) + self.b.dim(&self.past + all - &count)
    }

    fn logits(&self, tokens: Expr<'b>) -> Result<Expr<'b>> {
        let (b, count) = (self.b, tokens.dim(0));
        if count.lower_bound() < 1 || count.lower_bound() > self.context as i64 {
            return Err(Error::Options(format!(
                "a call takes from 1 to {} tokens, not {count}",
                self.context
            )));
        }
        b.set_origin(Origin::new(&format!("the cache of {} tokens", self.context), "Cache"));
        b.assert(
            b.dim(&self.past + &count).less_equal(self.context as i64),
            Fault::Bound,
            "the cache is full",
        );

        b.set_origin(Origin::new("token_embd", "Embedding"));
        let embeddings = self.required(EMBEDDINGS)?;
        let mut x = block_rows(embeddings, tokens);
        if self.architecture.scales_embeddings {
            x = x * (embeddings.depth() as f64).sqrt();
        }
        if self.architecture.rotary.is_none() {
            let table = self.required(POSITIONS)?;
            if table.rows() < self.context {
                return Err(Error::Options(format!(
                    "the model has positions for {} tokens; give --dim {CONTEXT} no more",
                    table.rows()
                )));
            }
            x = x + block_rows(table, self.positions(&count, count.clone()));
        }

        let layers = self.settings.required("block_count", Settings::size)?;
        for layer in 0..layers {
            // Only the last token's logits are wanted, so the last layer has no other query.
            let queries = if layer + 1 == layers { Dim::ONE } else { count.clone() };
            x = x.narrow(0, &count - &queries, &queries) + self.attention(x, layer, &queries)?;
            x = x + self.feed_forward(x, layer)?;
        }
        let weights = self.tensor(OUTPUT).unwrap_or(embeddings).clone();
        let (known, scored) = (embeddings.rows(), weights.rows());
        let bias = self.vector("output.bias", weights.rows())?;
        let logits = Projection { name: "output".to_owned(), weights, bias }
            .apply(self.norm(x, "output_norm")?)?;
        if known != scored {
            return Err(Error::Malformed(format!(
                "the model has embeddings for {known} tokens, and logits for {scored}"
            )));
        }
        let cap = self.settings.real("final_logit_softcapping")?.unwrap_or(0.0);
        Ok(netkiln_graph::compose::soft_cap(logits, cap).flatten())
    }

    fn feed_forward(&self, x: Expr<'b>, layer: usize) -> Result<Expr<'b>> {
        let name = |part: &str| format!("blk.{layer}.{part}");
        let x = self.norm(x, &name("ffn_norm"))?;
        let (up, down) = (self.projection(name("ffn_up"))?, self.projection(name("ffn_down"))?);
        let (width, activation) = (down.weights.depth(), self.architecture.activation);
        let gated = |[gate, up]: [Projection<'b>; 2]| {
            Ok::<_, Error>(gate.apply(x)?.unary(activation) * up.apply(x)?)
        };
        let hidden = match self.has(&name("ffn_gate")) {
            true => gated([self.projection(name("ffn_gate"))?, up])?,
            // Only the architectures with layer norms have no gate.
            false if self.architecture.subtracts_mean => up.apply(x)?.unary(activation),
            false => gated(up.split([width; 2])?)?,
        };
        self.norm_if(self.architecture.has_post_norms, down.apply(hidden)?, &name("post_ffw_norm"))
    }

    /// For the last `count` rows of `x`.
    fn attention(&self, x: Expr<'b>, layer: usize, count: &Dim) -> Result<Expr<'b>> {
        let (name, settings, all) =
            (|part: &str| format!("blk.{layer}.{part}"), self.settings, x.dim(0));
        let x = self.norm(x, &name("attn_norm"))?;
        let heads = settings.required("attention.head_count", Settings::size)?;
        let groups = settings.size("attention.head_count_kv")?.unwrap_or(heads);
        let share = x.dim(1).upper_bound() as usize / heads;
        let size = settings.size("attention.key_length")?.unwrap_or(share);
        let rows = [heads, groups, groups].map(|count| count * size);
        let [queries, keys, values] = match self.has(&name("attn_qkv")) {
            true => self.projection(name("attn_qkv"))?.split(rows)?,
            false => {
                let whole =
                    |part, rows| self.projection(name(part))?.split([rows]).map(|[whole]| whole);
                [whole("attn_q", rows[0])?, whole("attn_k", rows[1])?, whole("attn_v", rows[2])?]
            }
        };

        let window = self.window(layer)?;
        let by_head = |projection: Projection<'b>, x: Expr<'b>| {
            let shape = [x.dim(0), (projection.weights.rows() / size).into(), size.into()];
            projection.apply(x).map(|all| all.reshape(&shape))
        };
        let turned = |x: Expr<'b>, norm: &str, dtype: DType| {
            let x = self.norm_if(self.has(&name(norm)), x, &name(norm))?;
            self.b.set_origin(Origin::new(&name("rope"), "Rotary"));
            self.rotate(x, self.positions(&all, x.dim(0)), window.is_some(), dtype)
        };
        let queries =
            turned(by_head(queries, x.narrow(0, &all - count, count))?, "attn_q_norm", DType::F32)?;
        let keys =
            self.append(turned(by_head(keys, x)?, "attn_k_norm", DType::F16)?, &name("keys"))?;
        let values = self.append(by_head(values, x)?.cast(DType::F16), &name("values"))?;

        // GGUF does not say that the Gemma 3 of 62 layers scales by another size.
        let is_odd =
            self.architecture.name == GEMMA3.name && settings.size("block_count")? == Some(62);
        let usual = (if is_odd { share } else { size } as f64).sqrt().recip();
        let scale =
            settings.real("attention.scale")?.filter(|&scale| scale != 0.0).unwrap_or(usual) as f32;
        self.b.set_origin(Origin::new(&name("attention"), "Attention"));
        let window = window.filter(|&keys| keys < self.context).map(|keys| keys as u32);
        let mixed =
            self.b.emit(Op::Attention(Attention { scale, window }), &[queries, keys, values]);
        self.b.check()?;
        let output = self
            .projection(name("attn_output"))?
            .apply(mixed.reshape(&[count.clone(), rows[0].into()]))?;
        self.norm_if(self.architecture.has_post_norms, output, &name("post_attention_norm"))
    }

    fn window(&self, layer: usize) -> Result<Option<usize>> {
        let in_turn = |period: usize| period == 0 || !(layer + 1).is_multiple_of(period);
        let slides = match self
            .settings
            .metadata
            .numbers(&self.settings.key("attention.sliding_window_pattern"))?
        {
            None => self.architecture.window_period.is_none_or(in_turn),
            Some(period) if period.shape().is_empty() => in_turn(period.get(&[]).as_i64() as usize),
            Some(each) => each.scalars().nth(layer).is_some_and(|slides| slides.bits() != 0),
        };
        Ok(self.settings.size("attention.sliding_window")?.filter(|_| slides))
    }

    /// The result has the first members of its pairs before the second ones, whichever they were.
    /// Queries and keys have the same order, so their products do not change.
    fn rotate(
        &self,
        x: Expr<'b>,
        positions: Expr<'b>,
        slides: bool,
        dtype: DType,
    ) -> Result<Expr<'b>> {
        let Some(pairs) = self.architecture.rotary else { return Ok(x.cast(dtype)) };
        let size = x.dim(2).upper_bound() as usize;
        let is_local = slides && self.architecture.window_period.is_some();
        let Rotary { frequencies, magnitude } =
            Rotary::new(self.settings, (size, self.context), is_local, |name, length| {
                self.values(name, length)
            })?;
        let turned = 2 * frequencies.len();
        let frequencies = self.b.constant(Tensor::from_slice(&[frequencies.len()], &frequencies));
        let angles = positions.cast(DType::F32).unsqueeze(&[1, 2]) * frequencies;
        let [cos, sin] = [Unary::Cos, Unary::Sin].map(|kind| angles.unary(kind) * magnitude);
        let [first, second] = rotated_halves(x, cos, sin, pairs == Pairs::Neighbours);
        Ok(Expr::concat(
            &[first, second, x.narrow(2, turned, size - turned)].map(|part| part.cast(dtype)),
            2,
        ))
    }

    /// Adds `[tokens, groups, size]` to a new variable, and gives that as `[groups, tokens, size]`.
    fn append(&self, new: Expr<'b>, name: &str) -> Result<Expr<'b>> {
        self.b.check()?;
        let [groups, size] = [1, 2].map(|axis| new.dim(axis).upper_bound() as usize);
        let initial = Tensor::splat(Scalar::from_i64(DType::F16, 0), &[groups, 0, size]);
        let ty = Type::new(DType::F16, [groups.into(), self.past.clone(), size.into()]);
        let kept = self.b.variable(Variable { name: name.to_owned(), initial }, ty);
        self.b.set_origin(Origin::new(name, "Cache"));
        let all = Expr::concat(&[kept, new.transpose(&[1, 0, 2])], 1);
        self.caches.borrow_mut().push(all);
        Ok(all)
    }
}
