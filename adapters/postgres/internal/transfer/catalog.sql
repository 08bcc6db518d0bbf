-- Describes each sharded or global table as a JSON object: see type table.
SELECT json_build_object(
    'Schema', n.nspname,
    'Name', c.relname,
    'Key', t.key,
    'Column', KEY_COLUMN,
    'OID', c.oid::bigint,
    'Partitioned', c.relkind = 'p',
    'Adopted', t.adopted,
    'HashTags', t.hash_tags,
    'Bound', row_security_active(c.oid),
    'Filtered', row_security_active(c.oid) AND (NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname = 'sharding_open')
        OR EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname NOT IN ('sharding_open', 'sharding_key'))),
    'Unlogged', EXISTS (SELECT FROM pg_class WHERE oid = ANY (t.parts) AND relpersistence <> 'p'),
    'Inherited', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
    'Tracked', n.nspname = 'sharding' OR 3 * cardinality(t.parts) = (SELECT count(*) FROM pg_trigger
        WHERE tgrelid = ANY (t.parts) AND tgname IN ('sharding_row', 'sharding_delete', 'sharding_strict') AND tgenabled IN ('O', 'A')),
    'Ruled', c.relhasrules,
    'Triggers', (SELECT bit_or(tgtype) FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
        WHERE tgrelid = ANY (t.parts) AND NOT tgisinternal AND f.pronamespace <> 'sharding'::regnamespace AND tgenabled = 'O' AND tgname <> 'sharding_fill'),
    'Columns', ARRAY(SELECT attname FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attname),
    'Serials', ARRAY(SELECT json_build_object('Column', a.attname, 'Sequence', s.name)
        FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
            LATERAL (SELECT CASE WHEN d.oid IS NULL THEN pg_get_serial_sequence(c.oid::regclass::text, a.attname)
                ELSE (SELECT (pg_identify_object(refclassid, refobjid, 0)).identity FROM pg_depend
                    WHERE (classid, objid, refclassid) = ('pg_attrdef'::regclass, d.oid, 'pg_class'::regclass)
                        AND pg_get_expr(adbin, adrelid) = format('nextval(%L::regclass)', refobjid::regclass)) END OFFSET 0) s (name)
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND a.attname <> t.key AND a.attgenerated = ''
            AND s.name IS NOT NULL AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND a.attnum = ANY (indkey))),
    'Types', (SELECT json_object_agg(attname, format_type(atttypid, -1)) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
    'ForeignKeys', ARRAY(SELECT json_build_object(
            'Name', f.conname,
            'Valid', f.convalidated,
            'Label', f.conrelid::regclass::text,
            'Child', coalesce(pg_partition_root(f.conrelid)::oid, f.conrelid)::bigint,
            'Parent', coalesce(pg_partition_root(f.confrelid)::oid, f.confrelid)::bigint,
            'Part', f.conrelid::bigint,
            'Referred', (SELECT format('%s%s.%I', CASE relkind WHEN 'r' THEN 'ONLY ' END, relnamespace::regnamespace, relname)
                FROM pg_class WHERE oid = f.confrelid),
            'Pairs', ARRAY(SELECT json_build_object('Child', ca.attname, 'Parent', pa.attname)
                FROM unnest(f.conkey, f.confkey) pair (child, parent)
                JOIN pg_attribute ca ON (ca.attrelid, ca.attnum) = (f.conrelid, pair.child)
                JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (f.confrelid, pair.parent) ORDER BY ca.attname))
        FROM pg_constraint f WHERE f.contype = 'f' AND f.conparentid = 0 AND to_jsonb(f) -> 'conenforced' IS DISTINCT FROM 'false'
            AND (f.confrelid = ANY (t.parts) OR f.conrelid = ANY (t.parts))),
    'Exclusions', ARRAY(SELECT json_build_object(
            'Name', x.conname,
            'Part', x.conrelid::bigint,
            'Predicate', coalesce(pg_get_expr(i.indpred, i.indrelid), 'true'),
            'NullsEqual', to_jsonb(i) -> 'indnullsnotdistinct',
            'Operands', ARRAY(SELECT json_build_object('Value', pg_get_indexdef(i.indexrelid, nth, false), 'Operator', coalesce(
                    (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = x.conexclop[nth]), '='))
                FROM generate_series(1, i.indnkeyatts) nth))
        FROM pg_constraint x JOIN pg_index i ON i.indexrelid = x.conindid
        WHERE x.conrelid = ANY (t.parts) AND x.contype IN ('p', 'u', 'x') AND x.condeferrable AND x.conparentid = 0))
FROM (SELECT found, key, ordered, adopted, hash_tags,
        ARRAY(SELECT found::oid UNION SELECT relid FROM pg_partition_tree(found)) AS parts
    FROM sharding.carried() OFFSET 0) t -- or the planner repeats the array for each use
JOIN pg_class c ON c.oid = t.found
JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY n.nspname, c.relname
