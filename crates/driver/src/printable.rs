//! A model's names, made safe to show.

/// `text` with the characters that command a terminal, break a line or reorder one spelled out.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if is_disruptive(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn is_disruptive(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}
