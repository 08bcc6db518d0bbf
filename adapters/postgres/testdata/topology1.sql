-- The topology's table as it was first written. Never regenerate this file.
CREATE SCHEMA sharding_catalog;
CREATE TABLE sharding_catalog.topology (
    cluster text COLLATE "C",
    name    text COLLATE "C",
    version bigint NOT NULL,
    data    bytea NOT NULL,
    PRIMARY KEY (cluster, name)
);
INSERT INTO sharding_catalog.topology VALUES
    ('default', 'plan', 2, '\x00ff'),
    ('default', '', 3, '{"format":1,"version":3,"layout":{"format":1,"strategy":"slots","hash":"xxhash","hashTags":true,"slotCount":16,"replicas":1,"nodes":[{"id":"a","leads":"0-15"}]}}');
