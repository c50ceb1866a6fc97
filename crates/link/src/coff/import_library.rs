//! The library by which a program links against a DLL: a short record for each export, and three
//! objects from which a linker makes the DLL's entry in the program's import directory.

use netkiln_module::Module;

use super::file::{Object, Reference};
use super::symbols::{ELSEWHERE, GLOBAL, LOCAL, SECTION};
use super::{MACHINE, WRITABLE, slot_symbol};
use crate::Error;
use crate::archive::{self, Member};
use crate::layout::Layout;
use crate::record::{c_string, padded, record};

const END_OF_DIRECTORY: &str = "__NULL_IMPORT_DESCRIPTOR";
const ENTRY_BYTES: usize = 20;
/// A function, found by exactly its symbol's name.
const CODE_BY_NAME: u16 = 1 << 2;

pub fn import_library(module: &Module, dll: &str) -> Result<Layout<'static>, Error> {
    let stem = dll.rsplit_once('.').map_or(dll, |(stem, _)| stem);
    let (entry, end_of_slots) =
        (format!("__IMPORT_DESCRIPTOR_{stem}"), format!("\x7f{stem}_NULL_THUNK_DATA"));
    let mut members = vec![
        directory_entry(dll, &entry, &end_of_slots)?,
        zeros(END_OF_DIRECTORY, &[".idata$3"], ENTRY_BYTES, 4)?,
        zeros(&end_of_slots, &[".idata$5", ".idata$4"], 8, 8)?,
    ];
    for (hint, function) in (0u16..).zip(crate::exports(module)) {
        let names = [c_string(&function.name), c_string(dll)].concat();
        let (signature, version, time) = ([0, u16::MAX], 0u16, 0u32);
        let contents = record![
            signature,
            version,
            MACHINE,
            time,
            names.len() as u32,
            hint,
            CODE_BY_NAME,
            names
        ];
        let symbols = vec![slot_symbol(&function.name), function.name.clone()];
        members.push(Member { symbols, contents: Layout::of(contents) });
    }
    archive::gnu(dll, members)
}

/// It refers to the two objects that end its lists, so that the linker takes them too.
fn directory_entry(dll: &str, symbol: &str, end_of_slots: &str) -> Result<Member<'static>, Error> {
    let mut object = Object::default();
    object.symbols.add(symbol, GLOBAL, 1, 0);
    object.symbols.add(".idata$2", SECTION, 1, 0);
    let name = object.symbols.add(".idata$6", LOCAL, 2, 0);
    let [lookups, slots] =
        [".idata$4", ".idata$5"].map(|name| object.symbols.add(name, SECTION, ELSEWHERE, 0));
    object.symbols.add(END_OF_DIRECTORY, GLOBAL, ELSEWHERE, 0);
    object.symbols.add(end_of_slots, GLOBAL, ELSEWHERE, 0);
    let fields = [(0, lookups), (12, name), (16, slots)]
        .map(|(offset, symbol)| Reference::in_image(offset, symbol));
    object.section(".idata$2", WRITABLE, 4, vec![0; ENTRY_BYTES], fields.into());
    object.section(".idata$6", WRITABLE, 2, padded(c_string(dll), 2), Vec::new());
    Ok(Member { symbols: vec![symbol.to_owned()], contents: object.into_layout()? })
}

fn zeros(
    symbol: &str,
    sections: &[&'static str],
    bytes: usize,
    alignment: usize,
) -> Result<Member<'static>, Error> {
    let mut object = Object::default();
    object.symbols.add(symbol, GLOBAL, 1, 0);
    sections
        .iter()
        .for_each(|name| object.section(name, WRITABLE, alignment, vec![0; bytes], Vec::new()));
    Ok(Member { symbols: vec![symbol.to_owned()], contents: object.into_layout()? })
}
