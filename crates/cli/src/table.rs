//! Text for a terminal.

use std::io::{self, Write};

/// `text` with its control characters spelled out, so that a name from a model cannot command the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

/// `text` in at most `width` characters, keeping its end, which is where layers' names differ.
pub fn tail(text: &str, width: usize) -> String {
    let excess = text.chars().count().saturating_sub(width);
    if excess == 0 { text.to_owned() } else { ['…'].into_iter().chain(text.chars().skip(excess + 1)).collect() }
}

/// Prints rows under headings. A column whose heading begins with `>` is set to the right.
pub fn print(headings: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    let titles = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
    let cleaned = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
    let rows: Vec<Vec<String>> = [titles].into_iter().chain(cleaned).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..headings.len()).map(width).collect();
    let mut out = io::stdout().lock();
    for row in &rows {
        let cell = |((cell, &width), heading): ((&String, &usize), &&str)| match heading.starts_with('>') {
            true => format!("{cell:>width$}"),
            false => format!("{cell:width$}"),
        };
        writeln!(out, "{}", row.iter().zip(&widths).zip(headings).map(cell).collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{value:#}")
}
