//! Settles each input's type from the file, the options and the samples.

mod number;

use std::collections::BTreeMap;

use netkiln_graph::{DType, Dim, Expr, Port, Symbol, Tensor, Type, did_you_mean};

use super::{Interface, listed};
use crate::{Error, Extent, Result};

/// An input as its file declares it.
#[derive(Clone, Debug)]
pub(crate) struct DeclaredInput {
    pub port: Port,
    pub dtype: DType,
    /// Absent if even the rank is unknown. An absent extent is open and has no name.
    pub shape: Option<Vec<Option<Extent>>>,
}

impl DeclaredInput {
    /// An input of a type that is already known.
    pub fn of_type(name: &str, ty: &Type) -> DeclaredInput {
        let extent = |dim: &Dim| {
            dim.as_usize()
                .map(Extent::Fixed)
                .or_else(|| Some(Extent::Named(dim.as_symbol()?.name().to_owned())))
        };
        DeclaredInput {
            port: name.into(),
            dtype: ty.dtype,
            shape: Some(ty.shape.iter().map(extent).collect()),
        }
    }
}

fn spelled(shape: &[Option<Extent>]) -> String {
    let spell = |extent: &Option<Extent>| match extent {
        Some(Extent::Fixed(size)) => size.to_string(),
        Some(Extent::Named(name)) => name.clone(),
        None => "?".to_owned(),
    };
    shape.iter().map(spell).collect::<Vec<_>>().join(",")
}

/// What `--shape` says of the file's named dimensions, which carries over to the other inputs that
/// share them.
type Renamed<'a> = BTreeMap<&'a str, &'a Extent>;

