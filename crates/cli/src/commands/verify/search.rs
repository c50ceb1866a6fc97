//! Finds the first layer at which compiled code leaves the evaluator.

use netkiln_driver::Result;
use netkiln_graph::{Model, Tensor, Value};

/// Runs a model, one way or the other.
pub type Run<'a> = &'a dyn Fn(&Model) -> Result<Vec<Tensor>>;

pub struct Search<'a> {
    pub model: &'a Model,
    pub compiled: Run<'a>,
    pub evaluated: Run<'a>,
    pub tolerance: f64,
}

impl Search<'_> {
    pub fn first_difference(&self) -> Result<Option<String>> {
        let nodes = &self.model.graph.nodes;
        let computed = nodes.iter().enumerate().filter(|(_, node)| !node.inputs.is_empty());
        let values =
            computed.flat_map(|(at, node)| node.outputs.iter().map(move |&value| (at, value)));
        let values: Vec<(usize, Value)> =
            values.filter(|&(_, value)| !self.model.type_of(value).dtype.is_packed()).collect();
        let expected = (self.evaluated)(&self.exposing(values.iter().map(|entry| entry.1)))?;
        // The first of the values at these positions that is wrong, when they alone are outputs.
        let first_wrong = |chosen: Vec<usize>| -> Result<Option<usize>> {
            if chosen.is_empty() {
                return Ok(None);
            }
            let actual =
                (self.compiled)(&self.exposing(chosen.iter().map(|&index| values[index].1)))?;
            let wrong = chosen
                .iter()
                .zip(&actual)
                .find(|(index, actual)| super::error(actual, &expected[**index]) > self.tolerance);
            Ok(wrong.map(|(&index, _)| index))
        };

        let mut found = first_wrong((0..values.len()).collect())?;
        // With every value an output, nothing is fused and little is rewritten, which hides a fault
        // in either. So the model is then cut ever shorter, with only what crosses the cut as its
        // outputs.
        if found.is_none() {
            let last_reader = self.last_readers();
            let (mut sound, mut faulty) = (0, nodes.len() + 1);
            let mut cut = nodes.len();
            while cut > sound {
                let crosses = |&index: &usize| {
                    values[index].0 < cut && last_reader[values[index].1.index()] >= cut
                };
                match first_wrong((0..values.len()).filter(crosses).collect())? {
                    Some(index) => (found, faulty) = (Some(index), cut),
                    None => sound = cut,
                }
                cut = sound.midpoint(faulty);
            }
        }
        Ok(found.map(|index| {
            let node = &nodes[values[index].0];
            if node.origin.sources().is_empty() {
                format!("an unnamed {}", node.op.name())
            } else {
                node.origin.to_string()
            }
        }))
    }

    /// The model with `values` as its outputs.
    fn exposing(&self, values: impl Iterator<Item = Value>) -> Model {
        let (mut open, values): (Model, Vec<Value>) = (self.model.clone(), values.collect());
        open.outputs = (0..values.len()).map(|index| index.to_string().as_str().into()).collect();
        open.graph.results.splice(..self.model.outputs.len(), values);
        open
    }

    /// For each value, the position of the last node of the main graph that reads it. Results are
    /// read after all.
    fn last_readers(&self) -> Vec<usize> {
        let (graph, mut last) = (&self.model.graph, vec![0; self.model.value_count()]);
        for (at, node) in graph.nodes.iter().enumerate() {
            node.each_read(&mut |value| last[value.index()] = at);
        }
        graph.results.iter().for_each(|value| last[value.index()] = graph.nodes.len());
        last
    }
}
