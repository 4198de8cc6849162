//! Runs random ALTERs and writes on the server, and compares what two jobs make of them with the server's own tables.
//!
//! `PLIMSOLL_SEEDS` is one seed, or a range such as `100..200`. With `--nocapture` it prints why tables were copied.

mod clauses;
mod dice;
mod shape;
mod syntax;
mod types;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use plimsoll_tests::{Connection, Job, Server};

use self::dice::Dice;
use self::shape::Shape;
use self::syntax::Session;
use crate::support::{both, catch_up, reasons, stop};

const TABLES: usize = 24;
/// A new copy hides what went before it, so the jobs are compared after every few statements.
const ROUNDS: usize = 4;

fn seeds() -> Range<u64> {
    let text = std::env::var("PLIMSOLL_SEEDS").unwrap_or("0".to_owned());
    let number = |text: &str| text.parse::<u64>().expect("PLIMSOLL_SEEDS is a number or a range");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn random_alters_leave_the_sinks_equal_to_the_server() {
    let mut tally = Tally::default();
    let mut failed = Vec::new();
    for seed in seeds() {
        let mut trial = Trial::new(Server::shared(), seed);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| trial.run(&mut tally))) {
            trial.show_history(panic.downcast_ref::<String>().map_or("", String::as_str));
            failed.push(seed);
        }
        trial.writer.run(&format!("DROP DATABASE {}", trial.database));
    }
    let Tally { statements, in_place, usual } = tally;
    println!("{statements} statements, {usual} of them usual; {in_place} applied in place");
    assert!(failed.is_empty(), "run each again with PLIMSOLL_SEEDS: {failed:?}");
    assert!(in_place * 3 > statements, "a test of new copies says little about the parser");
}

#[derive(Default)]
struct Tally {
    /// Those that the server accepted.
    statements: usize,
    usual: usize,
    /// Those in a round in which their table was not copied again.
    in_place: usize,
}

struct Trial {
    server: &'static Server,
    seed: u64,
    database: String,
    dice: Dice,
    /// It stores what no strict session would, such as invalid dates and an AUTO_INCREMENT of zero.
    writer: Connection,
    /// Each table's DDL.
    history: BTreeMap<String, Vec<String>>,
}

impl Trial {
    fn new(server: &'static Server, seed: u64) -> Self {
        let database = format!("seed_{seed}");
        let mut writer = server.connect();
        writer.run(&format!(
            "CREATE DATABASE {database}; USE {database}; CREATE TABLE parent (id INT PRIMARY KEY); \
             SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', foreign_key_checks = 0"
        ));
        Self { server, seed, database, dice: Dice::new(seed), writer, history: BTreeMap::new() }
    }

    fn run(&mut self, tally: &mut Tally) {
        let tables: Vec<_> = (0..TABLES).map(|number| format!("{}.t{number}", self.database)).collect();
        tables.iter().for_each(|table| self.create(table));
        let mut jobs = both(self.server, &self.database);
        for _ in 0..ROUNDS {
            jobs.rotate_left(1);
            let [live, behind] = &jobs;
            let mut running = live.start("sync", &[]);
            running.wait_until("it follows", |running| running.said().contains("following the binlog"));
            let altered: Vec<_> = tables.iter().map(|table| self.alter_some(table)).collect();
            stop(running);
            self.compare(live);
            let copied = self.compare(behind);
            for (table, (statements, are_usual)) in tables.iter().zip(altered) {
                tally.statements += statements;
                tally.usual += if are_usual { statements } else { 0 };
                match copied.get(table) {
                    Some(reason) if are_usual => {
                        panic!("{table} is copied again after usual statements: {reason}")
                    }
                    Some(reason) => {
                        let history = &self.history[table];
                        println!("{reason}: {:?}", &history[history.len() - statements..]);
                    }
                    None => tally.in_place += statements,
                }
            }
            self.history.values_mut().for_each(|history| history.push("-- compared".to_owned()));
        }
    }

    /// Returns the tables that the job copied again, each with the reason.
    fn compare(&self, job: &Job) -> BTreeMap<String, String> {
        reasons(&catch_up(job, self.server, &self.database))
    }

    fn create(&mut self, table: &str) {
        let mut creates = std::iter::repeat_with(|| shape::create(table, &mut self.dice)).take(100);
        let is_accepted = |sql: &String| {
            self.server.connect().try_run(&format!("USE {}; SET sql_mode = ''; {sql}", self.database)).is_ok()
        };
        let created = creates.find(is_accepted).expect("the server takes some table");
        self.history.insert(table.to_owned(), vec![created]);
        let shape = Shape::read(&mut self.writer, table);
        for _ in 0..8 {
            drop(self.writer.try_run(&shape.write(false, &mut self.dice)));
        }
    }

    /// Returns how many statements the server accepted, and whether all of them are usual.
    fn alter_some(&mut self, table: &str) -> (usize, bool) {
        let wanted = 1 + self.dice.below(3);
        let mut accepted = 0;
        let mut are_usual = true;
        let mut shape = Shape::read(&mut self.writer, table);
        let odd_percent = [0, 50, 100, 100][self.dice.below(4)];
        while accepted < wanted {
            let is_odd = self.dice.percent(odd_percent);
            let Some(is_usual) = self.alter(&shape, is_odd) else { break };
            accepted += 1;
            are_usual &= is_usual;
            shape = Shape::read(&mut self.writer, table);
            for _ in 0..self.dice.below(3) {
                drop(self.writer.try_run(&shape.write(true, &mut self.dice)));
            }
        }
        (accepted, are_usual)
    }

    /// Tries statements until the server accepts one, and returns whether that is usual.
    fn alter(&mut self, shape: &Shape, is_odd: bool) -> Option<bool> {
        let mut connection = self.server.connect();
        connection.run(&format!("USE {}", self.database));
        // MySQL 9.6 can crash when a thread that helps to build a unique index finds a duplicate.
        connection
            .run("SET autocommit = 1 /*!90000 , innodb_ddl_threads = 1, innodb_parallel_read_threads = 1 */");
        let session = Session::enter(&mut connection, is_odd, &mut self.dice);
        let is_usual = !is_odd || self.dice.percent(15);
        (0..20).find_map(|_| {
            let alter = clauses::alter(shape, is_usual, &mut self.dice);
            let plain = format!("{} {}", alter.head, alter.clauses.join(", "));
            if shape.risks_ambiguous_key(&plain) || session.copies_unseen && plain.contains("OPTIMIZE") {
                return None;
            }
            let sql = session.format(&alter, &mut self.dice);
            let settings: String = session.settings[1..].iter().map(|sql| format!("{sql}; ")).collect();
            match connection.try_run(&session.encode(&sql, &mut self.writer)) {
                Ok(()) => {}
                Err(mysql_async::Error::Server(_)) => return None,
                Err(error) => panic!("{}: {error} in: {settings}{sql}", shape.table),
            }
            self.history.get_mut(&shape.table).unwrap().push(settings + &sql);
            Some(alter.is_usual && session.is_usual)
        })
    }

    /// Prints the DDL of the tables that a failure names, or else of all.
    fn show_history(&self, failure: &str) {
        let names_none = !self.history.keys().any(|table| failure.contains(table));
        for (_, history) in self.history.iter().filter(|(table, _)| names_none || failure.contains(*table)) {
            history.iter().for_each(|sql| println!("seed {}: {sql:.700}", self.seed));
        }
    }
}
