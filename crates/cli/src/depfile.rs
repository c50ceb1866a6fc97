//! The files that a build read, as a rule that Make, Ninja and CMake take.

use std::path::{self, Path};

use anyhow::{Result, bail};

/// Where `output` is absolute so are the files, since the tool may then be in another folder.
pub fn rule<'a>(output: &Path, files: impl IntoIterator<Item = &'a Path>) -> Result<String> {
    let name = |file: &Path| {
        escape(&if output.is_absolute() { path::absolute(file)? } else { file.to_owned() })
    };
    let names = files.into_iter().map(name).collect::<Result<Vec<_>>>()?;
    let mut text = escape(output)? + ":";
    // Make takes a first word with `=` for an assignment, and has no escape that Ninja shares. So
    // another goes first.
    if names.first().is_some_and(|name| name.contains('=')) {
        text += &format!(" {}", escape(&std::env::current_exe()?)?);
    }
    text.extend(names.iter().map(|name| format!(" \\\n  {name}")));
    // With a rule of its own, a file that has gone makes Make build again, and not stop.
    text.extend(names.iter().filter(|name| !name.contains('=')).map(|name| format!("\n\n{name}:")));
    Ok(text + "\n")
}

fn escape(path: &Path) -> Result<String> {
    let has_no_escape = |c: char| c.is_control() || matches!(c, ';' | '|');
    let Some(text) =
        path.to_str().filter(|text| !text.contains(has_no_escape) && !text.ends_with(['\\', ':']))
    else {
        bail!("--depfile cannot name {path:?}, since Make and Ninja have no way to spell it");
    };
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '$' => escaped.push('$'),
            // On Windows it follows a drive's letter.
            ':' if cfg!(windows) => {}
            ' ' | '#' | ':' => {
                // Backslashes are literal, except just before an escape.
                let backslashes = escaped.len() - escaped.trim_end_matches('\\').len();
                escaped += &"\\".repeat(backslashes + 1);
            }
            _ => {}
        }
        escaped.push(c);
    }
    Ok(escaped)
}
