//! NumPy's `.npy` and `.npz` files.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use netkiln_driver::{DType, Tensor, TensorExt, replace_file};
use netkiln_import as import;
use npyz::{Endianness, NpyHeader, Order, WriterBuilder};

/// The types that NumPy has, by its letter for their kind.
const KINDS: [(&str, &[DType]); 4] = [
    ("b", &[DType::Bool]),
    ("i", &[DType::I8, DType::I16, DType::I32, DType::I64]),
    ("u", &[DType::U8, DType::U16, DType::U32, DType::U64]),
    ("f", &[DType::F16, DType::F32, DType::F64]),
];

/// What the arrays of any `.npz` file may unpack to, and how much more for each of its bytes.
const BASE_UNPACKED_BYTES: u64 = 512 << 20;
const UNPACKED_PER_BYTE: u64 = 128;

/// The longest header of a `.npy` file, and how many brackets it may open. An array of numbers
/// needs two.
const MAX_HEADER_BYTES: usize = 4096;
const MAX_HEADER_BRACKETS: usize = 2;

fn open(path: &Path) -> std::io::Result<BufReader<File>> {
    import::note_read(path);
    let mut file = BufReader::new(File::open(path)?);
    import::refuse_lfs_pointer(file.fill_buf()?)?;
    Ok(file)
}

pub fn read_npy(path: &Path) -> Result<Tensor> {
    let read = || read_array(open(path)?);
    read().with_context(|| format!("cannot read {} as a .npy file", path.display()))
}

pub fn read_npz(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let read = || -> Result<Vec<(String, Tensor)>> {
        let mut archive = zip::ZipArchive::new(open(path)?)?;
        let count = archive.len();
        let limit = BASE_UNPACKED_BYTES + UNPACKED_PER_BYTE * path.metadata()?.len();
        let size = |index| Ok(u128::from(archive.by_index_raw(index)?.size()));
        let unpacked = (0..count).map(size).sum::<Result<u128>>()?;
        ensure!(
            unpacked <= limit.into(),
            "it unpacks to {unpacked} bytes, and the limit is {limit} for a file of its size; \
             save it uncompressed"
        );
        let entry = |index: usize| {
            let entry = archive.by_index(index)?;
            let name = entry.name()?.into_owned();
            let name = name.strip_suffix(".npy").unwrap_or(&name);
            // The checksum is compared only by a read that finds the end.
            let size = entry.size().saturating_add(1);
            Ok((
                name.to_owned(),
                read_array(entry.take(size)).with_context(|| format!("in its array `{name}`"))?,
            ))
        };
        (0..count).map(entry).collect()
    };
    read().with_context(|| format!("cannot read {} as a .npz file", path.display()))
}

/// The parser of headers trusts their length and their shape, and recurses on brackets, so these
/// are checked first.
fn check_header(file: &[u8]) -> Result<()> {
    let (length, rest) = match file.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u16::from_le_bytes([*a, *b]).into(), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => {
            (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest)
        }
        _ => return Ok(()),
    };
    ensure!(length <= MAX_HEADER_BYTES, "its header passes the limit of {MAX_HEADER_BYTES} bytes");
    let header = &rest[..length.min(rest.len())];
    let shape = header.split(|byte| b"()".contains(byte)).nth(1).unwrap_or_default();
    let mut extents = shape
        .split(|&byte| byte == b',')
        .filter_map(|extent| str::from_utf8(extent).ok()?.trim().parse().ok());
    ensure!(
        extents.try_fold(1, |count: u64, extent: u64| count.checked_mul(extent.max(1))).is_some(),
        "its shape overflows"
    );
    let brackets = header.iter().filter(|byte| b"{[(".contains(byte)).count();
    ensure!(brackets <= MAX_HEADER_BRACKETS, "its elements are records, not numbers");
    Ok(())
}

fn read_array(mut from: impl Read) -> Result<Tensor> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes)?;
    check_header(&bytes)?;
    let mut data = &bytes[..];
    let header = NpyHeader::from_reader(&mut data)?;
    bytes.drain(..bytes.len() - data.len());
    let npyz::DType::Plain(ty) = header.dtype() else {
        bail!("its elements are records, not numbers")
    };
    let of_kind = KINDS
        .iter()
        .filter(|(kind, _)| *kind == ty.type_char().to_str())
        .flat_map(|(_, dtypes)| *dtypes);
    let Some(dtype) = of_kind.copied().find(|dtype| dtype.size() as u64 == ty.size_field()) else {
        bail!("its elements are `{ty}`, and only booleans, integers and floats can be given");
    };
    if ty.endianness() == Endianness::Big {
        bytes.chunks_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    let mut shape: Vec<usize> = header.shape().iter().map(|&extent| extent as usize).collect();
    if header.order() == Order::C {
        return Ok(Tensor::from_bytes(dtype, &shape, bytes)?);
    }
    shape.reverse();
    let reversed: Vec<usize> = (0..shape.len()).rev().collect();
    Ok(Tensor::from_view(&Tensor::from_bytes(dtype, &shape, bytes)?.view().transposed(&reversed)))
}

/// Replaces `path` only once the new file is whole.
pub fn write_npz(path: &Path, arrays: &[(&str, &Tensor)]) -> Result<()> {
    let write = || -> Result<()> {
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        let mut written = std::collections::HashSet::new();
        for &(name, tensor) in arrays.iter().filter(|(name, _)| written.insert(*name)) {
            ensure!(
                !name.contains('\0') && name.len() < 65_000,
                "a .npz file cannot hold the name {name:?}"
            );
            archive.start_file(
                format!("{name}.npy"),
                stored.large_file(tensor.as_bytes().len() >= 1 << 31),
            )?;
            write_array(BufWriter::new(&mut archive), tensor)
                .with_context(|| format!("for the output `{name}`"))?;
        }
        Ok(replace_file(path, archive.finish()?.get_ref())?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn write_array(mut out: impl Write, tensor: &Tensor) -> Result<()> {
    let Some((kind, _)) = KINDS.iter().find(|(_, dtypes)| dtypes.contains(&tensor.dtype())) else {
        bail!("NumPy has no type {}", tensor.dtype().numpy_name());
    };
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let dtype = npyz::DType::Plain(format!("{order}{kind}{}", tensor.dtype().size()).parse()?);
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    npyz::WriteOptions::new_header_only()
        .dtype(dtype)
        .shape(&shape)
        .writer(&mut out)
        .write_header_only()?;
    out.write_all(tensor.as_bytes())?;
    Ok(out.flush()?)
}
