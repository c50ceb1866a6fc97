//! The name that a mistyped one was probably meant to be.

use crate::Model;

/// Comparing takes quadratic time, and nobody types a longer name.
const LONGEST_NAME: usize = 256;

/// The end of a message about an unknown name: a question if one of `known` is close to it, and
/// otherwise nothing.
pub fn did_you_mean<S: AsRef<str>>(given: &str, known: impl IntoIterator<Item = S>) -> String {
    if given.len() > LONGEST_NAME {
        return String::new();
    }
    let (lower, max_edits) = (given.to_lowercase(), given.len().div_ceil(3));
    let edits = |name: S| {
        let is_near =
            name.as_ref() != given && name.as_ref().len().abs_diff(given.len()) <= max_edits;
        let edits = is_near.then(|| strsim::osa_distance(&lower, &name.as_ref().to_lowercase()))?;
        (edits <= max_edits && edits < given.len()).then_some((edits, name))
    };
    let closest = known.into_iter().filter_map(edits).min_by_key(|(edits, _)| *edits);
    closest.map(|(_, name)| format!("; did you mean `{}`?", name.as_ref())).unwrap_or_default()
}

impl Model {
    /// [`did_you_mean`], among the names of the source's nodes.
    pub fn did_you_mean_node(&self, given: &str) -> String {
        let mut names = Vec::new();
        self.graph.walk(&mut |node| {
            names.extend(node.origin.sources().iter().map(|source| source.name.clone()))
        });
        did_you_mean(given, names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_is_offered() {
        let known = ["x", "input_ids", "image", "images"];
        assert_eq!(did_you_mean("imgae", known), "; did you mean `image`?");
        assert_eq!(did_you_mean("INPUT_ID", known), "; did you mean `input_ids`?");
        assert_eq!(did_you_mean("X", known), "; did you mean `x`?");
        assert_eq!(["y", "mask", ""].map(|name| did_you_mean(name, known)), ["", "", ""]);
    }
}
