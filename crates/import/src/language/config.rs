//! From a Hugging Face `config.json` to the settings that GGUF would have.

use std::f64::consts::TAU;

use netkiln_graph::{DType, Tensor, Unary, plain_text};
use serde_json::{Map, Value, json};

use super::architecture::{Architecture, GEMMA3};
use super::metadata::{ARCHITECTURE, Metadata, Setting};
use super::rotary::{FACTORS, LONG_FACTORS, ORIGINAL_CONTEXT, SHORT_FACTORS, frequencies};
use crate::{Error, Result};

/// GGUF's names for whole numbers, and those that configurations have for them.
const SIZES: [(&str, &[&str]); 6] = [
    ("context_length", &["max_position_embeddings", "n_positions"]),
    ("block_count", &["num_hidden_layers", "n_layer"]),
    ("embedding_length", &["hidden_size", "n_embd"]),
    ("feed_forward_length", &["intermediate_size", "n_inner"]),
    ("attention.head_count", &["num_attention_heads", "n_head"]),
    ("attention.head_count_kv", &["num_key_value_heads"]),
];

/// The object in a JSON file, whose `name` is for messages.
pub fn read_json(bytes: &[u8], name: &str) -> Result<Map<String, Value>> {
    let malformed =
        |cause: String| Error::Malformed(format!("{name} is not a JSON object: {cause}"));
    serde_json::from_str(&plain_text(bytes).map_err(|cause| malformed(cause.to_string()))?)
        .map_err(|cause| malformed(cause.to_string()))
}

pub(super) struct Config {
    pub architecture: Architecture,
    /// With no null in it.
    values: Map<String, Value>,
}

/// The settings, and the vectors that GGUF keeps among its tensors.
#[derive(Default)]
pub(super) struct Converted {
    pub metadata: Metadata,
    pub vectors: Vec<(&'static str, Vec<f32>)>,
}

fn number(values: &Map<String, Value>, key: &str) -> Result<Option<f64>> {
    let misfit = || Error::Malformed(format!("in config.json, `{key}` is not a number"));
    values
        .get(key)
        .filter(|value| !value.is_null())
        .map(|value| value.as_f64().ok_or_else(misfit))
        .transpose()
}

fn required(values: &Map<String, Value>, key: &str) -> Result<f64> {
    number(values, key)?.ok_or_else(|| Error::Malformed(format!("config.json lacks `{key}`")))
}

impl Config {
    pub fn read(bytes: &[u8]) -> Result<Config> {
        let mut given = read_json(bytes, "config.json")?;
        let model_type =
            given.get("model_type").and_then(Value::as_str).unwrap_or("unnamed").to_owned();
        let architecture = Architecture::find(&model_type, |known| known.model_types)?;
        if let Some(Value::Object(text)) = given.remove("text_config") {
            given.extend(text);
        }
        // A file may leave out what its class has by default.
        let defaults = match architecture.name {
            "gemma3" => json!({
                "tie_word_embeddings": true, "head_dim": 256, "num_attention_heads": 8,
                "num_key_value_heads": 4, "query_pre_attn_scalar": 256, "rope_theta": 1e6,
                "max_position_embeddings": 131072, "sliding_window": 4096, "rms_norm_eps": 1e-6,
            }),
            "gpt2" => json!({ "tie_word_embeddings": true, "layer_norm_epsilon": 1e-5 }),
            "phi3" => json!({ "rope_theta": 1e4, "rms_norm_eps": 1e-5 }),
            "qwen3" => json!({ "rope_theta": 1e4, "rms_norm_eps": 1e-6, "head_dim": 128 }),
            _ => json!({ "rope_theta": 1e4, "rms_norm_eps": 1e-6 }),
        };
        let defaults = defaults.as_object().cloned().unwrap_or_default();
        let mut values: Map<String, Value> = defaults.into_iter().chain(given).collect();
        values.retain(|_, value| !value.is_null());
        let config = Config { architecture, values };
        config.refuse_what_is_not_built().map(|()| config)
    }

