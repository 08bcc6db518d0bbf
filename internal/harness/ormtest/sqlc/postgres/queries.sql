-- name: CreateOrg :exec
INSERT INTO orgs (id, notes) VALUES ($1, 0);

-- name: CountNote :one
UPDATE orgs SET notes = notes + 1 WHERE id = $1 RETURNING *;

-- name: AddNote :exec
INSERT INTO notes (org_id, id, body) VALUES ($1, $2, $3);

-- name: EditNote :execrows
UPDATE notes SET body = $3 WHERE org_id = $1 AND id = $2;

-- name: ListNotes :many
SELECT * FROM notes WHERE org_id = $1 ORDER BY id;
