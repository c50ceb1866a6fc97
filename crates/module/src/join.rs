//! Joins modules that were compiled apart.

use std::collections::BTreeMap;

use crate::{Data, Module, Place, Relocation, SECTION_ALIGNMENT};

impl Module {
    /// Appends `other`. Each of its private functions that has the name of an export here only
    /// stands in for that one, and is left out. An export that has a stand-in becomes private.
    pub fn join(&mut self, other: Module) {
        self.constants.resize(self.constants.len().next_multiple_of(SECTION_ALIGNMENT), 0);
        let constants = self.constants.len() as u32;
        self.constants.extend(other.constants);
        self.data.extend(
            other.data.into_iter().map(|data| Data { offset: data.offset + constants, ..data }),
        );

        let exported = self.functions.iter().zip(0..).filter(|(function, _)| function.exported);
        let exports: BTreeMap<String, u32> =
            exported.map(|(function, index)| (function.name.clone(), index)).collect();
        let (mut places, mut moves) = (Vec::new(), Vec::new());
        for mut function in other.functions {
            let code = function.offset..function.offset + function.size;
            if let Some(&real) = exports.get(&function.name).filter(|_| !function.exported) {
                self.functions[real as usize].exported = false;
                places.push(real);
                continue;
            }
            self.text.resize(self.text.len().next_multiple_of(SECTION_ALIGNMENT), 0);
            function.offset = self.text.len() as u32;
            self.text.extend(&other.text[code.start as usize..code.end as usize]);
            moves.push((code, function.offset));
            places.push(self.functions.len() as u32);
            self.functions.push(function);
        }

        for Relocation { offset, kind, place, mut addend } in other.relocations {
            let (code, start) = &moves[moves.partition_point(|(code, _)| code.end <= offset)];
            let place = match place {
                Place::Function(index) => Place::Function(places[index as usize]),
                Place::ImportSlot(index) => {
                    Place::ImportSlot(self.import(&other.imports[index as usize]))
                }
                Place::Constants | Place::Weights => place,
            };
            addend += if place == Place::Constants { constants.into() } else { 0 };
            self.relocations.push(Relocation {
                offset: offset - code.start + start,
                kind,
                place,
                addend,
            });
        }
    }

    fn import(&mut self, name: &str) -> u32 {
        let known = self.imports.iter().position(|import| import == name);
        known.unwrap_or_else(|| {
            self.imports.push(name.to_owned());
            self.imports.len() - 1
        }) as u32
    }
}
