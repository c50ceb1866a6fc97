//! Reads the text form. It checks names and syntax, and leaves types to the verifier.

use rustc_hash::FxHashMap;

use super::names::{offsets_of, op_named, type_named};
use super::tokens::Tokens;
use crate::ir::*;

/// Passes recurse over regions, so text may not nest them deeper than this.
const DEEPEST: usize = 200;
const DEFAULT_LANES: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    pub line: usize,
    pub message: String,
}

pub fn parse(text: &str) -> Result<Program, ParseError> {
    let mut program = Program::new(DEFAULT_LANES);
    parse_into(&mut program, text)?;
    Ok(program)
}

/// Adds the items of a text, which refer only to each other.
pub fn parse_into(program: &mut Program, text: &str) -> Result<(), ParseError> {
    let mut parser = Parser { lines: text.lines().map(Tokens).collect(), ..Parser::default() };
    let result = parser.declare_globals(program).and_then(|()| parser.items(program));
    result.map_err(|message| ParseError { line: parser.line, message })
}

#[derive(Default)]
struct Parser<'t> {
    lines: Vec<Tokens<'t>>,
    /// How many lines have been read.
    line: usize,
    globals: FxHashMap<(String, &'t str), Global>,
    numbers: FxHashMap<&'t str, i64>,
    /// The values of the function that is being read.
    types: Vec<Type>,
    scopes: Vec<FxHashMap<&'t str, Value>>,
    constants: Vec<Inst>,
}

fn ty(tokens: &mut Tokens) -> Result<Type, String> {
    let name = tokens.next();
    type_named(name).ok_or_else(|| format!("`{name}` is not a type"))
}

fn value_name<'t>(tokens: &mut Tokens<'t>) -> Result<&'t str, String> {
    let name = tokens.next();
    if name.starts_with('%') {
        Ok(name)
    } else {
        Err(format!("expected a value's name, but found `{name}`"))
    }
}

fn declaration<'t>(tokens: &mut Tokens<'t>) -> Result<(&'t str, Type), String> {
    let name = value_name(tokens)?;
    tokens.expect(":")?;
    Ok((name, ty(tokens)?))
}

