-- A withdrawn advisory keeps its row and has no ranges, so that an older dump cannot bring it back.
CREATE TABLE advisories (
    id TEXT PRIMARY KEY,
    modified REAL NOT NULL,  -- seconds since 1970
    hash BLOB NOT NULL,
    aliases TEXT NOT NULL,   -- with a space between them
    severity TEXT NOT NULL,
    malicious INTEGER NOT NULL,
    summary TEXT NOT NULL
) WITHOUT ROWID;

-- low and high are keys from versions.py. No high means that every later version is affected.
CREATE TABLE ranges (
    advisory TEXT NOT NULL,
    ecosystem TEXT NOT NULL,
    package TEXT NOT NULL,
    low BLOB NOT NULL,
    high BLOB,               -- the first key that is not affected
    fixed TEXT,
    severity TEXT            -- where the advisory rates this package apart
);
CREATE INDEX ranges_by_package ON ranges (ecosystem, package);
CREATE INDEX ranges_by_advisory ON ranges (advisory);

-- The advisories that show an ecosystem to be covered.
CREATE TABLE covers (
    advisory TEXT NOT NULL,
    ecosystem TEXT NOT NULL,
    PRIMARY KEY (advisory, ecosystem)
) WITHOUT ROWID;

-- Worked out at the end of each import, so that a boot need not.
CREATE TABLE coverage (ecosystem TEXT PRIMARY KEY, records INTEGER NOT NULL, newest REAL NOT NULL);
CREATE TABLE state (digest TEXT NOT NULL);
