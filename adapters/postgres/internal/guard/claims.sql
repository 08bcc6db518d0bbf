-- What makes a unique index hold across nodes. Package sqlclaim describes the protocol.

-- Describes the claimed indexes of a table, or of all, in pieces of SQL over a row's columns.
-- They are made from the catalogs each time, so that they follow a column that is renamed.
CREATE OR REPLACE FUNCTION sharding.claimed(only_of regclass) RETURNS TABLE (
    name       text,     -- as its claims have it
    relation   regclass,
    index_oid  oid,
    labels     text[],   -- what people may call it
    adopted    boolean,
    key        text,     -- a row's key
    of_key     text,     -- that a row has the key $1
    condition  text,     -- that the index keeps a row apart from others
    operands   text,     -- what it compares
    digest     text      -- a text that is equal if the index finds those equal
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT x.oid::regclass::text, d.found, x.oid, called.labels, d.adopted,
        format(CASE WHEN d.ordered THEN 'sharding.ordered(%I)' ELSE '%I::text' END, d.key),
        format(CASE WHEN NOT d.ordered THEN '%1$I = $1::%2$s'
            WHEN y.typcategory = 'N' THEN '%1$I = (CASE WHEN $1 LIKE ''-%%'' THEN substr($1, 2)::numeric - 1e19 ELSE $1::numeric END)::bigint'
            ELSE 'sharding.ordered(%1$I) = $1' END, d.key, format_type(y.oid, -1)),
        concat_ws(' AND ', 'true', '(' || pg_get_expr(i.indpred, i.indrelid) || ')',
            CASE WHEN to_jsonb(i) -> 'indnullsnotdistinct' IS DISTINCT FROM 'true' THEN 'num_nulls(' || parts.operands || ') = 0' END),
        parts.operands,
        'left(encode(sha256(convert_to(ARRAY[' || parts.texts || ']::text, ''UTF8'')), ''hex''), 32)'
    FROM sharding.declarations d
    JOIN pg_attribute k ON (k.attrelid, k.attname) = (d.found, d.key) JOIN pg_type y ON y.oid = k.atttypid
    JOIN pg_index i ON i.indrelid = d.found AND i.indisunique AND i.indisvalid JOIN pg_class x ON x.oid = i.indexrelid,
    LATERAL (SELECT ARRAY[x.relname::text] || ARRAY(SELECT attname::text FROM pg_attribute
        WHERE (attrelid, attnum) = (i.indrelid, i.indkey[0]) AND i.indnkeyatts = 1)) called (labels),
    LATERAL (SELECT string_agg(operand, ', ' ORDER BY attnum) AS operands, string_agg(format(CASE
            WHEN NOT collisdeterministic THEN '(hashtextextended(%1$s::text, 0) || '' '' || hashtextextended(%1$s::text, 1))'
            WHEN base = 'citextout' THEN 'lower(%1$s::text COLLATE "default")'
            WHEN base = 'numeric_out' THEN 'trim_scale(%1$s)::text'
            WHEN base = 'byteaout' THEN 'encode(%1$s, ''hex'')'
            WHEN base IN ('float4out', 'float8out') THEN 'encode(float8send(%1$s::float8 + 0), ''hex'')'
            WHEN base IN ('date_out', 'timestamp_out') THEN 'to_json(%1$s)::text'
            WHEN base = 'timestamptz_out' THEN 'to_json(%1$s AT TIME ZONE ''UTC'')::text'
            ELSE '%1$s::text' END || ' COLLATE "C"', '(' || operand || ')::' || format_type(atttypid, -1)), ', ' ORDER BY attnum) AS texts
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_collation c ON c.oid = a.attcollation,
            LATERAL (SELECT (SELECT proname FROM pg_proc WHERE oid = t.typoutput),
                concat('(', pg_get_indexdef(x.oid, attnum, false), ')', ' COLLATE ' || c.oid::regcollation)) part (base, operand)
        WHERE a.attrelid = x.oid AND attnum <= i.indnkeyatts) parts
    WHERE d.claimed && called.labels AND (only_of IS NULL OR d.found = only_of);
END $$;

-- Names the current run of the server. A transaction's ID means nothing in another.
CREATE OR REPLACE FUNCTION sharding.life() RETURNS text
LANGUAGE sql STABLE AS $$ SELECT extract(epoch FROM pg_postmaster_start_time())::text $$;

-- Tells the driver of each new value, in a notice, which costs no round trip.
CREATE OR REPLACE FUNCTION sharding.note_values() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    call  text := coalesce(current_setting('sharding.call', true), '');
    c     record;
    query text;
    was   text[];
    is_now text[];
BEGIN
    FOR c IN SELECT * FROM sharding.claimed(coalesce(pg_partition_root(TG_RELID), TG_RELID)) LOOP
        query := format('SELECT ARRAY[%s COLLATE "C", %s] FROM (SELECT ($1).*) t WHERE %s', c.key, c.digest, c.condition);
        EXECUTE query INTO is_now USING NEW;
        IF TG_OP = 'UPDATE' THEN
            EXECUTE query INTO was USING OLD;
        END IF;
        CONTINUE WHEN is_now IS NULL OR is_now = was;

        IF call LIKE 'k__+%' THEN
            RAISE INFO USING ERRCODE = 'SH011', MESSAGE = json_build_object('Index', c.name, 'Key', is_now[1], 'Digest', is_now[2],
                'Witness', sharding.life() || ' ' || pg_current_xact_id()), SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME, CONSTRAINT = c.labels[1];
        ELSIF call = 'w' THEN
            RAISE 'index % is unique across nodes', c.name USING ERRCODE = 'SH009';
        ELSIF (CASE current_setting('sharding.maintenance', true)
            WHEN 'on' THEN NOT EXISTS (SELECT FROM sharding.migrations WHERE state <> 'finished') ELSE call LIKE 'k%' END) THEN
            RAISE 'index % is unique across nodes, so only the database of OpenDB, or a migration, can write its values', c.name USING ERRCODE = 'SH008';
        ELSE -- a migration claims its values when it ends; without strict mode, nobody does
            DELETE FROM sharding.claims WHERE (name, digest) = ('', c.name);
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Is sqlclaim.Registry's Take. Versions start from the clock, so that those of a deleted claim never come again.
CREATE OR REPLACE FUNCTION sharding.take(wanted json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    w      record;
    others json[] := '{}';
BEGIN
    FOR w IN SELECT * FROM json_to_recordset(wanted) given ("Index" text, "Digest" text, "Key" text, "Witness" text, "Version" bigint) ORDER BY 1, 2 LOOP
        CONTINUE WHEN w."Witness" = '' AND EXISTS (SELECT FROM sharding.claims WHERE (name, digest, key) = (w."Index", w."Digest", w."Key"));
        INSERT INTO sharding.claims AS c VALUES (w."Index", w."Digest", w."Key", w."Witness", extract(epoch FROM clock_timestamp()) * 1e6)
        ON CONFLICT (name, digest) DO UPDATE SET key = excluded.key, witness = excluded.witness, version = greatest(c.version + 1, excluded.version)
        WHERE CASE c.key WHEN excluded.key THEN excluded.witness <> '' ELSE c.version = w."Version" END;
        IF NOT FOUND THEN
            others := others || ARRAY(SELECT json_build_object('Index', name, 'Digest', digest, 'Key', key, 'Witness', witness, 'Version', version)
                FROM sharding.claims WHERE (name, digest) = (w."Index", w."Digest") AND key <> w."Key");
        END IF;
    END LOOP;
    RETURN to_json(others);
END $$;

-- Returns a sqlclaim.Holding. Being STABLE, it sees the rows and the witness as of one instant.
CREATE OR REPLACE FUNCTION sharding.holds(index_name text, wanted text, holder text, witness text) RETURNS integer
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c    record;
    held boolean;
BEGIN
    FOR c IN SELECT * FROM sharding.claimed(NULL) WHERE name = index_name LOOP
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %s AND %s AND %s = $2)', c.relation, c.of_key, c.condition, c.digest) INTO held USING holder, wanted;
        IF NOT held AND row_security_active(c.relation) AND NOT sharding.unrestricted(c.relation) THEN
            RAISE 'row security hides from role % whether table % has a value; give the role BYPASSRLS', current_user, c.relation;
        END IF;
    END LOOP;
    IF held THEN
        RETURN 2;
    ELSIF split_part(witness, ' ', 1) <> sharding.life() THEN
        RETURN 0;
    END IF;
    RETURN (NOT pg_visible_in_snapshot(split_part(witness, ' ', 2)::xid8, pg_current_snapshot()))::integer;
END $$;

-- Lists the indexes of adopted tables that may have values with no claim.
CREATE OR REPLACE FUNCTION sharding.unclaimed() RETURNS text[]
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT c.name FROM sharding.claimed(NULL) c WHERE adopted AND NOT EXISTS (
        SELECT FROM sharding.claims WHERE (name, digest, key) = ('', c.name, c.condition || c.digest)) ORDER BY 1)
$$;

-- Returns the key that has a claim, '' if none has, or null if the index has values that lack theirs.
CREATE OR REPLACE FUNCTION sharding.claimant(index_name text, definition text, wanted text) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (SELECT coalesce((SELECT key FROM sharding.claims WHERE (name, digest) = (index_name, wanted)), '')
        FROM sharding.claims WHERE (name, digest, key) = ('', index_name, definition));
END $$;

GRANT EXECUTE ON FUNCTION sharding.claimed, sharding.life, sharding.take, sharding.holds, sharding.unclaimed, sharding.claimant TO PUBLIC;
