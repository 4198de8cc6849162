//! The scenarios that every sink that is a server must pass. All but the contract run the `plimsoll` command against real servers.
//!
//! A sink's tests implement [`Fixture`] in `tests/support/mod.rs`, and get the scenarios with one line in each test target:
//!
//! | File | Has |
//! |---|---|
//! | `tests/quick.rs`, which CI runs | `mod support;` and `plimsoll_conformance::quick!(crate::support::MyFixture);` |
//! | `tests/long.rs` | `mod support;` and `plimsoll_conformance::long!(crate::support::MyFixture);` |
//!
//! The sink's own tests go in `tests/quick/` and `tests/long/`, and are declared as `mod quick { mod keys; }`.

mod fixture;
mod scene;

pub mod changes;
pub mod contract;
pub mod faults;
pub mod ownership;
pub mod shards;

pub use fixture::{Fixture, Rejection};

/// Declares the tests that take a few seconds, in a module `conformance`.
#[macro_export]
macro_rules! quick {
    ($fixture:ty) => {
        $crate::tests! { $fixture:
            contract::the_contract_holds,
            contract::the_contract_holds_in_a_merged_target,
            changes::rows_follow_schema_changes_and_truncates,
            changes::cascades_arrive,
            changes::drift_is_found_and_repaired,
            changes::tables_are_read_again_in_place,
            ownership::foreign_rows_are_replaced_only_on_request,
            ownership::removed_tables_stay_until_they_are_dropped,
            shards::shards_are_changed_one_at_a_time,
        }
    };
}

/// Declares the tests that take minutes, in a module `conformance`.
#[macro_export]
macro_rules! long {
    ($fixture:ty) => {
        $crate::tests! { $fixture:
            contract::the_contract_holds_on_many_seeds,
            contract::the_contract_holds_in_a_merged_target_on_many_seeds,
            changes::tables_are_read_again_through_kills,
            faults::kills_under_load_lose_and_repeat_nothing,
            faults::a_zombie_is_fenced,
            faults::a_rejected_row_is_named_and_its_table_can_be_parked,
            faults::a_deleted_target_is_noticed,
            faults::a_start_over_discards_only_the_tables_that_were_dropped,
            ownership::foreign_rows_are_adopted_only_on_request,
            ownership::a_second_job_takes_over_only_on_request,
            ownership::a_changed_route_needs_a_resync,
            shards::two_jobs_share_a_target,
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! tests {
    ($fixture:ty: $($module:ident::$scenario:ident,)*) => {
        mod conformance {
            $(
                #[test]
                fn $scenario() {
                    $crate::$module::$scenario::<$fixture>();
                }
            )*
        }
    };
}
