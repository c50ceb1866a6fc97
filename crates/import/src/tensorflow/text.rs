//! The text form of a GraphDef, which is turned into the binary form.

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use crate::{Error, Result};

/// The deepest that messages may nest, since the parser recurses on them.
const MAX_DEPTH: usize = 64;

/// Whether the first word, after any comments, is a field of a GraphDef.
pub(crate) fn is_text_graph(bytes: &[u8]) -> bool {
    let mut lines = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(b"#")).unwrap_or_default();
    let word = first.split(|byte| b" \t:{<".contains(byte)).next().unwrap_or_default();
    matches!(word, b"node" | b"library" | b"versions")
}

pub(super) fn to_binary(bytes: &[u8]) -> Result<Bytes> {
    let damaged = |cause: String| Error::Malformed(format!("the text GraphDef is truncated or damaged: {cause}"));
    let text = str::from_utf8(bytes).map_err(|cause| damaged(cause.to_string()))?;
    if nests_too_deeply(bytes) {
        return Err(damaged(format!("its messages nest more than {MAX_DEPTH} deep")));
    }
    let graph = DynamicMessage::parse_text_format(descriptor(), text).map_err(|cause| damaged(cause.to_string()))?;
    Ok(graph.encode_to_vec().into())
}

fn descriptor() -> MessageDescriptor {
    let file = protox_parse::parse("graph.proto", include_str!("graph.proto")).expect("the schema parses");
    let mut pool = DescriptorPool::new();
    pool.add_file_descriptor_proto(file).expect("the schema is complete");
    pool.get_message_by_name("GraphDef").expect("the schema has a GraphDef")
}

fn nests_too_deeply(text: &[u8]) -> bool {
    // `closer` is the byte that ends the current string or comment.
    let (mut depth, mut closer, mut bytes) = (0_usize, None, text.iter().copied());
    while let Some(byte) = bytes.next() {
        match (closer, byte) {
            (Some(b'"' | b'\''), b'\\') => drop(bytes.next()),
            (Some(end), _) if byte == end => closer = None,
            (None, b'"' | b'\'') => closer = Some(byte),
            (None, b'#') => closer = Some(b'\n'),
            (None, b'{' | b'<') if depth == MAX_DEPTH => return true,
            (None, b'{' | b'<') => depth += 1,
            (None, b'}' | b'>') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}