impl Interface<'_> {
    /// Adds the inputs to the model, in order, except those that become constants. Returns the
    /// value of each.
    ///
    /// `unused` names inputs of the file that were cut off, for which options are accepted and
    /// ignored.
    pub fn declare_inputs(
        &self,
        declared: &[DeclaredInput],
        unused: &[&str],
    ) -> Result<Vec<Expr<'_>>> {
        self.check_names(declared, unused)?;
        let mut renamed = Renamed::new();
        for input in declared {
            let given = self.options.shapes.get(&input.port.name).into_iter().flatten();
            for (old, new) in input.shape.iter().flatten().zip(given) {
                if let Some(Extent::Named(old)) = old {
                    renamed.entry(old).or_insert(new);
                }
            }
            for extent in input.shape.iter().flatten().flatten() {
                self.note_dimension(extent);
            }
        }
        self.options.shapes.values().flatten().for_each(|extent| self.note_dimension(extent));
        let (mut values, mut problems, mut sampled) = (BTreeMap::new(), Vec::new(), Vec::new());
        // States come last, since each must know which of its dimensions the caller gives.
        let mut order: Vec<_> = declared.iter().enumerate().collect();
        order.sort_by_key(|(_, input)| self.is_state(&input.port.name));
        for (position, input) in order {
            match self.declare(input, &renamed, &mut sampled) {
                Ok(value) => _ = values.insert(position, value),
                Err(problem) => problems.push(problem),
            }
        }
        if !problems.is_empty() {
            return Err(Error::Options(problems.join("\n")));
        }
        self.builder.check()?;
        Ok(values.into_values().collect())
    }

    fn note_dimension(&self, extent: &Extent) {
        if let Extent::Named(name) = extent {
            self.note_dimension_name(name);
        }
    }

    /// Lets `--dim` name it.
    pub fn note_dimension_name(&self, name: &str) {
        self.dimension_names.borrow_mut().insert(name.to_owned());
    }

    fn check_names(&self, declared: &[DeclaredInput], unused: &[&str]) -> Result<()> {
        let options = self.options;
        let names = || declared.iter().map(|input| input.port.name.as_str());
        let mut given = (options.shapes.keys().map(|name| ("--shape", name)))
            .chain(options.consts.keys().map(|name| ("--const", name)))
            .chain(options.states.iter().map(|(_, name)| ("--state", name)))
            .chain(options.samples.keys().map(|name| ("the given data", name)));
        let is_known = |source: &str, name: &str| {
            let is_meant = |input: &str| {
                input == name || (source == "--state" && crate::pattern::fits(name, input))
            };
            names().chain(unused.iter().copied()).any(is_meant)
        };
        if let Some((source, name)) = given.find(|(source, name)| !is_known(source, name)) {
            let (inputs, hint) = (listed(names()), did_you_mean(name, names()));
            return Err(Error::Options(format!(
                "{source} names `{name}`, which is not an input; the inputs are {inputs}, \
                 and --feed makes another{hint}"
            )));
        }
        match options.dims.iter().find(|(_, bounds)| *bounds.start() < 0 || bounds.is_empty()) {
            Some((name, _)) => Err(Error::Options(format!(
                "--dim {name} needs bounds MIN..MAX with 0 <= MIN <= MAX"
            ))),
            None => Ok(()),
        }
    }

    /// The input's value, or else what is wrong. `sampled` gathers the sizes that data has shown.
    fn declare(
        &self,
        input: &DeclaredInput,
        renamed: &Renamed,
        sampled: &mut Vec<(Extent, Dim)>,
    ) -> Result<Expr<'_>, String> {
        let name = &input.port.name;
        let constant = self.options.consts.get(name).map(|given| number::fitted(given, input));
        let data = constant.as_ref().or(self.options.samples.get(name));
        let shape = self.expected_shape(input, renamed, data)?;
        // A state has no data, so another input's settles the dimensions that they share.
        let shown = |extent: &Extent| {
            let found = sampled.iter().find(|(other, _)| other == extent && self.is_state(name));
            found.map(|(_, size)| size.clone())
        };
        let settled = |extent: &Extent| self.resolve(extent).or_else(|| shown(extent));
        let extents: Vec<Option<Dim>> =
            shape.iter().map(|extent| settled(extent.as_ref()?)).collect();
        let extents = match data {
            Some(data) => {
                let extents = fit_to_data(input, &shape, extents, data)?;
                let named = shape.iter().zip(&extents);
                sampled
                    .extend(named.filter_map(|(name, size)| Some((name.clone()?, size.clone()))));
                extents
            }
            None => {
                let typical = typical_sizes(input.dtype, &extents);
                let open =
                    |axis: usize| self.left_open(name, axis, shape[axis].as_ref(), typical[axis]);
                extents
                    .into_iter()
                    .enumerate()
                    .map(|(axis, extent)| extent.unwrap_or_else(|| open(axis)))
                    .collect()
            }
        };
        if self.is_state(name) {
            return match data {
                Some(_) => Err(format!("--state makes `{name}` a variable, so it takes no data")),
                None => self.declare_state(name, Type { dtype: input.dtype, shape: extents }),
            };
        }
        if let Some(data) = data.filter(|_| constant.is_some() || self.frozen.contains(name)) {
            return Ok(self.builder.constant(data.clone()));
        }
        let value =
            self.builder.input(input.port.clone(), Type { dtype: input.dtype, shape: extents });
        self.input_names.borrow_mut().insert(value.value(), name.clone());
        Ok(value)
    }

    fn expected_shape(
        &self,
        input: &DeclaredInput,
        renamed: &Renamed,
        data: Option<&Tensor>,
    ) -> Result<Vec<Option<Extent>>, String> {
        let name = &input.port.name;
        let carry_over = |extent: &Option<Extent>| match extent {
            Some(Extent::Named(old)) if data.is_none() && !self.options.dims.contains_key(old) => {
                renamed.get(old.as_str()).copied().or(extent.as_ref()).cloned()
            }
            _ => extent.clone(),
        };
        match (self.options.shapes.get(name), &input.shape, data) {
            (Some(given), Some(declared), _) if given.len() != declared.len() => Err(format!(
                "--shape gives `{name}` {} axes, but the model declares {}: [{}]",
                given.len(),
                declared.len(),
                spelled(declared)
            )),
            (Some(given), _, _) => Ok(given.iter().cloned().map(Some).collect()),
            (None, Some(declared), _) => Ok(declared.iter().map(carry_over).collect()),
            (None, None, Some(data)) => Ok(vec![None; data.shape().len()]),
            (None, None, None) => Err(format!(
                "the input `{name}` has no shape; give one with --shape {name}=SIZE,.."
            )),
        }
    }

    /// Its size, unless it is left without a bound.
    fn resolve(&self, extent: &Extent) -> Option<Dim> {
        match extent {
            Extent::Fixed(size) => Some((*size).into()),
            Extent::Named(name) => match self.options.dims.get(name)?.clone().into_inner() {
                (_, i64::MAX) => None,
                (min, max) => {
                    Some(if min == max { min.into() } else { Symbol::new(name, min, max).into() })
                }
            },
        }
    }

    /// An extent that the file does not name is called after its input and its axis.
    pub(super) fn left_open(
        &self,
        input: &str,
        axis: usize,
        extent: Option<&Extent>,
        typical: i64,
    ) -> Dim {
        let name = if let Some(Extent::Named(name)) = extent {
            name.clone()
        } else {
            format!("{input}.{axis}")
        };
        let named = Extent::Named(name.clone());
        self.note_dimension(&named);
        self.resolve(&named).unwrap_or_else(|| {
            let given = self.options.dims.get(&name).map_or(0, |bounds| *bounds.start());
            let min = self.minimums.get(&name).copied().unwrap_or(given);
            let typical =
                self.options.expected.get(&name).map_or(typical, |&size| size.max(typical));
            let mut open = self.open_dims.borrow_mut();
            open.entry(name)
                .or_insert_with_key(|name| Symbol::open(name, min, typical))
                .clone()
                .into()
        })
    }
}

