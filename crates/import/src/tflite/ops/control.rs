//! Branches, loops, variables and hash tables.

use std::collections::BTreeMap;

use netkiln_graph::compose::LookupTable;
use netkiln_graph::{Expr, MAX_NESTING, ensure};

use super::{Call, Code, Item, Row, items, one};
use crate::tflite::schema::Operator;
use crate::tflite::scope::resource_name;
use crate::{Error, Result};

const IF: i32 = 118;
const WHILE: i32 = 119;
const STABLEHLO_WHILE: i32 = 200;
const COMPOSITE: i32 = 206;
const CASE: i32 = 209;
pub(in crate::tflite) const CALL_ONCE: i32 = 129;
pub(in crate::tflite) const VAR_HANDLE: i32 = 142;
pub(in crate::tflite) const READ_VARIABLE: i32 = 143;
pub(in crate::tflite) const ASSIGN_VARIABLE: i32 = 144;

pub(super) const OPERATORS: &[Row] = &[
    items(IF, "IF", |n| {
        let [then, otherwise] = [subgraph(n, 0)?, subgraph(n, 1)?];
        branch(n, n.held(0)?.reshape(&[]), then, &|| call(n, otherwise))
    }),
    items(CASE, "STABLEHLO_CASE", |n| case(n, 0, &callees(n.operator)?)),
    items(STABLEHLO_WHILE, "STABLEHLO_WHILE", repeat),
    items(WHILE, "WHILE", repeat),
    items(COMPOSITE, "STABLEHLO_COMPOSITE", |n| {
        n.scope.importer.call(subgraph(n, 1)?, &arguments(n, 0)?)
    }),
    // Initializers have run by the time that variables are declared.
    items(CALL_ONCE, "CALL_ONCE", |_| Ok(Vec::new())),
    items(VAR_HANDLE, "VAR_HANDLE", |n| Ok(vec![Item::Resource(resource_name(n.operator)?)])),
    one(READ_VARIABLE, "READ_VARIABLE", read),
    items(ASSIGN_VARIABLE, "ASSIGN_VARIABLE", assign),
    items(136, "HASHTABLE", |n| Ok(vec![Item::Resource(format!("table {}", n.option::<i32>(0)?))])),
    items(138, "HASHTABLE_IMPORT", fill_table),
    one(137, "HASHTABLE_FIND", find),
    one(139, "HASHTABLE_SIZE", |n| Ok(n.builder.dims(&[table(n)?.size().into()]))),
];

/// The subgraphs that an operator calls.
pub(super) fn callees(operator: &Operator) -> Result<Vec<usize>> {
    let fields: &[usize] = match operator.code {
        Code::Builtin(CASE) => {
            return Ok(operator.options.list::<i32>(0)?.iter().map(|&it| it as usize).collect());
        }
        Code::Builtin(IF | WHILE | STABLEHLO_WHILE) => &[0, 1],
        Code::Builtin(CALL_ONCE) => &[0],
        Code::Builtin(COMPOSITE) => &[1],
        _ => &[],
    };
    fields.iter().map(|&field| Ok(operator.options.get::<i32>(field)? as usize)).collect()
}

fn subgraph(n: &Call, field: usize) -> Result<usize> {
    Ok(n.option::<i32>(field)? as usize)
}

fn arguments<'b>(n: &Call<'_, 'b>, first: usize) -> Result<Vec<Item<'b>>> {
    (first..n.count()).map(|input| n.item(input)).collect()
}

/// Which values flow through a region: the tensors among some items, and then every variable.
struct Flow<'b> {
    items: Vec<Item<'b>>,
    variables: BTreeMap<String, Expr<'b>>,
}

fn carriers<'i, 'b>(item: &'i mut Item<'b>) -> &'i mut [Expr<'b>] {
    match item {
        Item::Tensor(x) => std::slice::from_mut(x),
        Item::Complex(parts) => parts,
        Item::Resource(_) => &mut [],
    }
}

impl<'b> Flow<'b> {
    fn now(n: &Call<'_, 'b>, items: Vec<Item<'b>>) -> Flow<'b> {
        Flow { items, variables: n.scope.importer.variables.borrow().clone() }
    }

    fn values(&self) -> Vec<Expr<'b>> {
        self.items
            .clone()
            .iter_mut()
            .flat_map(carriers)
            .map(|x| *x)
            .chain(self.variables.values().copied())
            .collect()
    }

