-- The schemas that are the user's. One is a provider's if the cluster's owner neither owns it nor may write in it.
SELECT n.oid FROM pg_namespace n,
    coalesce((SELECT nspowner FROM pg_namespace WHERE nspname = 'sharding'), (SELECT oid FROM pg_roles WHERE rolname = current_user)) ours
WHERE nspname !~ '^(pg_|information_schema$|sharding(_catalog|_ownership)?$)' AND (nspname = 'public' OR pg_has_role(ours, nspowner, 'USAGE')
    OR has_schema_privilege(ours, n.oid, 'CREATE')
    OR EXISTS (SELECT FROM pg_class c WHERE relnamespace = n.oid AND relkind IN ('r', 'p') AND has_table_privilege(ours, c.oid, 'INSERT, UPDATE, DELETE')))
