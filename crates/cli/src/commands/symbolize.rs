//! `netkiln symbolize`

use std::io::{BufRead, Write};
use std::path::PathBuf;

use addr2line::gimli::{self, EndianSlice, LittleEndian};
use anyhow::{Context, Result};
use clap::Args;
use netkiln_import as import;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use serde_json::{Value, json};

use crate::table::{self, printable};

/// Turn addresses in a built file into layers, operators and lines
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln symbolize libmodel.so 0x2a40 0x31f8")]
pub struct Symbolize {
    /// A library, an object or an executable. Operators and lines need it to be built with -g
    library: PathBuf,
    /// In hexadecimal, or as in a backtrace: libmodel.so(+0x2a40) [default: the words on standard
    /// input]
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// The address at which the library was loaded, to subtract from each bare address
    #[arg(long, value_name = "ADDRESS", default_value = "0", value_parser = hexadecimal)]
    base: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn hexadecimal(text: &str) -> Result<u64> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    u64::from_str_radix(digits, 16)
        .ok()
        .with_context(|| format!("`{text}` is not an address in hexadecimal"))
}

type Reader<'a> = EndianSlice<'a, LittleEndian>;

struct Symbols<'a> {
    /// The address, end and name of each function, in order.
    functions: Vec<(u64, u64, &'a str)>,
    dwarf: addr2line::Context<Reader<'a>>,
    /// A DLL's symbols and DWARF count from the address at which it prefers to be loaded.
    base: u64,
}

/// What is at an address.
#[derive(Default)]
struct Found {
    address: u64,
    /// Its name, and how far into it the address is.
    function: Option<(String, u64)>,
    /// The names and operators of the nodes, innermost first. A kernel that layers share has them
    /// all.
    layers: Vec<(String, Option<String>)>,
    line: Option<(String, u32)>,
}

impl<'a> Symbols<'a> {
    fn read(bytes: &'a [u8]) -> Result<Symbols<'a>> {
        let file = object::File::parse(bytes)?;
        let function = |symbol: object::Symbol<'a, '_>| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            // Only ELF gives sizes. Elsewhere a function reaches to the next.
            let (start, size) = if symbol.size() > 0 {
                (symbol.address(), symbol.size())
            } else {
                (section.address(), section.size())
            };
            let is_code =
                symbol.kind() == SymbolKind::Text && section.kind() == object::SectionKind::Text;
            is_code.then_some((symbol.address(), start.saturating_add(size), symbol.name().ok()?))
        };
        let mut functions: Vec<_> =
            file.dynamic_symbols().chain(file.symbols()).filter_map(function).collect();
        functions.sort_by_key(|function| function.0);
        let section = |id: gimli::SectionId| {
            let bytes =
                file.section_by_name(id.name()).map_or(Ok(&[][..]), |section| section.data());
            bytes.map(|bytes| EndianSlice::new(bytes, LittleEndian))
        };
        let dwarf = addr2line::Context::from_dwarf(gimli::Dwarf::load(section)?)?;
        Ok(Symbols { functions, dwarf, base: file.relative_address_base() })
    }

    fn find(&self, relative: u64) -> Result<Found> {
        let address = relative.saturating_add(self.base);
        let before =
            &self.functions[..self.functions.partition_point(|function| function.0 <= address)];
        let function = before.last().filter(|function| address < function.1);
        let function = function.map(|&(start, _, name)| (demangled(name), address - start));
        let mut found = Found { address: relative, function, ..Found::default() };
        // The search takes a range, which the last address cannot begin.
        let address = address.min(u64::MAX - 1);
        let (mut frames, mut described) =
            (self.dwarf.find_frames(address).skip_all_loads()?, Vec::new());
        while let Some(frame) = frames.next()? {
            found.line = found
                .line
                .or_else(|| frame.location.and_then(|at| Some((at.file?.to_owned(), at.line?))));
            described
                .extend(frame.dw_die_offset.map(|entry| self.nodes(address, entry)).transpose()?);
        }
        // The last frame is the function, which says less than any that is inlined in it.
        described.truncate(described.len().saturating_sub(1).max(1));
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let layer = |node: &Value| Some((text(&node["layer"])?, text(&node["operator"])));
        found.layers = described.iter().flatten().filter_map(layer).collect();
        if described.is_empty() {
            let path = found
                .function
                .as_ref()
                .and_then(|(name, _)| name.split_once("::")?.1.rsplit_once("::"));
            found.layers.extend(path.map(|(layer, _)| (layer.replace("::", "/"), None)));
        }
        Ok(found)
    }

