//! Small model files of each format, written field by field, so that they can be as wrong as a test
//! needs.

pub fn kiln(lines: &str) -> String {
    format!("kiln 1\n{lines}\noutput \"y\" = %y\n")
}

pub mod onnx {
    fn varint(mut value: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
        bytes
    }

    pub fn number(tag: u64, value: i64) -> Vec<u8> {
        [varint(tag << 3), varint(value as u64)].concat()
    }

    pub fn field(tag: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
        [&varint(tag << 3 | 2), &varint(content.as_ref().len() as u64), content.as_ref()].concat()
    }

    /// A field for each word.
    pub fn names(tag: u64, words: &str) -> Vec<u8> {
        words.split_whitespace().flat_map(|word| field(tag, word)).collect()
    }

    pub fn node(outputs: &str, operator: &str, inputs: &str) -> Vec<u8> {
        [names(1, inputs), names(2, outputs), field(4, operator)].concat()
    }

    /// The field of a graph that holds a constant of floats.
    pub fn weight(name: &str, shape: &[i64], data: Vec<u8>) -> Vec<u8> {
        let dims = shape.iter().flat_map(|&extent| number(1, extent)).collect();
        field(5, [dims, number(2, 1), field(8, name), data].concat())
    }

    pub fn external(location: &str) -> Vec<u8> {
        [field(13, [field(1, "location"), field(2, location)].concat()), number(14, 1)].concat()
    }

    pub fn opset() -> Vec<u8> {
        number(2, 18)
    }

    /// A model from `x`, which is one float, to `y`.
    pub fn model(nodes: &[Vec<u8>], weights: Vec<u8>) -> Vec<u8> {
        let input =
            [field(1, "x"), field(2, field(1, [number(1, 1), field(2, "")].concat()))].concat();
        let nodes = nodes.iter().flat_map(|node| field(1, node)).collect();
        let graph = [nodes, weights, field(11, input), field(12, field(1, "y"))].concat();
        [number(1, 9), field(7, graph), field(8, opset())].concat()
    }
}

pub mod graphdef {
    pub fn node(name: &str, op: &str, inputs: &str, attributes: &str) -> String {
        let inputs: String =
            inputs.split_whitespace().map(|input| format!("input: '{input}' ")).collect();
        format!("node {{ name: '{name}' op: '{op}' {inputs} {attributes} }}\n")
    }

    pub fn attribute(key: &str, value: &str) -> String {
        format!("attr {{ key: '{key}' value {{ {value} }} }}")
    }

    /// A function of the library from `x` to the tensor `result`.
    pub fn function(name: &str, nodes: &str, result: &str) -> String {
        let signature = format!(
            "signature {{ name: '{name}' input_arg {{ name: 'x' }} output_arg {{ name: 'y' }} }}"
        );
        format!(
            "function {{ {signature} {} ret {{ key: 'y' value: '{result}' }} }}",
            nodes.replace("node {", "node_def {")
        )
    }

    /// A scalar float input.
    pub fn placeholder(name: &str) -> String {
        node(
            name,
            "Placeholder",
            "",
            &(attribute("dtype", "type: DT_FLOAT") + &attribute("shape", "shape {}")),
        )
    }

    pub fn constant(name: &str, dtype: &str, shape: &[i64], data: &str) -> String {
        let dims: String = shape.iter().map(|size| format!("dim {{ size: {size} }} ")).collect();
        let tensor = format!("tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {data} }}");
        node(name, "Const", "", &attribute("value", &tensor))
    }
}

pub mod tflite {
    use Flat::{Bytes, Int, Ints, Repeated, Table, Tables};

    enum Flat {
        Int(i32),
        Ints(Vec<i32>),
        Bytes(Vec<u8>),
        /// The fields that are present, by rising number.
        Table(Vec<(u16, Flat)>),
        Tables(Vec<Flat>),
        /// A list that names one table many times.
        Repeated(usize, Box<Flat>),
    }

    impl Flat {
        /// Fills the four bytes at `slot`, and appends what they point to.
        fn place(&self, out: &mut Vec<u8>, slot: usize) {
            let (start, children): (usize, Vec<&Flat>) = match self {
                Int(value) => return out[slot..slot + 4].copy_from_slice(&value.to_le_bytes()),
                Ints(values) => (
                    list(out, values.len(), values.iter().flat_map(|x| x.to_le_bytes())),
                    Vec::new(),
                ),
                Bytes(bytes) => (list(out, bytes.len(), bytes.iter().copied()), Vec::new()),
                Tables(tables) => {
                    (list(out, tables.len(), vec![0; 4 * tables.len()]), tables.iter().collect())
                }
                Repeated(count, table) => {
                    let start = list(out, *count, vec![0; 4 * count]);
                    table.place(out, start + 4);
                    let first = i32::from_le_bytes(*out[start + 4..].first_chunk().unwrap());
                    (1..*count)
                        .for_each(|at| Int(first - 4 * at as i32).place(out, start + 4 + 4 * at));
                    (start, Vec::new())
                }
                Table(fields) => {
                    let mut layout = [0u16; 16];
                    layout[..2].copy_from_slice(&[32, 4 + 4 * fields.len() as u16]);
                    fields
                        .iter()
                        .zip(1..)
                        .for_each(|(field, at)| layout[2 + usize::from(field.0)] = 4 * at);
                    out.extend(layout.iter().flat_map(|x| x.to_le_bytes()));
                    (
                        list(out, 32, vec![0; 4 * fields.len()]),
                        fields.iter().map(|field| &field.1).collect(),
                    )
                }
            };
            Int((start - slot) as i32).place(out, slot);
            children.iter().zip(1..).for_each(|(child, at)| child.place(out, start + 4 * at));
        }
    }

