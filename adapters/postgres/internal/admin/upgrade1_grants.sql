-- A mover that was granted the marks needs these too.
DO $$
DECLARE
    mover text;
BEGIN
    FOR mover IN SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE oid = 'sharding.marks'::regclass AND privilege_type = 'DELETE'
    LOOP
        EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON sharding.changes, sharding.calls TO ' || mover;
    END LOOP;
END $$;
