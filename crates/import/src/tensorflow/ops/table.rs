//! Static hash tables of integer keys.

use netkiln_graph::compose::LookupTable;
use netkiln_graph::{ensure, invalid};

use super::{Call, Item, Operator, effect, items, one, variable_name};
use crate::Result;

pub(in crate::tensorflow) const FILLERS: &str =
    "InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2";

pub(super) const OPERATORS: &[Operator] = &[
    items("HashTable HashTableV2", "", handle),
    effect(FILLERS, fill),
    one("LookupTableFind LookupTableFindV2", |n| Ok(table(n)?.find(n.input(1)?, n.input(2)?))),
    one("LookupTableSize LookupTableSizeV2", |n| Ok(n.builder.dim(table(n)?.size()))),
];

fn handle<'b>(n: &Call<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["shared_name", "use_node_name_sharing"]);
    Ok(vec![Item::Handle(variable_name(n.node))])
}

fn name<'b>(n: &Call<'_, 'b>) -> Result<&'b str> {
    let Item::Handle(name) = n.item(0)? else {
        return Err(invalid!("its first input is no hash table").into());
    };
    Ok(name)
}

fn fill(n: &Call) -> Result<()> {
    let keys = n.interface.constant(n.input(1)?.flatten(), "a table's keys")?;
    let values = n.interface.constant(n.input(2)?.flatten(), "a table's values")?;
    ensure!(keys.dtype().is_integer(), "a table's keys must be integers");
    n.builder.spend_bytes(keys.len() * size_of::<[i64; 3]>())?;
    let table = LookupTable::new(&keys.to_vec::<i64>(), &values)?;
    n.importer.variables.tables.borrow_mut().entry(name(n)?.to_owned()).or_insert(table);
    Ok(())
}

fn table(n: &Call) -> Result<LookupTable> {
    let table = n.importer.variables.tables.borrow().get(name(n)?).cloned();
    Ok(table.ok_or_else(|| invalid!("no node fills its hash table with constants"))?)
}
