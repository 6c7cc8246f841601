"""The hub's own tables in SQLite. Released steps never change; a new one goes at the end."""

STEPS = (
    "CREATE TABLE remembered (name TEXT PRIMARY KEY, value)",
    """CREATE TABLE inbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, node TEXT NOT NULL, day TEXT NOT NULL,
        message TEXT NOT NULL)""",
    """CREATE TABLE set_aside (
        number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, node TEXT NOT NULL, topic TEXT NOT NULL,
        reason TEXT NOT NULL, bytes INTEGER NOT NULL, payload BLOB NOT NULL)""",
    """CREATE TABLE nodes (
        node TEXT PRIMARY KEY, name TEXT, last_seen REAL, offline INTEGER NOT NULL DEFAULT 0,
        silent INTEGER NOT NULL DEFAULT 0, record TEXT, record_time REAL, health TEXT, health_time REAL,
        first_time REAL)""",
    "CREATE TABLE erased (digest TEXT PRIMARY KEY)",
    """CREATE TABLE alerts (
        node TEXT NOT NULL, id TEXT NOT NULL, rule TEXT NOT NULL, began REAL NOT NULL, ended REAL,
        message TEXT NOT NULL, PRIMARY KEY (node, id))""",
    "CREATE INDEX alerts_by_start ON alerts (began)",
    "CREATE INDEX alerts_by_end ON alerts (ended)",
    "CREATE INDEX alerts_by_rule ON alerts (node, rule, began)",
    """CREATE TABLE notices (
        number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, due REAL NOT NULL, kind TEXT NOT NULL,
        node TEXT, text TEXT NOT NULL)""",
    "CREATE TABLE notified (target TEXT PRIMARY KEY, number INTEGER NOT NULL, time REAL NOT NULL)",
    "CREATE TABLE users (name TEXT PRIMARY KEY, password_hash TEXT NOT NULL, rights TEXT NOT NULL)",
    "CREATE INDEX inbox_by_day ON inbox (kind, day)",
    "ALTER TABLE nodes ADD COLUMN retired INTEGER NOT NULL DEFAULT 0",
)
