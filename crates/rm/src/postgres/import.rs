//! `--import-state`: copying all that an RM has kept in SQLite.

use anyhow::{Result, ensure};

use super::connection::Connection;
use super::schema;
use super::server::Server;
use crate::sqlite::Sqlite;
use crate::tables::{Sql, Value, values};

/// All of it arrives, or none.
pub fn import(source: &Sqlite, epoch: u64, server: &Server) -> Result<()> {
    copy(source, epoch, server).map_err(|error| server.explain(&error))
}

fn copy(source: &Sqlite, epoch: u64, server: &Server) -> Result<()> {
    let client = server.runtime.block_on(server.connect())?;
    server.runtime.block_on(schema::prepare(&client))?;
    let mut connection = Connection::new(client);
    server.runtime.block_on(async {
        connection.send("BEGIN", &[]).await?;
        // An RM that already leads the empty database stands down, and starts again with what was copied.
        connection.send("UPDATE lease SET epoch = 0, beat = beat + 1", &[]).await?;
        connection.send("UPDATE last_run SET cluster = greatest(cluster + 1, ?1)", values![epoch]).await?;
        let used =
            connection.query("SELECT id FROM jobs UNION ALL SELECT name FROM accounts LIMIT 1", &[]).await?;
        ensure!(
            used.is_empty(),
            "it has jobs or tokens already\nhint: import into an empty database, and only once"
        );
        Ok(())
    })?;
    let mut send =
        |statement: &str, values: &[Value]| server.runtime.block_on(connection.send(statement, values));
    for table in source.rows(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('last_run', 'sqlite_sequence')",
        &[],
    )? {
        let table = table.text(0)?;
        let columns = source.all("SELECT name FROM pragma_table_info(?1)", values![table], |row| {
            Ok(row.text(0)?.to_owned())
        })?;
        let places = Vec::from_iter((1..=columns.len()).map(|place| format!("?{place}"))).join(", ");
        let insert =
            format!("INSERT INTO {table} ({}) VALUES ({places}) ON CONFLICT DO NOTHING", columns.join(", "));
        source.for_each_row(&format!("SELECT * FROM {table}"), &[], |row| send(&insert, &row.0))?;
    }
    send("COMMIT", &[])?;
    server.runtime.block_on(connection.finish())
}
