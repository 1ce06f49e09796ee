//! Charts as SVG paths and ticks. Only numbers go into a path, so no name can break out of one.

use std::fmt::Write;

use crate::{
    collect::Mixture,
    metric::Unit,
    report::units::{percent, time, value},
};

/// The plotting area, in the units of the template's `viewBox`.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 160.0;
/// The shades of a density plot.
const SHADES: usize = 6;
const BARS_PER_OCTAVE: f64 = 4.0;

pub struct Tick {
    pub at: i32,
    pub label: String,
}

pub struct Shape {
    pub class: String,
    pub path: String,
}

pub struct Chart {
    pub title: String,
    pub shapes: Vec<Shape>,
    pub across: Vec<Tick>,
    pub up: Vec<Tick>,
}

/// Maps a range of numbers onto one side of the area.
#[derive(Clone, Copy)]
struct Axis {
    low: f64,
    high: f64,
    is_vertical: bool,
}

impl Axis {
    fn across(low: f64, high: f64) -> Self {
        Self {
            low,
            high: high.max(low + 1e-9),
            is_vertical: false,
        }
    }

    fn up(low: f64, high: f64) -> Self {
        Self {
            is_vertical: true,
            ..Self::across(low, high)
        }
    }

    fn place(self, number: f64) -> f64 {
        let share = (number - self.low) / (self.high - self.low);
        if self.is_vertical {
            HEIGHT * (1.0 - share)
        } else {
            WIDTH * share
        }
    }

    fn ticks(self, labelled: impl IntoIterator<Item = (f64, String)>) -> Vec<Tick> {
        let inside = labelled
            .into_iter()
            .filter(|(at, _)| (self.low..=self.high).contains(at));
        let inside = Vec::from_iter(inside.map(|(at, label)| Tick {
            at: self.place(at) as i32,
            label,
        }));
        let spacing = inside.len().div_ceil(6).max(1);
        inside.into_iter().step_by(spacing).collect()
    }

    /// For an axis in [`octaves`].
    fn decades(self, unit: Unit) -> Vec<Tick> {
        let leading: &[f64] = if self.high - self.low < 9.0 {
            &[1.0, 2.0, 5.0]
        } else {
            &[1.0]
        };
        let round = (0..19).flat_map(|power| leading.iter().map(move |it| it * 10f64.powi(power)));
        self.ticks(
            round
                .map(|number| (number.log2(), number))
                .chain([(-0.5, 0.0)])
                .map(|(at, it)| (at, value(it, unit))),
        )
    }
}

/// The place of a value on a logarithmic axis that has room for zero.
fn octaves(value: u64) -> f64 {
    if value == 0 {
        -0.5
    } else {
        (value as f64).log2()
    }
}

fn rectangle(path: &mut String, (x, y): (Axis, Axis), across: [f64; 2], up: [f64; 2]) {
    let ([left, right], [bottom, top]) = (across.map(|it| x.place(it)), up.map(|it| y.place(it)));
    let _ = write!(
        path,
        "M{left:.1} {top:.1}H{right:.1}V{bottom:.1}H{left:.1}z"
    );
}

fn range_of(series: &[Mixture]) -> (f64, f64) {
    let (min, max) = (
        series.iter().map(Mixture::min).min(),
        series.iter().map(Mixture::max).max(),
    );
    (
        octaves(min.unwrap_or(0)).floor(),
        octaves(max.unwrap_or(0)).floor() + 1.0,
    )
}

fn series_shapes(kind: &str, paths: impl Iterator<Item = String>) -> Vec<Shape> {
    paths
        .zip(0..)
        .map(|(path, index)| Shape {
            class: format!("{kind} series{index}"),
            path,
        })
        .collect()
}

impl Chart {
    /// The share of calls by wall time. The root keeps the few slow ones visible.
    pub fn histogram(series: &[Mixture]) -> Self {
        let (low, high) = range_of(series);
        let shares = |mixture: &Mixture| {
            let mut shares = vec![0.0; ((high - low) * BARS_PER_OCTAVE) as usize + 1];
            for (value, weight) in mixture.buckets() {
                shares[((octaves(value) - low) * BARS_PER_OCTAVE) as usize] +=
                    weight / mixture.weight();
            }
            shares
        };
        let all = Vec::from_iter(series.iter().map(shares));
        let axes @ (x, y) = (
            Axis::across(low, high),
            Axis::up(0.0, all.iter().flatten().fold(0.0, |a, b| b.sqrt().max(a))),
        );
        let bars = |shares: &Vec<f64>| {
            let mut path = String::new();
            for (bar, share) in (0..).zip(shares).filter(|(_, share)| **share > 0.0) {
                let edges = [0.0, 0.9].map(|it| low + (f64::from(bar) + it) / BARS_PER_OCTAVE);
                rectangle(
                    &mut path,
                    axes,
                    edges,
                    [0.0, share.sqrt().max(y.high / 100.0)],
                );
            }
            path
        };
        Self {
            title: "Share of calls by wall time".into(),
            shapes: series_shapes("bars", all.iter().map(bars)),
            across: x.decades(Unit::Nanoseconds),
            up: y.ticks([0.01, 0.05, 0.1, 0.25, 0.5, 1.0].map(|it: f64| (it.sqrt(), percent(it)))),
        }
    }

