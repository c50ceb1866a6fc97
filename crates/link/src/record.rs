//! Little-endian records, written as lists of fields.

pub trait Field {
    fn append_to(&self, bytes: &mut Vec<u8>);
}

macro_rules! integer_fields {
    ($($ty:ty),*) => {
        $(impl Field for $ty {
            fn append_to(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        })*
    };
}

integer_fields!(u8, u16, u32, u64);

impl<T: Field> Field for [T] {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        self.iter().for_each(|field| field.append_to(bytes));
    }
}

/// The bytes of the fields, end to end.
macro_rules! record {
    ($($field:expr),* $(,)?) => {{
        use $crate::record::Field as _;
        let mut bytes = Vec::new();
        $($field.append_to(&mut bytes);)*
        bytes
    }};
}

pub(crate) use record;

/// A name in a field of `N` bytes.
pub fn fixed<const N: usize>(name: &str) -> [u8; N] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

pub fn c_string(text: &str) -> Vec<u8> {
    text.bytes().chain([0]).collect()
}

pub fn padded(mut bytes: Vec<u8>, multiple: usize) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(multiple), 0);
    bytes
}
