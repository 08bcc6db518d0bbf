-- name: CreateOrg :exec
INSERT INTO orgs (id, notes) VALUES (?, 0);

-- name: CountNote :execlastid
UPDATE orgs SET notes = last_insert_id(notes + 1) WHERE id = ?;

-- name: AddNote :exec
INSERT INTO notes (org_id, id, body) VALUES (?, ?, ?);

-- name: EditNote :execrows
UPDATE notes SET body = ? WHERE org_id = ? AND id = ?;

-- name: ListNotes :many
SELECT * FROM notes WHERE org_id = ? ORDER BY id;
