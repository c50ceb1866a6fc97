//! Text to models. Nothing is folded or shared on the way, so a model reads back as it was written.

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::cursor::{Cursor, Symbols};
use super::{VERSION, parse_op, version_of};
use crate::{
    Graph, MAX_NESTING, Model, Node, Op, Origin, Port, Quantization, Result, Symbol, Type, Value,
    Variable, check_node_count, ensure, invalid,
};

pub(super) fn parse(text: &str, data: Bytes, file_bytes: usize) -> Result<Model> {
    // Reading up to the limit would take gigabytes.
    check_node_count(text.lines().filter(|line| line.trim_start().starts_with('%')).count())?;
    let mut parser = Parser {
        lines: text.lines(),
        line_number: 0,
        version: VERSION,
        data,
        model: Model::default(),
        symbols: Symbols::default(),
        values: FxHashMap::default(),
    };
    parser.model.allowance.grant(file_bytes);
    parser.model().map_err(|error| invalid!("line {}: {error}", parser.line_number))?;
    Ok(Model { allowance: parser.model.allowance.translated(), ..parser.model })
}

struct Parser<'a> {
    lines: std::str::Lines<'a>,
    line_number: usize,
    version: u32,
    data: Bytes,
    model: Model,
    symbols: Symbols,
    values: FxHashMap<&'a str, Value>,
}

fn end_line(c: &Cursor) -> Result<()> {
    if c.is_at_end() { Ok(()) } else { Err(c.expected("the end of the line")) }
}

