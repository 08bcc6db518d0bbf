CREATE TABLE orgs (
    id    bigint PRIMARY KEY,
    notes bigint NOT NULL
);

CREATE TABLE notes (
    org_id bigint NOT NULL,
    id     bigint NOT NULL,
    body   text NOT NULL,
    PRIMARY KEY (org_id, id),
    FOREIGN KEY (org_id) REFERENCES orgs (id)
);
