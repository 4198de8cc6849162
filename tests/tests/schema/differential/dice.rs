//! Random choices.

use rand::prelude::*;

pub struct Dice(SmallRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    pub fn percent(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn one<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.choose(&mut self.0)
    }

    /// One of the choices that bars divide. A choice may be empty.
    pub fn pick<'a>(&mut self, choices: &'a str) -> &'a str {
        choices.split('|').choose(&mut self.0).unwrap()
    }

    /// One of the choices this often, and otherwise nothing.
    pub fn maybe<'a>(&mut self, percent: usize, choices: &'a str) -> &'a str {
        if self.percent(percent) { self.pick(choices) } else { "" }
    }
}
