-- Sharded by org.
CREATE TABLE users (
    org   text COLLATE "C",
    email text COLLATE "C",
    name  text NOT NULL,
    PRIMARY KEY (org, email)
);

CREATE INDEX ON users (email);

-- Sharded by email, so that its primary key is unique in the whole cluster.
CREATE TABLE emails (
    email text PRIMARY KEY,
    org   text NOT NULL
);
