//! Completes a shader's text: unrolls its marked loops, and adds the functions that it calls.

use std::sync::LazyLock;

use netkiln_kernel::math::coefficients::{ATAN, ERF, EXPM1, LOG_ERFC};
use rustc_hash::FxHashMap;

static LIBRARY: LazyLock<FxHashMap<String, String>> = LazyLock::new(|| {
    let series = [("expm1", EXPM1), ("erf", ERF), ("log_erfc", LOG_ERFC), ("atan", ATAN)];
    let series = series.map(|(name, [coefficients, _])| {
        let terms = coefficients.iter().rev().map(|coefficient| format!("{coefficient:?}"));
        let sum = terms.reduce(|rest, term| format!("{term} + x * ({rest})")).unwrap_or_default();
        format!("\nfn {name}_series(x: f32) -> f32 {{ return {sum}; }}")
    });
    let text = include_str!("library.wgsl").to_owned() + &series.concat();
    let entry = |rest: &str| Some((rest.split_once('(')?.0.to_owned(), format!("\nfn {rest}\n")));
    text.split("\nfn ").skip(1).filter_map(entry).collect()
});

/// `text`, and the library's functions that it calls.
pub fn linked(mut text: String) -> String {
    let (mut read, mut added) = (0, Vec::new());
    while let Some(length) = text[read..].find('(') {
        let before = &text[read..read + length];
        let name = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
        read += length + 1;
        if let Some((name, function)) = name.and_then(|name| LIBRARY.get_key_value(name))
            && !added.contains(&name)
        {
            added.push(name);
            text.push_str(function);
        }
    }
    text
}

/// Replaces each block that opens with `unroll i in COUNT {` by a copy for each `i`, so that the
/// arrays which it indexes stay in registers whatever a driver does with loops. `COUNT` is a number
/// or a `const` with one, and the block ends at the next `}` with the same indentation.
pub fn unrolled(text: &str) -> String {
    let constant = |line| str::strip_prefix(line, "const ")?.strip_suffix(';')?.split_once(" = ");
    let (lines, mut out) = (Vec::from_iter(text.lines()), String::new());
    unroll(&lines, &text.lines().filter_map(constant).collect(), &mut out);
    out
}

fn unroll(mut lines: &[&str], constants: &FxHashMap<&str, &str>, out: &mut String) {
    while let Some((line, rest)) = lines.split_first() {
        lines = rest;
        let ["unroll", counter, "in", count, "{"] = Vec::from_iter(line.split_whitespace())[..]
        else {
            out.extend([line, "\n"]);
            continue;
        };
        let closing = format!("{}}}", &line[..line.len() - line.trim_start().len()]);
        let end = rest.iter().position(|line| *line == closing).expect("each block is closed");
        let count: usize = constants.get(count).unwrap_or(&count).parse().expect("it is a number");
        for value in 0..count {
            out.push_str(&format!("{{ const {counter} = {value}i;\n"));
            unroll(&rest[..end], constants, out);
            out.push_str("}\n");
        }
        lines = &rest[end + 1..];
    }
}
