//! Carries marks through the binlog's DDL, for every table on the server.
//!
//! Marks are part of the job's cursor, so they are exact at its position whatever stage a table is in. The columns
//! that each table has are kept in memory only. They add evidence, and where they are missing more is hidden, not less.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, ErrorKind, Position, Result, Table, TableName};

use crate::lineage::{Definition, Edit, Lineage, TableOperation, Template};
use crate::marks::{Link, Marks, Origin, Origins, Subject, same_names};
use crate::rules::{Rules, Treatment, has_word};

/// With a table's name as JSON, its marks.
const NOTE: &str = "hidden ";
/// A captured name keeps its marks when its table goes, as it keeps its patterns, since a dump may bring the table back.
/// Copies may come and go under ever new names, so only this many of them do.
const GONE_COPIES_MAX: usize = 64;

pub(crate) type Note = (Arc<str>, Option<Arc<str>>);

pub(crate) struct Tracker {
    rules: Arc<Rules>,
    marks: BTreeMap<TableName, Marks>,
    /// The columns at the stream's position.
    columns: HashMap<TableName, Vec<Definition>>,
    /// Those from the catalog, each with the position from which they count.
    ahead: HashMap<TableName, (Position, Vec<Definition>)>,
}

/// The tables that a step names.
pub(crate) fn tables_of(step: &TableOperation) -> Vec<&TableName> {
    match step {
        TableOperation::Create { table, .. }
        | TableOperation::Alter(table, _)
        | TableOperation::Drop(table) => vec![table],
        TableOperation::Rename(one, other) | TableOperation::Exchange(one, other) => vec![one, other],
        TableOperation::DropDatabase(_) => Vec::new(),
    }
}

fn names(columns: &[Definition]) -> BTreeSet<&str> {
    columns.iter().map(|column| &*column.name).collect()
}

impl Tracker {
    pub(crate) fn new(rules: Arc<Rules>) -> Self {
        Self { rules, marks: BTreeMap::new(), columns: HashMap::new(), ahead: HashMap::new() }
    }

    pub(crate) fn load(&mut self, cursor: &Cursor) -> Result<()> {
        for (key, value) in cursor.notes.iter() {
            let Some(name) = key.strip_prefix(NOTE) else { continue };
            let read = || Ok((serde_json::from_str(name)?, serde_json::from_str(value)?));
            let ((database, table), marks): ((String, String), Marks) =
                read().map_err(|why: serde_json::Error| {
                    Error::new(
                        ErrorKind::State,
                        format!("the job's record of hidden columns is damaged: {why}"),
                    )
                    .needing_new_copy()
                })?;
            self.put(&TableName::new(database, table), marks);
        }
        Ok(())
    }

    /// Puts these marks in place of any that the cursor has.
    pub(crate) fn save(&self, cursor: &mut Cursor) {
        Arc::make_mut(&mut cursor.notes).retain(|key, _| !key.starts_with(NOTE));
        self.marks.keys().map(|name| self.note(name)).for_each(|(key, value)| cursor.note(key, value));
    }

    pub(crate) fn marks(&self, name: &TableName) -> Marks {
        self.marks.get(name).cloned().unwrap_or_default()
    }

    pub(crate) fn marked(&self) -> &BTreeMap<TableName, Marks> {
        &self.marks
    }

    /// Takes note of a table's columns, which count once the stream has reached `from`.
    pub(crate) fn learn(&mut self, table: &Table, from: Position) {
        self.ahead.insert(table.name.clone(), (from, self.rules.definitions(table)));
    }

    /// Returns the changes to the cursor's notes.
    pub(crate) fn follow(&mut self, lineage: &Lineage, captures: impl Fn(&TableName) -> bool) -> Vec<Note> {
        self.reach(lineage.start);
        let steps = Vec::from_iter(lineage.steps.iter().flat_map(|step| self.expand(step)));
        let touched = BTreeSet::from_iter(steps.iter().flat_map(tables_of));
        let before = BTreeMap::from_iter(touched.into_iter().map(|name| (name, self.marks(name))));
        steps.iter().for_each(|step| self.apply(step));

        for (&name, old) in &before {
            self.ahead.remove(name);
            let naming = Vec::from_iter(steps.iter().filter(|step| tables_of(step).contains(&name)));
            let is_replaced = naming
                .iter()
                .any(|step| !matches!(step, TableOperation::Alter(..) | TableOperation::Exchange(..)));
            let may_be_same =
                naming.iter().any(|step| matches!(step, TableOperation::Create { if_absent: true, .. }));
            if !old.is_empty() && (!lineage.is_certain || may_be_same || is_replaced && captures(name)) {
                self.keep_for_name(name, old, &naming, lineage);
            }
            if !lineage.is_certain {
                self.columns.remove(name);
            }
        }
        let forgotten = self.forget_gone_copies();
        let changed = before.iter().filter(|(name, old)| self.marks(name) != **old).map(|(name, _)| *name);
        changed.chain(&forgotten).map(|name| self.note(name)).collect()
    }

