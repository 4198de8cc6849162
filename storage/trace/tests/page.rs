//! The timeline page, in headless Chromium.

mod support;

use plimsoll_engine::machine::{Body, Item};
use plimsoll_engine::source::{Ddl, Effect, Target};
use plimsoll_engine::{Error, ErrorKind, Op};
use plimsoll_trace::{Tape, Trace};
use serde_json::{Value, json};

use crate::support::browser;
use crate::support::correction::with_correction;
use crate::support::job::Job;
use crate::support::server::{Logged, Server, changes};

fn visit(trace: &Trace, actions: &str) -> Value {
    browser::visit(&trace.html().expect("the trace is whole"), actions)
}

/// Row 3 changes before its chunk is merged, and after. The first read of that chunk is lost in a crash.
fn crashed_copy(tape: Tape) -> Trace {
    let mut job = Job::on(tape, Server::new().with("orders", 0..30).with("users", 3..5), 10);
    job.start_reading();
    job.crash();
    job.start_reading();
    job.server.write(0, 3);
    job.catch_up();
    job.server.rotate();
    job.server.write(0, 3);
    job.server.remove(0, 3, Some(77.into()));
    job.catch_up();
    job.end(None, 0)
}

#[test]
fn a_search_marks_a_row_and_lists_what_happened_to_it() {
    let seen = visit(
        &crashed_copy(Tape::new(false, 1 << 30)),
        "const unmarked = patches('chosen').length;
        const titles = ['shop.orders:[3]', 'orders:3', '77', 'users', 'orders:999'].map(look);
        const bare = [look('3'), ...texts('#details li')];
        return { titles, bare, marked: [unmarked, patches('chosen').length > 0], lines: happenings(),
            chunk: press('Chunk 2 is merged'), summary: texts('#verdict, #summary dd') };",
    );
    let row = "Row shop.orders:[3]";
    assert_eq!(
        seen["titles"],
        json!([row, row, "Row shop.orders:[77]", "Table shop.users", "Nothing found"])
    );
    assert_eq!(seen["bare"], json!([row, "Row shop.users:[3]"]));
    assert_eq!(seen["marked"], json!([0, true]));
    assert_eq!(
        seen["lines"],
        json!([
            "Run 1 begins at binlog.000001:1000, with an empty sink.",
            "Chunk 1 covers the row. Its low mark is binlog.000001:1000.",
            "The process ends without a word, as by SIGKILL or a crash.",
            "Chunk 1 is discarded, since its run has ended.",
            "Run 2 begins at binlog.000001:1000, after batch 1.",
            "Chunk 2 covers the row. Its low mark is binlog.000001:1000.",
            "A transaction updates the row. Its chunk is in flight, so the change is merged into that.",
            "The SELECT of chunk 2 finds the row. The high mark is binlog.000001:1100.",
            "Chunk 2 is merged at binlog.000001:1100.",
            "Batch 2, with 10 rows, is committed by step 29.",
            "A transaction updates the row. The change is emitted.",
            "A transaction gives the row another key, which is rewritten as a delete here. The change is emitted.",
            "Batch 6, with 3 rows, is committed by step 55.",
            "The job stops, as it was asked to.",
        ])
    );
    let chunk = &seen["chunk"];
    assert_eq!(
        [&chunk["keys"], &chunk["rows read"], &chunk["laid over it"]],
        ["below [10]", "10", "1 change"]
    );
    assert_eq!([&seen["summary"][0], &seen["summary"][5]], ["The replay is exact", "hold"]);
}

