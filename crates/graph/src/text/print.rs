//! Models to text. Values are numbered as they are defined, so equal models print alike.

use std::collections::BTreeSet;
use std::fmt::Display;

use rustc_hash::FxHashMap;

use super::{ALIGNMENT, version_of};
use crate::{
    Attention, Binary, Blocks, Dim, Graph, Model, Node, Op, Port, Scalar, Symbol, Tensor, Type,
    Value, Window,
};

/// Constants up to this many stored elements are written in the text.
const MAX_INLINE: usize = 64;

/// The text, and the constants that it names by offset.
pub(super) fn print(model: &Model) -> (String, Vec<Tensor>) {
    let mut printer = Printer {
        model,
        text: String::new(),
        numbers: FxHashMap::default(),
        pool: Pool::default(),
    };
    printer.model();
    (printer.text, printer.pool.constants)
}

fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", joined(items))
}

/// A NaN is written as its bits, which keeps its sign and payload.
fn element(x: Scalar) -> String {
    if x.as_f64().is_nan() { format!("{:#x}", x.bits()) } else { x.to_string() }
}

/// The large constants. A view that occurs twice is stored once.
#[derive(Default)]
struct Pool {
    constants: Vec<Tensor>,
    offsets: FxHashMap<(*const u8, Type, Vec<usize>), usize>,
    size: usize,
}

impl Pool {
    fn blocks(&mut self, blocks: &Blocks) -> String {
        format!("format={} bytes={}", blocks.format(), self.tensor(blocks.bytes()))
    }

    fn tensor(&mut self, tensor: &Tensor) -> String {
        let (ty, stored) = (tensor.ty(), tensor.without_broadcast());
        if let Some(value) = tensor.as_splat() {
            return format!("{ty} {}", element(value));
        }
        let shape = if stored.len() == tensor.len() {
            String::new()
        } else {
            format!(" stored={}", list(stored.shape()))
        };
        if stored.len() <= MAX_INLINE {
            return format!("{ty}{shape} {}", list(stored.scalars().map(element)));
        }
        let offset = self
            .offsets
            .entry((stored.raw().as_ptr(), stored.ty(), stored.strides().to_vec()))
            .or_insert_with(|| {
                let offset = self.size;
                self.size += stored.ty().max_bytes().next_multiple_of(ALIGNMENT);
                self.constants.push(stored);
                offset
            });
        format!("{ty}{shape} @{offset}")
    }
}

struct Printer<'a> {
    model: &'a Model,
    text: String,
    numbers: FxHashMap<Value, usize>,
    pool: Pool,
}