    /// Adds the `old` marks of a name to those that it has after `steps`.
    fn keep_for_name(&mut self, name: &TableName, old: &Marks, steps: &[&TableOperation], lineage: &Lineage) {
        let is_gone = match steps.last() {
            Some(TableOperation::Rename(_, to)) => to != name,
            last => matches!(last, Some(TableOperation::Drop(_))),
        };
        let has_others_values = steps.iter().any(|step| match step {
            TableOperation::Rename(_, to) => to == name,
            TableOperation::Create { from, .. } => !matches!(from, Template::Listed(_)),
            _ => false,
        });
        let is_same = old.gone_at.is_none()
            && steps.iter().all(|step| matches!(step, TableOperation::Create { if_absent: true, .. }));
        let mut marks = self.marks(name);
        // A dump may be from before a column lost its name.
        for column in self.subject(name).columns.iter().filter(|_| !is_same && !has_others_values) {
            marks.add(&column.name, old.former.get(&column.name).into_iter().flatten().cloned());
        }
        let dropped = match (is_same, has_others_values) {
            (true, _) => old.dropped.clone(),
            (_, true) => BTreeSet::new(),
            _ => &old.dropped - &Subject { marks: &marks, ..self.subject(name) }.held(),
        };
        marks.merge(&Marks { dropped, ..old.clone() });
        marks.is_copy = old.is_copy;
        marks.gone_at = Some(lineage.start).filter(|_| is_gone && lineage.is_certain);
        self.put(name, marks);
    }

    /// Marks those of `columns` that may be hidden ones, in a table that DDL has made or changed unseen.
    pub(crate) fn suspect(&mut self, name: &TableName, columns: &[Definition], may_be_renamed: bool) {
        let mut marks = self.marks(name);
        for column in columns {
            let origins = self.guess(name, column, columns, may_be_renamed);
            marks.add(&column.name, origins.into_iter().map(|origin| origin.loosened(Link::Maybe)));
        }
        self.put(name, marks);
    }

    /// Marks new `columns` that DDL which was not seen may have made from dropped ones, by bringing them back and renaming them.
    pub(crate) fn suspect_of_dropped(&mut self, name: &TableName, columns: &[Definition]) {
        let mut marks = self.marks(name);
        let origins = Vec::from_iter(marks.dropped.iter().map(|column| Origin {
            link: Link::Maybe,
            table: None,
            column: column.clone(),
        }));
        columns.iter().for_each(|column| marks.add(&column.name, origins.clone()));
        self.put(name, marks);
    }

    /// Forgets what the tables have dropped that cannot be looked at after such DDL, since they are gone or not captured.
    pub(crate) fn forget_dropped(&mut self, is_found: impl Fn(&TableName) -> bool) {
        self.marks.retain(|name, marks| {
            marks.dropped.retain(|_| is_found(name));
            !marks.is_empty()
        });
    }

    /// Has the columns from the catalog count that do so at `position`.
    pub(crate) fn reach(&mut self, position: Position) {
        let due = self.ahead.extract_if(|_, (from, _)| *from <= position);
        self.columns.extend(due.map(|(name, (_, columns))| (name, columns)));
    }

    /// The step as it bears on single tables.
    fn expand(&self, step: &TableOperation) -> Vec<TableOperation> {
        match step {
            TableOperation::DropDatabase(database) => {
                let known = self.marks.keys().chain(self.columns.keys()).chain(self.ahead.keys());
                let inside = BTreeSet::from_iter(known.filter(|name| name.database == *database));
                inside.into_iter().cloned().map(TableOperation::Drop).collect()
            }
            TableOperation::Create { table, if_absent: true, .. } if self.columns.contains_key(table) => {
                Vec::new()
            }
            _ => vec![step.clone()],
        }
    }

    fn apply(&mut self, step: &TableOperation) {
        match step {
            TableOperation::Create { table, from, .. } => self.create(table, from),
            TableOperation::Alter(table, edits) => self.alter(table, edits),
            TableOperation::Rename(from, to) => {
                let marks = self.inherited_from(from);
                let columns = self.columns.remove(from);
                self.marks.remove(from);
                self.set(to, marks, columns);
            }
            TableOperation::Exchange(one, other) => {
                let mut marks = self.inherited_from(one);
                marks.merge(&self.inherited_from(other));
                self.put(one, marks.clone());
                self.put(other, marks);
            }
            TableOperation::Drop(table) => self.set(table, Marks::default(), None),
            TableOperation::DropDatabase(_) => {}
        }
    }

