-- What a database records of its schema's life. No guard or move depends on these tables.

-- By name, to outlive a table that is rebuilt; failing that by identity, to follow one that is renamed.
CREATE TABLE sharding.declared (
    schema  name,
    name    name,
    kind    text NOT NULL CHECK (kind IN ('sharded', 'reference', 'local')),
    key     name NOT NULL, -- empty unless sharded
    ordered boolean NOT NULL,
    found   regclass NOT NULL,
    PRIMARY KEY (schema, name)
);

CREATE TABLE sharding.migrations (
    name      text PRIMARY KEY,
    digest    text NOT NULL, -- of its SQL
    state     text NOT NULL CHECK (state IN ('started', 'applied', 'finished')), -- finished: applied on every node
    next_slot integer NOT NULL DEFAULT 0, -- a backfill has done the slots below
    found     jsonb NOT NULL DEFAULT '{}' -- the digest that each reference table had before
);

-- What each node's IDs leave when divided by their step. Every node has all the rows.
CREATE TABLE sharding.remainders (
    node      text PRIMARY KEY,
    remainder integer NOT NULL UNIQUE
);

-- Roles that were given the schema before these existed must still be able to inspect.
GRANT SELECT ON sharding.declared, sharding.migrations, sharding.remainders TO PUBLIC;