    /// What `-g` recorded of a frame's nodes.
    fn nodes(&self, address: u64, entry: gimli::UnitOffset) -> Result<Vec<Value>> {
        let Some(unit) = self.dwarf.find_dwarf_and_unit(address).skip_all_loads() else {
            return Ok(Vec::new());
        };
        let mut entry = unit.entry(entry)?;
        if let Some(gimli::AttributeValue::UnitRef(declared)) =
            entry.attr_value(gimli::DW_AT_abstract_origin)
        {
            entry = unit.entry(declared)?;
        }
        let Some(description) = entry.attr_value(gimli::DW_AT_description) else {
            return Ok(Vec::new());
        };
        Ok(serde_json::from_slice(unit.attr_string(description)?.slice())?)
    }
}

fn demangled(symbol: &str) -> String {
    let plain = cpp_demangle::Symbol::new(symbol).ok().and_then(|symbol| symbol.demangle().ok());
    plain.filter(|_| symbol.starts_with('_')).unwrap_or_else(|| symbol.to_owned())
}

impl Found {
    fn as_json(&self) -> Value {
        let node = |(layer, operator): &(String, Option<String>)| {
            json!({
                "layer": layer, "operator": operator,
            })
        };
        let ((function, offset), (file, line)) =
            (self.function.clone().unzip(), self.line.clone().unzip());
        let (layer, operator) = self.layers.first().cloned().unzip();
        json!({
            "address": format!("{:#x}", self.address),
            "layer": layer,
            "operator": operator.flatten(),
            "nodes": self.layers.iter().map(node).collect::<Value>(),
            "function": function,
            "offset": offset,
            "file": file,
            "line": line,
        })
    }

    fn as_text(&self) -> String {
        let Some((function, offset)) = &self.function else {
            return format!("{:#x}  not in any function", self.address);
        };
        let node = |(layer, operator): &(String, Option<String>)| match operator {
            Some(operator) => format!("{layer} ({operator})"),
            None => layer.clone(),
        };
        let words = [
            format!("{:#x}", self.address),
            self.layers.iter().map(node).collect::<Vec<_>>().join(", "),
            format!("in {function}+{offset:#x}"),
            self.line.as_ref().map(|(file, line)| format!("at {file}:{line}")).unwrap_or_default(),
        ];
        printable(&words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join("  "))
    }
}

impl Symbolize {
    pub fn run(self) -> Result<()> {
        let bytes = import::read_file(&self.library)?;
        let symbols = Symbols::read(&bytes).with_context(|| {
            format!("{} is not a native library, object or executable", self.library.display())
        })?;
        let mut all = Vec::new();
        let mut answer = |word: &str| {
            let found = symbols.find(self.address(word)?)?;
            match self.json {
                true => all.push(found.as_json()),
                false => writeln!(std::io::stdout(), "{}", found.as_text())?,
            }
            anyhow::Ok(())
        };
        self.addresses.iter().try_for_each(|word| answer(word))?;
        if self.addresses.is_empty() {
            // Each line is answered as it comes, so that another program can ask as it goes.
            std::io::stdin()
                .lock()
                .lines()
                .try_for_each(|line| line?.split_whitespace().try_for_each(&mut answer))?;
        }
        if self.json {
            table::print_json(&json!({ "addresses": all }))?;
        }
        Ok(())
    }

    /// Within the file. An offset after `+` is so already.
    fn address(&self, word: &str) -> Result<u64> {
        match word.rsplit_once('+') {
            Some((_, offset)) => hexadecimal(offset.split(')').next().unwrap_or_default()),
            None => hexadecimal(word)?
                .checked_sub(self.base)
                .with_context(|| format!("`{word}` is below --base")),
        }
    }
}
