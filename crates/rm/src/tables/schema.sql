-- Blobs are messages of `proto/mr/v1`. A change to this file needs a new `FORMAT`,
-- with a migration for SQLite and one for PostgreSQL.

-- One row: the number in the job ids of the latest run.
CREATE TABLE last_run (cluster INTEGER NOT NULL);
INSERT INTO last_run VALUES (0);

CREATE TABLE nodes (
    id TEXT PRIMARY KEY,
    incarnation INTEGER NOT NULL,
    capacity BLOB NOT NULL,
    user_ids BLOB
);

CREATE TABLE jobs (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    nonce TEXT NOT NULL,
    report BLOB NOT NULL,
    -- Counts up in the order in which jobs end. Null while the job is live.
    ended INTEGER
);
CREATE INDEX jobs_by_nonce ON jobs (nonce);
CREATE INDEX jobs_by_end ON jobs (ended);

-- These last as long as the job's row.
-- A `Progress` with only the counters, which the report is stored without, so that a list of jobs need not read them.
CREATE TABLE counters (job TEXT PRIMARY KEY, progress BLOB NOT NULL);
CREATE TABLE job_nodes (job TEXT, node TEXT, PRIMARY KEY (job, node)) WITHOUT ROWID;
CREATE TABLE events (job TEXT, position INTEGER, event BLOB NOT NULL, PRIMARY KEY (job, position)) WITHOUT ROWID;

-- Once the job ends, this is cut down to what its page shows and what replays it.
CREATE TABLE submissions (job TEXT PRIMARY KEY, submission BLOB NOT NULL);

-- These go when the job ends.
CREATE TABLE masters (
    job TEXT PRIMARY KEY,
    launched INTEGER NOT NULL DEFAULT 0,
    node TEXT,
    failures INTEGER NOT NULL DEFAULT 0,
    verdict BLOB,
    -- Which AM last sent entries, and how many.
    entries_attempt INTEGER NOT NULL DEFAULT 0,
    entries INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE journal (position INTEGER PRIMARY KEY, job TEXT NOT NULL, record BLOB NOT NULL);
CREATE INDEX journal_by_job ON journal (job);

CREATE TABLE drains (node TEXT PRIMARY KEY);
CREATE TABLE accounts (name TEXT PRIMARY KEY, account BLOB NOT NULL);

-- Copies of the nodes' logs. `serial` counts up by each row's size, so it tells which rows are past the limit on all.
CREATE TABLE logs (
    serial INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    node TEXT NOT NULL,
    name TEXT NOT NULL,
    position INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX logs_by_job ON logs (job, node);
-- How much an ended job's logs on a node add up to, once all have been copied.
CREATE TABLE whole_logs (job TEXT, node TEXT, bytes INTEGER NOT NULL, PRIMARY KEY (job, node));

-- Live jobs' shipped files, where the state cannot count on a folder beside it.
CREATE TABLE files (digest TEXT, position INTEGER, data BLOB NOT NULL, PRIMARY KEY (digest, position));
