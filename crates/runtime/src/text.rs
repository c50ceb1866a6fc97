//! Text as C has it.

/// The texts, each ended by a zero, and where each begins.
pub fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> (Vec<u8>, Vec<usize>) {
    let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
    for text in texts {
        offsets.push(bytes.len());
        bytes.extend(text.bytes().filter(|&byte| byte != 0).chain([0]));
    }
    (bytes, offsets)
}