    fn create(&mut self, table: &TableName, from: &Template) {
        self.set(table, Marks::default(), None);
        let mut marks = Marks::default();
        let columns = match from {
            Template::Like(original) => {
                marks = self.inherited_from(original);
                self.columns.get(original).cloned()
            }
            // A schema tool writes out the definition of the table that it copies, under a name made from that one's.
            Template::Listed(columns) => {
                for (original, its_columns) in &self.columns {
                    let is_namesake =
                        original.database == table.database && has_word(&table.table, &original.table);
                    if is_namesake && names(its_columns) == names(columns) {
                        marks.merge(&self.inherited_from(original));
                    }
                }
                Some(columns.clone())
            }
            Template::Selected(columns) => {
                columns
                    .iter()
                    .for_each(|column| marks.add(&column.name, self.guess(table, column, columns, true)));
                Some(columns.clone())
            }
        };
        self.set(table, Marks { is_copy: !marks.is_empty(), ..marks }, columns);
    }

    fn alter(&mut self, table: &TableName, edits: &[Edit]) {
        let mut marks = self.subject(table).all_marks();
        // A column that keeps its name keeps its marks, unless the server computes its values anew.
        let moving = edits.iter().filter_map(|Edit { old, new }| Some((old.as_ref()?, new.as_ref())));
        let moving = moving.filter(|(old, new)| new.is_none_or(|new| new.name != **old || new.is_generated));
        let moving = Vec::from_iter(moving.map(|(old, new)| (old, new, self.subject(table).origins(old))));
        let mut dropped = BTreeSet::new();
        let mut moved = Vec::new();
        for (old, new, origins) in moving {
            // A column that the config allows has no origins, but may have marks.
            let marked = marks.columns.remove(old).unwrap_or_default();
            marks.former.insert(old.clone(), marked.clone());
            match new.filter(|new| !new.is_generated) {
                Some(new) => moved.push((new, origins)),
                None => dropped.extend(same_names(marked.into_iter().chain(origins))),
            }
        }
        moved.into_iter().for_each(|(new, origins)| marks.add(&new.name, origins));
        // After a restart, the columns of a table that is not live are those of an earlier position, and may lack a new name.
        let Subject { marks: old_marks, columns: known, .. } = self.subject(table);
        let mut olds = edits.iter().flat_map(|edit| &edit.old);
        let is_stale = olds.any(|old| old_marks.columns.contains_key(old) && !names(known).contains(&**old));
        let columns = self.columns.remove(table).filter(|_| !is_stale).map(|columns| edited(columns, edits));
        let named = Vec::from_iter(edits.iter().filter_map(|edit| edit.new.clone()));
        for (_, origins) in marks.former.iter_mut().filter(|(name, _)| names(&named).contains(&***name)) {
            *origins =
                std::mem::take(origins).into_iter().map(|origin| origin.loosened(Link::Maybe)).collect();
        }
        let subject = |columns| Subject { rules: &self.rules, name: table, marks: &marks, columns };
        let present = columns.as_ref().unwrap_or(&named);
        let dropped = &(&marks.dropped - &subject(&named).held()) | &(&dropped - &subject(present).held());
        let marks = if columns.is_none() { subject(&named).all_marks() } else { marks };
        self.set(table, Marks { dropped, ..marks }, columns);
    }

