-- Changes with any definition of a sharded table, even one that is changed back:
-- each change gives a row of the catalogs a new xmin. Vacuum and ANALYZE do not.
WITH given (parts) AS MATERIALIZED (
    SELECT ARRAY(SELECT unnest(ARRAY[found, relid])::oid FROM sharding.declarations LEFT JOIN pg_partition_tree(found) ON true WHERE kind IN ('sharded', 'global'))
)
SELECT concat(count(*), '/', sum(xmin::text::bigint))
FROM given, LATERAL (
    SELECT xmin FROM sharding.declarations WHERE kind IN ('sharded', 'global')
    UNION ALL SELECT xmin FROM pg_class WHERE oid = ANY (parts)
    UNION ALL SELECT xmin FROM pg_namespace WHERE oid IN (SELECT relnamespace FROM pg_class WHERE oid = ANY (parts))
    UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY (parts) AND attnum > 0
    UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid = ANY (parts)
    UNION ALL SELECT xmin FROM pg_constraint WHERE conrelid = ANY (parts)
    UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ANY (parts) -- foreign keys to the table have some
    UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ANY (parts) AND indisunique
    UNION ALL SELECT xmin FROM pg_policy WHERE polrelid = ANY (parts)
    UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY (parts)
) definitions
