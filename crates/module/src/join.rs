//! Joins modules that were compiled apart.

use crate::{Module, Place, Relocation, SECTION_ALIGNMENT};

impl Module {
    /// Appends `other`. Each of its private functions that has the name of an export here only stands in for that one,
    /// and is left out. An export that has a stand-in becomes private.
    pub fn join(&mut self, other: Module) {
        self.constants.resize(self.constants.len().next_multiple_of(SECTION_ALIGNMENT), 0);
        let (constants, earlier) = (self.constants.len() as u32, self.functions.len());
        self.constants.extend(other.constants);
        self.data.extend(other.data.into_iter().map(|data| crate::Data { offset: data.offset + constants, ..data }));

        let (mut places, mut moves) = (Vec::new(), Vec::new());
        for mut function in other.functions {
            let is_stood_for = |own: &crate::Function| own.exported && !function.exported && own.name == function.name;
            let code = function.offset..function.offset + function.size;
            if let Some(real) = self.functions[..earlier].iter().position(is_stood_for) {
                self.functions[real].exported = false;
                places.push(real as u32);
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
                Place::ImportSlot(index) => Place::ImportSlot(self.import(&other.imports[index as usize])),
                Place::Constants | Place::Weights => place,
            };
            addend += if place == Place::Constants { constants.into() } else { 0 };
            self.relocations.push(Relocation { offset: offset - code.start + start, kind, place, addend });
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
