-- What was added to format 1 after its first release. A database without these still opens, and gets them at its next
-- import. The tables in schema.sql keep their columns, so an earlier release can still read and write the file.

-- One row for each record, unless an earlier release stored it. A row counts only while its hash is the record's.
CREATE TABLE IF NOT EXISTS details (
    advisory TEXT PRIMARY KEY,
    hash BLOB NOT NULL,
    announces TEXT NOT NULL  -- for a bulletin, the ids of its flaws, separated by spaces
) WITHOUT ROWID;

-- Debian's own judgement of a flaw in one package of one release. A row counts only while its row in details does.
CREATE TABLE IF NOT EXISTS urgencies (
    advisory TEXT NOT NULL,
    ecosystem TEXT NOT NULL,
    package TEXT NOT NULL,
    urgency TEXT NOT NULL,
    PRIMARY KEY (advisory, ecosystem, package)
) WITHOUT ROWID;

-- How far `update` has got with each ecosystem. See Position in storage.py.
CREATE TABLE IF NOT EXISTS positions (
    ecosystem TEXT PRIMARY KEY,
    mirror TEXT NOT NULL,
    newest REAL NOT NULL,
    dumped REAL NOT NULL,
    etag TEXT
);

CREATE INDEX IF NOT EXISTS ranges_by_end ON ranges (ecosystem, package, high);
DROP INDEX IF EXISTS ranges_by_package;
