//! Changes one number of an input and leaves the rest valid. Changes to bytes seldom get an extreme
//! size past a parser.

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

/// The deepest that messages are followed.
const MAX_DEPTH: usize = 16;

/// For `fuzz_mutator!`. One change in three is libFuzzer's own.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let (input, rng) = (&data[..size], &mut Rng::with_seed(seed.into()));
    let changed = match input {
        _ if rng.u8(..3) == 0 => None,
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => in_flatbuffer(input, rng),
        _ if input.iter().take(16).all(|byte| byte.is_ascii_graphic() || b" \n".contains(byte)) => {
            in_text(input, rng)
        }
        _ => {
            let [first] = crate::split(input);
            (0..8)
                .find_map(|_| in_message(first, rng, 0))
                .map(|message| [&message, &input[first.len()..]].concat())
        }
    };
    match changed.filter(|changed| changed.len() <= max_size.min(data.len())) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

fn number(rng: &mut Rng) -> i64 {
    match rng.u8(..8) {
        0..2 => 0,
        2..4 => rng.i64(-3..9),
        4 => [i64::MIN, i64::MAX, -i64::MAX, i32::MIN.into(), i32::MAX.into()][rng.usize(..5)],
        _ => (1 << rng.u32(4..63)) - rng.i64(0..2),
    }
}

/// Offsets are multiples of four, so a small word that is not one is likely to be a size, an index
/// or an option.
fn in_flatbuffer(input: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut changed = input.to_vec();
    let is_plain = |word: &&mut [u8; 4]| {
        let word = i32::from_le_bytes(**word);
        (-9..99).contains(&word) && (word < 9 || word % 4 > 0)
    };
    let words: Vec<_> = changed.as_chunks_mut().0.iter_mut().filter(is_plain).collect();
    *rng.choice(words)? =
        (number(rng).clamp(i32::MIN.into(), i32::MAX.into()) as i32).to_le_bytes();
    Some(changed)
}

/// Replaces a number in one place, or everywhere, so that extents which must agree still do.
fn in_text(input: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"%_".contains(byte);
    let mut words: Vec<&[u8]> = input.chunk_by(|a, b| is_word(a) == is_word(b)).collect();
    let numbers: Vec<usize> =
        (0..words.len()).filter(|&at| words[at].iter().all(u8::is_ascii_digit)).collect();
    let (chosen, new, everywhere) = (*rng.choice(&numbers)?, number(rng).to_string(), rng.bool());
    let old = words[chosen];
    for at in numbers {
        if at == chosen || (everywhere && words[at] == old) {
            words[at] = new.as_bytes();
        }
    }
    Some(words.concat())
}

/// A field of a protocol buffer: its key, and its value without any length.
type Field<'a> = (u64, &'a [u8]);

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;

fn fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let key = decode_varint(&mut message).ok().filter(|key| key >> 3 != 0)?;
        let length = match key & 7 {
            VARINT => message.iter().position(|byte| byte & 0x80 == 0)? + 1,
            DELIMITED => decode_varint(&mut message).ok()?.try_into().ok()?,
            1 => 8,
            5 => 4,
            _ => return None,
        };
        fields.push((key, message.split_off(..length)?));
    }
    Some(fields)
}

/// Changes, drops or repeats a field at some depth. Without the schema, what parses as a message is
/// taken for one.
fn in_message(message: &[u8], rng: &mut Rng, depth: usize) -> Option<Vec<u8>> {
    let mut fields = fields(message).filter(|_| depth < MAX_DEPTH)?;
    let chosen = rng.choice(0..fields.len())?;
    let (key, old) = fields[chosen];
    let mut new = Vec::new();
    match (key & 7, rng.u8(..40)) {
        (_, 0) if depth > 0 => _ = fields.remove(chosen),
        (_, 1) if depth > 0 => fields.push((key, old)),
        (VARINT, _) => {
            encode_varint(number(rng) as u64, &mut new);
            fields[chosen].1 = &new;
        }
        (DELIMITED, _) => {
            new = in_message(old, rng, depth + 1).or_else(|| in_array(old, rng))?;
            fields[chosen].1 = &new;
        }
        _ => return None,
    }
    let mut changed = Vec::new();
    for (key, value) in fields {
        encode_varint(key, &mut changed);
        if key & 7 == DELIMITED {
            encode_varint(value.len() as u64, &mut changed);
        }
        changed.extend(value);
    }
    Some(changed)
}

/// Changes an element of raw integers, which a zero byte tells from a name.
fn in_array(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let (mut changed, width) =
        (bytes.contains(&0).then(|| bytes.to_vec())?, [4, 8][rng.usize(..2)]);
    rng.choice(changed.chunks_exact_mut(width))?
        .copy_from_slice(&number(rng).to_le_bytes()[..width]);
    Some(changed)
}
