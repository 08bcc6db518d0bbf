-- Adds to the tables of format 1 what format 2 has. Instances that are at work ignore it.
LOCK sharding.fences, sharding.store, sharding.tables, sharding.marks;

ALTER TABLE sharding.store
    ADD IF NOT EXISTS upgraded timestamptz,
    ADD IF NOT EXISTS is_strict boolean NOT NULL DEFAULT false;

ALTER TABLE sharding.tables
    ADD IF NOT EXISTS ordered boolean NOT NULL DEFAULT false; -- the key is sharding.ordered of its column

ALTER TABLE sharding.fences
    ADD IF NOT EXISTS scheme text,   -- the store's, or null; it saves the guard a second lookup
    ADD IF NOT EXISTS by_row bigint, -- equals epoch if writers record their changes
    ADD IF NOT EXISTS copied text;   -- beside batch: the source's snapshot of the first copy

ALTER TABLE sharding.marks ADD IF NOT EXISTS xid xid8, ALTER xid SET DEFAULT pg_current_xact_id();
