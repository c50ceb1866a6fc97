//! Tells a file's format from its first bytes.

use crate::file::{LFS_ADVICE, LFS_MARK};
use crate::{Error, Result};

pub(crate) enum Format {
    Kiln,
    /// A GGUF file, or the configuration in a Hugging Face folder.
    Language,
    Onnx,
    Tflite,
    GraphDef,
    TextGraphDef,
    SavedModel,
}

/// Files that are mistaken for models: where their mark is, the mark, and what to tell the user.
const OTHER_FILES: &[(usize, &[u8], &str)] = &[
    (0, LFS_MARK, LFS_ADVICE),
    (
        0,
        b"PK\x03\x04",
        "it is a zip archive, such as a PyTorch or Keras checkpoint; export the model to ONNX",
    ),
    (
        0,
        b"\x80\x02",
        "it is a Python pickle, such as a PyTorch checkpoint; export it with torch.onnx.export",
    ),
    (0, b"\x89HDF", "it is an HDF5 file, such as a Keras model; export the model to ONNX"),
    (0, b"\x93NUMPY", "it is a NumPy array; pass arrays with --input"),
    (0, b"\x1f\x8b", "it is compressed with gzip; unpack it first"),
    (0, b"\xff\xfe", "it is UTF-16 or UTF-32 text; save it as UTF-8"),
    (0, b"\xfe\xff", "it is UTF-16 text; save it as UTF-8"),
    (
        8,
        b"{\"",
        "it is a safetensors file, which holds weights but no graph; for a language model give its \
         folder, and export another kind to ONNX",
    ),
];

/// Refuses what is no model by the start of the file alone. Text may begin with any length of
/// comments, so it passes.
pub(crate) fn check_head(head: &[u8]) -> Result<()> {
    if head.contains(&0) { detect(head).map(drop) } else { Ok(()) }
}

pub(crate) fn detect(bytes: &[u8]) -> Result<Format> {
    let has =
        |offset: usize, mark: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(mark));
    if let Some((_, _, advice)) =
        OTHER_FILES.iter().find(|(offset, mark, _)| has(*offset, mark) && !has(4, b"TFL3"))
    {
        return Err(Error::NotAModel((*advice).to_owned()));
    }
    match bytes.first() {
        None => Err(Error::NotAModel("it is empty".to_owned())),
        Some(_) if has(4, b"TFL3") => Ok(Format::Tflite),
        Some(_) if has(0, crate::language::GGUF_MARK) => Ok(Format::Language),
        Some(_) if crate::tensorflow_proto::text::is_text_graph(bytes) => Ok(Format::TextGraphDef),
        // Schema version 1, then a meta graph.
        Some(_) if has(0, b"\x08\x01\x12") => Ok(Format::SavedModel),
        // The tag of an ONNX model's first field: its IR version, its producer or its graph.
        Some(0x08 | 0x12 | 0x3a) => Ok(Format::Onnx),
        Some(_) if netkiln_graph::is_kiln(bytes) => Ok(Format::Kiln),
        // The tag of a GraphDef's nodes or of its versions.
        Some(0x0a | 0x22) => Ok(Format::GraphDef),
        Some(_) => Err(Error::NotAModel(
            "its content is not ONNX, TFLite, TensorFlow, GGUF or Netkiln's text form".to_owned(),
        )),
    }
}
