//! A crate's modules, and which of them name which.
//!
//! Each path is followed through imports and re-exports to the module that defines it. Siblings are
//! then compared at each level of the tree. A module and the folder that it is in may name each
//! other, as a type does whose `impl` blocks are spread over files.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// The segments of a path. That of a module starts from its crate's root.
type Segments = Vec<String>;

/// Globs may import each other, so following them has to end somewhere.
const MAX_STEPS: usize = 8;

/// After a name that both a module and a function have, this chooses the module.
const AS_MODULE: &str = "self";

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path that its code spells, outside unit tests.
    mentioned: BTreeSet<Segments>,
    children: Vec<syn::ItemMod>,
    exported_macros: Vec<String>,
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn joined(path: &[String], name: impl ToString) -> Segments {
    [path, &[name.to_string()]].concat()
}

impl Module {
    fn of(items: &[Item]) -> Module {
        let mut module = Module::default();
        for item in items {
            let name = match item {
                Item::Const(item) => Some(&item.ident),
                Item::Enum(item) => Some(&item.ident),
                Item::Fn(item) => Some(&item.sig.ident),
                Item::Static(item) => Some(&item.ident),
                Item::Struct(item) => Some(&item.ident),
                Item::Trait(item) => Some(&item.ident),
                Item::Type(item) => Some(&item.ident),
                Item::Macro(item) => item.ident.as_ref(),
                _ => None,
            };
            module.defined.extend(name.map(ToString::to_string));
            module.visit_item(item);
        }
        module
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(path) => return self.import(&joined(prefix, &path.ident), &path.tree),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(prefix, tree));
            }
            UseTree::Glob(_) => {
                self.mentioned.insert(prefix.to_vec());
                return self.globs.push(prefix.to_vec());
            }
            UseTree::Name(plain) => (&plain.ident, None),
            UseTree::Rename(renamed) => (&renamed.ident, Some(renamed.rename.to_string())),
        };
        let path = if name == "self" { prefix.to_vec() } else { joined(prefix, name) };
        self.imported.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.mentioned.insert(joined(&path, AS_MODULE));
    }

    /// A macro's arguments are not parsed, so its paths are found as words with `::` between them.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(word) => {
                    path = joined(if colons == 2 { &path } else { &[] }, word);
                    self.mentioned.extend((path.len() > 1).then(|| path.clone()));
                    colons = 0;
                }
                other => {
                    (path, colons) = (Segments::new(), 0);
                    if let TokenTree::Group(group) = other {
                        self.scan(group.stream());
                    }
                }
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.children.extend((!is_for_tests(&item.attrs)).then(|| item.clone()));
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree);
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        if item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export")) {
            self.exported_macros.extend(item.ident.as_ref().map(ToString::to_string));
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.scan(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentioned
            .insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text =
        std::fs::read_to_string(file).unwrap_or_else(|cause| panic!("{}: {cause}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|cause| panic!("{}: {cause}", file.display())).items
}

/// What a path stands for.
enum Meaning {
    Module(Segments),
    /// An item of this module.
    Item(Segments),
}

/// For each module, the siblings that it or a module within it names, each with one place that
/// does.
type Uses = BTreeMap<Segments, BTreeMap<Segments, String>>;

#[derive(Default)]
pub struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// `source` is the folder that holds its `lib.rs`.
    pub fn read(source: &Path) -> Crate {
        let mut all = Crate::default();
        all.add(Vec::new(), source, &parse(&source.join("lib.rs")));
        let exported = all.0.iter().flat_map(|(path, module)| {
            module.exported_macros.iter().map(|name| (name.clone(), joined(path, name)))
        });
        let exported: Vec<_> = exported.collect();
        all.0.entry(Vec::new()).or_default().imported.extend(exported);
        all
    }

    fn add(&mut self, path: Segments, folder: &Path, items: &[Item]) {
        let module = Module::of(items);
        for child in &module.children {
            let inner = folder.join(child.ident.to_string());
            let file = Some(inner.with_extension("rs"))
                .filter(|file| file.exists())
                .unwrap_or(inner.join("mod.rs"));
            let items =
                child.content.as_ref().map_or_else(|| parse(&file), |content| content.1.clone());
            self.add(joined(&path, &child.ident), &inner, &items);
        }
        self.0.insert(path, module);
    }

    /// `None` for what is local, or in another crate.
    fn resolve(&self, from: &[String], path: &[String], steps: usize) -> Option<Meaning> {
        let mut at = from.to_vec();
        for (position, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => at.clear(),
                "self" => {}
                "super" => _ = at.pop(),
                _ => {
                    match self.look_up(&at, name, position + 1 == path.len(), steps.checked_sub(1)?)
                    {
                        Some(Meaning::Module(inner)) => at = inner,
                        // A macro may have defined it.
                        None if position > 0 => return Some(Meaning::Item(at)),
                        item => return item,
                    }
                }
            }
        }
        Some(Meaning::Module(at))
    }

    fn look_up(&self, at: &[String], name: &str, is_last: bool, steps: usize) -> Option<Meaning> {
        let (module, child) = (&self.0[at], joined(at, name));
        // A function may have the name of a module, and only the module can have a path go on from
        // it.
        if self.0.contains_key(&child) && !(is_last && module.imported.contains_key(name)) {
            Some(Meaning::Module(child))
        } else if module.defined.contains(name) {
            Some(Meaning::Item(at.to_vec()))
        } else if let Some(path) = module.imported.get(name) {
            self.resolve(at, &if is_last { path.clone() } else { joined(path, AS_MODULE) }, steps)
        } else {
            module.globs.iter().find_map(|glob| match self.resolve(at, glob, steps.min(2))? {
                Meaning::Module(other) => {
                    self.look_up(&other, name, is_last, steps.checked_sub(1)?)
                }
                Meaning::Item(_) => None,
            })
        }
    }

    fn uses(&self) -> Uses {
        let mut uses = Uses::new();
        for (user, module) in &self.0 {
            for path in &module.mentioned {
                let Some(Meaning::Module(used) | Meaning::Item(used)) =
                    self.resolve(user, path, MAX_STEPS)
                else {
                    continue;
                };
                let Some(level) = user.iter().zip(&used).position(|(a, b)| a != b) else {
                    continue;
                };
                let spelled = path.strip_suffix(&[AS_MODULE.to_owned()]).unwrap_or(path).join("::");
                let witness =
                    format!("{} names {spelled}, of {}", user.join("::"), used.join("::"));
                uses.entry(user[..=level].to_vec())
                    .or_default()
                    .entry(used[..=level].to_vec())
                    .or_insert(witness);
            }
        }
        uses
    }

    /// The modules that have `segment` in some path.
    pub fn modules_that_name(&self, segment: &str) -> Vec<String> {
        let names = |module: &Module| module.mentioned.iter().flatten().any(|name| name == segment);
        self.0.iter().filter(|(_, module)| names(module)).map(|(path, _)| path.join("::")).collect()
    }

    /// The shortest circle through each module that is in one, as the places that close it.
    pub fn circles(&self) -> BTreeSet<Vec<String>> {
        let uses = self.uses();
        uses.keys().filter_map(|start| shortest_circle(&uses, start)).collect()
    }
}

fn shortest_circle(uses: &Uses, start: &Segments) -> Option<Vec<String>> {
    let (mut seen, mut pending) = (BTreeSet::new(), VecDeque::from([(start, Vec::new())]));
    while let Some((at, way)) = pending.pop_front() {
        for (next, witness) in
            uses.get(at).into_iter().flatten().filter(|(next, _)| seen.insert(*next))
        {
            let mut way = joined(&way, witness);
            if next == start {
                // The same circle is then found alike from each of its modules.
                way.sort();
                return Some(way);
            }
            pending.push_back((next, way));
        }
    }
    None
}
