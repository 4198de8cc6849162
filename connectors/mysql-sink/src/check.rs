//! Lists what would stop a job, and what is risky.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_engine::{Result, Table, TableName};
use plimsoll_kit::sink::{Owner, finding};
use plimsoll_kit::{Existing, Merge, Place, Report};

use crate::schema::Layout;
use crate::server::Grants;
use crate::settings::Settings;
use crate::tables::{Catalog, Claim, CopyStep};

const DOING: &str = "checking the sink";
const PACKET_MIN_BYTES: usize = 16 << 20;

type Variables = BTreeMap<String, String>;

pub(crate) async fn run(
    settings: &Arc<Settings>,
    job: Option<u64>,
    tables: &[Arc<Table>],
    report: &mut Report,
) -> Result<()> {
    let mut catalog = Catalog::connect(settings, job.unwrap_or_default()).await?;
    let version = &catalog.dialect.version;
    report.version =
        Some(if catalog.dialect.is_mariadb { version.clone() } else { format!("MySQL {version}") });
    let variables = Variables::from_iter(catalog.link.rows(DOING, "SHOW GLOBAL VARIABLES").await?);
    check_variables(&variables, report);
    let sql =
        "SELECT 1 FROM information_schema.engines WHERE engine = 'InnoDB' AND support IN ('YES', 'DEFAULT')";
    if catalog.link.rows::<u8>(DOING, sql).await?.is_empty() {
        report
            .problems
            .push(finding("the sink has no InnoDB, so it has no transactions", "turn that engine on"));
    }
    report.problems.extend(catalog.check_feedback().await.err());

    let grants = Grants::read(&mut catalog.link).await?;
    let targets = tables.iter().filter_map(|table| catalog.route(&table.name).ok()).map(|(_, target)| target);
    let mut denied = BTreeSet::new();
    for target in [settings.state_table("")].into_iter().chain(targets) {
        let lacking = grants.lacking(&target).join(", ");
        if !lacking.is_empty() && denied.insert(target.database.clone()) {
            let database = plimsoll_mysql_client::quote::name(&target.database);
            let cause = format!("the sink's account lacks {lacking} on {}", target.database);
            report
                .problems
                .push(finding(cause, format_args!("run GRANT {lacking} ON {database}.* TO ... on the sink")));
        }
    }
    if denied.contains(&settings.state_database) {
        return Ok(());
    }
    catalog.job_record(false).await?;
    let mut shards = BTreeMap::new();
    for table in tables {
        if !catalog.route(&table.name).is_ok_and(|(_, target)| denied.contains(&target.database)) {
            let outcome = check_table(&mut catalog, table, &variables, &mut shards, report).await;
            report.problems.extend(outcome.err().map(|error| match error.remedy() {
                Some(_) => error,
                None => error.with_remedy(format_args!("correct that, or exclude {}", table.name)),
            }));
        }
    }
    Ok(())
}

fn check_variables(variables: &Variables, report: &mut Report) {
    let variable = |name: &str| variables.get(name).map_or("", String::as_str);
    let set = |name: &str, value: &str| {
        format!("run SET GLOBAL {name} = {value} on the sink, and put it in its config")
    };
    if !matches!(variable("read_only"), "OFF" | "") {
        report.problems.push(finding(
            "the sink is read-only",
            "name its primary, or run SET GLOBAL read_only = OFF on it",
        ));
    }
    let has_binlog = variable("log_bin") == "ON";
    if has_binlog && variable("binlog_format") == "STATEMENT" {
        let cause = "the sink logs statements, which it cannot do at READ COMMITTED";
        report.problems.push(finding(cause, set("binlog_format", "ROW")));
    }
    for name in ["innodb_flush_log_at_trx_commit"].into_iter().chain(has_binlog.then_some("sync_binlog")) {
        if !matches!(variable(name), "1") {
            let cause = format!(
                "the sink has {name} = {}, so a crash can lose its last batches, after which the job needs a resync",
                variable(name)
            );
            report.warnings.push(finding(cause, set(name, "1")));
        }
    }
    if let Ok(bytes @ ..PACKET_MIN_BYTES) = variable("max_allowed_packet").parse() {
        let cause = format!(
            "the sink's max_allowed_packet is {bytes}, so it rejects a row of about half that size or more"
        );
        report.warnings.push(finding(cause, set("max_allowed_packet", "1073741824")));
    }
}

