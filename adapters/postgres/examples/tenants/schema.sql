-- Sharded by org. The addresses are unique in the whole cluster.
CREATE TABLE users (
    org   text COLLATE "C",
    email text COLLATE "C" UNIQUE,
    name  text NOT NULL,
    PRIMARY KEY (org, email)
);
