-- Describes each of the user's tables as a JSON object: see type Relation. It
-- needs nothing that Setup creates. Partitions count as their root.
WITH schemas AS MATERIALIZED (USER_SCHEMAS), parts AS MATERIALIZED (
    SELECT c.oid, coalesce(pg_partition_root(c.oid)::oid, c.oid) AS root, c.relkind, c.relpersistence, c.relreplident
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f', 'm') AND n.nspname !~ '^(pg_|information_schema$|sharding(_catalog|_ownership)?$)'
        AND (n.oid IN (TABLE schemas) -- a provider's table counts only if ours need it, or it was once ours
            OR c.oid IN (SELECT confrelid FROM pg_constraint WHERE connamespace IN (TABLE schemas))
            OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname IN ('sharding_rekey', 'sharding_reference')))
        AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
), published AS MATERIALIZED (
    SELECT coalesce(tree.relid::oid, listed.oid) AS oid, bool_or(p.pubdelete) AS deletes
    FROM pg_publication_tables t
    JOIN pg_publication p USING (pubname)
    JOIN pg_namespace n ON n.nspname = t.schemaname
    JOIN pg_class listed ON (listed.relnamespace, listed.relname) = (n.oid, t.tablename)
    LEFT JOIN pg_partition_tree(listed.oid) tree ON true
    GROUP BY 1
), roots AS (
    SELECT root, array_agg(oid) AS parts, bool_or(relpersistence <> 'p') AS unlogged, count(deletes) > 0 AS published,
        array_agg(oid::regclass::text) FILTER (WHERE relkind = 'r') AS leaves,
        array_agg(oid::regclass::text) FILTER (WHERE anonymous AND deletes) AS undeletable
    FROM parts LEFT JOIN published USING (oid),
        LATERAL (SELECT relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = oid AND indimmediate
            AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS anonymous) identity
    GROUP BY root
)
SELECT json_build_object(
    'OID', c.oid::bigint,
    'Schema', n.nspname,
    'Name', c.relname,
    'Partitioned', c.relkind = 'p',
    'Leaves', t.leaves,
    'Unlogged', t.unlogged,
    'Inherited', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
    'Derived', c.relkind = 'm',
    'Sources', CASE c.relkind WHEN 'm' THEN ARRAY(WITH RECURSIVE sources (oid) AS (SELECT c.oid UNION
            SELECT refobjid FROM sources JOIN pg_rewrite w ON ev_class = sources.oid AND ev_type = '1'
            JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, w.oid, 'pg_class'::regclass))
        SELECT coalesce(pg_partition_root(oid)::oid, oid)::bigint FROM sources) END,
    'Filtered', row_security_active(c.oid) AND (NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname = 'sharding_open')
        OR EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname NOT IN ('sharding_open', 'sharding_key'))),
    'Forced', c.relforcerowsecurity,
    'Owner', c.relowner::bigint,
    'Owned', pg_has_role(c.relowner, 'USAGE'),
    'Denied', ARRAY(SELECT p FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p
        WHERE NOT has_schema_privilege(n.oid, 'USAGE') OR NOT has_table_privilege(c.oid, p)),
    'Published', t.published,
    'Undeletable', t.undeletable,
    'Parts', ARRAY(SELECT json_build_object(
            'Name', p.oid::regclass::text,
            'Foreign', p.relkind = 'f',
            'Secured', p.relrowsecurity,
            'Policies', ARRAY(SELECT polname FROM pg_policy WHERE polrelid = p.oid),
            'Triggers', ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = p.oid AND NOT tgisinternal AND tgparentid = 0),
            'Enabled', ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = p.oid AND tgenabled = 'A'))
        FROM pg_class p WHERE p.oid = ANY (t.parts) ORDER BY p.oid <> c.oid, p.oid),
    'Ruled', c.relhasrules AND c.relkind <> 'm',
    'Triggers', (SELECT bit_or(tgtype) FROM pg_trigger g JOIN pg_proc f ON f.oid = tgfoid
        WHERE tgrelid = ANY (t.parts) AND NOT tgisinternal AND tgenabled = 'O' AND f.pronamespace::regnamespace::text <> 'sharding'
            AND tgname <> 'sharding_fill'), -- which leaves a row that has its key alone
    'Rewrites', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (t.parts) AND tgtype & 19 = 19), -- BEFORE UPDATE FOR EACH ROW
    'Defers', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (t.parts) AND tgdeferrable AND NOT tgisinternal),
    'Claiming', (SELECT left(encode(tgargs, 'escape'), 8) FROM pg_trigger WHERE (tgrelid, tgname) = (c.oid, 'sharding_claim')),
    'ReplicaTriggers', ARRAY(SELECT DISTINCT tgname FROM pg_trigger g JOIN pg_proc f ON f.oid = tgfoid
        WHERE tgrelid = ANY (t.parts) AND NOT tgisinternal AND tgenabled IN ('A', 'R') AND f.pronamespace::regnamespace::text <> 'sharding'),
    'Columns', ARRAY(SELECT json_build_object(
            'Name', a.attname,
            'Type', format_type(a.atttypid, a.atttypmod),
            -- A domain has its base type's output function.
            'Base', (SELECT regexp_replace(proname, '_?out$', '') FROM pg_proc WHERE oid = y.typoutput),
            'Loose', EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic),
            'Generated', a.attgenerated::text,
            'Identity', a.attidentity::text,
            'NotNull', a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint -- since PostgreSQL 18, it may be NOT VALID
                WHERE conrelid = c.oid AND contype = 'n' AND conkey[1] = a.attnum AND NOT convalidated))
        FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum),
    'Indexes', ARRAY(SELECT json_build_object(
            'Name', (SELECT relname FROM pg_class WHERE oid = i.indexrelid),
            'Unique', i.indisunique,
            'Deferrable', NOT i.indimmediate,
            'Bases', CASE WHEN i.indisunique THEN ARRAY(SELECT regexp_replace(typoutput::text, '^.*[.]|_?out$', '', 'g')
                FROM pg_attribute JOIN pg_type y ON y.oid = atttypid WHERE attrelid = i.indexrelid AND attnum <= i.indnkeyatts) END,
            'Uses', CASE WHEN i.indisunique THEN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND (attnum = ANY (i.indkey[:i.indnkeyatts - 1])
                OR attnum IN (SELECT refobjsubid FROM pg_depend WHERE (classid, objid, refobjid) = ('pg_class'::regclass, i.indexrelid, c.oid)))) END,
            'Plain', i.indpred IS NULL AND i.indexprs IS NULL,
            'Columns', ARRAY(SELECT coalesce(attname, '') FROM unnest(i.indkey[:i.indnkeyatts - 1]) WITH ORDINALITY k (number, place)
                LEFT JOIN pg_attribute ON (attrelid, attnum) = (c.oid, k.number) ORDER BY place))
        FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid ORDER BY i.indisprimary DESC, i.indexrelid::regclass::text),
    'InvalidChecks', ARRAY(SELECT json_build_object('Name', conname, 'Expression', coalesce(pg_get_expr(conbin, conrelid),
            (SELECT format('num_nulls(%I) = 0', attname) FROM pg_attribute WHERE (attrelid, attnum) = (conrelid, conkey[1]))))
        FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'n') AND NOT convalidated
            AND to_jsonb(pg_constraint) -> 'conenforced' IS DISTINCT FROM 'false' ORDER BY conname),
    'ForeignKeys', ARRAY(SELECT json_build_object(
            'Name', f.conname,
            'Parent', coalesce(pg_partition_root(f.confrelid)::oid, f.confrelid)::bigint,
            'From', f.conrelid::regclass::text,
            'Whole', f.conrelid = c.oid,
            'Validated', f.convalidated,
            'Period', to_jsonb(f) -> 'conperiod', -- came with PostgreSQL 18
            'Columns', ARRAY(SELECT attname FROM unnest(f.conkey) WITH ORDINALITY k (number, place)
                JOIN pg_attribute ON (attrelid, attnum) = (f.conrelid, k.number) ORDER BY place),
            'ParentColumns', ARRAY(SELECT attname FROM unnest(f.confkey) WITH ORDINALITY k (number, place)
                JOIN pg_attribute ON (attrelid, attnum) = (f.confrelid, k.number) ORDER BY place))
        FROM pg_constraint f WHERE f.conrelid = ANY (t.parts) AND f.contype = 'f' AND f.conparentid = 0
            AND to_jsonb(f) -> 'conenforced' IS DISTINCT FROM 'false' ORDER BY f.conname))
FROM roots t
JOIN pg_class c ON c.oid = t.root AND c.relkind <> 'f'
JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY n.nspname, c.relname
