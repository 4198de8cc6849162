//! The simulator's contract: seeded workloads with DDL, crashes and rival runs, where every commit is read back.

use plimsoll_kit::{Route, Routes};

use crate::Fixture;

/// Each table has a target of its own.
pub fn the_contract_holds<F: Fixture>() {
    check::<F>("alone", "{table}", F::SEEDS.div_ceil(12));
}

/// All tables share one.
pub fn the_contract_holds_in_a_merged_target<F: Fixture>() {
    check::<F>("merged", "all_rows", 1);
}

/// As [`the_contract_holds`].
pub fn the_contract_holds_on_many_seeds<F: Fixture>() {
    check::<F>("alone", "{table}", F::SEEDS);
}

/// As [`the_contract_holds_in_a_merged_target`].
pub fn the_contract_holds_in_a_merged_target_on_many_seeds<F: Fixture>() {
    check::<F>("merged", "all_rows", F::SEEDS);
}

fn check<F: Fixture>(layout: &str, to: &str, seeds: u64) {
    let sink = F::start(&format!("contract_{layout}"));
    let mut seed = 0;
    let subject = async || {
        let name = format!("contract_{layout}_{seed:02}");
        let route = Route::new("sim.*", &format!("{name}.{to}")).unwrap();
        let subject = sink.subject(&name, Routes::new(None, vec![route]).unwrap(), seed);
        seed += 1;
        subject
    };
    tokio::runtime::Runtime::new().unwrap().block_on(F::contract().seeds(seeds).check(subject)).unwrap();
}
