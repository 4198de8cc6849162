//! The MySQL sink in brief, on one server: the conformance suite, and the most telling cases of its own.

mod support;

plimsoll_conformance::quick!(crate::support::MySqlFixture);

mod quick {
    mod basics;
    mod clusters;
    mod indexes;
    mod repair;
    mod rereads;
    mod stored;
    mod strangers;
    mod wide;
}
