//! Grouped horizontal bars as SVG, for light and dark pages.

use std::fmt;

use crate::trial::greatest;

const WIDTH: usize = 760;
const LABELS: usize = 150;
const LONGEST_BAR: f64 = 540.0;
const BAR: usize = 14;
const GAP: usize = 10;
const TOP: usize = 66;
const COLOURS: [&str; 5] = ["#8a939e", "#56b4e9", "#0072b2", "#e69f00", "#009e73"];

/// Its text is the benchmarks' own, and holds no markup.
pub struct Chart {
    pub title: &'static str,
    pub series: Vec<&'static str>,
    /// A label, and a value for each series.
    pub groups: Vec<(String, Vec<f64>)>,
    pub show: fn(f64) -> String,
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group_height = self.series.len() * BAR + GAP;
        let height = TOP + self.groups.len() * group_height;
        let scale = LONGEST_BAR / greatest(self.groups.iter().flat_map(|(_, values)| values.iter().copied()));
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">
<title>{title}</title>
<style>text {{ font: 12px sans-serif; fill: #1f2328 }} .page {{ fill: #fff }}
@media (prefers-color-scheme: dark) {{ text {{ fill: #e6edf3 }} .page {{ fill: #0d1117 }} }}</style>
<rect class="page" width="100%" height="100%"/>
<text x="10" y="22" style="font-size: 15px; font-weight: bold">{title}</text>"#,
            title = self.title
        )?;
        let mut x = 10;
        for (name, colour) in self.series.iter().zip(COLOURS) {
            writeln!(f, r#"<rect x="{x}" y="36" width="11" height="11" fill="{colour}"/>"#)?;
            writeln!(f, r#"<text x="{}" y="46">{name}</text>"#, x + 16)?;
            x += 36 + name.len() * 7;
        }
        for (place, (label, values)) in self.groups.iter().enumerate() {
            let top = TOP + place * group_height;
            let middle = top + values.len() * BAR / 2 + 3;
            writeln!(f, r#"<text x="{}" y="{middle}" text-anchor="end">{label}</text>"#, LABELS - 8)?;
            for (row, (&value, colour)) in values.iter().zip(COLOURS).enumerate() {
                let (y, width) = (top + row * BAR, value * scale);
                writeln!(f, r#"<rect x="{LABELS}" y="{y}" width="{width:.1}" height="{}" fill="{colour}"/>"#, BAR - 2)?;
                writeln!(
                    f,
                    r#"<text x="{:.1}" y="{}">{}</text>"#,
                    LABELS as f64 + width + 5.0,
                    y + 10,
                    (self.show)(value)
                )?;
            }
        }
        writeln!(f, "</svg>")
    }
}
