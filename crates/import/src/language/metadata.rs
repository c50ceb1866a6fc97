//! The keys and values of a GGUF file.

use indexmap::IndexMap;
use netkiln_graph::{DType, Scalar, Tensor};

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    /// One number or truth value, or a vector of them.
    Numbers(Tensor),
    Text(String),
    Texts(Vec<String>),
}

/// Each method gives `None` for a key that is absent, and an error for a value of another kind.
#[derive(Clone, Debug, Default)]
pub struct Metadata(pub IndexMap<String, Setting>);

pub(super) const ARCHITECTURE: &str = "general.architecture";

impl Metadata {
    fn get<'a, T>(
        &'a self,
        key: &str,
        what: &str,
        as_kind: impl Fn(&'a Setting) -> Option<T>,
    ) -> Result<Option<T>> {
        let misfit = || Error::Malformed(format!("the model's `{key}` is not {what}"));
        self.0.get(key).map(|setting| as_kind(setting).ok_or_else(misfit)).transpose()
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.get(
            key,
            "text",
            |setting| if let Setting::Text(text) = setting { Some(&**text) } else { None },
        )
    }

    pub fn texts(&self, key: &str) -> Result<Option<&[String]>> {
        self.get(key, "a list of texts", |setting| {
            if let Setting::Texts(all) = setting { Some(&**all) } else { None }
        })
    }

    pub fn numbers(&self, key: &str) -> Result<Option<&Tensor>> {
        self.get(key, "a number", |setting| {
            if let Setting::Numbers(all) = setting { Some(all) } else { None }
        })
    }

    pub fn real(&self, key: &str) -> Result<Option<f64>> {
        self.get(key, "one finite number", |setting| match setting {
            Setting::Numbers(all) => all.as_splat().map(Scalar::as_f64).filter(|x| x.is_finite()),
            _ => None,
        })
    }

    /// A whole number that fits 31 bits.
    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        let whole = |x: f64| match x as i32 {
            count @ 0.. if f64::from(count) == x => Ok(count as usize),
            _ => Err(Error::Malformed(format!("the model's `{key}` cannot be {x}"))),
        };
        self.real(key)?.map(whole).transpose()
    }

    pub fn set(&mut self, key: impl Into<String>, dtype: DType, value: f64) {
        self.0.insert(key.into(), Setting::Numbers(Scalar::from_f64(dtype, value).into()));
    }

    pub fn set_text(&mut self, key: &str, text: impl Into<String>) {
        self.0.insert(key.to_owned(), Setting::Text(text.into()));
    }
}

/// The settings that begin with an architecture's name, without it.
#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub metadata: &'a Metadata,
    pub architecture: &'a str,
}

impl Settings<'_> {
    pub fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    pub fn real(&self, name: &str) -> Result<Option<f64>> {
        self.metadata.real(&self.key(name))
    }

    /// Zero stands for none, as it does to llama.cpp.
    pub fn size(&self, name: &str) -> Result<Option<usize>> {
        Ok(self.metadata.count(&self.key(name))?.filter(|&size| size > 0))
    }

    pub fn required<T>(&self, name: &str, get: fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        get(self, name)?
            .ok_or_else(|| Error::Malformed(format!("the model lacks its `{}`", self.key(name))))
    }
}
