-- The statements that give the stand-ins of the roles $1 those roles' rights, or with $3 take
-- them all back. A call's stand-in gets none on the tables $2, and no stand-in may TRUNCATE.
WITH stand_ins AS MATERIALIZED (
    SELECT own.oid AS principal, s.oid, kind = 'call' AS writes
    FROM unnest($1::text[]) name, unnest('{call,read}'::text[]) kind, pg_roles own, pg_roles s
    WHERE own.rolname = name::name AND s.rolname = ('sharding_' || kind || '_' || name)::name
), schemas AS MATERIALIZED (
    SELECT * FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$|sharding_catalog$)'
), rights (object, acl, stand_in, privilege, wanted, held, grantable) AS (
    SELECT 'DATABASE ' || quote_ident(datname), datacl, s.oid, p, has_database_privilege(principal, d.oid, p),
        has_database_privilege(s.oid, d.oid, p), has_database_privilege(d.oid, p || ' WITH GRANT OPTION')
    FROM pg_database d, stand_ins s, unnest('{TEMPORARY}'::text[]) p WHERE datname = current_database() AND writes
    UNION ALL
    SELECT 'SCHEMA ' || quote_ident(nspname), nspacl, s.oid, 'USAGE', has_schema_privilege(principal, n.oid, 'USAGE'),
        has_schema_privilege(s.oid, n.oid, 'USAGE'), has_schema_privilege(n.oid, 'USAGE WITH GRANT OPTION')
    FROM schemas n, stand_ins s
    UNION ALL
    SELECT 'TABLE ' || c.oid::regclass, relacl, s.oid, p,
        has_table_privilege(principal, c.oid, p) AND NOT (writes AND coalesce(pg_partition_root(c.oid)::oid, c.oid) IN (SELECT unnest($2::oid[]))),
        has_table_privilege(s.oid, c.oid, p), has_table_privilege(c.oid, p || ' WITH GRANT OPTION') AND has_schema_privilege(n.oid, 'USAGE')
    FROM pg_class c JOIN schemas n ON n.oid = relnamespace, stand_ins s, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND (writes OR p = 'SELECT') AND nspname <> 'sharding' AND (nspname <> 'sharding_ownership' OR relname = 'tokens')
    UNION ALL
    SELECT 'SEQUENCE ' || c.oid::regclass, relacl, s.oid, p, has_sequence_privilege(principal, seqrelid, p),
        has_sequence_privilege(s.oid, seqrelid, p), has_sequence_privilege(seqrelid, p || ' WITH GRANT OPTION') AND has_schema_privilege(n.oid, 'USAGE')
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN schemas n ON n.oid = relnamespace, stand_ins s, unnest('{SELECT,USAGE,UPDATE}'::text[]) p
    WHERE (writes OR p = 'SELECT') AND nspname <> 'sharding'
    UNION ALL
    SELECT 'ROUTINE ' || f.oid::regprocedure, proacl, s.oid, 'EXECUTE', has_function_privilege(principal, f.oid, 'EXECUTE'),
        has_function_privilege(s.oid, f.oid, 'EXECUTE'), has_function_privilege(f.oid, 'EXECUTE WITH GRANT OPTION') AND has_schema_privilege(n.oid, 'USAGE')
    FROM pg_proc f JOIN schemas n ON n.oid = pronamespace, stand_ins s WHERE proacl IS NOT NULL AND nspname <> 'sharding'
)
SELECT format(CASE WHEN held THEN 'REVOKE %s ON %s FROM %s' ELSE 'GRANT %s ON %s TO %s' END, string_agg(privilege, ', '), object, stand_in::regrole)
FROM rights
WHERE grantable AND CASE WHEN wanted AND NOT $3 THEN NOT held
    ELSE EXISTS (SELECT FROM aclexplode(acl) WHERE grantee = stand_in AND privilege_type = privilege) END
GROUP BY object, stand_in, held ORDER BY object, stand_in
