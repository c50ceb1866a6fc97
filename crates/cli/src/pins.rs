//! Files of pins, which `tune` writes and `--pins` reads: a `PATTERN=CHOICE` on each line.

use std::path::Path;

use netkiln_driver::{Error, Result};

/// A pattern and a choice.
pub type Pin = (String, String);

pub fn read(path: &Path) -> Result<Vec<Pin>> {
    netkiln_import::note_read(path);
    let refuse = |why: String| Error::Refused(format!("in --pins {}, {why}", path.display()));
    parse(&std::fs::read_to_string(path).map_err(|cause| refuse(cause.to_string()))?)
        .map_err(|line| refuse(format!("line {line} is not PATTERN=CHOICE")))
}

/// Fails with the number of a bad line. A node's name may hold `=`, so it ends at the last one.
fn parse(text: &str) -> Result<Vec<Pin>, usize> {
    let lines = (1..).zip(text.lines().map(str::trim));
    let pin = |(number, line): (usize, &str)| {
        let (pattern, choice) = line.rsplit_once('=').ok_or(number)?;
        Ok((pattern.to_owned(), choice.to_owned()))
    };
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(pin).collect()
}

pub fn text(comment: &str, pins: &[Pin]) -> String {
    let lines = pins.iter().map(|(pattern, choice)| format!("{pattern}={choice}\n"));
    format!("# {comment}\n") + &lines.collect::<String>()
}

/// A pattern for one node's name, which can stand on a line of a file.
pub fn pattern_for(name: &str) -> String {
    let escaped = |c: char| match c {
        '?' | '*' | '[' | ']' | '{' | '}' | '#' | ' ' | '\\' => format!("[{c}]"),
        // A pattern is matched byte by byte.
        _ if c.is_control() || c.is_whitespace() => "?".repeat(c.len_utf8()),
        _ => c.to_string(),
    };
    name.chars().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_a_file() {
        for name in ["/a/Conv", "", "#1", " a=b ", "x[0]{1,2}*?", "a\\b", "a\nb\u{2028}", "é"] {
            let written = text("a comment", &[(pattern_for(name), "panel2".to_owned())]);
            let [(pattern, choice)] = &parse(&written).unwrap()[..] else { panic!("{written}") };
            let matcher = globset::Glob::new(pattern).unwrap().compile_matcher();
            assert!(matcher.is_match(name) && !matcher.is_match(format!("{name}0")), "{pattern}");
            assert_eq!(choice, "panel2");
        }
        assert_eq!(parse("a=direct\n\nb\n"), Err(3));
    }
}
