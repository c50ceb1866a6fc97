//! Operators that the user supplies: as a composition of core ops, or as a C function.

use std::path::{Path, PathBuf};

use netkiln_graph::{
    DType, Dim, Expr, Model, Op, Replay, Tensor, Type, ensure, invalid, read_kiln,
};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use crate::{Error, Extent, Result, file};

/// The metadata key under which a definition names its operator.
const OPERATOR_KEY: &str = "operator";

/// A node's attributes, as numbers, texts and lists of them.
pub(crate) type Attributes = Map<String, Value>;

/// A `.kiln` model that stands for an operator.
#[derive(Clone, Debug)]
pub struct Definition {
    operator: String,
    model: Model,
}

/// These take the place of any built-in operator of the same name.
#[derive(Clone, Debug, Default)]
pub struct UserOperators {
    /// `--ops`. A later one wins over an earlier one.
    pub definitions: Vec<Definition>,
    /// `--extern`
    pub externs: Vec<String>,
}

/// What a model's file says of one output of a node.
#[derive(Clone, Default)]
pub(crate) struct DeclaredOutput {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Option<Extent>>>,
}

/// One of the two, or both: then the definition gives only the outputs' types.
#[derive(Clone, Copy)]
pub(crate) struct UserOperator<'a> {
    definition: Option<&'a Definition>,
    function: Option<&'a str>,
}

impl UserOperators {
    /// The user's operator for a node. In a domain, it may be named with or without that.
    pub(crate) fn find(&self, domain: &str, operator: &str) -> Option<UserOperator<'_>> {
        let is_it = |name: &str| {
            name == operator
                || name.strip_prefix(domain).and_then(|rest| rest.strip_prefix('.'))
                    == Some(operator)
        };
        let definition = self.definitions.iter().rfind(|definition| is_it(&definition.operator));
        let function = self.externs.iter().map(String::as_str).find(|name| is_it(name));
        (definition.is_some() || function.is_some())
            .then_some(UserOperator { definition, function })
    }

    /// Refuses an `--extern` that no node took, since a misspelled one would silently leave the
    /// built-in operator.
    pub(crate) fn check_externs(&self, model: &Model) -> Result<()> {
        let mut unused: Vec<&String> = self.externs.iter().collect();
        model.graph.walk(&mut |node| {
            if let Op::Extern { operator, .. } = &node.op {
                unused.retain(|name| *name != operator);
            }
        });
        let refusal = |name| {
            Error::Options(format!("--extern names `{name}`, which no node of the model needs"))
        };
        unused.first().map_or(Ok(()), |name| Err(refusal(name)))
    }
}

impl UserOperator<'_> {
    pub fn translate<'b>(
        self,
        inputs: &[Expr<'b>],
        attributes: Attributes,
        declared: &[DeclaredOutput],
    ) -> Result<Vec<Expr<'b>>> {
        let first = inputs
            .first()
            .ok_or_else(|| Error::Unsupported("a user's operator with no input".to_owned()))?;
        let types = match (self.definition, self.function) {
            (Some(definition), None) => {
                let is_taken =
                    |name: &&String| definition.model.inputs.iter().any(|port| port.name == **name);
                if let Some(name) = attributes.keys().find(|name| !is_taken(name)) {
                    return Err(
                        invalid!("its definition has no input for the attribute `{name}`").into()
                    );
                }
                return definition.apply(inputs, &attributes);
            }
            (Some(definition), Some(_)) => {
                definition.apply(inputs, &attributes)?.iter().map(|y| y.ty()).collect()
            }
            (None, _) => declared
                .iter()
                .map(|output| output.settled(&first.ty()))
                .collect::<Result<Vec<_>>>()?,
        };
        let is_packed = inputs
            .iter()
            .map(|x| x.dtype())
            .chain(types.iter().map(|ty| ty.dtype))
            .any(DType::is_packed);
        ensure!(
            !is_packed && !types.is_empty(),
            "an external operator needs an output, and takes no 4-bit tensor"
        );
        let operator = self.function.unwrap_or_default().to_owned();
        let op = Op::Extern { operator, attributes: Value::Object(attributes).to_string() };
        Ok(first.builder().emit_with_regions(op, inputs, types))
    }
}

impl DeclaredOutput {
    /// The declared type, where all that is left open is as in the node's first input.
    fn settled(&self, first: &Type) -> Result<Type> {
        let extent = |(axis, extent): (usize, &Option<Extent>)| match extent {
            Some(Extent::Fixed(size)) => Ok(Dim::from(*size)),
            _ if self.shape.as_ref().map(Vec::len) == Some(first.rank()) => {
                Ok(first.shape[axis].clone())
            }
            _ => Err(invalid!(
                "the model leaves its output's shape open; a definition in --ops can give it"
            )),
        };
        let shape = match &self.shape {
            Some(shape) => shape.iter().enumerate().map(extent).collect::<Result<_, _>>()?,
            None => first.shape.clone(),
        };
        let ty = Type { dtype: self.dtype.unwrap_or(first.dtype), shape };
        ty.check_limits()?;
        Ok(ty)
    }
}

