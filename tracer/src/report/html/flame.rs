//! A call tree as a flame graph, with its root at the top.

use crate::report::{fit, profile::Node};

/// In the units of the template's `viewBox`.
const WIDTH: f64 = 1200.0;
const ROW: usize = 17;
const CHARACTER: f64 = 6.7;
const NARROWEST: f64 = 1.0;
/// These keep a graph to about a megabyte.
const MAX_BOXES: usize = 5000;
const TITLE_WIDTH: usize = 160;

pub struct FlameBox {
    pub x: String,
    pub y: usize,
    pub width: String,
    pub is_inlined: bool,
    /// As much of the name as fits.
    pub label: String,
    /// What a pointer above it shows.
    pub title: String,
}

#[derive(Default)]
pub struct Flame {
    pub height: usize,
    pub boxes: Vec<FlameBox>,
}

impl Flame {
    pub fn of(tree: &[Node]) -> Self {
        let mut widths = Vec::from_iter(tree.iter().map(|it| it.children * WIDTH));
        widths.sort_by(|a, b| b.total_cmp(a));
        let least = widths
            .get(MAX_BOXES)
            .map_or(NARROWEST, |it| it.max(NARROWEST));
        // By depth, where the next box begins.
        let (mut flame, mut edges) = (Self::default(), vec![0.0]);
        for node in tree {
            let (x, width) = (edges[node.depth], node.children * WIDTH);
            edges.truncate(node.depth);
            edges.extend([x + width, x]);
            if width <= least {
                continue;
            }
            let room = ((width - 4.0) / CHARACTER) as usize;
            flame.height = flame.height.max((node.depth + 1) * ROW);
            flame.boxes.push(FlameBox {
                x: format!("{x:.1}"),
                y: node.depth * ROW,
                width: format!("{width:.1}"),
                is_inlined: node.inlined,
                label: if room >= 4 {
                    fit(&node.name, room)
                } else {
                    String::new()
                },
                title: format!(
                    "{:.1}% {}",
                    node.children * 100.0,
                    fit(&node.name, TITLE_WIDTH)
                ),
            });
        }
        flame
    }
}