    /// Takes up `values` in place of its own: sets the variables, and gives the items.
    fn resume(&self, n: &Call<'_, 'b>, values: &[Expr<'b>]) -> Vec<Item<'b>> {
        let (mut items, mut variables) = (self.items.clone(), self.variables.clone());
        let tensors = items.iter_mut().flat_map(carriers);
        tensors
            .chain(variables.values_mut())
            .zip(values)
            .for_each(|(place, &value)| *place = value);
        n.scope.importer.variables.replace(variables);
        items
    }
}

/// Calls a branch with the inputs that follow the one that chose it.
fn call<'b>(n: &Call<'_, 'b>, subgraph: usize) -> Result<Vec<Item<'b>>> {
    n.scope.importer.call(subgraph, &arguments(n, 1)?)
}

/// Chooses among the branches from `first` on. An index that is out of range takes the last.
fn case<'b>(n: &Call<'_, 'b>, first: usize, branches: &[usize]) -> Result<Vec<Item<'b>>> {
    ensure!((1..MAX_NESTING).contains(&branches.len()), "it has {} branches", branches.len());
    if first + 1 == branches.len() {
        return call(n, branches[first]);
    }
    let (importer, is_chosen) = (n.scope.importer, n.held(0)?.reshape(&[]).equal(first as i64));
    importer.depth.update(|depth| depth + 1);
    let results = branch(n, is_chosen, branches[first], &|| case(n, first + 1, branches));
    importer.depth.update(|depth| depth - 1);
    results
}

type Arm<'a, 'b> = &'a dyn Fn() -> Result<Vec<Item<'b>>>;

fn branch<'b>(
    n: &Call<'_, 'b>,
    condition: Expr<'b>,
    then: usize,
    otherwise: Arm<'_, 'b>,
) -> Result<Vec<Item<'b>>> {
    if let Some(holds) = condition.as_truth() {
        return if holds { call(n, then) } else { otherwise() };
    }
    let (before, mut after) = (Flow::now(n, Vec::new()), Flow::now(n, Vec::new()));
    let mut arm = |translate: Arm<'_, 'b>| {
        n.builder.region(&[], |_| {
            before.resume(n, &before.values());
            after = Flow::now(n, translate()?);
            Ok::<_, Error>(after.values())
        })
    };
    let (then, otherwise) = (arm(&|| call(n, then))?, arm(otherwise)?);
    Ok(after.resume(n, &n.builder.if_else(condition, then, otherwise)?))
}

fn repeat<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let importer = n.scope.importer;
    let goes_on = |items: &[Item<'b>]| match importer.call(subgraph(n, 0)?, items)?[..] {
        [Item::Tensor(condition)] => Ok(condition.reshape(&[])),
        _ => Err(Error::Malformed("its condition is not one tensor".to_owned())),
    };
    let arguments = arguments(n, 0)?;
    let (first, flow) = (goes_on(&arguments)?, Flow::now(n, arguments));
    let results = n.builder.while_loop(first, &flow.values(), |values| {
        let next = importer.call(subgraph(n, 1)?, &flow.resume(n, values))?;
        Ok::<_, Error>([vec![goes_on(&next)?], Flow::now(n, next).values()].concat())
    })?;
    Ok(flow.resume(n, &results))
}

fn resource(n: &Call) -> Result<String> {
    match n.item(0)? {
        Item::Resource(name) => Ok(name),
        _ => Err(Error::Malformed("its first input is not a resource".to_owned())),
    }
}

fn read<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let name = resource(n)?;
    let value = n.scope.importer.variables.borrow().get(&name).copied();
    value.ok_or_else(|| Error::Malformed(format!("the variable `{name}` has no value")))
}

fn assign<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let value = n.held(1)?;
    n.scope.importer.variables.borrow_mut().insert(resource(n)?, value);
    Ok(Vec::new())
}

/// A table takes only its first contents.
fn fill_table<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let keys = n.interface().constant(n.held(1)?.flatten(), "a table's keys")?;
    let values = n.interface().constant(n.held(2)?.flatten(), "a table's values")?;
    ensure!(keys.len() == values.len(), "it has {} keys for {} values", keys.len(), values.len());
    n.builder.spend_bytes(keys.len() * size_of::<(i64, netkiln_graph::Scalar)>())?;
    let table = LookupTable::new(&keys.to_vec::<i64>(), &values)?;
    ensure!(table.size() == keys.len(), "the hash table has a key twice");
    n.scope.importer.tables.borrow_mut().entry(resource(n)?).or_insert(table);
    Ok(Vec::new())
}

fn table(n: &Call) -> Result<LookupTable> {
    let table = n.scope.importer.tables.borrow().get(&resource(n)?).cloned();
    table.ok_or_else(|| Error::Malformed("its hash table is never filled".to_owned()))
}

fn find<'b>(n: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Ok(table(n)?.find(n.held(1)?, n.held(2)?.flatten().at(0, 0)))
}
