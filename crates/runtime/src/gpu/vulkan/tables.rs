//! A manifest as read-only rows of 32-bit numbers, which loops walk.

use netkiln_kernel::{Builder, Element, Global, Operand, Program, Type, Val};

use crate::gpu::manifest::{Manifest, Region, Transfer};

#[derive(Clone, Copy)]
pub struct Table<const COLUMNS: usize> {
    data: Global,
    pub rows: usize,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(program: &mut Program, name: &str, rows: &[[usize; COLUMNS]]) -> Self {
        let bytes = rows.iter().flatten().flat_map(|&cell| (cell as u32).to_le_bytes()).collect();
        Table { data: program.add_data(&format!("gpu_{name}"), bytes), rows: rows.len() }
    }

    pub fn row<'b>(&self, index: Val<'b>) -> [Val<'b>; COLUMNS] {
        let b = index.builder;
        let start = b.address(self.data) + index * (4 * COLUMNS);
        std::array::from_fn(|column| b.load(Element::I32, start + 4 * column).to(Type::Index))
    }

    /// Calls `body` with the number and the cells of each row from `first` up to `end`.
    pub fn each<'b>(
        &self,
        b: &'b Builder,
        (first, end): (impl Operand<'b>, impl Operand<'b>),
        body: impl FnOnce(Val<'b>, [Val<'b>; COLUMNS]),
    ) {
        b.each((first, end, 1), |index| body(index, self.row(index)));
    }
}

/// A range of another table's rows is given by its first and its end.
pub struct Tables {
    pub code: Global,
    /// `[need, offset in the code, bytes]`
    pub variants: Table<3>,
    /// `[first variant, end, bindings]`
    pub shaders: Table<3>,
    /// `[bytes]`
    pub heaps: Table<1>,
    /// `[heap, offset, bytes]`
    pub regions: Table<3>,
    pub words: Table<1>,
    /// `[shader, groups, first region, end, first word, end, whether it begins a wave]`
    pub dispatches: Table<7>,
    /// `[address, bytes, region]`. The constants come first.
    pub transfers: Table<3>,
    /// `[first upload, first download, end, first dispatch, end, first size, end]`
    pub batches: Table<7>,
}

impl Tables {
    pub fn new(program: &mut Program, manifest: &Manifest) -> Tables {
        let (mut code, mut variants, mut shaders) = (Vec::new(), Vec::new(), Vec::new());
        for shader in &manifest.shaders {
            let first = variants.len();
            for variant in &shader.variants {
                variants.push([variant.need as usize, code.len(), variant.code.len()]);
                code.extend(&variant.code);
            }
            shaders.push([first, variants.len(), shader.bindings.len()]);
        }
        let cells = |region: &Region| [region.heap, region.offset, region.bytes];
        let (mut regions, mut transfers) = (Vec::new(), Vec::new());
        let mut add_transfers = |list: &[Transfer], regions: &mut Vec<[usize; 3]>| {
            for transfer in list {
                transfers.push([transfer.address, transfer.bytes, regions.len()]);
                regions.push(cells(&transfer.region));
            }
            transfers.len()
        };
        let mut end = add_transfers(&manifest.constants, &mut regions);
        let (mut words, mut dispatches, mut batches) = (Vec::new(), Vec::new(), Vec::new());
        for batch in &manifest.batches {
            let (uploads, first) = (end, dispatches.len());
            let downloads = add_transfers(&batch.uploads, &mut regions);
            end = add_transfers(&batch.downloads, &mut regions);
            for dispatch in &batch.dispatches {
                let (region, word) = (regions.len(), words.len());
                regions.extend(dispatch.regions.iter().map(cells));
                words.extend(dispatch.words.iter().map(|&word| [word]));
                let (shader, groups) = (dispatch.shader, dispatch.groups);
                let begins = usize::from(dispatch.begins_wave);
                dispatches.push([shader, groups, region, regions.len(), word, words.len(), begins]);
            }
            let sizes = &batch.sizes;
            batches.push([
                uploads,
                downloads,
                end,
                first,
                dispatches.len(),
                sizes.start,
                sizes.end,
            ]);
        }
        let heaps = Vec::from_iter(manifest.heaps.iter().map(|&bytes| [bytes]));
        Tables {
            code: program.add_data("gpu_shaders", code),
            variants: Table::new(program, "variants", &variants),
            shaders: Table::new(program, "pipelines", &shaders),
            heaps: Table::new(program, "heaps", &heaps),
            regions: Table::new(program, "regions", &regions),
            words: Table::new(program, "words", &words),
            dispatches: Table::new(program, "dispatches", &dispatches),
            transfers: Table::new(program, "transfers", &transfers),
            batches: Table::new(program, "batches", &batches),
        }
    }
}
