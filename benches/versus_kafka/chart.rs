//! Draws the ratios between ottla and Kafka as an SVG bar chart with a logarithmic axis.

use crate::report::Row;
use crate::support::figure;

const WIDTH: usize = 900;
const ROW_HEIGHT: usize = 20;
const TOP: usize = 56;
/// The x coordinate of a ratio of 1.
const ORIGIN: f64 = 470.0;
/// The distance between powers of ten.
const DECADE: f64 = 130.0;

pub fn draw(ratios: &[(Row, f64)]) -> String {
    let x = |ratio: f64| ORIGIN + DECADE * ratio.clamp(0.5, 1000.0).log10();
    let bottom = TOP + ratios.len() * ROW_HEIGHT;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="12">"#,
            bottom + 10
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="10" y="22" font-size="15">How many times better than Apache Kafka 4.4</text>"#.into(),
    ];
    for tick in [1.0, 3.0, 10.0, 30.0, 100.0, 300.0] {
        lines.push(format!(r##"<path d="M{:.0} {TOP}V{bottom}" stroke="#ccc"/>"##, x(tick)));
        lines.push(format!(
            r#"<text x="{:.0}" y="{}" text-anchor="middle">{tick}x</text>"#,
            x(tick),
            TOP - 6
        ));
    }
    for (top, (row, ratio)) in (TOP..).step_by(ROW_HEIGHT).zip(ratios) {
        let end = x(*ratio);
        let baseline = top + 14;
        lines.extend([
            format!(r#"<text x="{:.0}" y="{baseline}" text-anchor="end">{}</text>"#, x(0.5), row.label),
            format!(r##"<path d="M{ORIGIN} {}H{end:.0}" stroke="#2b7bba" stroke-width="13"/>"##, top + 10),
            format!(r#"<text x="{:.0}" y="{baseline}">{}</text>"#, end.max(ORIGIN) + 6.0, figure(*ratio)),
        ]);
    }
    lines.join("\n") + "\n</svg>\n"
}