impl<'a> Parser<'a> {
    fn next_line(&mut self) -> Option<Cursor<'a>> {
        self.lines
            .by_ref()
            .inspect(|_| self.line_number += 1)
            .map(Cursor)
            .find(|line| !line.is_at_end())
    }

    fn required_line(&mut self) -> Result<Cursor<'a>> {
        self.next_line().ok_or_else(|| invalid!("the text ends too soon"))
    }

    fn define(&mut self, name: &'a str, ty: Type) -> Result<Value> {
        check_node_count(self.model.value_count())?;
        let value = Value(self.model.types.len() as u32);
        ensure!(self.values.insert(name, value).is_none(), "%{name} is defined twice");
        self.model.types.push(ty);
        Ok(value)
    }

    fn define_all(&mut self, names: &[&'a str], types: &[Type]) -> Result<Vec<Value>> {
        ensure!(
            names.len() == types.len(),
            "{} values are named, but the types are {types:?}",
            names.len()
        );
        names.iter().zip(types).map(|(name, ty)| self.define(name, ty.clone())).collect()
    }

    fn value(&self, name: &str) -> Result<Value> {
        self.values.get(name).copied().ok_or_else(|| invalid!("%{name} is not defined"))
    }

    fn operands(&self, c: &mut Cursor) -> Result<Vec<Value>> {
        c.value_names()?.into_iter().map(|name| self.value(name)).collect()
    }

    fn model(&mut self) -> Result<()> {
        let mut header = self.required_line()?;
        header.expect("kiln ")?;
        let version: u32 = header.literal()?;
        let is_known = (1..=VERSION).contains(&version);
        ensure!(
            is_known,
            "the file has version {version}, but this Netkiln reads versions 1 to {VERSION}"
        );
        self.version = version;
        while let Some(mut line) = self.next_line() {
            self.statement(&mut line)?;
            end_line(&line)?;
        }
        ensure!(!self.model.graph.results.is_empty(), "the text ends before any output");
        Ok(())
    }

    fn statement(&mut self, c: &mut Cursor<'a>) -> Result<()> {
        let is_free = c.eat("dim ");
        if is_free || c.eat("symbol ") {
            let (name, min) = (c.symbol_name()?, c.key("min")?.literal()?);
            let symbol = match () {
                () if self.version >= 2 && is_free && c.eat("typical=") => {
                    Symbol::open(name, min, c.literal()?)
                }
                () if self.version >= 2 && c.eat("ceiling=") => {
                    Symbol::below(name, min, c.sum(&self.symbols, 0)?)
                }
                () => Symbol::new(name, min, c.key("max")?.literal()?),
            };
            self.model.dims.extend(is_free.then(|| symbol.clone()));
            ensure!(
                self.symbols.insert(symbol.name().to_owned(), symbol.clone()).is_none(),
                "{symbol} is declared twice"
            );
        } else if c.eat("metadata ") {
            let key = c.string()?;
            c.expect("=")?;
            self.model.metadata.push((key, c.string()?));
        } else if c.eat("input ") {
            ensure!(self.model.variables.is_empty(), "inputs come before variables");
            let input = self.parameter(c)?;
            self.model.inputs.push(input);
        } else if c.eat("variable ") {
            let name = self.parameter(c)?.name;
            c.expect("=")?;
            self.model.variables.push(Variable { name, initial: parse_op::tensor(c, &self.data)? });
        } else if c.eat("output ") {
            ensure!(
                self.model.graph.results.len() == self.model.outputs.len(),
                "outputs come before next values"
            );
            self.model.outputs.push(port(c)?);
            self.result(c)?;
        } else if c.eat("next ") {
            let due =
                self.model.variables.get(self.model.graph.results.len() - self.model.outputs.len());
            ensure!(
                due.map(|due| &due.name) == Some(&c.string()?),
                "next values come in the variables' order"
            );
            self.result(c)?;
        } else {
            let node = self.node(c, 0)?;
            self.model.graph.nodes.push(node);
        }
        Ok(())
    }

    fn parameter(&mut self, c: &mut Cursor<'a>) -> Result<Port> {
        let (name, port) = (c.value_name()?, port(c)?);
        c.expect(":")?;
        let value = self.define(name, c.ty(&self.symbols)?)?;
        self.model.graph.params.push(value);
        Ok(port)
    }

    fn result(&mut self, c: &mut Cursor) -> Result<()> {
        c.expect("=")?;
        let value = self.value(c.value_name()?)?;
        self.model.graph.results.push(value);
        Ok(())
    }

    /// Leaves the cursor at the end of the node's last line.
    fn node(&mut self, c: &mut Cursor<'a>, depth: usize) -> Result<Node> {
        let names = c.value_names()?;
        if !names.is_empty() {
            c.expect("=")?;
        }
        let (name, inputs) = (c.word()?, self.operands(c)?);
        let mut op = parse_op::op(name, c, &self.symbols, &self.data)?;
        ensure!(
            version_of(&op) <= self.version,
            "`{name}` needs the first line to be `kiln {}`",
            version_of(&op)
        );
        if let Op::Encoded(weights) = &op {
            self.model.allowance.spend_bytes(weights.decoded_bytes())?;
        }
        let mut types = if c.eat(":") { c.separated(|c| c.ty(&self.symbols))? } else { Vec::new() };
        let source = |c: &mut Cursor| Ok(Origin::new(&c.string()?, &c.string()?));
        let sources = if c.eat("from ") { c.separated(source)? } else { Vec::new() };
        match &mut op {
            Op::If { then, otherwise } => {
                *then = self.region(c, &[], depth)?;
                c.expect("else")?;
                *otherwise = self.region(c, &[], depth)?;
            }
            Op::Extern { .. } => {}
            Op::While { body } => *body = self.region(c, &types, depth)?,
            op => {
                let operand_types: Vec<&Type> =
                    inputs.iter().map(|&input| self.model.type_of(input)).collect();
                let inferred = Vec::from_iter(op.infer(&operand_types)?);
                ensure!(
                    types.is_empty() || types == inferred,
                    "{name} gives {inferred:?}, not {types:?}"
                );
                types = inferred;
            }
        }
        self.model.allowance.spend_steps(op.steps())?;
        let origin = sources.iter().fold(Origin::default(), |all, source| all.merged(source));
        Ok(Node {
            op,
            inputs: inputs.into(),
            outputs: self.define_all(&names, &types)?.into(),
            origin,
        })
    }

    /// Leaves the cursor just after the closing brace.
    fn region(&mut self, c: &mut Cursor<'a>, param_types: &[Type], depth: usize) -> Result<Graph> {
        ensure!(depth < MAX_NESTING, "branches and loops nest more than {MAX_NESTING} deep");
        let names = if c.eat("with ") { c.value_names()? } else { Vec::new() };
        let mut graph = Graph { params: self.define_all(&names, param_types)?, ..Graph::default() };
        c.expect("{")?;
        loop {
            end_line(c)?;
            *c = self.required_line()?;
            if c.eat("yield") {
                break;
            }
            graph.nodes.push(self.node(c, depth + 1)?);
        }
        graph.results = self.operands(c)?;
        end_line(c)?;
        *c = self.required_line()?;
        c.expect("}")?;
        Ok(graph)
    }
}

fn port(c: &mut Cursor) -> Result<Port> {
    let name = c.string()?;
    if !c.sees("scale=") {
        return Ok(Port { name, quantization: None });
    }
    let (scale, zero_point) = (c.literals("scale")?, c.literals("zero_point")?);
    let mut optional = |key| c.eat(key).then(|| c.literal()).transpose();
    let quantization =
        Quantization { scale, zero_point, axis: optional("axis=")?, block: optional("block=")? };
    Ok(Port { name, quantization: Some(quantization) })
}
