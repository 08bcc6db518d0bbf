-- Fills the tables of format 3 from those of formats 1 and 2.
DO $$
DECLARE
    t     record;
    mover text;
    taken integer[];
BEGIN
    IF to_regclass('sharding.declared') IS NOT NULL THEN
        INSERT INTO sharding.declarations
        SELECT DISTINCT ON (d.found) schema, name, d.found, kind, key, ordered, false, false, NULL, false FROM sharding.declared d;
    END IF;
    DELETE FROM sharding.declarations d USING sharding.tables old JOIN pg_class c ON c.oid = old.name JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE d.found = old.name OR (d.schema, d.name) = (n.nspname, c.relname);
    INSERT INTO sharding.declarations
    SELECT n.nspname, c.relname, old.name, 'sharded', old.key, coalesce((to_jsonb(old) -> 'ordered')::boolean, false), false, false, NULL, false
    FROM sharding.tables old JOIN pg_class c ON c.oid = old.name JOIN pg_namespace n ON n.oid = c.relnamespace;

    -- A call could change any key of its tag, which only text can have.
    UPDATE sharding.declarations SET hash_tags = true WHERE kind = 'sharded' AND (SELECT scheme LIKE '%+tags/%' FROM sharding.store)
        AND EXISTS (SELECT FROM sharding.declarations d JOIN pg_attribute ON (attrelid, attname) = (d.found, d.key)
            JOIN pg_type y ON y.oid = atttypid WHERE typcategory = 'S');

    UPDATE sharding.fences SET holds = true WHERE state NOT IN ('unfenced', 'gone');
    FOR t IN SELECT attrelid::regclass AS name FROM sharding.tables JOIN pg_attribute ON attrelid = name AND attname = 'sharding_slot' LOOP
        EXECUTE format('UPDATE sharding.fences f SET holds = true WHERE state = ''gone'' AND NOT holds
            AND EXISTS (SELECT FROM %s WHERE sharding_slot = f.slot)', t.name);
        FOR t IN SELECT t.name UNION SELECT relid FROM pg_partition_tree(t.name) LOOP
            EXECUTE format('CREATE TRIGGER sharding_upgraded BEFORE INSERT OR UPDATE OR DELETE ON %1$s EXECUTE FUNCTION sharding.translate_call();
                ALTER TABLE %1$s ENABLE ALWAYS TRIGGER sharding_upgraded', t.name);
        END LOOP;
    END LOOP;
    UPDATE sharding.store SET held = (SELECT count(*) FROM sharding.fences WHERE holds AND state NOT IN ('serving', 'tracking'));

    -- A node's remainder shows only in its sequences, whose step was always 1,024.
    FOR t IN SELECT seqrelid::regclass AS name FROM pg_sequence WHERE seqincrement = 1024 AND has_sequence_privilege(seqrelid, 'SELECT') LOOP
        EXECUTE format('SELECT $1 || (last_value %% 1024)::integer FROM %s', t.name) INTO taken USING taken;
    END LOOP;
    UPDATE sharding.store SET remainder = taken[1] WHERE taken[1] = ALL (taken) AND taken[1] IN (SELECT remainder FROM sharding.remainders);

    -- A mover that was granted the marks needs the new tables too.
    FOR mover IN SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE oid = 'sharding.marks'::regclass AND privilege_type = 'DELETE'
    LOOP
        EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA sharding TO ' || mover;
    END LOOP;
END $$;
