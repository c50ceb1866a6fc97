//! Text for a terminal: it fits the width, has colour only where that is wanted, and shows names as
//! text.

use std::io::{self, Write};

use anstyle::Style;
use netkiln_driver::is_disruptive;
pub use netkiln_driver::printable;
use textwrap::core::display_width;

const GAP: usize = 2;
/// No column of text is made narrower than this to fit a terminal.
const NARROWEST: usize = 8;
/// No column of names is wider than this.
const WIDEST_NAME: usize = 48;

pub const BOLD: Style = Style::new().bold();
pub const BAD: Style = anstyle::AnsiColor::Red.on_default();
pub const GOOD: Style = anstyle::AnsiColor::Green.on_default();

/// `COLUMNS`, or else the terminal's. A file or a pipe has no limit.
fn width() -> usize {
    let given = std::env::var("COLUMNS")
        .ok()
        .and_then(|columns| columns.parse().ok())
        .filter(|&columns| columns > 0);
    given
        .or_else(|| Some(terminal_size::terminal_size_of(io::stdout())?.0.0.into()))
        .unwrap_or(usize::MAX / 2)
}

/// `text` in at most `width` columns, keeping its end, which is where layers' names differ.
pub fn tail(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.to_owned();
    }
    let starts = text.char_indices().rev().map(|(start, _)| start).take(2 * width);
    format!(
        "…{}",
        &text[starts
            .take_while(|&start| display_width(&text[start..]) < width)
            .last()
            .unwrap_or(text.len())..]
    )
}

/// A name in at most `width` columns. Its words are cut short first, since its numbers tell one
/// layer from another.
pub fn abridged(name: &str, width: usize) -> String {
    let with_words_of = |limit: usize| {
        let mut letters = 0;
        let is_kept = |c: &char| {
            letters = if c.is_lowercase() { letters + 1 } else { usize::from(c.is_alphabetic()) };
            letters <= limit
        };
        name.chars().filter(is_kept).collect::<String>()
    };
    let fits = |text: &String| display_width(text) <= width;
    (1..=width).rev().map(with_words_of).find(fits).unwrap_or_else(|| tail(name, width))
}

/// Prints rows under headings. A heading that begins with `>` is for numbers, which are set to the
/// right. One that begins with `~` is for names, which lose their beginnings if they do not fit.
/// Other text wraps.
pub fn print(headings: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    print_styled(headings, rows, |_| Style::new())
}

/// As [`print`], with a style for each row.
pub fn print_styled(
    headings: &[&str],
    rows: &[Vec<String>],
    style: impl Fn(usize) -> Style,
) -> io::Result<()> {
    let titles =
        headings.iter().map(|heading| heading.trim_start_matches(['>', '~']).to_owned()).collect();
    let cleaned = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
    let rows: Vec<Vec<String>> = [titles].into_iter().chain(cleaned).collect();
    let widths = fitted_widths(headings, &rows);
    let mut out = anstream::stdout().lock();
    for (index, row) in rows.iter().enumerate() {
        let lines_of = |column: usize| match headings[column].starts_with('~') {
            true => vec![tail(&row[column], widths[column]).into()],
            false => textwrap::wrap(&row[column], widths[column]),
        };
        let (cells, style): (Vec<_>, _) =
            ((0..row.len()).map(lines_of).collect(), index.checked_sub(1).map_or(BOLD, &style));
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let padded = |column: usize| {
                let text = cells[column].get(line).map_or("", |text| text);
                let padding = " ".repeat(widths[column].saturating_sub(display_width(text)));
                if headings[column].starts_with('>') {
                    padding + text
                } else {
                    text.to_owned() + &padding
                }
            };
            let text = (0..row.len()).map(padded).collect::<Vec<_>>().join(&" ".repeat(GAP));
            writeln!(out, "{style}{}{style:#}", text.trim_end())?;
        }
    }
    Ok(())
}

/// Takes from the widest column of text until the table fits.
fn fitted_widths(headings: &[&str], rows: &[Vec<String>]) -> Vec<usize> {
    let natural = |column: usize| {
        let widest = rows.iter().map(|row| display_width(&row[column])).max().unwrap_or(0);
        if headings[column].starts_with('~') { widest.min(WIDEST_NAME) } else { widest }
    };
    let mut widths: Vec<usize> = (0..headings.len()).map(natural).collect();
    for _ in width()..widths.iter().sum::<usize>() + GAP * (widths.len() - 1) {
        let can_shrink =
            |&column: &usize| !headings[column].starts_with('>') && widths[column] > NARROWEST;
        let Some(widest) =
            (0..widths.len()).filter(can_shrink).max_by_key(|&column| widths[column])
        else {
            break;
        };
        widths[widest] -= 1;
    }
    widths
}

/// Prints `text` with this indentation, wrapped to fit.
pub fn paragraph(indent: usize, style: Style, text: &str) -> io::Result<()> {
    let (first, later, text) = (" ".repeat(indent), " ".repeat(indent + GAP), printable(text));
    let options = textwrap::Options::new(width()).initial_indent(&first).subsequent_indent(&later);
    let mut out = anstream::stdout().lock();
    textwrap::wrap(&text, options)
        .iter()
        .try_for_each(|line| writeln!(out, "{style}{line}{style:#}"))
}

/// Prints `text` as it is, wrapped to fit.
pub fn line(text: &str) -> io::Result<()> {
    paragraph(0, Style::new(), text)
}

/// An amount to three figures, with a prefix of the SI: `1.25 M`.
pub fn amount(value: f64) -> String {
    let power = (1..=5).take_while(|&power| value >= 0.9995 * 1e3f64.powi(power)).count();
    let scaled = value / 1e3f64.powi(power as i32);
    let decimals =
        if power == 0 { 0 } else { usize::from(scaled < 99.95) + usize::from(scaled < 9.995) };
    format!("{scaled:.decimals$} {}", ["", "k", "M", "G", "T", "P"][power])
}

pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    // JSON lets some characters that command a terminal stand as they are. They can only be in its
    // strings.
    let escaped = |c: char| match is_disruptive(c) && c != '\n' {
        true => format!("\\u{:04x}", c as u32),
        false => c.to_string(),
    };
    writeln!(
        io::stdout().lock(),
        "{}",
        format!("{value:#}").chars().map(escaped).collect::<String>()
    )
}