/// For each axis of an input, the size to choose schedules for if nothing bounds it.
///
/// The first of several axes is taken for a batch of one. Another is taken for a sentence if it
/// counts integers, for a side of an image if there are more such, and otherwise for two seconds of
/// sound, or as many elements of features.
fn typical_sizes(dtype: DType, extents: &[Option<Dim>]) -> Vec<i64> {
    const TOKENS: i64 = 256;
    const PIXELS: i64 = 512;
    const SAMPLES: i64 = 1 << 15;
    let is_batch = |axis: usize| axis == 0 && extents.len() > 1;
    let others = || (0..extents.len()).filter(|&axis| !is_batch(axis)).map(|axis| &extents[axis]);
    let size = match others().filter(|extent| extent.is_none()).count() {
        _ if dtype.bits() >= 32 && !dtype.is_float() => TOKENS,
        0 | 1 => others()
            .flatten()
            .fold(SAMPLES, |left, extent| left / extent.typical().max(1))
            .max(TOKENS),
        2 => PIXELS,
        _ => PIXELS / 8,
    };
    (0..extents.len()).map(|axis| if is_batch(axis) { 1 } else { size }).collect()
}

/// Fills the open extents from actual data, which must agree with the others.
fn fit_to_data(
    input: &DeclaredInput,
    shape: &[Option<Extent>],
    extents: Vec<Option<Dim>>,
    data: &Tensor,
) -> Result<Vec<Dim>, String> {
    let allows = |(extent, &size): (&Option<Dim>, &usize)| {
        extent.as_ref().is_none_or(|extent| !extent.differs_from(&size.into()))
    };
    if data.dtype() != input.dtype
        || data.shape().len() != shape.len()
        || !extents.iter().zip(data.shape()).all(allows)
    {
        let settled = |(named, extent): (&Option<Extent>, &Option<Dim>)| match extent
            .as_ref()
            .map(Dim::as_symbol)
        {
            Some(Some(symbol)) => Some(Extent::Named(format!("{symbol:?}"))),
            _ => extent.as_ref().and_then(Dim::as_usize).map(Extent::Fixed).or(named.clone()),
        };
        let expected = spelled(&shape.iter().zip(&extents).map(settled).collect::<Vec<_>>());
        let found = spelled(
            &data.shape().iter().map(|&size| Some(Extent::Fixed(size))).collect::<Vec<_>>(),
        );
        return Err(format!(
            "the input `{}` must be {} [{expected}], but the data is {} [{found}]",
            input.port.name,
            input.dtype.numpy_name(),
            data.dtype().numpy_name(),
        ));
    }
    Ok(extents
        .into_iter()
        .zip(data.shape())
        .map(|(extent, &size)| extent.unwrap_or_else(|| size.into()))
        .collect())
}
