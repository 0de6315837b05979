//! Prometheus's text format, version 0.0.4.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::series::Histogram;

pub(super) type Labels<'a> = &'a [(&'a str, &'a str)];

/// A metric's name and help text. By convention a counter's name ends in `_total`.
#[derive(Clone, Copy)]
pub(super) struct Family(pub(super) &'static str, pub(super) &'static str);

/// Gathers samples in any order, and writes them grouped by family.
pub(super) struct Exposition {
    /// By name, as they are written.
    common_labels: BTreeMap<String, String>,
    families: BTreeMap<&'static str, String>,
}

impl Exposition {
    pub(super) fn new(common: Labels<'_>) -> Self {
        let mut common_labels = BTreeMap::new();
        for &label in common {
            let mut text = String::new();
            write_labels(&mut text, &[label]);
            common_labels.insert(label.0.to_owned(), text);
        }
        Self { common_labels, families: BTreeMap::new() }
    }

    pub(super) fn sample(&mut self, family: Family, labels: Labels<'_>, value: impl Display) {
        let kind = if family.0.ends_with("_total") { "counter" } else { "gauge" };
        self.line(family, kind, "", labels, None, &value);
    }

    /// The bounds and the sum are divided by `per_unit`.
    pub(super) fn histogram<const N: usize>(
        &mut self,
        family: Family,
        labels: Labels<'_>,
        bounds: &[u64; N],
        per_unit: f64,
        histogram: &Histogram<N>,
    ) {
        let mut at_most = 0;
        for (&bound, count) in bounds.iter().zip(histogram.counts) {
            at_most += count;
            self.line(
                family,
                "histogram",
                "_bucket",
                labels,
                Some(&format!("{:?}", bound as f64 / per_unit)),
                &at_most,
            );
        }
        self.line(family, "histogram", "_bucket", labels, Some("+Inf"), &histogram.count);
        self.line(family, "histogram", "_sum", labels, None, &(histogram.sum as f64 / per_unit));
        self.line(family, "histogram", "_count", labels, None, &histogram.count);
    }

    fn line(
        &mut self,
        Family(name, help): Family,
        kind: &str,
        suffix: &str,
        labels: Labels<'_>,
        bound: Option<&str>,
        value: &dyn Display,
    ) {
        // A label that stands twice would spoil the whole page, so a sample's own wins.
        let is_own = |name: &str| name == "le" || labels.iter().any(|(own, _)| *own == name);
        let common =
            self.common_labels.iter().filter(|(name, _)| !is_own(name)).map(|(_, text)| text.as_str());
        let text = self
            .families
            .entry(name)
            .or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        text.extend([name, suffix, "{"].into_iter().chain(common));
        write_labels(text, labels);
        write_labels(text, bound.map(|bound| ("le", bound)).as_slice());
        text.pop();
        writeln!(text, "}} {value}").expect("a string takes any text");
    }

    pub(super) fn finish(self) -> String {
        self.families.into_values().collect()
    }
}

/// Ends each label with a comma.
fn write_labels(text: &mut String, labels: Labels<'_>) {
    for (name, value) in labels {
        text.extend([name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' | '\n' => text.extend(character.escape_default()),
                _ => text.push(character),
            }
        }
        text.push_str("\",");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_escaped_and_buckets_add_up() {
        let mut exposition = Exposition::new(&[("node", "a")]);
        exposition.sample(Family("b_total", "Bees."), &[("owner", "x\"\\\n")], 3);
        exposition.histogram(
            Family("a", "Ants."),
            &[],
            &[500, 2000],
            1000.0,
            &Histogram { counts: [1, 2], count: 4, sum: 9500 },
        );
        let expected = [
            "# HELP a Ants.",
            "# TYPE a histogram",
            r#"a_bucket{node="a",le="0.5"} 1"#,
            r#"a_bucket{node="a",le="2.0"} 3"#,
            r#"a_bucket{node="a",le="+Inf"} 4"#,
            r#"a_sum{node="a"} 9.5"#,
            r#"a_count{node="a"} 4"#,
            "# HELP b_total Bees.",
            "# TYPE b_total counter",
            r#"b_total{node="a",owner="x\"\\\n"} 3"#,
        ];
        assert_eq!(exposition.finish().lines().collect::<Vec<_>>(), expected);
    }
}
