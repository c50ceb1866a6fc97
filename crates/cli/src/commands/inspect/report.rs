//! What `inspect` counts, and how it shows that.

use std::collections::{BTreeMap, BTreeSet};

use netkiln_graph::{self as graph, Dim, Op};
use netkiln_import as import;
use serde_json::{Value, json};

use crate::table;

/// A longer formula for the arithmetic would tell nobody anything.
const LONGEST_FORMULA: usize = 160;

/// What is known of a file. One that cannot be imported leaves gaps.
#[derive(Default)]
pub struct Report {
    /// In the form of a [`netkiln_driver::Signature`], with null for what is unknown.
    pub signature: Value,
    /// The dimensions that have no bound.
    pub open: Vec<String>,
    pub operators: BTreeMap<String, usize>,
    pub parameters: Option<usize>,
    /// Of products and convolutions, with a loop's body counted once.
    pub multiply_adds: Option<Dim>,
    pub unsupported: Vec<import::UnsupportedOperator>,
    /// Whatever else stopped the import.
    pub problem: Option<String>,
}

/// The operators are those of the source nodes that are left after constants are folded.
pub fn census(model: &graph::Model) -> Report {
    let (mut parameters, mut multiply_adds, mut sources) = (0, Dim::ZERO, BTreeSet::new());
    // Tied embeddings are one matrix, which two nodes read.
    let mut seen = BTreeSet::new();
    let mut unseen = |matrix: &graph::Blocks| {
        let is_new = seen.insert((matrix.row_bytes(0).as_ptr(), matrix.rows()));
        if is_new { matrix.rows() * matrix.depth() } else { 0 }
    };
    model.graph.walk(&mut |node| {
        let shape = |value: graph::Value| &model.type_of(value).shape;
        let by_each_weight = |pixels: &[Dim]| {
            Dim::product(&pixels[..pixels.len() - 1]) * Dim::product(shape(node.inputs[1]))
        };
        let work = match &node.op {
            Op::Constant(tensor) => return parameters += tensor.without_broadcast().len(),
            Op::Encoded(weights) => return parameters += weights.codes().len(),
            Op::BlockRows(table) => {
                parameters += unseen(table);
                Dim::ZERO
            }
            Op::BlockProduct(product) => {
                parameters += unseen(&product.weights);
                Dim::product(shape(node.inputs[0])) * product.weights.rows()
            }
            // Each query meets the keys, and then the values.
            Op::Attention(_) => {
                Dim::product(shape(node.inputs[0]).iter().chain(&shape(node.inputs[1])[1..2])) * 2
            }
            Op::MatMul => {
                Dim::product(shape(node.outputs[0]).iter().chain(shape(node.inputs[0]).last()))
            }
            Op::Conv { .. } => by_each_weight(shape(node.outputs[0])),
            Op::ConvTranspose { .. } => by_each_weight(shape(node.inputs[0])),
            _ => Dim::ZERO,
        };
        multiply_adds = &multiply_adds + &work;
        sources.extend(node.origin.sources().iter().map(|source| (&source.operator, &source.name)));
    });
    let mut report = Report {
        parameters: Some(parameters),
        multiply_adds: Some(multiply_adds),
        ..Report::default()
    };
    sources
        .into_iter()
        .for_each(|(operator, _)| *report.operators.entry(operator.to_string()).or_default() += 1);
    report
}

impl Report {
    /// The most multiply-adds, or where open dimensions decide them, their formula if it is short.
    fn arithmetic(&self) -> (Option<i64>, Option<String>) {
        let Some(work) = &self.multiply_adds else { return (None, None) };
        match work.symbols().iter().any(|symbol| self.open.iter().any(|name| name == symbol.name()))
        {
            true => {
                (None, Some(work.to_string()).filter(|formula| formula.len() <= LONGEST_FORMULA))
            }
            false => (Some(work.upper_bound()), None),
        }
    }

    pub fn as_json(&self) -> Value {
        let (multiply_adds, formula) = self.arithmetic();
        let entry = |entry: &import::UnsupportedOperator| {
            json!({
                "operator": entry.operator, "nodes": entry.nodes,
            })
        };
        json!({
            "signature": self.signature,
            "operators": self.operators,
            "parameters": self.parameters,
            "multiply_adds": multiply_adds,
            "multiply_adds_formula": formula,
            "open_dims": self.open,
            "unsupported": self.unsupported.iter().map(entry).collect::<Value>(),
            "problem": self.problem,
        })
    }

    fn interface_rows(&self) -> Vec<Vec<String>> {
        let text = |value: &Value| match value {
            Value::Null => "?".to_owned(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let (listed, mut rows) =
            (|key: &str| self.signature[key].as_array().into_iter().flatten(), Vec::new());
        for role in ["input", "output"] {
            for port in listed(&format!("{role}s")) {
                let shape = port["shape"]
                    .as_array()
                    .map(|shape| shape.iter().map(text).collect::<Vec<_>>().join(", "));
                let ty = format!("{}[{}]", text(&port["dtype"]), shape.as_deref().unwrap_or("…"));
                rows.push(vec![role.to_owned(), text(&port["name"]), ty]);
            }
        }
        let dimension = |name: String, range: String| vec!["dimension".to_owned(), name, range];
        rows.extend(
            listed("dims").map(|dim| {
                dimension(text(&dim["name"]), format!("{}..{}", dim["min"], dim["max"]))
            }),
        );
        rows.extend(self.open.iter().map(|name| dimension(name.clone(), "open".to_owned())));
        rows
    }

    pub fn print(&self) -> std::io::Result<()> {
        let counted =
            |(operator, count): (&String, &usize)| vec![operator.clone(), count.to_string()];
        let missing = |entry: &import::UnsupportedOperator| {
            vec![entry.operator.clone(), entry.nodes.join(", ")]
        };
        let tables: [(&[&str], Vec<Vec<String>>); 3] = [
            (&["role", "~name", "type"], self.interface_rows()),
            (&["operator", ">nodes"], self.operators.iter().map(counted).collect()),
            (&["unsupported", "nodes"], self.unsupported.iter().map(missing).collect()),
        ];
        for (index, (headings, rows)) in
            tables.iter().filter(|table| !table.1.is_empty()).enumerate()
        {
            if index > 0 {
                table::line("")?;
            }
            table::print(headings, rows)?;
        }
        if let Some(parameters) = self.parameters {
            let arithmetic = match self.arithmetic() {
                (Some(limit), _) => format!(", at most {limit} multiply-adds"),
                (_, Some(formula)) => format!(", {formula} multiply-adds"),
                _ if self.multiply_adds.is_some() => {
                    "; give the open dimensions to count the arithmetic".to_owned()
                }
                _ => String::new(),
            };
            table::line("")?;
            table::line(&format!("{parameters} parameters{arithmetic}"))?;
        }
        let mut problem = self.problem.iter().flat_map(|problem| problem.lines());
        problem.try_for_each(|line| table::paragraph(0, table::BAD, &format!("problem: {line}")))
    }
}
