//! tfcompile's file of feeds, fetches and variables, as a signature.

use std::path::Path;

use prost::Message;

use super::{Binding, Shape, Signature, TensorInfo, text};
use crate::{Error, Result, file};

/// `--config`. Each tensor takes the name that the file gives it, or else keeps its own.
#[derive(Clone, PartialEq, Message)]
pub struct Config {
    #[prost(message, repeated, tag = "1")]
    feeds: Vec<Feed>,
    #[prost(message, repeated, tag = "2")]
    fetches: Vec<Fetch>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) variables: Vec<Variable>,
}

#[derive(Clone, PartialEq, Message)]
struct TensorId {
    #[prost(string, tag = "1")]
    node: String,
    #[prost(int64, tag = "2")]
    port: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Feed {
    #[prost(message, required, tag = "1")]
    id: TensorId,
    /// Without one, the tensor is a scalar.
    #[prost(message, required, tag = "2")]
    shape: Shape,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(int32, tag = "4")]
    dtype: i32,
}

#[derive(Clone, PartialEq, Message)]
struct Fetch {
    #[prost(message, required, tag = "1")]
    id: TensorId,
    #[prost(string, tag = "2")]
    name: String,
}

/// The caller holds its value, so it is an input. Unless it is only read, its new value is the
/// output `NAME/next`.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Variable {
    #[prost(string, tag = "1")]
    pub node: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, required, tag = "3")]
    pub shape: Shape,
    #[prost(int32, tag = "4")]
    pub dtype: i32,
    #[prost(bool, tag = "5")]
    pub is_read_only: bool,
}

impl Variable {
    pub fn name(&self) -> &str {
        if self.name.is_empty() { &self.node } else { &self.name }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Config> {
        let refuse = |cause: String| {
            Error::Options(format!("{} is no tfcompile configuration: {cause}", path.display()))
        };
        let binary = text::to_binary(&file::read(path)?, "Config").map_err(refuse)?;
        let config = Config::decode(binary).map_err(|cause| refuse(cause.to_string()))?;
        if config.fetches.is_empty() {
            Err(refuse("it fetches nothing".to_owned()))
        } else {
            Ok(config)
        }
    }

    pub(crate) fn signature(&self) -> Signature {
        let binding = |id: &TensorId, name: &str, dtype: i32, shape: Option<Shape>| {
            let own =
                if id.port == 0 { id.node.clone() } else { format!("{}:{}", id.node, id.port) };
            let key = if name.is_empty() { own.clone() } else { name.to_owned() };
            Binding { key, tensor: TensorInfo { name: own, dtype, shape } }
        };
        let input =
            |feed: &Feed| binding(&feed.id, &feed.name, feed.dtype, Some(feed.shape.clone()));
        Signature {
            inputs: self.feeds.iter().map(input).collect(),
            outputs: self
                .fetches
                .iter()
                .map(|fetch| binding(&fetch.id, &fetch.name, 0, None))
                .collect(),
        }
    }
}
