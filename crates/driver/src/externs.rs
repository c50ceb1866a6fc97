//! The C functions that a model leaves operators to.

use std::collections::BTreeMap;

use netkiln_graph::{Model, Op};
use netkiln_module::USER_IMPORT_PREFIX;

use crate::c_name::Parameters;
use crate::{Error, Result};

/// The function's name for each operator.
pub fn symbols(model: &Model) -> BTreeMap<String, String> {
    let (mut symbols, mut names) = (BTreeMap::new(), Parameters::new());
    model.graph.walk(&mut |node| {
        if let Op::Extern { operator, .. } = &node.op {
            symbols
                .entry(operator.clone())
                .or_insert_with(|| names.add(&format!("{USER_IMPORT_PREFIX}{operator}")));
        }
    });
    symbols
}

/// Refuses a model that has any, where nothing could link them.
pub fn refuse_any(model: &Model, place: &str) -> Result<()> {
    symbols(model).keys().next().map_or(Ok(()), |operator| {
        Err(Error::Refused(format!(
            "`{operator}` is left to a C function, which cannot be linked into {place}; \
             build a static library, an object, a .so or a .dylib"
        )))
    })
}

/// What the C header says of them.
pub fn declarations(model: &Model) -> String {
    let declare = |symbol: &String| format!("int32_t {symbol}(const netkiln_extern_call *call);\n");
    let functions: String = symbols(model).values().map(declare).collect();
    if functions.is_empty() {
        functions
    } else {
        format!("{}{functions}\n", include_str!("externs.h.in"))
    }
}
