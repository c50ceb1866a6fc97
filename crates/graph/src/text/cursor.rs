//! Reads the words, lists and literals of one line.

use std::str::FromStr;

use rustc_hash::FxHashMap;

use crate::{DType, Dim, Error, Result, Scalar, Symbol, Type, ensure, invalid};

/// How deeply the functions in a size may nest.
const MAX_DIM_DEPTH: usize = 64;

pub(super) type Symbols = FxHashMap<String, Symbol>;

/// What is left of a line.
pub(super) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    pub fn is_at_end(&self) -> bool {
        self.0.trim_start().is_empty() || self.sees("//")
    }

    pub fn sees(&self, text: &str) -> bool {
        self.0.trim_start().starts_with(text)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.0.trim_start().strip_prefix(text).map(|rest| self.0 = rest).is_some()
    }

    pub fn expected(&self, what: &str) -> Error {
        invalid!(
            "expected {what}, but found `{}`",
            self.0.trim_start().chars().take(20).collect::<String>()
        )
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// Passes `name=`.
    pub fn key(&mut self, name: &str) -> Result<&mut Self> {
        self.expect(&format!("{name}="))?;
        Ok(self)
    }

    fn run(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let (run, rest) = text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()));
        self.0 = rest;
        run
    }

    pub fn word(&mut self) -> Result<&'a str> {
        Some(self.run(|c| c.is_ascii_alphanumeric() || c == '_'))
            .filter(|word| !word.is_empty())
            .ok_or_else(|| self.expected("a name"))
    }

    /// A word that `meaning` knows.
    pub fn named<T>(&mut self, what: &str, meaning: impl Fn(&str) -> Option<T>) -> Result<T> {
        let word = self.word()?;
        meaning(word).ok_or_else(|| invalid!("`{word}` is not {what}"))
    }

    /// A number or a truth value.
    pub fn literal<T: FromStr>(&mut self) -> Result<T> {
        let text = self.run(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        text.parse().map_err(|_| invalid!("`{text}` is not a valid {}", std::any::type_name::<T>()))
    }

    pub fn element(&mut self, dtype: DType) -> Result<Scalar> {
        if self.eat("0x") {
            return Ok(Scalar::from_bits(
                dtype,
                self.named("hexadecimal", |bits| u64::from_str_radix(bits, 16).ok())?,
            ));
        }
        Ok(match dtype {
            DType::F64 => Scalar::from_f64(dtype, self.literal()?),
            _ if dtype.is_float() => Scalar::from_f64(dtype, self.literal::<f32>()?.into()),
            _ => {
                let (value, (least, greatest)) = (self.literal()?, dtype.integer_range());
                ensure!((least..=greatest).contains(&value), "{value} does not fit {dtype}");
                Scalar::from_i128(dtype, value)
            }
        })
    }

    /// A quoted string, with Rust's escapes.
    pub fn string(&mut self) -> Result<String> {
        self.expect("\"")?;
        let mut text = String::new();
        loop {
            text.push(match self.character()? {
                '"' => return Ok(text),
                '\\' => self.escaped()?,
                plain => plain,
            });
        }
    }

    fn character(&mut self) -> Result<char> {
        let next = self.0.chars().next().ok_or_else(|| invalid!("a string does not end"))?;
        self.0 = &self.0[next.len_utf8()..];
        Ok(next)
    }

    fn escaped(&mut self) -> Result<char> {
        Ok(match self.character()? {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            '0' => '\0',
            'u' => {
                self.expect("{")?;
                let code = self.named("a character", |hex| {
                    char::from_u32(u32::from_str_radix(hex, 16).ok()?)
                })?;
                self.expect("}")?;
                code
            }
            plain => plain,
        })
    }

    /// One or more items with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("[")?;
        let items = if self.sees("]") { Vec::new() } else { self.separated(item)? };
        self.expect("]")?;
        Ok(items)
    }

    /// `name=[..]` of literals.
    pub fn literals<T: FromStr>(&mut self, name: &str) -> Result<Vec<T>> {
        self.key(name)?.list(Cursor::literal)
    }

    /// The names of any number of values.
    pub fn value_names(&mut self) -> Result<Vec<&'a str>> {
        if self.sees("%") { self.separated(Cursor::value_name) } else { Ok(Vec::new()) }
    }

    pub fn value_name(&mut self) -> Result<&'a str> {
        self.expect("%")?;
        self.word()
    }

    pub fn symbol_name(&mut self) -> Result<String> {
        if self.sees("\"") { self.string() } else { self.word().map(str::to_owned) }
    }

    pub fn symbol(&mut self, symbols: &Symbols) -> Result<Symbol> {
        let name = self.symbol_name()?;
        symbols
            .get(&name)
            .cloned()
            .ok_or_else(|| invalid!("`{name}` is not declared by `dim` or `symbol`"))
    }

    pub fn dtype(&mut self) -> Result<DType> {
        self.named("an element type", |name| {
            DType::ALL.into_iter().find(|dtype| dtype.name() == name)
        })
    }

    pub fn ty(&mut self, symbols: &Symbols) -> Result<Type> {
        let ty = Type { dtype: self.dtype()?, shape: self.dims(symbols)? };
        ty.check_limits()?;
        Ok(ty)
    }

    pub fn dims(&mut self, symbols: &Symbols) -> Result<Vec<Dim>> {
        self.list(|cursor| cursor.sum(symbols, 0))
    }

    pub fn sum(&mut self, symbols: &Symbols, depth: usize) -> Result<Dim> {
        ensure!(depth < MAX_DIM_DEPTH, "a size nests more than {MAX_DIM_DEPTH} deep");
        let mut sum = Dim::ZERO;
        loop {
            let sign = if self.eat("-") { -1 } else { 1 };
            let mut term = self.factor(symbols, sign, depth)?;
            while self.eat("*") {
                term = term * self.factor(symbols, 1, depth)?;
                term.check_length()?;
            }
            sum = sum + term;
            sum.check_length()?;
            if !self.sees("-") && !self.eat("+") {
                return Ok(sum);
            }
        }
    }

    fn factor(&mut self, symbols: &Symbols, sign: i64, depth: usize) -> Result<Dim> {
        type Function = fn(&Dim, &Dim) -> Dim;
        let functions: [(&str, Function); 3] =
            [("floordiv(", Dim::floor_div), ("min(", Dim::minimum), ("max(", Dim::maximum)];
        if let Some((_, function)) = functions.into_iter().find(|(name, _)| self.eat(name)) {
            let arguments = self.separated(|cursor| cursor.sum(symbols, depth + 1))?;
            self.expect(")")?;
            ensure!(arguments.len() == 2, "a function of sizes takes two arguments");
            return Ok(function(&arguments[0], &arguments[1]) * sign);
        }
        if self.0.trim_start().starts_with(|c: char| c.is_ascii_digit()) {
            let signed =
                |digits: &str| i64::try_from(digits.parse::<i128>().ok()? * i128::from(sign)).ok();
            return self.named("a size", signed).map(Dim::from);
        }
        Ok(Dim::from(self.symbol(symbols)?) * sign)
    }
}