/// `shards` has, for each target so far, the first table that goes there, and the layout that all of them need.
async fn check_table<'a>(
    catalog: &mut Catalog,
    table: &'a Table,
    variables: &Variables,
    shards: &mut BTreeMap<TableName, (&'a TableName, Place, Layout)>,
    report: &mut Report,
) -> Result<()> {
    let name = &table.name;
    let claim = Claim::new(catalog, table).await?;
    let Claim { place, target, .. } = &claim;
    if let Some((first, first_place, layout)) = shards.get_mut(target) {
        let other = Owner { job: 0, table: first, place: first_place };
        Owner { job: 0, table: name, place }.relation_to(&other, target, catalog.settings.existing)?;
        *layout = Layout::union(&[layout.clone(), claim.layout.clone()], &catalog.dialect)
            .map_err(|why| why.context(format_args!("merging {name} into {target}")))?;
    } else {
        shards.insert(target.clone(), (name, place.clone(), claim.layout.clone()));
    }

    match catalog.current_copy(name).await? {
        Some(copy) => {
            place.check_unmoved(&copy.place, name)?;
            if copy.stage == CopyStep::Live && copy.reshape.is_none() {
                catalog.check_unaltered(name).await?;
            }
        }
        None if !claim.is_served => {}
        None if catalog.settings.existing == Existing::Adopt => claim.check_adoptable(catalog, table).await?,
        None => report.warnings.push(finding(
            format_args!("the rows that {target} has now will be replaced by a copy of {name}"),
            "if they are to be kept, route the table elsewhere",
        )),
    }
    if let Some(setting) = requires_key(variables, table, place.merge) {
        return Err(finding(
            format_args!("{name} has no primary key, and the sink requires one, by its {setting}"),
            "give it one, or exclude it",
        ));
    }
    if claim.found.is_none()
        && claim.layout.is_too_wide(&catalog.dialect)
        && variables.get("innodb_strict_mode").is_some_and(|mode| mode == "ON")
    {
        catalog
            .link
            .allow_wide_tables()
            .await
            .map_err(|why| why.error.context(format_args!("making a table for {name}")))?;
    }
    let collations = table.columns.iter().filter_map(|column| column.collation.as_deref());
    for collation in collations.filter(|collation| catalog.dialect.same_collation(collation).is_none()) {
        let cause = format!(
            "the sink has no collation {collation}, so such text gets {}",
            catalog.dialect.collation(Some(collation))
        );
        report.warnings.push(finding(cause, "give COLLATE in the queries that should ignore case"));
    }
    Ok(())
}

/// The setting by which the sink refuses the table, or its rows, for want of a primary key.
fn requires_key(variables: &Variables, table: &Table, merge: Option<Merge>) -> Option<&'static str> {
    let variable = |name: &str| variables.get(name).map_or("", String::as_str);
    let has_primary = !table.is_keyless() && (table.key.name == "PRIMARY" || merge.is_some());
    if has_primary || variable("sql_generate_invisible_primary_key") == "ON" {
        return None;
    }
    // InnoDB takes a unique index of whole NOT NULL columns for the primary key, and most rules do too.
    let lacks_any = table.is_keyless() || !table.key.prefixes.is_empty();
    let rules = [
        ("sql_require_primary_key", variable("sql_require_primary_key") == "ON"),
        ("innodb_force_primary_key", lacks_any && variable("innodb_force_primary_key") == "ON"),
        ("Group Replication", lacks_any && !variable("group_replication_group_name").is_empty()),
        ("pxc_strict_mode", lacks_any && matches!(variable("pxc_strict_mode"), "ENFORCING" | "MASTER")),
        (
            "wsrep_mode",
            lacks_any
                && variable("wsrep_on") == "ON"
                && variable("wsrep_mode").contains("REQUIRED_PRIMARY_KEY"),
        ),
    ];
    rules.into_iter().find(|(_, refuses)| *refuses).map(|(setting, _)| setting)
}
