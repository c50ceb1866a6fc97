//! Layers over images that outgrow the cache, which run band by band.

use netkiln_graph::{DType, Dim, Error, Expr, Reduction, Tensor, Window, compose};

use crate::problem::{Problem, Size, fixed, trials};

fn image(p: &Problem) -> Expr<'_> {
    p.input(DType::F32, &fixed(&[1, 96, 64, 32]))
}

/// The sum of each pixel and those above and below it.
fn blur(x: Expr) -> Expr {
    let rows = vec![Dim::ONE, Dim::ZERO];
    x.pool(Reduction::Sum, &[3, 1], Window { before: rows.clone(), after: rows, ..Window::unit(2) })
}

#[test]
fn an_output_has_the_rows_that_the_next_layer_skips() {
    trials(1, |p| {
        let blurred = blur(image(p).tanh());
        vec![
            blurred,
            blurred.pool(
                Reduction::Max,
                &[1, 1],
                Window { strides: vec![2, 2], ..Window::unit(2) },
            ),
        ]
    });
}

#[test]
fn a_band_does_not_overwrite_the_carried_rows_that_the_next_one_reads() {
    trials(1, |p| {
        let (start, turns) = (p.b.dim(0), p.given(&[], Tensor::from_slice(&[], &[2i64])));
        let body = |carried: &[_]| -> Result<Vec<Expr>, Error> {
            let &[turn, x]: &[Expr; 2] = carried.try_into().unwrap();
            Ok(vec![(turn + 1.0).less(turns), turn + 1.0, blur(blur(x))])
        };
        p.b.while_loop(start.less(turns), &[start, image(p)], body).unwrap()
    });
}

#[test]
fn padding_as_tall_as_the_image_is_not_beside_it() {
    trials(1, |p| {
        let [before, after] =
            [[0; 4], [0, 96, 0, 0]].map(|amounts: [usize; 4]| amounts.map(Dim::from));
        vec![image(p).tanh().pad(&before, &after, 0.5).tanh()]
    });
}

#[test]
fn a_window_of_one_row_goes_on_into_padding() {
    trials(1, |p| {
        let window = Window { after: vec![Dim::from(9), Dim::ZERO], ..Window::unit(2) };
        vec![image(p).tanh().pool(Reduction::Sum, &[1, 3], window)]
    });
}

fn layer<'p>(p: &'p Problem, x: Expr<'p>, earlier: &[Expr<'p>]) -> Option<Expr<'p>> {
    let (channels, axis) = (x.dim(3).as_usize()?, p.number(0..=3));
    let pair = |choices: &[usize]| vec![p.pick(choices), p.pick(choices)];
    let padding = || pair(&[0, 0, 1, 2]).into_iter().map(Dim::from).collect();
    let (size, ones) = (pair(&[1, 2, 3]), vec![Dim::ONE; 2]);
    let (window, size) = match p.one_in(3) {
        true => (Window { before: ones.clone(), after: ones, ..Window::unit(2) }, vec![3, 3]),
        false => (
            Window {
                strides: pair(&[1, 1, 1, 2]),
                dilations: pair(&[1, 1, 2]),
                before: padding(),
                after: padding(),
            },
            size,
        ),
    };
    let filters = |size: &[usize], inputs: usize| {
        p.constant(DType::F32, &[size[0], size[1], inputs, channels])
            * (1.0 / (inputs as f64).sqrt() / 2.0)
    };
    let alike: Vec<Expr> =
        earlier.iter().copied().filter(|other| other.shape() == x.shape()).collect();
    if x.dim(1).lower_bound() < 6 || x.dim(2).lower_bound() < 6 {
        return None;
    }
    Some(match p.number(0..=17) {
        0 | 1 => x.conv(
            filters(&[1, 1], channels),
            Window { strides: window.strides, ..Window::unit(2) },
            1,
        ),
        2 | 3 => x.conv(filters(&size, 1), window, channels),
        4 => x.pool(Reduction::Sum, &size, window) * 0.3,
        5 => x.tanh(),
        6 => x + p.pick(&alike),
        7 => x.softmax(axis),
        8 => x.transpose(&p.pick(&[[0, 2, 1, 3], [1, 0, 2, 3]])).tanh(),
        9 => {
            let amounts = |amount: Dim| {
                (0..4).map(|at| if at == axis { amount.clone() } else { Dim::ZERO }).collect()
            };
            let [before, after]: [Vec<Dim>; 2] =
                [(); 2].map(|()| amounts(p.pick(&[Dim::ZERO, Dim::ONE, x.dim(axis)])));
            x.pad(&before, &after, 0.5)
        }
        10 if axis > 0 && x.dim(axis).lower_bound() > 2 => {
            let (start, step) = (p.number(0..=1), p.number(1..=2));
            x.stride(axis, start.into(), step as i64, (x.dim(axis) - 1).ceil_div(&step.into()))
        }
        11 => Expr::concat(&[x, p.pick(&alike)], axis),
        12 if channels <= 16 => x.conv(filters(&size, channels), window, 1) * 0.5,
        13 if channels <= 16 => x.conv_transpose(filters(&size, channels), window, 1) * 0.5,
        14 => x * p.pick(&alike).mean(&[axis]).sigmoid(),
        15 => x.reverse(axis),
        16 => x.matmul(p.pick(&alike).transpose(&[0, 1, 3, 2])).softmax(3).matmul(p.pick(&alike)),
        17 => x.pool(Reduction::Max, &size, window).max(-1.0),
        _ => return None,
    })
}

/// A run of layers from `x`, each of whose results `suits`.
fn layers<'p>(p: &'p Problem, x: Expr<'p>, suits: impl Fn(&Expr) -> bool) -> Vec<Expr<'p>> {
    const MAX_ELEMENTS: i64 = 1 << 20;
    let mut values = vec![x];
    for _ in 0..p.number(3..=9) {
        let made = layer(p, values[values.len() - 1], &values);
        values
            .extend(made.filter(|y| y.element_count().upper_bound() < MAX_ELEMENTS).filter(&suits));
    }
    values
}

fn network<'p>(p: &'p Problem, shape: &[Size]) -> Vec<Expr<'p>> {
    let mut x = p.input(DType::F32, shape);
    if p.one_in(4) {
        let step = |_, state: &[Expr<'p>]| {
            let values = layers(p, state[0], |y| y.shape() == x.shape());
            Ok(vec![values[values.len() - 1].tanh()])
        };
        x = compose::scan::<Error>(&p.b, &2.into(), &[x], step).unwrap()[0];
    }
    let values =
        layers(p, x, |y| y.element_count().upper_bound() <= 8 * x.element_count().upper_bound());
    [values[values.len() - 1]].into_iter().chain(p.one_in(2).then(|| p.pick(&values))).collect()
}

#[test]
fn random_layers_on_large_images() {
    trials(3, |p| {
        network(p, &[p.size(1..=2), p.size(70..=90), p.size(64..=70), p.number(30..=34).into()])
    });
}

/// These outgrow the caches of the miniature machine.
#[test]
fn random_graphs() {
    trials(200, |p| {
        network(p, &[p.size(1..=2), p.size(8..=20), p.size(6..=11), p.number(1..=12).into()])
    });
}
