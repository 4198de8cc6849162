//! The recorder, `plimsoll trace` and `plimsoll replay`.

use std::fs;
use std::io::Read;

use plimsoll_embed::Trace;
use plimsoll_jsonl::JsonLines;
use plimsoll_tests::support::{copied, create, kill, wait_for_line};
use plimsoll_tests::{Changelog, Job, PASSWORD, Server, replay};

/// All that can be read from a trace.
fn unpacked(job: &Job, args: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&fs::read(job.trace(args)).unwrap()[19..]).read_to_end(&mut bytes).unwrap();
    bytes
}

fn holds(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place in:\n{text}")).1
    });
}

#[test]
fn a_rows_story_runs_from_its_chunk_through_a_crash_to_an_unlogged_write() {
    let server = Server::shared();
    create(server, "story", 20);
    let job = Job::jsonl(&server.url(), "story", 5);
    job.sync().ok();
    let mut running = job.start("sync", &[]);
    server
        .run("USE story; UPDATE t SET n = 0 WHERE id = 7; UPDATE t SET id = 70, note = 'moved' WHERE id = 7");
    wait_for_line(&mut running, &job, "moved");
    running.wait_until("the commit is recorded", |_| {
        replay(&job.trace(&[]), &["--row", "story.t:[7]"]).ok().contains("has not held the row")
    });
    kill(running);
    job.sync().ok();
    let trace = job.trace(&[]);
    assert_in_order(
        &replay(&trace, &[]).ok(),
        &["from the job's first start", "3 runs, 1 crash", "are reproduced", "hold"],
    );
    assert_in_order(
        &replay(&trace, &["--row", "story.t:[7]"]).ok(),
        &[
            "covers it",
            "low mark",
            "finds it",
            "high mark",
            "is merged",
            "commits batch",
            "with its copy",
            "Run 2 begins",
            "updates it. The table is live",
            "changes its key to [70], which is rewritten",
            "its delete",
            "without a word",
            "Run 3 begins",
            "has not held the row since batch",
        ],
    );
    assert_in_order(
        &replay(&trace, &["--row", "story.t:[999]"]).ok(),
        &["covers it", "does not find it", "No row of"],
    );
    // How many proofs come before the catalog depends on the other tests' writes.
    let state = |step: u32| replay(&trace, &["--until", &step.to_string()]).ok();
    let step = (12..).find(|&step| state(step).contains("story.t")).unwrap();
    assert_in_order(&state(step), &[&format!("step       {step}: "), "low mark", "story.t"]);
    replay(&trace, &["--until", "99999"]).fails(2, &["no step 99999"]);
    replay(&trace, &["--row", "story.t:[7,1]"]).fails(2, &["1 column: id"]);
    replay(&trace, &["--row", "story.u:[7]"]).fails(2, &["no table named story.u"]);
    replay(&trace, &["--row", "story.t"]).fails(2, &["DB.TABLE:KEY"]);

    server.run("USE story; SET sql_log_bin = 0; UPDATE t SET n = 1 WHERE id = 9; SET sql_log_bin = 1; UPDATE t SET note = '' WHERE id = 9");
    job.sync().ok();
    for args in [&[][..], &["--row", "story.t:[9]"]] {
        let ended = replay(&job.trace(&[]), args);
        assert_eq!(ended.code, Some(3));
        assert_in_order(
            &ended.stdout,
            &["story.t:[9]", "before-image is not the row that the sink was given", "sql_log_bin"],
        );
    }
}