    /// Appends a word and some bytes, and says where.
    fn list(out: &mut Vec<u8>, word: usize, bytes: impl IntoIterator<Item = u8>) -> usize {
        let start = out.len();
        out.extend((word as u32).to_le_bytes().into_iter().chain(bytes));
        out.resize(out.len().next_multiple_of(4), 0);
        start
    }

    const ADD: i32 = 0;
    const COMPOSITE: i32 = 206;

    fn file(model: Flat) -> Vec<u8> {
        let mut file = b"\0\0\0\0TFL3".to_vec();
        model.place(&mut file, 0);
        file
    }

    /// A model with a subgraph for each callee, which only calls that one, and then one that does
    /// nothing.
    pub fn calls(callees: impl IntoIterator<Item = i32>) -> Vec<u8> {
        let tensors = || Tables(["x", "y"].map(|name| Table(vec![(3, Bytes(name.into()))])).into());
        let caller = |callee| {
            let call = Table(vec![
                (1, Ints(vec![0])),
                (2, Ints(vec![1])),
                (12, Table(vec![(1, Int(callee))])),
            ]);
            Table(vec![
                (0, tensors()),
                (1, Ints(vec![0])),
                (2, Ints(vec![1])),
                (3, Tables(vec![call])),
            ])
        };
        let last = Table(vec![(0, tensors()), (1, Ints(vec![0])), (2, Ints(vec![0]))]);
        let subgraphs = Tables(callees.into_iter().map(caller).chain([last]).collect());
        file(Table(vec![(1, Tables(vec![Table(vec![(3, Int(COMPOSITE))])])), (2, subgraphs)]))
    }

    /// A model that lists one subgraph `count` times, which lists one tensor as often.
    pub fn repeated(count: usize) -> Vec<u8> {
        let subgraph = Table(vec![(0, Repeated(count, Table(Vec::new()).into()))]);
        file(Table(vec![(2, Repeated(count, subgraph.into()))]))
    }

    /// A model that assigns its variable a scalar, and then a vector.
    pub fn growing_variable() -> Vec<u8> {
        let (var_handle, assign_variable) = (142, 144);
        let codes = [var_handle, assign_variable].map(|code| Table(vec![(3, Int(code))]));
        let tensor = |name: &str, shape| Table(vec![(0, Ints(shape)), (3, Bytes(name.into()))]);
        let tensors =
            Tables(vec![tensor("handle", vec![]), tensor("one", vec![]), tensor("two", vec![2])]);
        let assign = |value| Table(vec![(0, Int(1)), (1, Ints(vec![0, value]))]);
        let operators = Tables(vec![Table(vec![(2, Ints(vec![0]))]), assign(1), assign(2)]);
        let subgraph =
            Table(vec![(0, tensors), (1, Ints(vec![1, 2])), (2, Ints(vec![1])), (3, operators)]);
        file(Table(vec![(1, Tables(codes.into())), (2, Tables(vec![subgraph]))]))
    }

    /// A model whose output, tensor 0, is the sum of `inputs`. Tensor 1 holds the floats in `data`.
    pub fn model(inputs: &[i32], shape: &[i32], data: &[u8], is_sparse: bool) -> Vec<u8> {
        let mut weight = vec![(0, Ints(shape.to_vec())), (2, Int(1)), (3, Bytes(b"w".into()))];
        weight.extend(is_sparse.then(|| (6, Table(Vec::new()))));
        let tensors = Tables(vec![Table(vec![(3, Bytes(b"y".into()))]), Table(weight)]);
        let operators = Tables(vec![Table(vec![(1, Ints(inputs.to_vec())), (2, Ints(vec![0]))])]);
        file(Table(vec![
            (1, Tables(vec![Table(vec![(3, Int(ADD))])])),
            (2, Tables(vec![Table(vec![(0, tensors), (2, Ints(vec![0])), (3, operators)])])),
            (4, Tables(vec![Table(Vec::new()), Table(vec![(0, Bytes(data.to_vec()))])])),
        ]))
    }
}
