//! Calls of the user's C functions. Each takes a `netkiln_extern_call`, whose fields are all an
//! address wide.

use netkiln_graph::DType;
use netkiln_kernel::{Element, Global, Import, Program, Type, Val};

use crate::context::Field;
use crate::status::EXTERN_FAILED;
use crate::text::c_strings;

const FIELD_BYTES: usize = 8;
/// Of a `netkiln_extern_call`, and of the record of one of its tensors.
const CALL_FIELDS: usize = 7;
const TENSOR_FIELDS: usize = 4;

/// One call, with its addresses and sizes at hand.
pub struct Call<'a, 'b> {
    pub symbol: &'a str,
    pub attributes: &'a str,
    /// The first `inputs` are read, and the others written.
    pub tensors: Vec<Tensor<'b>>,
    pub inputs: usize,
    /// The text that names its node.
    pub node: Val<'b>,
}

pub struct Tensor<'b> {
    pub address: Val<'b>,
    pub dtype: DType,
    pub shape: Vec<Val<'b>>,
}

/// The stack that a call with tensors of these ranks takes: its record, then one for each tensor,
/// then their extents.
pub fn block_bytes(ranks: impl Iterator<Item = usize>) -> usize {
    (CALL_FIELDS + ranks.map(|rank| TENSOR_FIELDS + rank).sum::<usize>()) * FIELD_BYTES
}

fn import(program: &mut Program, symbol: &str) -> Global {
    let known =
        program.imports.iter().position(|import| import.name == symbol).unwrap_or_else(|| {
            program.imports.push(Import {
                name: symbol.to_owned(),
                params: vec![Type::Index],
                result: Some(Type::I32),
            });
            program.imports.len() - 1
        });
    Global::Import(known as u32)
}

impl<'b> Call<'_, 'b> {
    /// `block` has [`block_bytes`]. A failure is left in the context.
    pub fn emit(&self, program: &mut Program, context: Val<'b>, block: Val<'b>) {
        let b = context.builder;
        let write = |first: usize, fields: &[Val<'b>]| {
            let address = |field: usize| block + (first + field) * FIELD_BYTES;
            fields
                .iter()
                .enumerate()
                .for_each(|(field, &value)| b.store(Element::Index, address(field), value));
            address(0)
        };
        let dtypes = self.tensors.iter().map(|tensor| tensor.dtype.numpy_name());
        let (texts, offsets) = c_strings([self.attributes].into_iter().chain(dtypes));
        let texts =
            b.address(program.add_data(&format!("extern_texts_{}", program.data.len()), texts));

        let record = |tensor: usize| CALL_FIELDS + tensor * TENSOR_FIELDS;
        let mut free = record(self.tensors.len());
        for (index, Tensor { address, shape, .. }) in self.tensors.iter().enumerate() {
            write(
                record(index),
                &[*address, texts + offsets[index + 1], write(free, shape), b.index(shape.len())],
            );
            free += shape.len();
        }
        let [inputs, outputs] = [0, self.inputs].map(|first| block + record(first) * FIELD_BYTES);
        let [input_count, output_count] =
            [self.inputs, self.tensors.len() - self.inputs].map(|count| b.index(count));
        write(
            0,
            &[
                Field::User.read(context),
                self.node,
                texts,
                inputs,
                input_count,
                outputs,
                output_count,
            ],
        );
        let status = b
            .call(import(program, self.symbol), &[block], Some(Type::I32))
            .expect("it has a result");
        b.when(status.ne(0), || {
            Field::Status.write(context, b.index(EXTERN_FAILED));
            Field::ErrorNode.write(context, self.node);
        });
    }
}
