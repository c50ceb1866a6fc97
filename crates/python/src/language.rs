//! Language models, and the text that they give.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use netkiln_driver::{ModelOptions, Weights};
use netkiln_generate::{self as generate, Message, Prompt, Sampling};
use pyo3::prelude::*;

use crate::device::Placement;
use crate::{Error, raise};

#[pyclass(frozen)]
pub struct LanguageModel(Mutex<generate::LanguageModel>);

#[pyclass(frozen)]
pub struct Reply {
    model: Py<LanguageModel>,
    reply: Mutex<generate::Reply>,
}

/// A text to continue, or the roles and contents of a conversation.
#[derive(FromPyObject)]
enum Given {
    Text(String),
    Chat(Vec<(String, String)>),
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pymethods]
impl LanguageModel {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        threads: Option<usize>,
        context: Option<i64>,
        weights: Option<&str>,
        placement: Placement,
        compiler: PathBuf,
    ) -> PyResult<Self> {
        let options = context
            .into_iter()
            .fold(ModelOptions::new(), |options, room| options.dim("context", room..=room));
        let options = match weights {
            None => options,
            Some("f16") => options.weights(Weights::F16),
            Some("int8") => options.weights(Weights::Int8),
            Some("int4") => options.weights(Weights::Int4),
            Some(other) => {
                return Err(Error::new_err(format!(
                    "weights= takes f16, int8 or int4, not `{other}`"
                )));
            }
        };
        let options = (options, placement.options()?);
        let model = py.detach(|| generate::LanguageModel::open(&path, options, threads, &compiler));
        Ok(LanguageModel(Mutex::new(model.map_err(raise)?)))
    }

    fn reply(
        this: Py<Self>,
        py: Python,
        prompt: Given,
        sampling: (f32, usize, f32, f32, f32),
        seed: Option<u64>,
        max_tokens: Option<usize>,
    ) -> PyResult<Reply> {
        let (repeat_penalty, top_k, top_p, min_p, temperature) = sampling;
        let sampling = (Sampling { repeat_penalty, top_k, top_p, min_p, temperature }, seed);
        let start = |prompt: Prompt| {
            generate::Reply::new(&locked(&this.get().0), prompt, sampling, max_tokens)
        };
        let reply = py.detach(|| match prompt {
            Given::Text(text) => start(Prompt::Text(&text)),
            Given::Chat(all) => start(Prompt::Chat(&Vec::from_iter(
                all.into_iter().map(|(role, content)| Message { role, content }),
            ))),
        });
        Ok(Reply { reply: Mutex::new(reply.map_err(raise)?), model: this })
    }

    fn tokenize(&self, py: Python, text: &str) -> PyResult<Vec<u32>> {
        py.detach(|| locked(&self.0).tokenizer.encode(text)).map_err(raise)
    }

    fn logits<'py>(
        &self,
        py: Python<'py>,
        tokens: Vec<u32>,
    ) -> PyResult<Bound<'py, numpy::PyArray1<f32>>> {
        let (logits, _) = py.detach(|| locked(&self.0).logits(&tokens)).map_err(raise)?;
        Ok(numpy::PyArray1::from_vec(py, logits))
    }
}

#[pymethods]
impl Reply {
    fn next(&self, py: Python) -> PyResult<Option<String>> {
        py.detach(|| locked(&self.reply).next(&mut locked(&self.model.get().0))).map_err(raise)
    }
}
