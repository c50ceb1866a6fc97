//! Names in which each `*` stands for any text.

/// What the stars of `pattern` stand for in `name`, if it fits. The first star takes as little as
/// it can.
fn captures<'n>(pattern: &str, name: &'n str) -> Option<Vec<&'n str>> {
    let mut literals = pattern.split('*');
    let mut rest = name.strip_prefix(literals.next()?)?;
    let Some(last) = literals.next_back() else { return rest.is_empty().then(Vec::new) };
    rest = rest.strip_suffix(last)?;
    let mut captured = Vec::new();
    for literal in literals {
        let (before, after) = rest.split_once(literal)?;
        captured.push(before);
        rest = after;
    }
    captured.push(rest);
    Some(captured)
}

pub(crate) fn fits(pattern: &str, name: &str) -> bool {
    captures(pattern, name).is_some()
}

/// If `name` fits `pattern`, the name that `other` gives with the same text for its stars.
pub(crate) fn counterpart(pattern: &str, name: &str, other: &str) -> Option<String> {
    if pattern == name {
        return Some(other.to_owned());
    }
    let mut captured = captures(pattern, name)?.into_iter();
    let filled = |part: &str| match part.strip_suffix('*') {
        Some(literal) => format!("{literal}{}", captured.next().unwrap_or("*")),
        None => part.to_owned(),
    };
    Some(other.split_inclusive('*').map(filled).collect())
}

#[cfg(test)]
mod tests {
    use super::counterpart;

    #[test]
    fn stars_carry_over_in_order() {
        let output = |input| counterpart("past.*.decoder.*", input, "present.*.decoder.*");
        assert_eq!(output("past.11.decoder.key").as_deref(), Some("present.11.decoder.key"));
        assert_eq!(output("past.11.encoder.key"), None);
        assert_eq!(counterpart("a*a", "a", "*"), None);
        assert_eq!(counterpart("h", "h", "hn").as_deref(), Some("hn"));
    }
}
