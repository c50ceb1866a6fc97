//! A model's inputs, outputs and free dimensions, as `NAME_signature` gives them.

use std::collections::HashSet;

use netkiln_graph::{DType, Dim, Value, size_from_text};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Extent;

/// A model's interface. It serializes as the JSON that a library holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signature {
    /// The version of the C interface.
    pub abi: u32,
    /// The dimensions that each call chooses.
    pub dims: Vec<FreeDim>,
    /// In the order that a call takes them.
    pub inputs: Vec<Port>,
    /// In the order that a call gives them.
    pub outputs: Vec<Port>,
    /// The extents of its variables that change from call to call, such as the length of a cache.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub state_dims: Vec<FreeDim>,
    /// What the model's own file says of it.
    #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub metadata: std::collections::BTreeMap<String, String>,
}

/// A dimension that each call chooses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FreeDim {
    /// As shapes call it.
    pub name: String,
    /// Its least value.
    pub min: i64,
    /// Its greatest value, or `i64::MAX` if it has no bound.
    #[serde(with = "null_if_greatest")]
    pub max: i64,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// The model's own name for it.
    pub name: String,
    /// The type of its elements.
    #[serde(serialize_with = "write_dtype", deserialize_with = "read_dtype")]
    pub dtype: DType,
    /// Its extent along each axis.
    pub shape: Vec<Extent>,
    /// The most that it can take, or `usize::MAX` if that depends on a dimension with no bound.
    #[serde(with = "null_if_greatest")]
    pub bytes: usize,
    /// If it is quantized, `scale` and `zero_point`: numbers, or lists along `axis`.
    #[serde(flatten)]
    quantization: serde_json::Map<String, serde_json::Value>,
}

/// The greatest value of a number's type stands for no bound, which is `null` in JSON.
mod null_if_greatest {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub trait Bound: Copy + PartialEq + Serialize + for<'de> Deserialize<'de> {
        const NONE: Self;
    }

    impl Bound for i64 {
        const NONE: i64 = i64::MAX;
    }

    impl Bound for usize {
        const NONE: usize = usize::MAX;
    }

    pub fn serialize<T: Bound, S: Serializer>(bound: &T, serializer: S) -> Result<S::Ok, S::Error> {
        Some(*bound).filter(|&bound| bound != T::NONE).serialize(serializer)
    }

    pub fn deserialize<'de, T: Bound, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        Ok(Option::deserialize(deserializer)?.unwrap_or(T::NONE))
    }
}

impl FreeDim {
    /// Its greatest value, if it has one.
    pub fn bound(&self) -> Option<i64> {
        Some(self.max).filter(|&max| max != i64::MAX)
    }

    /// The values that compiled code takes.
    pub(crate) fn range(&self) -> (i64, i64) {
        (self.min, self.bound().unwrap_or(netkiln_graph::Symbol::LIMIT))
    }

    /// As a sentence has it: `from 1 to 512`.
    pub(crate) fn range_text(&self) -> String {
        format!(
            "from {}{}",
            self.min,
            self.bound().map(|max| format!(" to {max}")).unwrap_or(", with no bound".into())
        )
    }
}

fn write_dtype<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(dtype.numpy_name())
}

fn read_dtype<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
    let name = String::deserialize(deserializer)?;
    let known = DType::ALL.into_iter().find(|dtype| dtype.numpy_name() == name);
    known.ok_or_else(|| serde::de::Error::custom(format!("unknown dtype {name}")))
}

impl Port {
    /// The scale and zero point, if the whole tensor is quantized by one pair.
    pub fn quantization(&self) -> Option<(f32, i64)> {
        Some((
            self.quantization.get("scale")?.as_f64()? as f32,
            self.quantization.get("zero_point")?.as_i64()?,
        ))
    }

    /// Its type and shape, as in `float32[1, seq, 384]`.
    pub fn type_text(&self) -> String {
        let extents: Vec<String> = self.shape.iter().map(Extent::to_string).collect();
        format!("{}[{}]", self.dtype.numpy_name(), extents.join(", "))
    }
}

impl Signature {
    /// The length of an axis where the free dimensions have these values, in order. `None` if the
    /// data decides it.
    pub fn length(&self, extent: &Extent, dims: &[i64]) -> Option<usize> {
        let mut named = self.dims.iter().map(|dim| dim.name.as_str()).zip(dims.iter().copied());
        match extent {
            Extent::Fixed(fixed) => Some(*fixed),
            Extent::Named(text) if self.dims.iter().all(|dim| dim.name != *text) => {
                size_from_text(text, named)
            }
            Extent::Named(name) => named.find(|dim| dim.0 == name)?.1.try_into().ok(),
        }
    }

    pub(crate) fn of(model: &netkiln_graph::Model) -> Signature {
        let free: HashSet<_> = model.dims.iter().collect();
        let extent = |dim: &Dim| match (dim.as_usize(), dim.as_symbol()) {
            (Some(fixed), _) => Extent::Fixed(fixed),
            _ if !dim.symbols().iter().all(|symbol| free.contains(symbol)) => {
                Extent::Named("?".to_owned())
            }
            (_, Some(symbol)) => Extent::Named(symbol.name().to_owned()),
            _ => Extent::Named(dim.to_string()),
        };
        let port = |(port, &value): (&netkiln_graph::Port, &Value)| {
            let ty = model.type_of(value);
            let (name, shape) = (port.name.clone(), ty.shape.iter().map(extent).collect());
            let quantization =
                port.quantization.as_ref().map(quantization_keys).unwrap_or_default();
            Port {
                name,
                dtype: ty.dtype,
                shape,
                bytes: if ty.is_unbounded() { usize::MAX } else { ty.max_bytes() },
                quantization,
            }
        };
        let dim = |symbol: &netkiln_graph::Symbol| FreeDim {
            name: symbol.name().to_owned(),
            min: symbol.min(),
            max: if symbol.is_unbounded() { i64::MAX } else { symbol.max() },
        };
        Signature {
            abi: 1,
            dims: model.dims.iter().map(dim).collect(),
            inputs: model.inputs.iter().zip(&model.graph.params).map(port).collect(),
            outputs: model.outputs.iter().zip(&model.graph.results).map(port).collect(),
            state_dims: model.state_dims().iter().map(dim).collect(),
            metadata: model.metadata.iter().cloned().collect(),
        }
    }
}

fn quantization_keys(
    quantization: &netkiln_graph::Quantization,
) -> serde_json::Map<String, serde_json::Value> {
    let mut keys = serde_json::Map::new();
    if let ([scale], [zero_point]) = (&quantization.scale[..], &quantization.zero_point[..]) {
        keys.extend([
            ("scale".into(), (*scale).into()),
            ("zero_point".into(), (*zero_point).into()),
        ]);
    } else {
        keys.insert("scale".into(), quantization.scale.clone().into());
        keys.insert("zero_point".into(), quantization.zero_point.clone().into());
        keys.extend(quantization.axis.map(|axis| ("axis".into(), axis.into())));
        keys.extend(quantization.block.map(|block| ("block".into(), block.into())));
    }
    keys
}