    /// Wall time by percentile, as far out as each series has samples for.
    pub fn percentiles(series: &[Mixture]) -> Self {
        let nines = |mixture: &Mixture| mixture.effective_samples().log10().clamp(0.5, 6.0);
        let (low, high) = range_of(series);
        let (x, y) = (
            Axis::across(0.0, series.iter().map(nines).fold(0.0, f64::max)),
            Axis::up(low, high),
        );
        let curve = |mixture: &Mixture| {
            let places: [f64; 100] =
                std::array::from_fn(|step| nines(mixture) * step as f64 / 99.0);
            let values =
                mixture.at_ranks(places.map(|it| (1.0 - 0.1f64.powf(it)) * mixture.weight()));
            let points = places.iter().zip(values).filter_map(|(at, value)| {
                Some(format!(
                    "{:.1} {:.1}",
                    x.place(*at),
                    y.place(octaves(value?))
                ))
            });
            format!("M{}", Vec::from_iter(points).join("L"))
        };
        let names = [
            (2f64.log10(), "p50"),
            (1.0, "p90"),
            (2.0, "p99"),
            (3.0, "p99.9"),
            (4.0, "p99.99"),
            (5.0, "p99.999"),
        ];
        Self {
            title: "Wall time by percentile".into(),
            shapes: series_shapes("line", series.iter().map(curve)),
            across: x.ticks(names.map(|(at, name)| (at, name.into()))),
            up: y.decades(Unit::Nanoseconds),
        }
    }

    /// Cells are a column of `column_time` nanoseconds, the step of a wall time, and a count.
    pub fn heat_map(cells: &[(u64, u8, u64)], column_time: f64) -> Self {
        let cells = Vec::from_iter(
            cells
                .iter()
                .map(|&(column, step, calls)| (column as f64, start_of(step), calls)),
        );
        let (mut chart, x, y) =
            Self::density("Traced calls over time, by wall time".into(), &cells, 1.0);
        let round = 10f64.powf(((x.high - x.low) * column_time / 1.5).log10().floor()) / 2.0;
        let first = (x.low * column_time / round).ceil();
        let times = (0..32).map(|tick| (first + f64::from(tick)) * round);
        (chart.across, chart.up) = (
            x.ticks(times.map(|it| (it / column_time, time(it)))),
            y.decades(Unit::Nanoseconds),
        );
        chart
    }

    /// Cells are the step of a wall time, that of the metric, and a count.
    pub fn against_wall_time(metric: &str, unit: Unit, cells: &[(u8, u8, u64)]) -> Self {
        let cells = Vec::from_iter(
            cells
                .iter()
                .map(|&(wall, step, calls)| (start_of(wall), start_of(step), calls)),
        );
        let (mut chart, x, y) = Self::density(format!("{metric} against wall time"), &cells, 0.5);
        (chart.across, chart.up) = (x.decades(Unit::Nanoseconds), y.decades(unit));
        chart
    }

    fn density(title: String, cells: &[(f64, f64, u64)], cell_width: f64) -> (Self, Axis, Axis) {
        let span = |of: fn(&(f64, f64, u64)) -> f64| {
            cells
                .iter()
                .map(of)
                .fold((f64::MAX, f64::MIN), |(low, high), it| {
                    (low.min(it), high.max(it))
                })
        };
        let (across, up, (_, most)) = (span(|it| it.0), span(|it| it.1), span(|it| it.2 as f64));
        let axes @ (x, y) = (
            Axis::across(across.0, across.1 + cell_width),
            Axis::up(up.0, (up.1 + 0.5).max(up.0 + 4.0)),
        );
        let mut paths = vec![String::new(); SHADES];
        for &(left, bottom, calls) in cells {
            let shade = (calls as f64).ln() / (most + 1.0).ln() * SHADES as f64;
            rectangle(
                &mut paths[shade as usize],
                axes,
                [left, left + cell_width],
                [bottom, bottom + 0.5],
            );
        }
        let shapes = paths.into_iter().zip(0..).map(|(path, shade)| Shape {
            class: format!("shade{shade}"),
            path,
        });
        (
            Self {
                title,
                shapes: shapes.collect(),
                across: Vec::new(),
                up: Vec::new(),
            },
            x,
            y,
        )
    }
}

/// Where a [step](crate::collect::step_of) begins, in [`octaves`].
fn start_of(step: u8) -> f64 {
    (f64::from(step) - 1.0) / 2.0
}
