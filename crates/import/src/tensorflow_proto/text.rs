//! The text form of TensorFlow's messages, which is turned into the binary form.

use bytes::Bytes;
use miette::Diagnostic;
use netkiln_graph::{first_statement, plain_text};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

/// The deepest that messages may nest, since the parser recurses on them.
const MAX_DEPTH: usize = 64;

/// Whether the first word, after any comments, is a field of a GraphDef.
pub(crate) fn is_text_graph(bytes: &[u8]) -> bool {
    let word = first_statement(bytes, "#")
        .split(|byte| b" \t:{<".contains(byte))
        .next()
        .unwrap_or_default();
    matches!(word, b"node" | b"library" | b"versions")
}

/// The binary form of one of the schema's messages, or else what is wrong with the text.
pub(crate) fn to_binary(bytes: &[u8], message: &str) -> Result<Bytes, String> {
    let text = plain_text(bytes).map_err(|cause| cause.to_string())?;
    if nests_too_deeply(text.as_bytes()) {
        return Err(format!("its messages nest more than {MAX_DEPTH} deep"));
    }
    let parsed =
        DynamicMessage::parse_text_format(descriptor(message), &text).map_err(|cause| {
            // Where there are several places, such as a field's first and second value, the last is
            // the fault.
            let place = cause
                .labels()
                .into_iter()
                .flatten()
                .map(|label| label.offset())
                .max()
                .unwrap_or(text.len());
            let line = 1 + text.bytes().take(place).filter(|&byte| byte == b'\n').count();
            // A character such as a no-break space cannot be seen in an editor.
            match text
                .get(place..)
                .and_then(|rest| rest.chars().next())
                .filter(|found| !found.is_ascii_graphic())
            {
                Some(found) => format!("line {line}, at {found:?}: {cause}"),
                None => format!("line {line}: {cause}"),
            }
        })?;
    Ok(parsed.encode_to_vec().into())
}

fn descriptor(message: &str) -> MessageDescriptor {
    let file =
        protox_parse::parse("graph.proto", include_str!("graph.proto")).expect("the schema parses");
    let mut pool = DescriptorPool::new();
    pool.add_file_descriptor_proto(file).expect("the schema is complete");
    pool.get_message_by_name(message).expect("the schema has that message")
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