impl Printer<'_> {
    fn line(&mut self, depth: usize, line: &str) {
        self.text.extend([&"  ".repeat(depth), line, "\n"]);
    }

    fn names(&mut self, values: &[Value]) -> String {
        joined(values.iter().map(|&value| {
            let next = self.numbers.len();
            format!("%{}", self.numbers.entry(value).or_insert(next))
        }))
    }

    fn model(&mut self) {
        let model = self.model;
        let mut version = if model.dims.iter().any(Symbol::is_unbounded) { 2 } else { 1 };
        model.graph.walk(&mut |node| version = version.max(version_of(&node.op)));
        self.line(0, &format!("kiln {version}"));
        for (key, value) in &model.metadata {
            self.line(0, &format!("metadata {key:?} = {value:?}"));
        }
        let defined = defined_symbols(model);
        for (keyword, symbol) in
            model.dims.iter().map(|s| ("dim", s)).chain(defined.iter().map(|s| ("symbol", s)))
        {
            let max = match symbol.ceiling() {
                Some(ceiling) => format!("ceiling={ceiling}"),
                None if symbol.is_unbounded() => format!("typical={}", symbol.typical()),
                None => format!("max={}", symbol.max()),
            };
            self.line(0, &format!("{keyword} {symbol} min={} {max}", symbol.min()));
        }
        let (inputs, variables) = model.graph.params.split_at(model.inputs.len());
        for (input, &value) in model.inputs.iter().zip(inputs) {
            let line =
                format!("input {} {}: {}", self.names(&[value]), port(input), model.type_of(value));
            self.line(0, &line);
        }
        for (variable, &value) in model.variables.iter().zip(variables) {
            let (name, initial) = (self.names(&[value]), self.pool.tensor(&variable.initial));
            self.line(
                0,
                &format!(
                    "variable {name} {:?}: {} = {initial}",
                    variable.name,
                    model.type_of(value)
                ),
            );
        }
        model.graph.nodes.iter().for_each(|node| self.node(node, 0));
        let (outputs, next_values) = model.graph.results.split_at(model.outputs.len());
        for (output, &value) in model.outputs.iter().zip(outputs) {
            let line = format!("output {} = {}", port(output), self.names(&[value]));
            self.line(0, &line);
        }
        for (variable, &value) in model.variables.iter().zip(next_values) {
            let line = format!("next {:?} = {}", variable.name, self.names(&[value]));
            self.line(0, &line);
        }
    }

    fn node(&mut self, node: &Node, depth: usize) {
        let prefixed = |prefix: &str, text: String| {
            if text.is_empty() { text } else { format!("{prefix}{text}") }
        };
        let is_typed = !matches!(node.op, Op::Constant(_));
        let types =
            node.outputs.iter().filter(|_| is_typed).map(|&value| self.model.type_of(value));
        let sources = node
            .origin
            .sources()
            .iter()
            .map(|source| format!("{:?} {:?}", source.name, source.operator));
        let (types, sources) = (joined(types), joined(sources));
        let mut words = [
            if node.outputs.is_empty() {
                String::new()
            } else {
                format!("{} =", self.names(&node.outputs))
            },
            node.op.name().to_owned(),
            self.names(&node.inputs),
            self.attributes(&node.op),
            prefixed(": ", types),
            prefixed("from ", sources),
        ]
        .to_vec();
        words.retain(|word| !word.is_empty());
        let mut line = words.join(" ");
        for region in node.op.regions() {
            let params = prefixed(" with ", self.names(&region.params));
            self.line(depth, &format!("{line}{params} {{"));
            self.region(region, depth + 1);
            line = "} else".to_owned();
        }
        self.line(depth, if node.op.regions().next().is_some() { "}" } else { &line });
    }

    fn region(&mut self, region: &Graph, depth: usize) {
        region.nodes.iter().for_each(|node| self.node(node, depth));
        let line = format!("yield {}", self.names(&region.results));
        self.line(depth, line.trim_end());
    }

    fn attributes(&mut self, op: &Op) -> String {
        match op {
            Op::Constant(tensor) => self.pool.tensor(tensor),
            Op::Encoded(weights) => {
                let mut text = format!(
                    "{} block={}",
                    self.pool.tensor(weights.codes()),
                    list(weights.block())
                );
                for (key, given) in
                    [("scales", weights.scales()), ("zero_points", weights.zero_points())]
                {
                    text.extend(given.map(|given| format!(" {key}={}", self.pool.tensor(given))));
                }
                text
            }
            Op::Dims { values, shape } => format!("values={} shape={}", list(values), list(shape)),
            Op::Iota { shape, axis } => format!("shape={} axis={axis}", list(shape)),
            Op::Cast(dtype) | Op::Bitcast(dtype) => format!("to={dtype}"),
            Op::Reshape { shape } | Op::Broadcast { shape } => format!("shape={}", list(shape)),
            Op::Transpose { order } => format!("order={}", list(order)),
            Op::Slice { start, step, size } => {
                format!("start={} step={} size={}", list(start), list(step), list(size))
            }
            Op::Concat { axis } | Op::Gather { axis } | Op::Softmax { axis } => {
                format!("axis={axis}")
            }
            Op::Pad { before, after } => format!("before={} after={}", list(before), list(after)),
            Op::Scatter { combine } => format!("combine={}", combine.map_or("none", Binary::name)),
            Op::Reduce { kind, axes } => format!("kind={} axes={}", kind.name(), list(axes)),
            Op::Cumulative { kind, axis } => format!("kind={} axis={axis}", kind.name()),
            Op::ArgSort { descending } => format!("descending={descending}"),
            Op::Normalize { axes, epsilon, subtract_mean } => {
                format!("axes={} epsilon={epsilon:?} subtract_mean={subtract_mean}", list(axes))
            }
            Op::Conv { window, groups } | Op::ConvTranspose { window, groups } => {
                format!("{} groups={groups}", window_attributes(window))
            }
            Op::Pool { kind, size, window } => {
                format!("kind={} size={} {}", kind.name(), list(size), window_attributes(window))
            }
            Op::Forest(forest) => {
                let [roots, splits, leaves] = forest.tables().map(|table| self.pool.tensor(table));
                format!(
                    "kind={} roots={roots} splits={splits} leaves={leaves}",
                    forest.kind().name()
                )
            }
            Op::BlockProduct(product) => {
                format!("{} rounds={}", self.pool.blocks(&product.weights), product.rounds)
            }
            Op::BlockRows(table) => self.pool.blocks(table),
            Op::Attention(Attention { scale, window }) => {
                let window = window.map(|keys| format!(" window={keys}"));
                format!("scale={scale:?}{}", window.unwrap_or_default())
            }
            Op::Size { symbol } => format!("symbol={symbol}"),
            Op::Assert { fault, message } => format!("fault={} message={message:?}", fault.name()),
            Op::Extern { operator, attributes } => {
                format!("operator={operator:?} attributes={attributes:?}")
            }
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::MatMul | Op::Seed => {
                String::new()
            }
            Op::If { .. } | Op::While { .. } => String::new(),
        }
    }
}

fn window_attributes(Window { strides, dilations, before, after }: &Window) -> String {
    format!(
        "strides={} dilations={} before={} after={}",
        list(strides),
        list(dilations),
        list(before),
        list(after)
    )
}

fn port(port: &Port) -> String {
    let mut text = format!("{:?}", port.name);
    if let Some(quantization) = &port.quantization {
        let scales = quantization.scale.iter().map(|scale| format!("{scale:?}"));
        text += &format!(" scale={} zero_point={}", list(scales), list(&quantization.zero_point));
        text.extend(quantization.axis.map(|axis| format!(" axis={axis}")));
        text.extend(quantization.block.map(|block| format!(" block={block}")));
    }
    text
}

/// The symbols that are not free dimensions.
fn defined_symbols(model: &Model) -> BTreeSet<Symbol> {
    let params = model.graph.params.iter().flat_map(|&param| &model.type_of(param).shape);
    let mut symbols: BTreeSet<Symbol> = params.flat_map(Dim::symbols).collect();
    model.graph.walk(&mut |node| match &node.op {
        Op::Size { symbol } => symbols.extend([symbol.clone()]),
        _ => symbols.extend(model.defined_extents(node).into_iter().map(|defined| defined.symbol)),
    });
    model.dims.iter().for_each(|symbol| _ = symbols.remove(symbol));
    symbols
}
