//! Draws results as a bar chart, in the folder that `WEIR_BENCH_CHARTS` names.

use std::{env, fs, path::Path};

use crate::rounds::Results;

const WIDTH: f64 = 720.0;
const LABELS: f64 = 240.0;
const LONGEST_BAR: f64 = 420.0;
const ROW: usize = 26;
const HEAD: usize = 44;

/// Each bar is the median, and its line runs from the minimum to the maximum.
pub fn draw(name: &str, title: &str, results: &[Results]) {
    let Some(folder) = env::var_os("WEIR_BENCH_CHARTS") else {
        return;
    };
    let max = results.iter().map(|it| it.rates()[2]).fold(0.0, f64::max);
    let height = HEAD + ROW * results.len() + 10;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">{title}, thousands of messages a second</text>
"##
    );
    for (row, result) in results.iter().enumerate() {
        let (name, rates) = (result.name, result.rates());
        let [min, median, max] = rates.map(|it| it / max * LONGEST_BAR);
        let colour = if name.starts_with("Weir") {
            "#1f77b4"
        } else {
            "#aaa"
        };
        svg += &format!(
            r##"<g transform="translate({LABELS} {})"><text x="-8" y="13" text-anchor="end">{name}</text><rect width="{median:.0}" height="18" fill="{colour}"/><path d="M{min:.0} 9H{max:.0}" stroke="#000"/><text x="{:.0}" y="13">{:.0}</text></g>
"##,
            HEAD + ROW * row,
            max + 8.0,
            rates[1] / 1000.0
        );
    }
    fs::write(
        Path::new(&folder).join(format!("{name}.svg")),
        svg + "</svg>\n",
    )
    .unwrap();
}
