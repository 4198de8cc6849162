//! Prometheus's text format, version 0.0.4.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A metric's name and its help. It is a counter if the name ends in `_total`, and otherwise a gauge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Family(pub(super) &'static str, pub(super) &'static str);

/// Samples, which may come in any order. The format wants those of one family together.
#[derive(Debug, Default)]
pub(super) struct Exposition {
    lines: BTreeMap<Family, String>,
}

impl Exposition {
    pub(super) fn add(&mut self, family: Family, labels: &[(&str, &str)], value: f64) {
        let line = self.lines.entry(family).or_default();
        line.push_str(family.0);
        for (index, (label, text)) in labels.iter().enumerate() {
            line.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
            for character in text.chars() {
                match character {
                    '\n' => line.push_str("\\n"),
                    '\\' | '"' => line.extend(['\\', character]),
                    _ => line.push(character),
                }
            }
            line.push('"');
        }
        let end = if labels.is_empty() { "" } else { "}" };
        writeln!(line, "{end} {value}").expect("a string takes any text");
    }
}

impl fmt::Display for Exposition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|(Family(name, help), lines)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            write!(out, "# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_stay_together_and_labels_stay_text() {
        let (count, level) = (Family("a_total", "A."), Family("b", "B."));
        let mut exposition = Exposition::default();
        exposition.add(count, &[("x", "\"} 1\n\\é"), ("y", "")], 1e15);
        exposition.add(level, &[], 0.25);
        exposition.add(count, &[("x", "z")], 0.0);
        let wanted = r#"# HELP a_total A.
# TYPE a_total counter
a_total{x="\"} 1\n\\é",y=""} 1000000000000000
a_total{x="z"} 0
# HELP b B.
# TYPE b gauge
b 0.25
"#;
        assert_eq!(exposition.to_string(), wanted);
    }
}
