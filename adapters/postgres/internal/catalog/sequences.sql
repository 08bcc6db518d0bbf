-- Describes each of the user's sequences as a JSON object: see type Sequence.
WITH uses (sequence, relation, number, expression) AS MATERIALIZED (
    SELECT objid, refobjid, refobjsubid, NULL FROM pg_depend -- owned by a column with no default
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjsubid > 0 AND deptype IN ('a', 'i')
        AND NOT EXISTS (SELECT FROM pg_attrdef WHERE (adrelid, adnum) = (refobjid, refobjsubid))
    UNION
    SELECT refobjid, adrelid, adnum, nullif(pg_get_expr(adbin, adrelid), format('nextval(%L::regclass)', refobjid::regclass)) FROM pg_attrdef d
    JOIN pg_depend ON (classid, objid, refclassid) = ('pg_attrdef'::regclass, d.oid, 'pg_class'::regclass) AND refobjid <> adrelid
), fills AS (
    SELECT sequence, json_agg(json_build_object('Table', coalesce(pg_partition_root(relation)::oid, relation)::bigint, 'Column', attname,
        'Computed', expression IS NOT NULL,
        'Lossy', regexp_replace(expression, $$'[^']*'|::[a-z ]+$$, '', 'g') !~ '^([ (),|+0-9]|nextval|concat|lpad)*$') ORDER BY relation, number) AS columns
    FROM uses JOIN pg_attribute ON (attrelid, attnum) = (relation, number) GROUP BY sequence
)
SELECT json_build_object(
    'Name', seqrelid::regclass::text,
    'Step', seqincrement,
    'Min', seqmin,
    'Max', seqmax,
    'Cycles', seqcycle,
    'Readable', has_schema_privilege(n.oid, 'USAGE') AND has_sequence_privilege(seqrelid, 'SELECT'),
    'Writable', has_sequence_privilege(seqrelid, 'UPDATE'),
    'Owned', pg_has_role(relowner, 'USAGE'),
    'Fills', fills.columns)
FROM pg_sequence
JOIN pg_class c ON c.oid = seqrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN fills ON sequence = seqrelid
WHERE (n.oid IN (USER_SCHEMAS) OR fills.columns IS NOT NULL AND n.nspname !~ '^(pg_|sharding(_catalog|_ownership)?$)')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
ORDER BY n.nspname, c.relname