    /// The origins of one of `all` the columns that a query has filled in the table `name`. All that is known is their names and types.
    fn guess(
        &self,
        name: &TableName,
        column: &Definition,
        all: &[Definition],
        may_be_renamed: bool,
    ) -> Origins {
        let mut hidden = Origins::new();
        let mut is_shown = false;
        let mut is_explained = false;
        let mut in_twins = Vec::new();
        for (table, columns) in &self.columns {
            let Some(namesake) = columns.iter().find(|other| other.name == column.name) else { continue };
            let origins = self.subject(table).origins(&column.name);
            // That a far-off table has no pattern is no sign that its column may be seen.
            if origins.is_empty()
                && table.database != name.database
                && !self.rules.reach_into(&table.database)
            {
                continue;
            }
            is_shown |= origins.is_empty();
            is_explained |= origins.is_empty() && namesake.base_type == column.base_type;
            if columns.len() == all.len()
                && namesake.base_type == column.base_type
                && names(columns) == names(all)
            {
                in_twins.push(origins.clone());
            }
            hidden.extend(origins);
        }
        if hidden.is_empty() && self.rules.treatment(None, &column.name) != Treatment::Keep {
            hidden.insert(Origin { link: Link::Same, table: None, column: column.name.clone() });
        }
        hidden.extend(
            self.marks.values().filter_map(|marks| marks.columns.get(&column.name)).flatten().cloned(),
        );
        // Uncertainty about one query's column does not spread to a name that is known to be shown.
        if is_explained {
            hidden.retain(|origin| origin.link != Link::Maybe);
            in_twins.retain(|origins| origins.first().is_none_or(|origin| origin.link != Link::Maybe));
        }

        // The query was most likely `SELECT *` of a table with just these columns.
        if !in_twins.is_empty() && in_twins.iter().all(|origins| origins.is_empty() == in_twins[0].is_empty())
        {
            return in_twins.into_iter().flatten().collect();
        }
        if hidden.is_empty() && !is_explained && may_be_renamed {
            // It may be a hidden column of the same type, under an alias.
            let alike = self.columns.iter().flat_map(|(table, columns)| {
                let alike = columns.iter().filter(|other| other.base_type == column.base_type);
                alike.flat_map(|other| self.subject(table).origins(&other.name))
            });
            let surest =
                alike.max_by_key(|origin| (origin.treatment(&self.rules), std::cmp::Reverse(origin.clone())));
            return surest.into_iter().map(|origin| origin.loosened(Link::Maybe)).collect();
        }
        let link = if is_shown { Link::Maybe } else { Link::Same };
        hidden.into_iter().map(|origin| origin.loosened(link)).collect()
    }

    /// The marks of a table that gets this one's columns.
    fn inherited_from(&self, original: &TableName) -> Marks {
        let mut marks = Marks { is_copy: false, gone_at: None, ..self.subject(original).all_marks() };
        marks.ancestors.insert(original.clone());
        marks
    }

    fn subject<'a>(&'a self, name: &'a TableName) -> Subject<'a> {
        static NONE: std::sync::LazyLock<Marks> = std::sync::LazyLock::new(Marks::default);
        let columns = self.columns.get(name).map_or(&[][..], Vec::as_slice);
        Subject { rules: &self.rules, name, marks: self.marks.get(name).unwrap_or(&NONE), columns }
    }

    fn set(&mut self, name: &TableName, mut marks: Marks, columns: Option<Vec<Definition>>) {
        self.columns.remove(name);
        if let Some(columns) = columns {
            marks = Subject { rules: &self.rules, name, marks: &marks, columns: &columns }.all_marks();
            self.columns.insert(name.clone(), columns);
        }
        self.put(name, marks);
    }

    fn put(&mut self, name: &TableName, mut marks: Marks) {
        marks.prune(name, &self.rules);
        match marks.is_empty() {
            true => self.marks.remove(name),
            false => self.marks.insert(name.clone(), marks),
        };
    }

    fn forget_gone_copies(&mut self) -> Vec<TableName> {
        let copies = self.marks.iter().filter(|(_, marks)| marks.is_copy);
        let gone = copies.filter_map(|(name, marks)| Some((marks.gone_at?, name.clone())));
        let oldest = BTreeSet::from_iter(gone).into_iter().rev().skip(GONE_COPIES_MAX);
        oldest.filter_map(|(_, name)| self.marks.remove(&name).map(|_| name)).collect()
    }

    fn note(&self, name: &TableName) -> Note {
        let key = format!("{NOTE}{}", serde_json::json!([name.database, name.table]));
        let value =
            self.marks.get(name).map(|marks| serde_json::to_string(marks).expect("marks are plain data"));
        (key.into(), value.map(Arc::from))
    }
}

/// The columns after an ALTER, in no order.
fn edited(old: Vec<Definition>, edits: &[Edit]) -> Vec<Definition> {
    let edit_of = |name: &String| edits.iter().find(|edit| edit.old.as_ref() == Some(name));
    let renamed =
        |name: String| edit_of(&name).map_or(Some(name), |edit| Some(edit.new.as_ref()?.name.clone()));
    let kept = old.into_iter().filter_map(|mut column| {
        column.reads = std::mem::take(&mut column.reads).into_iter().filter_map(renamed).collect();
        let Some(edit) = edit_of(&column.name) else { return Some(column) };
        let new = edit.new.clone()?;
        Some(match new.base_type {
            Some(_) => new,
            None => Definition { name: new.name, reads: [column.reads, new.reads].concat(), ..column },
        })
    });
    let mut columns = Vec::from_iter(kept);
    for new in edits.iter().filter_map(|edit| edit.new.as_ref()) {
        if columns.iter().all(|column| column.name != new.name) {
            columns.push(new.clone());
        }
    }
    columns
}