impl<'t> Parser<'t> {
    fn next_line(&mut self) -> Option<Tokens<'t>> {
        let blank = self.lines[self.line..].iter().position(|line| !line.peek().is_empty())?;
        self.line += blank + 1;
        Some(self.lines[self.line - 1])
    }

    /// A first pass, so that a function may call a later one.
    fn declare_globals(&mut self, program: &Program) -> Result<(), String> {
        let mut counts = [program.functions.len(), program.imports.len(), program.data.len()];
        while let Some(mut tokens) = self.next_line() {
            tokens.eat("export");
            let keyword = tokens.next();
            let Some(kind) = ["func", "import", "data"].iter().position(|&word| word == keyword)
            else {
                continue;
            };
            let global =
                [Global::Function, Global::Import, Global::Data][kind](counts[kind] as u32);
            counts[kind] += 1;
            let name = tokens.global()?;
            if self.globals.insert(name.clone(), global).is_some() {
                return Err(format!("`@{}` is defined twice", name.0));
            }
        }
        self.line = 0;
        Ok(())
    }

    fn items(&mut self, program: &mut Program) -> Result<(), String> {
        while let Some(mut tokens) = self.next_line() {
            let exported = tokens.eat("export");
            match tokens.next() {
                "func" => program.functions.push(self.function(&mut tokens, exported)?),
                _ if exported => return Err("only a function can be exported".into()),
                "lanes" => program.lanes = self.integer(tokens.next())?,
                "const" => {
                    let name = tokens.next();
                    tokens.expect("=")?;
                    self.numbers.insert(name, self.integer(tokens.next())?);
                }
                "import" => {
                    let (name, params) = (tokens.global()?.0, tokens.tuple(ty)?);
                    let result = tokens.eat("->").then(|| ty(&mut tokens)).transpose()?;
                    program.imports.push(Import { name, params, result });
                }
                "data" => {
                    let name = tokens.global()?.0;
                    tokens.expect("=")?;
                    program.add_data(&name, tokens.string()?);
                }
                other => {
                    return Err(format!(
                        "expected `func`, `import`, `data`, `const` or `lanes`, but found `{other}`"
                    ));
                }
            }
            tokens.expect("")?;
        }
        Ok(())
    }

    fn integer<T: TryFrom<i64>>(&self, word: &str) -> Result<T, String> {
        let number = match word.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(|bits| bits as i64),
            None => self.numbers.get(word).copied().or_else(|| word.parse().ok()),
        };
        let number = number.ok_or_else(|| format!("expected an integer, but found `{word}`"))?;
        T::try_from(number).map_err(|_| format!("{number} is out of range here"))
    }

    fn function(&mut self, tokens: &mut Tokens<'t>, exported: bool) -> Result<Function, String> {
        let (name, params) = (tokens.global()?.0, tokens.tuple(declaration)?);
        let mut body = self.region(tokens, params)?;
        body.insts.splice(0..0, self.constants.drain(..));
        Ok(Function { name, exported, types: std::mem::take(&mut self.types), body })
    }

    fn new_value(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        Value(self.types.len() as u32 - 1)
    }

    fn define(&mut self, declared: Vec<(&'t str, Type)>) -> Result<Vec<Value>, String> {
        let define = |(name, ty)| {
            let value = self.new_value(ty);
            match self.scopes.last_mut().expect("a region is open").insert(name, value) {
                None => Ok(value),
                Some(_) => Err(format!("`{name}` is defined twice")),
            }
        };
        declared.into_iter().map(define).collect()
    }

    /// Reads from the `{` in `tokens`, and leaves there what follows the matching `}`.
    fn region(
        &mut self,
        tokens: &mut Tokens<'t>,
        params: Vec<(&'t str, Type)>,
    ) -> Result<Region, String> {
        tokens.expect("{")?;
        if self.scopes.len() == DEEPEST {
            return Err(format!("regions are nested more than {DEEPEST} deep"));
        }
        self.scopes.push(FxHashMap::default());
        let mut region = Region { params: self.define(params)?, ..Region::default() };
        loop {
            tokens.expect("")?;
            *tokens = self.next_line().ok_or("the text ends inside a function")?;
            if tokens.peek() == "}" || !region.yields.is_empty() {
                self.scopes.pop();
                return tokens.expect("}").map(|()| region);
            } else if tokens.eat("yield") {
                region.yields = tokens.list(&[""], |tokens| self.operand(tokens))?;
            } else {
                region.insts.push(self.instruction(tokens)?);
            }
        }
    }

    fn operand(&mut self, tokens: &mut Tokens<'t>) -> Result<Value, String> {
        let word = tokens.next();
        if word.starts_with('%') {
            let found = self.scopes.iter().rev().find_map(|scope| scope.get(word));
            return found.copied().ok_or_else(|| format!("`{word}` is not defined here"));
        }
        let ty = if tokens.eat(":") { ty(tokens)? } else { Type::Index };
        let bits = match (ty.lane(), word.parse::<f32>(), word.parse::<f64>()) {
            (Type::F32, Ok(number), _) => number.to_bits().into(),
            (Type::F64, _, Ok(number)) => number.to_bits(),
            (Type::I32, ..) => self.integer::<i32>(word)? as u64,
            _ => self.integer::<i64>(word)? as u64,
        };
        let value = self.new_value(ty);
        let (op, results) = (Op::Const(bits), [value].into());
        self.constants.push(Inst {
            op,
            args: Default::default(),
            results,
            regions: Vec::new(),
            origin: 0,
        });
        Ok(value)
    }

    fn global(&self, tokens: &mut Tokens<'t>) -> Result<Global, String> {
        if tokens.eat("weights") {
            return Ok(Global::Weights);
        }
        let name = tokens.global()?;
        self.globals.get(&name).copied().ok_or_else(|| format!("`@{}` is not defined", name.0))
    }

    /// An operation, with the part that is written as if it were the first operand.
    fn op(&self, tokens: &mut Tokens<'t>) -> Result<Op, String> {
        let name = tokens.next();
        let op = match op_named(name).ok_or_else(|| format!("`{name}` is not an operation"))? {
            Op::SwapLanes(_) => Op::SwapLanes(self.integer(tokens.next())?),
            Op::Interleave { high, .. } => {
                Op::Interleave { bytes: self.integer(tokens.next())?, high }
            }
            Op::Stack(_) => Op::Stack(self.integer(tokens.next())?),
            Op::Address(_) => Op::Address(self.global(tokens)?),
            Op::Call(_) => Op::Call(self.global(tokens)?),
            plain => return Ok(plain),
        };
        tokens.eat(",");
        Ok(op)
    }

    fn instruction(&mut self, tokens: &mut Tokens<'t>) -> Result<Inst, String> {
        let mut results = Vec::new();
        if tokens.peek().starts_with('%') {
            results = tokens.list(&["="], declaration)?;
            tokens.next();
        }
        let mut op = self.op(tokens)?;
        let mut offsets = offsets_of(&mut op).iter_mut();
        let args = tokens.list(&["", "!", "(", "{"], |tokens| {
            let value = self.operand(tokens)?;
            if let Some(offset) = offsets.next().filter(|_| tokens.eat("[")) {
                *offset = self.integer(tokens.next())?;
                tokens.expect("]")?;
            }
            Ok(value)
        })?;
        let origin = if tokens.eat("!") { self.integer(tokens.next())? } else { 0 };
        let regions = match op {
            Op::If => {
                let then = self.region(tokens, Vec::new())?;
                vec![
                    then,
                    if tokens.eat("else") {
                        self.region(tokens, Vec::new())?
                    } else {
                        Region::default()
                    },
                ]
            }
            Op::For | Op::While => {
                let counter = (op == Op::For).then_some(Type::Index);
                let types: Vec<Type> =
                    counter.into_iter().chain(results.iter().map(|result| result.1)).collect();
                let names = tokens.tuple(value_name)?;
                if names.len() != types.len() {
                    return Err(format!(
                        "the loop needs {} parameters, but has {}",
                        types.len(),
                        names.len()
                    ));
                }
                vec![self.region(tokens, names.into_iter().zip(types).collect())?]
            }
            _ => Vec::new(),
        };
        Ok(Inst { op, args: args.into(), results: self.define(results)?.into(), regions, origin })
    }
}
