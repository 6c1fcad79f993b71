//! Making the RM's tables, in the schema `mr`.

use anyhow::{Result, ensure};
use tokio_postgres::Client;

use crate::tables::{FORMAT, SCHEMA};

/// `last_run.cluster` is the leader's epoch, and `batch` counts its commits.
const ONLY_HERE: &str = "
    ALTER TABLE last_run ADD PRIMARY KEY (cluster), ADD batch BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE files ALTER data SET STORAGE EXTERNAL;
    -- One row. `session` is the leader's connection, or null once it has resigned.
    CREATE TABLE lease (epoch BIGINT NOT NULL, beat BIGINT NOT NULL, session INTEGER, host TEXT NOT NULL, url TEXT NOT NULL);
    INSERT INTO lease VALUES (0, 0, NULL, '', '');
    CREATE TABLE format (version INTEGER NOT NULL);";

/// Does nothing if they are there. After an error the connection is of no use.
pub async fn prepare(client: &Client) -> Result<()> {
    // Two RMs may start at once.
    client.batch_execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('the schema of mr'))").await?;
    let query = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'mr'),
                        EXISTS (SELECT FROM pg_tables WHERE schemaname = 'mr' AND tablename = 'format')";
    let found = client.query_one(query, &[]).await?;
    if !found.get::<_, bool>(0) {
        client.batch_execute("CREATE SCHEMA mr").await?;
    }
    if !found.get::<_, bool>(1) {
        let shared = SCHEMA
            .replace("INTEGER", "BIGINT")
            .replace("BLOB", "BYTEA")
            .replace("AUTOINCREMENT", "")
            .replace("WITHOUT ROWID", "");
        client.batch_execute(&format!("{shared} {ONLY_HERE} INSERT INTO format VALUES ({FORMAT})")).await?;
    }
    let format: i32 = client.query_one("SELECT version FROM mr.format", &[]).await?.try_get(0)?;
    ensure!(
        format == FORMAT,
        "another release wrote it, in format {format}, and this one reads format {FORMAT}\nhint: run that release of mr-rm, or name another database"
    );
    Ok(client.batch_execute("COMMIT").await?)
}