impl Definition {
    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Definition>> {
        paths.iter().map(|path| Definition::read(path)).collect()
    }

    /// The operator is the one that the file's metadata names, or else the file's stem.
    fn read(path: &Path) -> Result<Definition> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::Options(format!("in {}, {cause}", path.display()))
        };
        let model = read_kiln(file::read(path)?).map_err(|cause| refuse(&cause))?;
        if !model.variables.is_empty() {
            return Err(refuse(&"there is a variable, and an operator can have none"));
        }
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let named = model
            .metadata
            .iter()
            .find(|(key, _)| key == OPERATOR_KEY)
            .map(|(_, name)| name.clone());
        Ok(Definition { operator: named.unwrap_or_else(stem), model })
    }

    /// Whether it is written for single numbers, and so serves each element of any tensors.
    fn is_elementwise(&self) -> bool {
        let is_scalar = |value: &netkiln_graph::Value| self.model.type_of(*value).rank() == 0;
        let graph = &self.model.graph;
        graph.params.iter().all(is_scalar)
            && (graph.nodes.iter()).all(|node| {
                node.op.is_elementwise()
                    || matches!(&node.op, Op::Constant(_) if is_scalar(&node.outputs[0]))
            })
    }

    fn apply<'b>(&self, operands: &[Expr<'b>], attributes: &Attributes) -> Result<Vec<Expr<'b>>> {
        let (b, model) = (operands[0].builder(), &self.model);
        let taken = model.inputs.len();
        ensure!(
            operands.len() <= taken,
            "it has {} inputs, but its definition takes {taken}",
            operands.len()
        );
        let is_elementwise = self.is_elementwise();
        // For each named dimension, the axes that it stands for. As a first axis it may stand for
        // several, or none.
        let mut axes: FxHashMap<&str, Vec<Dim>> = FxHashMap::default();
        let (mut replay, mut params) = (Replay::inlined(b, model), Vec::new());
        for (position, (port, &param)) in model.inputs.iter().zip(&model.graph.params).enumerate() {
            let ty = model.type_of(param);
            let mut x = match operands.get(position) {
                Some(operand) => *operand,
                None => b.constant(attribute(attributes, &port.name)?).cast(ty.dtype),
            };
            let given = x.ty();
            let misfit = || invalid!("its definition takes `{}` as {ty}, not {given}", port.name);
            let first =
                ty.shape.first().and_then(Dim::as_symbol).filter(|_| given.rank() + 1 >= ty.rank());
            if let Some(symbol) = first {
                let (leading, rest) = given.shape.split_at(given.rank() + 1 - ty.rank());
                axes.entry(symbol.name()).or_insert_with(|| leading.to_vec());
                x = x.reshape(&[&[Dim::product(leading)], rest].concat());
            }
            if given.dtype != ty.dtype || !(is_elementwise || x.rank() == ty.rank()) {
                return Err(misfit().into());
            }
            for (axis, extent) in ty.shape.iter().enumerate() {
                if let Some(symbol) = extent.as_symbol().filter(|symbol| !replay.is_bound(symbol)) {
                    let outside = || format!("{symbol} is outside its bounds");
                    b.require_at_most(&symbol.min().into(), &x.dim(axis), outside);
                    b.require_at_most(&x.dim(axis), &symbol.max().into(), outside);
                    replay.bind(symbol.clone(), x.dim(axis));
                }
                x = x.with_extent(axis, &replay.size(extent));
            }
            b.check().map_err(|cause| invalid!("{}: {cause}", misfit()))?;
            params.push(x);
        }
        if let Some(open) = model.dims.iter().find(|symbol| !replay.is_bound(symbol)) {
            return Err(invalid!("no input of its definition has {open} as an extent").into());
        }
        let results = replay.run(&model.graph, &params)?;
        let restored = |(y, &result): (Expr<'b>, _)| {
            let first = model.type_of(result).shape.first().and_then(Dim::as_symbol);
            first.and_then(|symbol| axes.get(symbol.name())).map_or(y, |axes| {
                y.reshape(&[axes, y.shape().get(1..).unwrap_or_default()].concat())
            })
        };
        Ok(results.into_iter().zip(&model.graph.results).map(restored).collect())
    }
}

/// An attribute that is a number or a list of numbers.
fn attribute(attributes: &Attributes, name: &str) -> Result<Tensor> {
    let value = attributes
        .get(name)
        .ok_or_else(|| invalid!("it has no input or attribute for `{name}`"))?;
    let (items, shape) = match value {
        Value::Array(items) => (&items[..], vec![items.len()]),
        single => (std::slice::from_ref(single), Vec::new()),
    };
    let whole: Option<Vec<i64>> =
        items.iter().map(|item| item.as_i64().or(item.as_bool().map(i64::from))).collect();
    let real: Option<Vec<f64>> = items.iter().map(Value::as_f64).collect();
    let tensor = whole
        .map(|all| Tensor::from_slice(&shape, &all))
        .or(real.map(|all| Tensor::from_slice(&shape, &all)));
    Ok(tensor.ok_or_else(|| {
        invalid!("its attribute `{name}` is neither a number nor a list of numbers")
    })?)
}
