//! A flame graph as one SVG file. It is a whole picture without its script, which adds zoom and search.
//!
//! It is drawn from a `CallTree`, with a frame for each row. Each frame is a nested `<svg>` placed in percent, so the
//! graph fits any window and the browser clips the names. `diff` draws the same graph, with colours of its own.

use super::table::describe_total;
use super::text::{clip, escape, quantity, share};
use super::tree;
use crate::profile::Language;
use crate::query::{CallTree, Limits, Place, TreeRow, percent};
use std::io::{self, Write};

/// A search means the same here as in the viewer.
const SCRIPT: &str = concat!(include_str!("../viewer/web/query/patterns.mjs"), include_str!("flamegraph.js"));
const STYLE: &str = include_str!("flamegraph.css");
/// How many frames are drawn, since browsers slow down beyond this. What is left out is summed in grey frames.
const LIMITS: Limits = Limits { rows: 20_000, min_percent: 0.002 };
const ROW_HEIGHT: usize = 17;
/// Narrower frames have no room for a letter.
const MIN_LABELLED_PERCENT: f64 = 1.0;

/// Draws the tree in the usual colours. `caveats` must already be free of control characters.
pub fn write(tree: &CallTree, title: &str, caveats: &[String], out: &mut dyn Write) -> io::Result<()> {
    write_painted(tree, title, caveats, &|row| (colour(row), String::new()), out)
}

/// Gives a frame's colour, and the end of its tooltip.
type Paint<'a> = &'a dyn Fn(&TreeRow) -> (String, String);

/// As [`write`], but `paint` chooses each frame's colour.
pub fn write_painted(
    tree: &CallTree,
    title: &str,
    caveats: &[String],
    paint: Paint,
    out: &mut dyn Write,
) -> io::Result<()> {
    let rows: Vec<TreeRow> = tree.rows_by_name(LIMITS).collect();
    let header_height = 70 + ROW_HEIGHT * caveats.len();
    let levels = rows.iter().map(|row| row.depth + 2).max().unwrap_or(1);
    let height = header_height + ROW_HEIGHT * levels + 10;
    let title = markup(&escape(title));
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height}">"#)?;
    writeln!(out, "<title>{title}</title>\n<style>\n{STYLE}</style>")?;
    writeln!(out, r#"<rect class="paper" width="100%" height="100%"/>"#)?;

    writeln!(out, r#"<svg id="frames" x="1%" width="98%">"#)?;
    let y = |level: usize| header_height + ROW_HEIGHT * (levels - 1 - level);
    if tree.total.weight > 0 {
        let (own, total) = (Default::default(), tree.total);
        let place = Place::Process;
        let all =
            TreeRow { name: "all", place, depth: 0, own, total, is_first: true, is_last: true, hidden: 0, node: None };
        write_frame(tree, &all, 0, y(0), paint, out)?;
    }
    // Where the next frame of each level starts.
    let mut starts: Vec<u64> = vec![0];
    for row in &rows {
        starts.truncate(row.depth + 1);
        let start = starts[row.depth];
        starts[row.depth] = start.saturating_add(row.total.weight);
        starts.push(start);
        write_frame(tree, row, start, y(row.depth + 1), paint, out)?;
    }
    writeln!(out, "</svg>")?;

    write_header(tree, &title, caveats, header_height, out)?;
    // Browsers run no modules in SVG.
    writeln!(out, "<script><![CDATA[\n\"use strict\";\n{}]]></script>\n</svg>", SCRIPT.replace("\nexport ", "\n"))
}

fn write_header(
    tree: &CallTree,
    title: &str,
    caveats: &[String],
    height: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let total = markup(&describe_total(&tree.measure, tree.total));
    writeln!(out, r#"<g id="header"><rect class="paper" width="100%" height="{}"/>"#, height - 4)?;
    writeln!(out, r#"<text class="title" x="1%" y="20">{title}</text><text x="1%" y="42">{total}</text>"#)?;
    for (index, caveat) in caveats.iter().enumerate() {
        writeln!(out, r#"<text class="note" x="1%" y="{}">note: {}</text>"#, 59 + ROW_HEIGHT * index, markup(caveat))?;
    }
    writeln!(out, r#"<text id="details" x="1%" y="{}"/>"#, height - 11)?;
    writeln!(out, r#"<foreignObject id="controls" x="40%" y="26" width="59%" height="26"/></g>"#)
}

fn write_frame(
    tree: &CallTree,
    row: &TreeRow,
    start: u64,
    y: usize,
    paint: Paint,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (fill, remark) = paint(row);
    let (x, width) = (percent(start, tree.total.weight), percent(row.total.weight, tree.total.weight));
    let name = tree::name(row);
    let name = escape(&name);
    let class = if width < MIN_LABELLED_PERCENT { r#" class="narrow""# } else { "" };
    let (value, share) = (quantity(row.total.weight, tree.measure.unit()), share(row.total, tree.total));
    write!(out, r#"<svg{class} x="{x:.5}%" y="{y}" width="{width:.5}%" height="{}""#, ROW_HEIGHT - 1)?;
    write!(out, r#" data-start="{start}" data-weight="{}">"#, row.total.weight)?;
    write!(out, "<title>{} ({value}, {})</title>", markup(&name), markup(&(share + &remark)))?;
    write!(out, r#"<rect width="100%" height="100%" fill="{fill}"/>"#)?;
    writeln!(out, r#"<text x="3" y="12">{}</text></svg>"#, markup(&clip(&name, 250)))
}

/// The hue tells the kind of frame. The shade comes from the name, so a function looks the same in every graph.
fn colour(row: &TreeRow) -> String {
    let [first, second, ..] = crc32fast::hash(row.name.as_bytes()).to_le_bytes();
    let (red, green, blue) = match row.place {
        Place::User => (240 + first % 16, 130 + second % 90, 70 + first % 40),
        Place::Script(Language::Python) => (150 + first % 30, 200 + second % 25, 110 + first % 30),
        Place::Script(Language::Java) => (110 + first % 30, 200 + second % 25, 175 + first % 20),
        Place::Script(_) => (225 + first % 25, 205 + second % 30, 80 + first % 50),
        Place::Kernel => (110 + first % 50, 175 + second % 35, 235),
        Place::Process => (200 + first % 20, 195 + second % 20, 225),
        Place::Marker => (205, 205, 205),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
