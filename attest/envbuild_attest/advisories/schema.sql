-- The tables that every database has. additions.sql has the rest.

-- One row for each OSV record. A withdrawn one keeps its row but has no ranges, so an older dump cannot bring it back.
CREATE TABLE advisories (
    id TEXT PRIMARY KEY,
    modified REAL NOT NULL,  -- seconds since 1970
    hash BLOB NOT NULL,
    aliases TEXT NOT NULL,   -- separated by spaces
    severity TEXT NOT NULL,
    malicious INTEGER NOT NULL,
    summary TEXT NOT NULL
) WITHOUT ROWID;

-- The affected versions. low and high are keys from versions.py. A null high means that all later ones are affected.
CREATE TABLE ranges (
    advisory TEXT NOT NULL,
    ecosystem TEXT NOT NULL,
    package TEXT NOT NULL,
    low BLOB NOT NULL,
    high BLOB,               -- the first key that is not affected
    fixed TEXT,
    severity TEXT            -- set only if the advisory gives this package a rating of its own
);
CREATE INDEX ranges_by_advisory ON ranges (advisory);

-- The advisories that show that an ecosystem's dump was imported. See Advisory.covers in osv.py.
CREATE TABLE covers (
    advisory TEXT NOT NULL,
    ecosystem TEXT NOT NULL,
    PRIMARY KEY (advisory, ecosystem)
) WITHOUT ROWID;

-- Summaries that each import computes at its end, so that a boot does not have to.
CREATE TABLE coverage (ecosystem TEXT PRIMARY KEY, records INTEGER NOT NULL, newest REAL NOT NULL);
CREATE TABLE state (digest TEXT NOT NULL);
