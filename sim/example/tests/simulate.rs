//! Run with `RUSTFLAGS="--cfg madsim" cargo test --release --target-dir target/madsim -- --nocapture`.
#![cfg(madsim)]

use plimsoll_sim::{Failure, Simulation};
use plimsoll_sim_example::{Server, Style};

#[test]
fn the_sink_is_exact_through_every_fault() -> Result<(), Failure> {
    Simulation::new().seeds(300).check(|disk| Server(disk, Style::Together))
}

#[test]
fn writing_the_rows_first_is_caught() {
    let failure = Simulation::new().check(|disk| Server(disk, Style::RowsFirst)).unwrap_err().to_string();
    println!("{failure}");
    assert!(failure.contains("the sink names") && failure.contains("PLIMSOLL_SEED="));
}
