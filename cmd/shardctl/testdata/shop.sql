CREATE TABLE plans (name varchar(20) PRIMARY KEY);
INSERT INTO plans VALUES ('free'), ('paid');
CREATE TABLE orgs (id bigint PRIMARY KEY, plan varchar(20) NOT NULL, FOREIGN KEY (plan) REFERENCES plans (name));
CREATE TABLE events (id serial PRIMARY KEY, org bigint NOT NULL, body text, FOREIGN KEY (org) REFERENCES orgs (id));
INSERT INTO orgs WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300) SELECT i, 'free' FROM n;
INSERT INTO events (org, body) SELECT o.id, p.name FROM orgs o, plans p;
