-- A digest of each thing that can change an answer, as a JSON object by names for people. $1 has the
-- sharded and reference tables. Columns, unique indexes and foreign keys are compared elsewhere.
WITH schemas AS MATERIALIZED (USER_SCHEMAS), members AS MATERIALIZED (
    SELECT classid, objid FROM pg_depend WHERE deptype = 'e' AND refclassid = 'pg_extension'::regclass
), tables AS MATERIALIZED (
    SELECT oid, 'the defaults, checks, triggers and policies of table ' || oid::regclass AS name FROM unnest($1::oid[]) oid
), lines (name, line) AS (
    SELECT name, concat_ws(' ', attname, attnotnull, attidentity, (SELECT collname FROM pg_collation WHERE oid = attcollation), pg_get_expr(adbin, adrelid))
    FROM tables t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL
    SELECT name, replace(pg_get_constraintdef(c.oid), ' NOT VALID', '') FROM tables t JOIN pg_constraint c ON conrelid = t.oid AND contype IN ('c', 'x')
    UNION ALL
    SELECT name, concat(confupdtype, confdeltype, condeferrable, condeferred, confrelid::regclass)
    FROM tables t JOIN pg_constraint ON conrelid = t.oid AND contype = 'f' AND conparentid = 0
    UNION ALL
    SELECT name, concat(pg_get_expr(indexprs, indrelid), ' ', pg_get_expr(indpred, indrelid))
    FROM tables t JOIN pg_index ON indrelid = t.oid AND indisunique AND indisvalid AND (indexprs IS NOT NULL OR indpred IS NOT NULL)
    UNION ALL
    SELECT name, concat(tgenabled, pg_get_triggerdef(g.oid)) FROM tables t JOIN pg_trigger g ON tgrelid = t.oid AND NOT tgisinternal AND tgname !~ '^sharding_'
    UNION ALL
    SELECT name, pg_get_ruledef(w.oid) FROM tables t JOIN pg_rewrite w ON ev_class = t.oid
    UNION ALL
    SELECT name, concat(polcmd, polpermissive, pg_get_expr(polqual, polrelid), ' ', pg_get_expr(polwithcheck, polrelid),
        ARRAY(SELECT unnest(polroles)::regrole::text ORDER BY 1))
    FROM tables t JOIN pg_policy ON polrelid = t.oid AND polname !~ '^sharding_'
    UNION ALL
    SELECT 'view ' || oid::regclass, pg_get_viewdef(oid) FROM pg_class
    WHERE relkind IN ('v', 'm') AND relnamespace IN (TABLE schemas) AND ('pg_class'::regclass::oid, oid) NOT IN (TABLE members)
    UNION ALL
    SELECT format('routine %s.%I', pronamespace::regnamespace, proname), concat_ws(' ', oidvectortypes(proargtypes), prorettype::regtype, prosecdef, proisstrict, proconfig, sha256(convert_to(prosrc, 'UTF8')),
        CASE WHEN prosrc = '' THEN pg_get_functiondef(oid) END)
    FROM pg_proc WHERE pronamespace IN (TABLE schemas) AND ('pg_proc'::regclass::oid, oid) NOT IN (TABLE members)
        AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_proc'::regclass, pg_proc.oid, 'i'))
    UNION ALL
    SELECT 'type ' || y.oid::regtype, concat(ARRAY(SELECT convert_to(enumlabel, 'UTF8') FROM pg_enum WHERE enumtypid = y.oid ORDER BY enumsortorder),
        format_type(typbasetype, typtypmod), typnotnull, typdefault,
        ARRAY(SELECT pg_get_constraintdef(c.oid) FROM pg_constraint c WHERE contypid = y.oid AND contype = 'c' ORDER BY 1))
    FROM pg_type y WHERE typtype IN ('e', 'd') AND typnamespace IN (TABLE schemas) AND ('pg_type'::regclass::oid, y.oid) NOT IN (TABLE members)
    UNION ALL
    -- These only watch or tend a server, which is why a provider installs them.
    SELECT 'extension ' || extname, 'installed' FROM pg_extension WHERE extnamespace IN (TABLE schemas) AND extname !~ ('^(pg_stat|pgstat|pg_buffercache|pgaudit|pg_repack'
        '|pg_wait_sampling|pg_qualstats|pg_prewarm|pg_visibility|pg_freespacemap|pg_walinspect|pgrowlocks|pageinspect|amcheck|hypopg|adminpack|pg_cron)')
)
-- Releases differ in how they qualify and bracket an expression.
SELECT coalesce(json_object_agg(name, digest), '{}') FROM (
    SELECT name, left(encode(sha256(convert_to(string_agg(plain, ';' ORDER BY plain COLLATE "C"), 'UTF8')), 'hex'), 16) AS digest
    FROM lines, regexp_replace(line, '("[^"]+"|[[:alpha:]_]\w*)[.]|[[:space:]()]', '', 'g') plain GROUP BY name) digests
