//! The variables of a model: resources, which a subgraph that is called once initializes, and
//! recurrent state.

use netkiln_graph::{DType, Dim, Expr, Type, Variable};

use super::ops::{self, ASSIGN_VARIABLE, CALL_ONCE, READ_VARIABLE, VAR_HANDLE};
use super::quantized::Coding;
use super::schema::{Code, Operator, TensorInfo};
use super::scope::{Importer, resource_name, state_name};
use crate::{Error, Result};

/// Gives every variable its value at the start of a call, and lists those that persist, in the
/// model's order. Resources are constants if nothing that runs can assign one.
pub(super) fn declare<'b>(
    importer: &Importer<'b>,
    subgraph: usize,
    operators: &[&'b Operator<'b>],
) -> Result<Vec<(String, Type)>> {
    let (interface, file) = (importer.interface, importer.file);
    let reached = ops::reachable(file, subgraph, operators, false)?;
    let with_code = |code: i32| {
        reached.iter().filter(move |(_, operator)| operator.code == Code::Builtin(code))
    };
    let zeros = |info: &TensorInfo| -> Result<Expr<'b>> {
        let dtype = if Coding::of(info)?.is_some() { DType::I16 } else { info.dtype()? };
        Ok(interface.builder.full(
            dtype,
            &info.shape.iter().map(|&extent| Dim::from(extent)).collect::<Vec<_>>(),
            0.0,
        ))
    };
    for (_, once) in with_code(CALL_ONCE) {
        importer.call(once.options.get::<i32>(0)? as usize, &[])?;
    }

    // A resource that was never initialized reads as zeros.
    let handles: std::collections::BTreeMap<_, _> = with_code(VAR_HANDLE)
        .filter_map(|&(number, handle)| Some(((number, *handle.outputs.first()?), handle)))
        .collect();
    for &(number, operator) in with_code(READ_VARIABLE).chain(with_code(ASSIGN_VARIABLE)) {
        let handle = operator
            .inputs
            .first()
            .copied()
            .flatten()
            .and_then(|tensor| handles.get(&(number, tensor)));
        let value = operator.outputs.first().copied().or(operator.inputs.get(1).copied().flatten());
        if let (Some(handle), Some(value)) = (handle, value) {
            let initial = zeros(&file.subgraphs[number].tensors[value])?;
            importer.variables.borrow_mut().entry(resource_name(handle)?).or_insert(initial);
        }
    }
    let mut variables = importer.variables.borrow_mut();
    let assigns = with_code(ASSIGN_VARIABLE).next().is_some();
    let mut names: Vec<String> = variables.keys().filter(|_| assigns).cloned().collect();
    for &(number, operator) in &reached {
        for &tensor in operator
            .inputs
            .iter()
            .flatten()
            .filter(|&&tensor| file.subgraphs[number].tensors[tensor].is_variable)
        {
            let name = state_name(number, tensor);
            if variables
                .insert(name.clone(), zeros(&file.subgraphs[number].tensors[tensor])?)
                .is_none()
            {
                names.push(name);
            }
        }
    }
    let mut persistent = Vec::new();
    for name in names {
        let initial = interface
            .constant(variables[&name], &format!("the first value of the variable `{name}`"))?;
        let ty = initial.ty();
        variables.insert(
            name.clone(),
            interface.builder.variable(Variable { name: name.clone(), initial }, ty.clone()),
        );
        persistent.push((name, ty));
    }
    Ok(persistent)
}

/// What the variables that persist hold at the end of a call, which must have the types that they
/// began with.
pub(super) fn next_values<'b>(
    importer: &Importer<'b>,
    persistent: &[(String, Type)],
) -> Result<Vec<Expr<'b>>> {
    let next = |(name, ty): &(String, Type)| {
        let value = importer.variables.borrow()[name];
        let kept = value.with_extents(&ty.shape);
        if importer.interface.builder.check().is_err() || value.dtype() != ty.dtype {
            return Err(Error::Unsupported(format!(
                "changing the variable `{name}` from {ty} to {}",
                value.ty()
            )));
        }
        Ok(kept)
    };
    importer.interface.builder.check()?;
    persistent.iter().map(next).collect()
}