    fn refuse_what_is_not_built(&self) -> Result<()> {
        let activations: &[&str] = match self.architecture.activation {
            Unary::Silu => &["silu", "swish"],
            _ => &["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
        };
        let is_built = |(key, value): &(&String, &Value)| match key.as_str() {
            "hidden_act" if self.values.contains_key("hidden_activation") => true,
            "hidden_act" | "hidden_activation" | "activation_function" => {
                activations.iter().any(|known| *value == known)
            }
            "scale_attn_weights" => **value == true,
            "scale_attn_by_inverse_layer_idx" | "use_bidirectional_attention" => **value == false,
            "quantization_config" | "attn_logit_softcapping" => false,
            _ => true,
        };
        match self.values.iter().find(|entry| !is_built(entry)) {
            Some((key, value)) => {
                let value = value.get("quant_method").unwrap_or(value);
                Err(Error::Unsupported(format!("a model whose `{key}` is {value}")))
            }
            None => Ok(()),
        }
    }

    pub fn is(&self, key: &str) -> bool {
        self.values.get(key) == Some(&Value::Bool(true))
    }

    fn any(&self, keys: &[&str]) -> Result<f64> {
        required(
            &self.values,
            keys.iter().find(|&&key| self.values.contains_key(key)).unwrap_or(&keys[0]),
        )
    }

    pub fn head_size(&self) -> Result<usize> {
        let shared = || Ok::<_, Error>(self.any(SIZES[2].1)? / self.any(SIZES[4].1)?);
        match number(&self.values, "head_dim")?.map_or_else(shared, Ok)? {
            size @ 1.0..=65536.0 => Ok(size as usize),
            size => Err(Error::Malformed(format!("in config.json, a head has {size} features"))),
        }
    }

    pub fn convert(&self) -> Result<Converted> {
        let (mut converted, values) = (Converted::default(), &self.values);
        converted.metadata.set_text(ARCHITECTURE, self.architecture.name);
        let mut sizes = vec![
            ("attention.key_length", self.head_size()? as f64),
            ("attention.value_length", self.head_size()? as f64),
        ];
        for (name, keys) in SIZES {
            let absent = |error| match name {
                "attention.head_count_kv" => self.any(SIZES[4].1),
                "feed_forward_length" if self.architecture.subtracts_mean => {
                    Ok(4.0 * self.any(SIZES[2].1)?)
                }
                _ => Err(error),
            };
            sizes.push((name, self.any(keys).or_else(absent)?));
        }
        let by_default = !self.architecture.window_is_opt_in;
        let slides = values.get("use_sliding_window").map_or(by_default, |used| used == true);
        sizes.extend(
            number(values, "sliding_window")?
                .filter(|_| slides)
                .map(|keys| ("attention.sliding_window", keys)),
        );
        let scale = number(values, "query_pre_attn_scalar")?
            .map(|size| ("attention.scale", size.sqrt().recip()));
        let cap =
            number(values, "final_logit_softcapping")?.map(|cap| ("final_logit_softcapping", cap));
        let epsilon =
            (self.architecture.epsilon_key(), self.any(&["rms_norm_eps", "layer_norm_epsilon"])?);
        sizes.into_iter().for_each(|(name, size)| self.set(&mut converted, name, DType::U32, size));
        for (name, value) in [epsilon].into_iter().chain(scale).chain(cap) {
            self.set(&mut converted, name, DType::F32, value);
        }
        self.window_pattern(&mut converted)?;
        if self.architecture.rotary.is_some() {
            self.rotary(&mut converted)?;
        }
        for (name, key) in [("bos", "bos_token_id"), ("eos", "eos_token_id")] {
            let first = values.get(key).and_then(|ids| ids.get(0).unwrap_or(ids).as_f64());
            first.into_iter().for_each(|id| {
                converted.metadata.set(format!("tokenizer.ggml.{name}_token_id"), DType::U32, id)
            });
        }
        Ok(converted)
    }

    fn set(&self, converted: &mut Converted, name: &str, dtype: DType, value: f64) {
        converted.metadata.set(format!("{}.{name}", self.architecture.name), dtype, value);
    }

    /// Says which layers have the window, unless they are those that the architecture implies.
    fn window_pattern(&self, converted: &mut Converted) -> Result<()> {
        const PATTERN: &str = "attention.sliding_window_pattern";
        let layers = self.any(SIZES[1].1)? as u16;
        let each: Vec<bool> =
            match (self.values.get("layer_types"), number(&self.values, "max_window_layers")?) {
                (Some(Value::Array(types)), _) => {
                    types.iter().map(|ty| ty == "sliding_attention").collect()
                }
                (_, Some(first)) => (0..layers).map(|layer| f64::from(layer) >= first).collect(),
                _ => {
                    let period = number(&self.values, "sliding_window_pattern")?;
                    period
                        .into_iter()
                        .for_each(|period| self.set(converted, PATTERN, DType::U32, period));
                    return Ok(());
                }
            };
        let implied = |layer: usize| {
            self.architecture.window_period.is_none_or(|period| !(layer + 1).is_multiple_of(period))
        };
        if each.iter().enumerate().any(|(layer, &slides)| slides != implied(layer)) {
            let key = format!("{}.{PATTERN}", self.architecture.name);
            converted
                .metadata
                .0
                .insert(key, Setting::Numbers(Tensor::from_slice(&[each.len()], &each)));
        }
        Ok(())
    }

    fn rotary(&self, converted: &mut Converted) -> Result<()> {
        // Version 5 of `transformers` gathers what earlier ones spread over several keys.
        let given = self.values.get("rope_parameters").or(self.values.get("rope_scaling"));
        let part = |name| given.and_then(|all| all.get(name)).and_then(Value::as_object);
        let mut rope = self.values.clone();
        rope.extend(
            part("full_attention")
                .or(given.and_then(Value::as_object))
                .cloned()
                .unwrap_or_default(),
        );
        let (base, share) =
            (required(&rope, "rope_theta")?, number(&rope, "partial_rotary_factor")?);
        let features = (self.head_size()? as f64 * share.unwrap_or(1.0).min(1.0)) as usize;
        self.set(converted, "rope.freq_base", DType::F32, base);
        self.set(converted, "rope.dimension_count", DType::U32, features as f64);
        if self.architecture.name == GEMMA3.name {
            let local = part("sliding_attention").map(|local| required(local, "rope_theta"));
            let local = local.transpose()?.or(number(&rope, "rope_local_base_freq")?);
            local
                .into_iter()
                .for_each(|base| self.set(converted, "rope.freq_base_swa", DType::F32, base));
        }

        let original = || required(&rope, "original_max_position_embeddings");
        match rope
            .get("rope_type")
            .or(rope.get("type"))
            .and_then(Value::as_str)
            .unwrap_or("default")
        {
            "default" => {}
            "linear" => {
                converted
                    .metadata
                    .set_text(&format!("{}.rope.scaling.type", self.architecture.name), "linear");
                self.set(converted, "rope.scaling.factor", DType::F32, required(&rope, "factor")?);
            }
            // Pairs that turn seldom in the original context are slowed by the whole factor, those
            // that turn often are left, and those between are blended.
            "llama3" => {
                let [factor, low, high] = ["factor", "low_freq_factor", "high_freq_factor"]
                    .map(|key| required(&rope, key));
                let (factor, low, high, original) = (factor?, low?, high?, original()?);
                let divisor = |frequency: f64| {
                    let kept = ((original * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                    ((1.0 - kept) / factor + kept).recip() as f32
                };
                converted
                    .vectors
                    .push((FACTORS, frequencies(base, features).map(divisor).collect()));
            }
            "longrope" | "su" => {
                for (name, key) in [(LONG_FACTORS, "long_factor"), (SHORT_FACTORS, "short_factor")]
                {
                    let each =
                        rope.get(key).and_then(|each| serde_json::from_value(each.clone()).ok());
                    let misfit = || {
                        Error::Malformed(format!(
                            "in config.json, `{key}` is not a list of numbers"
                        ))
                    };
                    converted.vectors.push((name, each.ok_or_else(misfit)?));
                }
                let original = original()?;
                let factor = number(&rope, "factor")?.unwrap_or(self.any(SIZES[0].1)? / original);
                let usual = (1.0 + libm::log(factor.max(1.0)) / libm::log(original)).sqrt();
                self.set(converted, ORIGINAL_CONTEXT, DType::U32, original);
                self.set(
                    converted,
                    "rope.scaling.attn_factor",
                    DType::F32,
                    number(&rope, "attention_factor")?.unwrap_or(usual),
                );
            }
            other => return Err(Error::Unsupported(format!("the rope scaling `{other}`"))),
        }
        Ok(())
    }
}
