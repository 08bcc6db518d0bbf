-- Describes what confining the tables $1 takes and costs, as a JSON object: see type findings.
-- $2 has the roles that have stand-ins already. It needs nothing that Setup creates.
WITH RECURSIVE tables AS MATERIALIZED (
    SELECT c.* FROM pg_class c WHERE c.oid = ANY ($1::oid[])
), parts AS MATERIALIZED (
    SELECT oid FROM tables UNION SELECT relid FROM tables, pg_partition_tree(oid)
), ours AS (
    SELECT coalesce((SELECT nspowner FROM pg_namespace WHERE nspname = 'sharding'), (SELECT oid FROM pg_roles WHERE rolname = current_user)) AS owner,
        (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE (nspname, relname) = ('sharding', 'fences')) AS fences
), principals AS (
    SELECT r.oid, r.rolname, r.oid = owner AS first FROM pg_roles r, ours
    WHERE rolname = ANY ($2::text[]::name[]) OR EXISTS (TABLE tables) AND (r.oid = owner OR r.oid IN (SELECT relowner FROM tables)
        OR rolbypassrls AND NOT rolsuper AND NOT pg_has_role(r.oid, owner, 'USAGE') AND has_table_privilege(r.oid, fences, 'SELECT'))
), reads AS MATERIALIZED (
    SELECT DISTINCT v.oid AS view, refobjid AS relation FROM pg_class v
    JOIN pg_rewrite w ON w.ev_class = v.oid
    JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, w.oid, 'pg_class'::regclass) AND refobjid <> v.oid
    WHERE v.relkind = 'v' AND v.oid >= 16384
), leaky AS MATERIALIZED ( -- views that show every row, since they have an owner whom no policy binds
    SELECT v.oid, v.relowner, min(t.oid::regclass::text) AS shown FROM reads
    JOIN pg_class v ON v.oid = view JOIN pg_roles r ON r.oid = v.relowner JOIN pg_class t ON t.oid = relation
    WHERE relation IN (TABLE parts) AND (rolsuper OR rolbypassrls OR NOT t.relforcerowsecurity AND pg_has_role(r.oid, t.relowner, 'USAGE'))
        AND NOT EXISTS (SELECT FROM pg_options_to_table(v.reloptions) WHERE option_name = 'security_invoker' AND option_value ~* '^([ty1]|on)')
    GROUP BY v.oid, v.relowner
), above (view, outer_view) AS (
    SELECT oid, oid FROM leaky UNION SELECT above.view, reads.view FROM above JOIN reads ON relation = outer_view
), own_routines AS NOT MATERIALIZED (
    SELECT * FROM pg_proc f WHERE oid >= 16384 AND prokind IN ('f', 'p') AND pronamespace::regnamespace::text <> 'sharding'
        AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_proc'::regclass, f.oid, 'e'))
), definers AS MATERIALIZED ( -- routines that run as a role whom some table's policies do not bind
    SELECT f.oid, json_agg(json_build_object('OID', t.oid::bigint, 'Name', t.oid::regclass::text) ORDER BY t.oid::regclass::text) AS tables
    FROM own_routines f JOIN pg_roles r ON r.oid = proowner JOIN tables t
        ON rolsuper OR rolbypassrls OR NOT t.relforcerowsecurity AND pg_has_role(r.oid, t.relowner, 'USAGE')
    WHERE prosecdef GROUP BY f.oid
), own_policies AS (
    SELECT * FROM pg_policy WHERE polname NOT IN ('sharding_open', 'sharding_owner', 'sharding_key')
)
SELECT json_build_object(
    'CreatesRoles', (SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user),
    'Principals', ARRAY(SELECT json_build_object(
            'Name', p.rolname,
            'Ready', 2 = (SELECT count(*) FROM pg_roles s WHERE s.rolname IN ('sharding_call_' || p.rolname, 'sharding_read_' || p.rolname)
                AND pg_has_role(p.oid, s.oid, CASE WHEN current_setting('server_version_num')::integer < 160000 THEN 'MEMBER' ELSE 'SET' END)),
            'Taken', (SELECT min(s.rolname::text) FROM pg_roles s WHERE s.rolname IN ('sharding_call_' || p.rolname, 'sharding_read_' || p.rolname)
                AND (rolcanlogin OR rolsuper OR rolbypassrls OR EXISTS (SELECT FROM pg_auth_members WHERE member = s.oid))))
        FROM principals p ORDER BY first DESC, rolname),
    'Views', ARRAY(SELECT json_build_object(
            'Name', l.oid::regclass::text,
            'Table', shown,
            'Alterable', pg_has_role(l.relowner, 'USAGE') AND current_setting('server_version_num')::integer >= 150000,
            -- A role that would see less through the view if it ran with that role's rights.
            'Loser', (SELECT min(CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
                FROM above JOIN pg_class o ON o.oid = outer_view,
                    LATERAL (SELECT grantee, privilege_type FROM aclexplode(o.relacl)
                        UNION SELECT grantee, privilege_type FROM pg_attribute, aclexplode(attacl) WHERE attrelid = o.oid
                        UNION SELECT o.relowner, 'SELECT') rights,
                    reads JOIN pg_class t ON t.oid = reads.relation AND t.relkind <> 'S'
                WHERE above.view = l.oid AND reads.view = l.oid AND grantee <> l.relowner AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
                    AND pg_get_userbyid(grantee) !~ '^sharding_(call|read)_'
                    AND (NOT has_table_privilege(CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END, t.oid, privilege_type)
                        OR t.relrowsecurity AND EXISTS (SELECT FROM pg_policy WHERE polrelid = t.oid AND polname NOT IN ('sharding_open', 'sharding_key'))
                        OR t.relrowsecurity AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = t.oid))))
        FROM leaky l ORDER BY l.oid::regclass::text),
    -- Policies whose meaning would change.
    'Policies', ARRAY(SELECT json_build_object('Name', polname, 'Table', polrelid::regclass::text, 'Dormant', NOT relrowsecurity)
        FROM own_policies JOIN pg_class c ON c.oid = polrelid
        WHERE CASE WHEN NOT relrowsecurity THEN c.oid IN (TABLE parts)
            WHEN relforcerowsecurity THEN EXISTS (SELECT FROM tables WHERE NOT relforcerowsecurity) AND (
                concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) ~ '\m(CURRENT_USER|CURRENT_ROLE|USER|pg_has_role)\M'
                OR EXISTS (SELECT FROM unnest(polroles) bound WHERE CASE WHEN bound <> 0 THEN pg_has_role(relowner, bound, 'USAGE') END))
            ELSE EXISTS (TABLE tables) AND NOT polpermissive AND 0 = ANY (polroles) END
        ORDER BY polrelid::regclass::text, polname),
    'Definers', ARRAY(SELECT json_build_object('Name', f.oid::regprocedure::text, 'Trigger', prorettype = 'trigger'::regtype,
            'Source', coalesce(nullif(prosrc, ''), pg_get_functiondef(f.oid)), 'Tables', tables)
        FROM definers JOIN pg_proc f USING (oid) ORDER BY f.oid::regprocedure::text),
    'Programs', ARRAY(SELECT json_build_object('Name', lower(proname), 'Source', coalesce(nullif(prosrc, ''), pg_get_functiondef(oid)))
        FROM own_routines WHERE NOT prosecdef AND EXISTS (TABLE definers)
        UNION ALL SELECT json_build_object('Name', lower(relname), 'Source', pg_get_viewdef(oid))
        FROM pg_class WHERE oid IN (SELECT view FROM reads) AND EXISTS (TABLE definers)),
    -- Under a policy, only a condition whose functions are all leakproof may use an index.
    'Sidelined', ARRAY(SELECT json_build_object('Table', t.oid::bigint, 'Names', array_agg(indexrelid::regclass::text ORDER BY indexrelid::regclass::text))
        FROM tables t JOIN pg_index i ON indrelid = t.oid
        WHERE indexprs IS NOT NULL OR EXISTS (SELECT FROM pg_opclass o JOIN pg_am m ON m.oid = opcmethod
            JOIN pg_amop ON amopfamily = opcfamily AND (amname <> 'btree' OR (amoplefttype, amoprighttype) = (opcintype, opcintype))
            JOIN pg_operator op ON op.oid = amopopr JOIN pg_proc f ON f.oid = oprcode
            WHERE o.oid = ANY (indclass) AND NOT proleakproof AND (amname <> 'brin' OR amoplefttype = amoprighttype))
        GROUP BY t.oid ORDER BY t.oid),
    'Bound', ARRAY(SELECT rolname FROM pg_roles r WHERE rolcanlogin AND NOT rolsuper AND NOT rolbypassrls AND EXISTS (SELECT FROM tables t
        WHERE NOT relrowsecurity AND has_table_privilege(r.oid, t.oid, 'SELECT, INSERT') AND NOT pg_has_role(r.oid, relowner, 'USAGE')) ORDER BY rolname))