#[test]
fn a_trace_holds_only_what_was_asked_for_and_always_replays() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE private; USE private; \
         CREATE TABLE t (mail VARCHAR(40), id BIGINT, note TEXT, PRIMARY KEY (mail, id)); \
         INSERT INTO t VALUES ('ann@hush', 4702111234474983745, 'whisper'), ('bob@hush', 2, 'whisper'), ('cy@hush', 3, 'whisper')",
    );
    let [digests, whole] = [(); 2].map(|()| Job::jsonl(&server.url(), "private", 1));
    whole.edit("[snapshot]", "[recorder]\nrows = \"whole\"\n[snapshot]");
    for sql in [
        "DO 0",
        "ALTER TABLE private.t ADD e ENUM('murmur') DEFAULT 'murmur'; UPDATE private.t SET note = 'whisper on'",
    ] {
        server.run(sql);
        [&digests, &whole].iter().for_each(|job| drop(job.sync().ok()));
    }
    // That id is eight times the letter A.
    let shown =
        |bytes: &[u8]| ["@hush", "AAAAAAAA", "murmur", "whisper", PASSWORD].map(|text| holds(bytes, text));
    assert_eq!(shown(&unpacked(&digests, &[])), [true, true, true, false, false]);
    assert_eq!(shown(&unpacked(&whole, &[])), [true, true, true, true, false]);
    for job in [&digests, &whole] {
        assert_eq!(shown(&unpacked(job, &["--redact"])), [false; 5]);
        assert_in_order(
            &replay(&job.trace(&["--redact"]), &[]).ok(),
            &["no key and no value", "are reproduced"],
        );
    }
    let story = replay(&whole.trace(&[]), &["--row", r#"private.t:["bob@hush",2]"#]).ok();
    assert!(story.contains(r#"note from "whisper" to "whisper on""#), "{story}");

    let played = whole.path("played.jsonl");
    let play = |job: &Job| {
        let trace = Trace::pack(job.path("state/recording")).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(trace.play_into(&mut JsonLines::new(&played)))
    };
    assert!(play(&digests).unwrap_err().cause().contains("whole rows"));
    play(&whole).unwrap();
    assert_eq!(String::from_utf8(fs::read(&played).unwrap()), String::from_utf8(whole.output()));
}

#[test]
fn the_ring_keeps_to_its_size_and_says_what_it_has_lost() {
    let server = Server::shared();
    create(server, "ring", 200);
    server.run("INSERT INTO ring.t SELECT a.id * 200 + b.id, 0, '' FROM ring.t a, ring.t b");
    let job = Job::mirror(&server.url(), "ring", 500);
    job.edit("[snapshot]", "[recorder]\nmax_mib = 1\n[snapshot]");
    job.sync().ok();
    server.run("UPDATE ring.t SET n = 5 WHERE id < 9000");
    job.sync().ok();
    let files = fs::read_dir(job.path("state/recording")).unwrap();
    let size_bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((1 << 19..=1 << 20).contains(&size_bytes), "{size_bytes}");
    for args in [&[][..], &["--redact"]] {
        assert_in_order(&replay(&job.trace(args), &[]).ok(), &["not the job's start", "are reproduced"]);
    }
    assert_in_order(
        &replay(&job.trace(&[]), &["--row", "ring.t:[8999]"]).ok(),
        &["has lost the start", "updates it"],
    );

    // A power cut may leave any segment short.
    let mut segments =
        Vec::from_iter(fs::read_dir(job.path("state/recording")).unwrap().map(|file| file.unwrap().path()));
    segments.sort();
    // The last name is the secret's.
    let segment = &segments[segments.len() - 3];
    let bytes = fs::read(&segments[segments.len() - 3]).unwrap();
    fs::write(segment, &bytes[..bytes.len() * 2 / 3]).unwrap();
    assert_in_order(&replay(&job.trace(&[]), &[]).ok(), &["gap", "are reproduced"]);
}

#[test]
fn a_file_that_is_no_whole_trace_gets_a_message_and_none_is_written_over() {
    let job = copied(Server::shared(), "torn");
    let trace = fs::read(job.trace(&[])).unwrap();
    let other = job.path("other");
    let edited =
        |offset: usize, byte: u8| [&trace[..offset], &[trace[offset] ^ byte], &trace[offset + 1..]].concat();
    for (bytes, words) in [
        (Vec::new(), "it is empty"),
        (trace[..10].to_vec(), "cut short"),
        (trace[..trace.len() / 2].to_vec(), "damaged"),
        (trace[..trace.len() - 1].to_vec(), "cut short"),
        ([&trace[..], b"\n"].concat(), "follows its end"),
        (edited(trace.len() / 2, 1), "damaged"),
        (edited(15, 1), "has format 3, and this release reads format 2"),
        (job.output(), "not a Plimsoll trace"),
    ] {
        fs::write(&other, bytes).unwrap();
        replay(&other, &[]).fails(1, &["other", words]);
    }
    replay(&job.path("absent"), &[]).fails(1, &["cannot read"]);
    job.run("trace", &["--out", job.path("changes.jsonl").to_str().unwrap()]).fails(2, &["is not a trace"]);
    assert_eq!(Changelog::fold(&job.output(), |_, _| {}).ops["read"], 5);

    let quiet = Job::jsonl(&Server::shared().url(), "torn", 2);
    quiet.edit("[snapshot]", "[recorder]\nenabled = false\n[snapshot]");
    quiet.sync().ok();
    quiet.run("trace", &["--out", other.to_str().unwrap()]).fails(1, &["nothing has been recorded"]);
}

#[test]
fn an_output_that_is_not_reproduced_is_shown_with_its_step() {
    let job = copied(Server::shared(), "altered");
    let segment = job.path("state/recording/0000000001.segment");
    let mut bytes = fs::read(&segment).unwrap();
    // This changes a key that a chunk gave the machine, and the release, and mends the checksums.
    let key =
        bytes.windows(13).position(|window| window == [21, 0, 0, 0, 1, 3, 0, 0, 0, 0, 0, 0, 0]).unwrap();
    bytes[key + 5] = 9;
    let release = env!("CARGO_PKG_VERSION").as_bytes();
    let release = bytes.windows(release.len()).position(|window| window == release).unwrap();
    bytes[release] = b'X';
    let mut start = 19;
    while start < bytes.len() {
        let end = start + 8 + u32::from_le_bytes(bytes[start..start + 4].try_into().unwrap()) as usize;
        let crc = crc32fast::hash(&bytes[start + 8..end]);
        bytes[start + 4..start + 8].copy_from_slice(&crc.to_le_bytes());
        start = end;
    }
    fs::write(&segment, bytes).unwrap();
    for args in [&[][..], &["--redact"]] {
        let ended = replay(&job.trace(args), &[]);
        assert_eq!(ended.code, Some(3));
        assert_in_order(
            &ended.stdout,
            &["DIFFER at step", "output differs", "(release X", "The last steps", "the machine gives"],
        );
    }
}
