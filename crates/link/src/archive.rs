//! Static libraries. They are written here because archive crates need each member in memory, and
//! ours holds the weights.

use crate::Error;
use crate::layout::Layout;
use crate::record::{c_string, fixed, padded, record};

const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_BYTES: usize = 60;
/// A header has ten decimal digits for the size.
const LARGEST_MEMBER: u64 = 9_999_999_999;

pub struct Member<'m> {
    /// The global symbols that it defines.
    pub symbols: Vec<String>,
    pub contents: Layout<'m>,
}

/// The format of Linux and Windows. All the members have one name, as those of an import library
/// must.
pub fn gnu<'m>(name: &str, members: Vec<Member<'m>>) -> Result<Layout<'m>, Error> {
    let symbols: Vec<&String> = members.iter().flat_map(|member| &member.symbols).collect();
    let (count, names) =
        (symbols.len(), padded(symbols.into_iter().flat_map(|name| c_string(name)).collect(), 2));
    let index_bytes = 4 + 4 * count + names.len();

    let (mut body, mut label) = (Layout::default(), format!("{name}/"));
    if label.len() > 16 {
        add(&mut body, "//", Layout::of(format!("{label}\n").into_bytes()))?;
        label = "/0".to_owned();
    }
    let mut index = (count as u32).to_be_bytes().to_vec();
    for member in members {
        let offset = (MAGIC.len() + HEADER_BYTES + index_bytes) as u32 + body.size() as u32;
        index.extend(offset.to_be_bytes().repeat(member.symbols.len()));
        add(&mut body, &label, member.contents)?;
    }
    let mut file = Layout::of(MAGIC.to_vec());
    add(&mut file, "/", Layout::of([index, names].concat()))?;
    file.append(body);
    Ok(file)
}

/// Apple's format. A name follows its header, in as many bytes as align the member to eight.
pub fn bsd<'m>(name: &str, member: Member<'m>) -> Result<Layout<'m>, Error> {
    const NAME_BYTES: usize = 12;
    let named = |name: &str, contents| {
        let mut layout = Layout::of(fixed::<NAME_BYTES>(name).to_vec());
        layout.append(contents);
        layout
    };
    let names = padded(member.symbols.iter().flat_map(|name| c_string(name)).collect(), 8);
    let entries_bytes = 8 * member.symbols.len();
    let offset = (MAGIC.len() + HEADER_BYTES + NAME_BYTES + 8 + entries_bytes + names.len()) as u32;
    let (mut entries, mut name_offset) = (Vec::new(), 0);
    for symbol in &member.symbols {
        entries.extend([name_offset, offset]);
        name_offset += symbol.len() as u32 + 1;
    }
    let index = record![entries_bytes as u32, entries, names.len() as u32, names];
    let (mut file, label) = (Layout::of(MAGIC.to_vec()), format!("#1/{NAME_BYTES}"));
    add(&mut file, &label, named("__.SYMDEF", Layout::of(index)))?;
    add(&mut file, &label, named(name, member.contents))?;
    Ok(file)
}

/// The time, owner and group are zero, so that the file is reproducible.
fn add<'m>(file: &mut Layout<'m>, label: &str, contents: Layout<'m>) -> Result<(), Error> {
    let size = contents.size();
    if size > LARGEST_MEMBER {
        return Err(Error::TooLarge("a static library"));
    }
    file.push(format!("{label:<16}{:<12}{:<6}{:<6}{:<8}{size:<10}`\n", 0, 0, 0, 644).into_bytes());
    file.append(contents);
    file.push(vec![b'\n'; size as usize % 2]);
    Ok(())
}