#[test]
fn whole_rows_are_shown_and_a_redacted_trace_draws_the_same_chunks() {
    let trace = crashed_copy(Tape::new(true, 1 << 30));
    let actions = "return { change: click(patches('overlaid')[0]), found: look('77'),
        chunks: [...new Set(patches('merge').map((patch) => click(patch).title))] };";
    let whole = visit(&trace, actions);
    let redacted = visit(&trace.redacted().unwrap(), actions);
    assert_eq!(whole["change"]["before"], r#"{"id":3,"version":1}"#);
    assert_eq!(whole["change"]["after"], r#"{"id":3,"version":2}"#);
    assert_eq!([&whole["found"], &redacted["found"]], ["Row shop.orders:[77]", "Nothing found"]);
    assert_eq!(redacted["change"].get("after"), None);
    assert_eq!(redacted["change"]["position"], whole["change"]["position"]);
    assert_eq!(whole["chunks"][0], "Chunk 2 of shop.orders");
    assert_eq!(redacted["chunks"], whole["chunks"]);
}

#[test]
fn a_quiet_servers_chunks_can_be_clicked_zoomed_and_dragged() {
    let mut job = Job::new(Server::new().with("orders", 0..120), 10);
    job.catch_up();
    let seen = visit(
        &job.end(None, 0),
        "const all = patches('chunk');
        const [range0, keys] = [range(), all.map((patch) => click(patch).keys)];
        scroll(all[5], -600);
        const [zoomed, still] = [patches('chunk').length, click(all[5]).keys];
        const moved = { x: all[5].x - 150, y: all[5].y - 100 };
        drag(all[5], moved);
        const dragged = click(moved).keys;
        strike('Escape');
        strike('0');
        return { range0, keys, zoomed, still, dragged, isBack: JSON.stringify(patches('chunk')) === JSON.stringify(all) };",
    );
    assert_eq!(seen["range0"], "binlog.000001:1000 to binlog.000001:1000");
    let middle = (1..11).map(|tens| format!("from [{tens}0] below [{}0]", tens + 1));
    let keys =
        Vec::from_iter(["below [10]".to_owned()].into_iter().chain(middle).chain(["from [110]".to_owned()]));
    assert_eq!(seen["keys"], json!(keys));
    assert!((1..6).contains(&seen["zoomed"].as_u64().unwrap()), "{seen}");
    assert_eq!([&seen["still"], &seen["dragged"]], [&keys[5]; 2]);
    assert_eq!(seen["isBack"], true);
}

#[test]
fn every_kind_of_trouble_has_its_sign_across_a_failover() {
    let mut job = Job::new(Server::new().with("orders", 0..30).with("users", 0..5), 10);
    job.catch_up();
    job.server.write_unlogged(0, 7);
    job.server.write(0, 7);
    job.catch_up();
    job.crash();
    let users = Target::Table(job.server.tables[1].name.clone());
    job.server.append(Logged::Ddl(Ddl { target: users, effect: Effect::Truncate }));
    job.catch_up();
    job.server.fail_over();
    job.outage(&Error::new(ErrorKind::Outage, "the server has gone away"));
    job.server.write(0, 20);
    job.catch_up();
    let error = Error::new(ErrorKind::Sink, "the disk is full").with_remedy("make room");
    let seen = visit(
        &job.end(Some(&error), 0),
        "const signs = ['breach', 'crash', 'ddl', 'outage', 'error'].map((name) => patches(name)[0]);
        const commit = patches('commit')[0];
        return { lefts: signs.map(({ x }) => x), signs: signs.map(click), commit: click(commit).title, range: range(),
            summary: texts('#verdict, #summary dd'), story: (look('orders:7'), happenings().join(' ')) };",
    );
    let signs = seen["signs"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(signs.iter().map(|sign| &sign["title"])),
        ["Broken invariant", "Crash", "DDL", "Outage", "Error"]
    );
    assert!(seen["lefts"].as_array().unwrap().is_sorted_by_key(Value::as_u64), "{seen}");
    assert_eq!(
        [&signs[3]["server"], &signs[4]["server"], &signs[4]["advice"]],
        ["first", "second", "make room"]
    );
    assert_eq!(
        [&seen["commit"], &seen["range"]],
        ["Batch 1 of run 1", "binlog.000001:1000 to binlog.000001:104"]
    );
    assert_eq!([&seen["summary"][0], &seen["summary"][6]], ["An invariant is broken", "the disk is full"]);
    assert!(seen["story"].as_str().unwrap().contains("The row shop.orders:[7]: "), "{seen}");
}

#[test]
fn a_repairs_correction_is_drawn_and_told() {
    let mut job = Job::on(Tape::new(true, 1 << 30), Server::new().with("orders", 0..30), 10);
    job.catch_up();
    let table = job.server.tables[0].clone();
    let position = job.server.end;
    let body = Body::Rows(None, changes([(Op::Insert, &[(12.into(), 1)][..])]));
    let trace = with_correction(&job.end(None, 0), position, &Item { table, body });
    let seen =
        visit(&trace, "return [click(patches('correction')[0]), (press('Follow'), happenings().at(-1))];");
    assert_eq!(seen[0]["title"], "Correction of shop.orders:[12]");
    assert_eq!(seen[0]["source"], r#"{"id":12,"version":1}"#);
    assert_eq!(seen[1], "A repair finds that the sink lacks the row, and corrects it.");
}

#[test]
fn keys_lie_in_the_order_of_their_index_and_else_by_value() {
    let server =
        Server::new().with("words", ["z", "yy", "mm", "bbb", "ccc", "aaaa"]).with("numbers", [9, 100]);
    let mut job = Job::new(server, 3);
    job.start_reading();
    job.server.write(0, "x");
    job.catch_up();
    [1000, 20, 3, u64::MAX, u64::MAX - 1].into_iter().for_each(|key| job.server.write(1, key));
    job.catch_up();
    let seen = visit(
        &job.end(None, 0),
        "const heights = (keys) => keys.split(' ').map((key) => (look(key), patches('chosen')[0].y));
        return ['x z mm yy bbb ccc aaaa', '3 9 20 100 1000 18446744073709551614 18446744073709551615'].map(heights);",
    );
    for heights in [&seen[0], &seen[1]].map(|heights| heights.as_array().unwrap()) {
        assert!(
            heights.len() == 7 && heights.is_sorted_by(|upper, lower| upper.as_u64() < lower.as_u64()),
            "{seen}"
        );
    }
}

#[test]
fn users_text_stays_text_and_the_page_loads_nothing() {
    const HOSTILE: &str =
        "</script><img src=x onerror=\"document.title='lost'\"><!--<script>\u{2028}a:b,{data}&amp;\\";
    let mut job = Job::on(Tape::new(true, 1 << 30), Server::new().with(HOSTILE, [HOSTILE, "__proto__"]), 1);
    job.catch_up();
    job.server.write(0, HOSTILE);
    job.catch_up();
    let html = job.end(Some(&Error::new(ErrorKind::Sink, HOSTILE).with_remedy(HOSTILE)), 0).html().unwrap();
    assert!(html.starts_with("<!doctype html>") && html.contains("content=\"default-src 'none';"));
    let actions = "const hostile = texts('#summary dd').at(-1);
        const shown = [hostile, click(patches('error')[0]).advice, look('__proto__'), look(`shop.${hostile}:${hostile}`)];
        return { shown, after: press('updates the row').after, title: document.title, images: document.images.length,
            loaded: performance.getEntriesByType('resource').length };";
    let seen = browser::visit(&html, actions);
    let key = json!(HOSTILE);
    let rows = [format!("Row shop.{HOSTILE}:[\"__proto__\"]"), format!("Row shop.{HOSTILE}:[{key}]")];
    assert_eq!(
        seen,
        json!({
            "shown": [HOSTILE, HOSTILE, rows[0], rows[1]], "after": format!("{{\"id\":{key},\"version\":2}}"),
            "title": "Plimsoll replay", "images": 0, "loaded": 0,
        })
    );
}

#[test]
fn a_job_that_failed_before_its_first_run_has_a_page() {
    let tape = Tape::new(false, 1 << 30);
    let error = Error::new(ErrorKind::Source, "access is denied");
    tape.recorder().record(plimsoll_engine::run::Activity::End(Some(&error)));
    let seen = visit(&tape.trace(0).unwrap(), "press('+'); return [click(patches('error')[0]), look('1')];");
    assert_eq!(
        [&seen[0]["text"], &seen[0]["position"], &seen[1]],
        ["The job fails: access is denied.", "before the first run, step 1", "Nothing found"]
    );
}

#[test]
fn a_trace_that_has_lost_its_start_shows_the_chunk_that_was_in_flight() {
    let mut job = Job::on(Tape::new(false, 1), Server::new().with("orders", 0..5), 10);
    job.start_reading();
    (100..200).for_each(|key| job.server.write(0, key));
    job.stream(0);
    let lost = job.segment_count() - 1;
    job.catch_up();
    let seen = visit(&job.end(None, lost), "look('2'); return press('finds the row');");
    assert_eq!(seen["low mark"], "from before the recording");
}

#[test]
fn a_table_with_no_key_shows_its_snapshot_and_its_changes() {
    let mut job = Job::new(Server::new().with("log", 0..5).keyless(), 10);
    job.catch_up();
    job.server.write(0, 3);
    job.catch_up();
    let seen = visit(
        &job.end(None, 0),
        "return ['merge', 'emitted'].map((name) => click(patches(name).at(-1)).title);",
    );
    assert_eq!(seen, json!(["Snapshot", "Change to shop.log"]));
}

#[test]
fn a_hundred_thousand_steps_and_two_thousand_tables_can_be_searched_and_clicked() {
    let server = Server::new().with("big", 0..10_000);
    let server = (0..2000).fold(server, |server, number| server.with(&format!("t{number:04}"), [0; 0]));
    let mut job = Job::new(server, 250);
    job.start_reading();
    for round in 0..40 {
        // Most changes are to tables that wait for their turn, which are the cheapest to record.
        for change in round * 840..(round + 1) * 840 {
            let table = if change % 5 == 0 { 0 } else { 1000 + change as usize % 999 };
            job.server.write(table, change * 7919 % 9973);
        }
        job.answer(2);
        job.stream(20);
        job.commit();
        job.ask();
    }
    let seen = visit(
        &job.end(None, 0),
        "const [steps, table, row] = [parseInt(texts('#summary dd')[2]), look('shop.t1999'), look('big:4321')];
        const chunk = press('finds the row');
        press('Zoom to it');
        strike('Escape');
        return { steps, table, row, chunk, inSight: patches('chunk').map((patch) => click(patch).title) };",
    );
    assert!(seen["steps"].as_u64().unwrap() >= 100_000, "{seen}");
    assert_eq!([&seen["table"], &seen["row"]], ["Table shop.t1999", "Row shop.big:[4321]"]);
    assert_eq!(seen["chunk"]["keys"], "from [4250] below [4500]");
    let in_sight = seen["inSight"].as_array().unwrap();
    assert!(in_sight.contains(&seen["chunk"]["title"]) && in_sight.len() < 8, "{seen}");
}
