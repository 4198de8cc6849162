//! Turns each expression that has mutants into a `match`, with one arm for the original and one for each mutant.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};

const SELECTOR: &str = r#"
fn mutant() -> usize {
    static NUMBER: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::env::var("MUTANT").map_or(0, |number| number.parse().unwrap()));
    *NUMBER
}
"#;

/// As cargo-mutants lists it.
#[derive(Deserialize)]
pub(crate) struct Mutant {
    pub(crate) file: String,
    name: String,
    span: Range<Place>,
    replacement: String,
}

/// Both count from 1, the column in characters.
#[derive(Clone, Copy, Deserialize)]
struct Place {
    line: usize,
    column: usize,
}

/// The smallest expression or block around some mutants.
struct Switch {
    range: Range<usize>,
    is_block: bool,
    /// By each mutant's number, its name and the whole expression with it.
    arms: BTreeMap<usize, (String, String)>,
}

pub(crate) struct SourceFile {
    text: String,
    /// In the order of their starts, the outer first.
    switches: Vec<Switch>,
    /// The ranges of the last rendering, the inner first, each with the mutants that an error there is put down to.
    blame: Vec<(Range<usize>, Vec<usize>)>,
}

/// The range of each expression and block, and whether it can stand as a statement with no semicolon.
struct Expressions(Vec<(Range<usize>, bool)>);

impl Visit<'_> for Expressions {
    fn visit_expr(&mut self, expression: &syn::Expr) {
        self.0.push((expression.span().byte_range(), matches!(expression, syn::Expr::Match(_))));
        visit::visit_expr(self, expression);
    }

    fn visit_block(&mut self, block: &syn::Block) {
        self.0.push((block.span().byte_range(), true));
        visit::visit_block(self, block);
    }
}

impl SourceFile {
    pub(crate) fn new(text: String, mutants: Vec<(usize, Mutant)>) -> syn::Result<Self> {
        let mut expressions = Expressions(Vec::new());
        expressions.visit_file(&syn::parse_file(&text)?);
        let offset = |Place { line, column }| {
            let start: usize = text.split_inclusive('\n').take(line - 1).map(str::len).sum();
            start + text[start..].chars().take(column - 1).map(char::len_utf8).sum::<usize>()
        };
        let mut switches = BTreeMap::new();
        for (number, Mutant { name, span, replacement, .. }) in mutants {
            let span = offset(span.start)..offset(span.end);
            let around =
                expressions.0.iter().filter(|(range, _)| range.start <= span.start && span.end <= range.end);
            let (range, is_block) =
                around.min_by_key(|(range, _)| range.len()).expect("a mutant is in an expression").clone();
            let mutated = [&text[range.start..span.start], &replacement, &text[span.end..range.end]].concat();
            let switch = switches.entry((range.start, Reverse(range.end)));
            switch
                .or_insert(Switch { range, is_block, arms: BTreeMap::new() })
                .arms
                .insert(number, (name, mutated));
        }
        Ok(Self { text, switches: switches.into_values().collect(), blame: Vec::new() })
    }

    pub(crate) fn mutants(&self) -> impl Iterator<Item = (usize, &str)> {
        self.switches.iter().flat_map(|switch| &switch.arms).map(|(number, (name, _))| (*number, &**name))
    }

    pub(crate) fn render(&mut self) -> String {
        self.switches.retain(|switch| !switch.arms.is_empty());
        let mut out =
            Rendering { text: &self.text, out: "#![allow(unused)]\n".to_owned(), blame: Vec::new() };
        out.write(0..self.text.len(), &self.switches);
        self.blame = out.blame;
        out.out + SELECTOR
    }

    /// Removes the mutants that cause an error at this offset of the last rendering, and returns how many were left of them.
    pub(crate) fn remove_at(&mut self, offset: usize) -> Option<usize> {
        let (_, numbers) = self.blame.iter().find(|(range, _)| range.contains(&offset))?;
        let remove =
            |switch: &mut Switch| numbers.iter().filter_map(|number| switch.arms.remove(number)).count();
        Some(self.switches.iter_mut().map(remove).sum())
    }
}

struct Rendering<'a> {
    text: &'a str,
    out: String,
    blame: Vec<(Range<usize>, Vec<usize>)>,
}

impl Rendering<'_> {
    /// Writes a range of the text, with the `switches` that lie inside it.
    fn write(&mut self, mut range: Range<usize>, mut switches: &[Switch]) {
        while let [switch, rest @ ..] = switches {
            let inner;
            (inner, switches) =
                rest.split_at(rest.partition_point(|other| other.range.start < switch.range.end));
            self.out += &self.text[range.start..switch.range.start];
            range.start = switch.range.end;
            let (open, close) = if switch.is_block { ("{", "}") } else { ("(", ")") };
            let numbers = Vec::from_iter(switch.arms.keys().copied());
            let start = self.out.len();
            // The original comes first, so that the compiler takes its type for the right one.
            self.out += &format!("{open}match mutant() {{ _ if !{numbers:?}.contains(&mutant()) => ");
            self.write(switch.range.clone(), inner);
            for (number, (_, mutated)) in &switch.arms {
                let start = self.out.len();
                self.out += &format!(", {number} => {mutated}");
                self.blame.push((start..self.out.len(), vec![*number]));
            }
            self.out += &format!(", _ => unreachable!() }}{close}");
            self.blame.push((start..self.out.len(), numbers));
        }
        self.out += &self.text[range];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutants_nest_and_an_error_removes_only_its_own() {
        let mutant = |name: &str, columns: Range<usize>, replacement: &str| Mutant {
            file: String::new(),
            name: name.to_owned(),
            span: Place { line: 1, column: columns.start }..Place { line: 1, column: columns.end },
            replacement: replacement.to_owned(),
        };
        let mutants = [
            mutant("f: replace é -> u8 with 0", 21..29, "0"),
            mutant("f: replace + with * in é", 23..24, "*"),
        ];
        let mut file =
            SourceFile::new("fn é(a: u8) -> u8 { a + 1; a }".to_owned(), (1..).zip(mutants).collect())
                .unwrap();
        let text = file.render();
        syn::parse_file(&text).unwrap();
        assert!(text.contains("=> a + 1, 2 => a * 1") && text.contains("1 => { 0 }"), "{text}");
        assert_eq!(file.remove_at(text.find("a * 1").unwrap()), Some(1));
        assert_eq!(Vec::from_iter(file.mutants()), [(1, "f: replace é -> u8 with 0")]);
    }
}
