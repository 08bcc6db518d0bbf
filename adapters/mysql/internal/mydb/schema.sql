-- Format 3. These objects live in users' databases: a change needs a new format.
-- A blank line ends a statement.

CREATE TABLE IF NOT EXISTS sharding_store (
    single    boolean PRIMARY KEY DEFAULT true,
    format    int NOT NULL,
    scheme    varbinary(100),                 -- null until the first fence is set
    stage     varbinary(16) NOT NULL DEFAULT '',
    confined  boolean NOT NULL DEFAULT false, -- calls use the databases of views
    edition   int NOT NULL DEFAULT 0,         -- rises when clients must read the declarations again
    locks     mediumblob,                     -- during DDL, a statement with which each call takes its metadata locks first
    served    bigint NOT NULL DEFAULT 0,      -- this and the next two sum up the fences, for reads across shards
    listed    int NOT NULL DEFAULT 0,
    unlisted  int NOT NULL DEFAULT 0,
    origin    varbinary(256),                 -- the name of the cluster's first database, which users' SQL may still have
    id_series int,                            -- which blocks of IDs are this node's; null until InterleaveIDs
    id_raised boolean NOT NULL DEFAULT false, -- the counters have been put in those blocks
    id_given  int NOT NULL DEFAULT 0          -- how many series the cluster has given out
) ENGINE = InnoDB;

-- What a standby must show to have caught up.
CREATE TABLE IF NOT EXISTS sharding_pulse (
    single boolean PRIMARY KEY,
    sent   datetime(6) NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS sharding_tables (
    name           varbinary(256) PRIMARY KEY,
    kind           varbinary(16) NOT NULL,
    key_column     varbinary(256) NOT NULL,
    key_form       varbinary(32) NOT NULL,
    adoption       tinyint NOT NULL DEFAULT 0, -- 1: it has triggers; 2: and its keys have been checked
    unconfined     boolean NOT NULL DEFAULT false,
    hash_tags      boolean NOT NULL DEFAULT false,
    distinct_names blob,                       -- a JSON array
    claimed        mediumblob,                 -- a JSON array of the indexes that are unique across nodes
    versions       boolean NOT NULL DEFAULT false,
    invoker        boolean NOT NULL DEFAULT false -- its views have their caller's rights, and not their owner's
) ENGINE = InnoDB;

-- The views and routines that were derived from the user's definitions, and from which version of them.
CREATE TABLE IF NOT EXISTS sharding_derived (
    name   varbinary(600) PRIMARY KEY,
    digest varbinary(16) NOT NULL
) ENGINE = InnoDB;

-- A state is the number of a migrate.State: 2 is tracking, and 4 serving.
CREATE TABLE IF NOT EXISTS sharding_fences (
    slot     int PRIMARY KEY,
    epoch    bigint unsigned NOT NULL,
    state    tinyint NOT NULL,
    batch    bigint unsigned NOT NULL,  -- the last one imported, kept on a move's first slot
    gate     bigint unsigned NOT NULL,  -- rises with every change
    leftover tinyint NOT NULL DEFAULT 2 -- its rows: 0 none, 1 all in sharding_keys, 2 any, 3 all there or marked
) ENGINE = InnoDB;

-- A guarded call holds a share lock on the gate of the fence that admitted it.
-- Nobody new comes to an old gate, so the mover waits for it without a queue.
CREATE TABLE IF NOT EXISTS sharding_gates (
    slot int,
    gate bigint unsigned,
    PRIMARY KEY (slot, gate)
) ENGINE = InnoDB;

-- Writers outside a guarded call share-lock this row. They can then delay the
-- start of a move, but never a guarded call.
CREATE TABLE IF NOT EXISTS sharding_bypass (
    single boolean PRIMARY KEY DEFAULT true,
    strict boolean NOT NULL,
    moving boolean NOT NULL,
    waived boolean NOT NULL DEFAULT false -- strict is yet to hold, since the stage is empty
) ENGINE = InnoDB;

-- Writers only append. A version is a UUID_SHORT, which takes no table lock as AUTO_INCREMENT may.
CREATE TABLE IF NOT EXISTS sharding_marks (
    slot       int,
    version    bigint unsigned,
    table_name varbinary(256) NOT NULL,
    row_key    varbinary(3072) NOT NULL,
    row_id     blob, -- null for all of the key's rows in the table
    PRIMARY KEY (slot, version)
) ENGINE = InnoDB;

-- The keys that a move brings or takes away. A row counts only while its slot's fence has its epoch.
CREATE TABLE IF NOT EXISTS sharding_keys (
    row_key varbinary(3072) PRIMARY KEY,
    slot    int NOT NULL,
    epoch   bigint unsigned NOT NULL
) ENGINE = InnoDB;

-- The keys that one read across shards must not see. Its rows are never committed.
CREATE TABLE IF NOT EXISTS sharding_hidden (
    reader bigint unsigned,
    digest binary(32),
    PRIMARY KEY (reader, digest)
) ENGINE = InnoDB;

-- Which key has each value of an index that is unique across nodes. This and the next are global tables.
-- A row with no index_id has an index's ID as its digest, and says that all of its values have been claimed.
CREATE TABLE IF NOT EXISTS sharding_claims (
    index_id varbinary(16),
    digest   varbinary(32),
    row_key  varbinary(3072) NOT NULL,
    version  bigint NOT NULL,
    PRIMARY KEY (index_id, digest)
) ENGINE = InnoDB;

-- The keys that NextID has given out.
CREATE TABLE IF NOT EXISTS sharding_counters (
    table_name varbinary(256) PRIMARY KEY,
    given      bigint NOT NULL, -- the last
    reserved   bigint NOT NULL  -- the table's own AUTO_INCREMENT has been raised above this; -1 once nothing uses that
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS sharding_migrations (
    name     varbinary(255) PRIMARY KEY,
    digest   varbinary(64) NOT NULL,
    progress int NOT NULL,     -- steps done
    doubtful boolean NOT NULL, -- the next statement was sent, and may have taken effect
    done     boolean NOT NULL,
    resumption longblob        -- the last key of a backfill, or the statement that restores a script's variables
) ENGINE = InnoDB;

-- Says why a call is not admitted.
CREATE PROCEDURE sharding_turn_away(call_scheme varbinary(255), call_edition int, call_slot int, slot_state int, on_standby boolean)
BEGIN
    DECLARE known_scheme varbinary(100);
    DECLARE known_edition int;
    DECLARE message varchar(128) CHARACTER SET utf8mb4;
    SELECT scheme, edition INTO known_scheme, known_edition FROM sharding_store;
    ROLLBACK AND NO CHAIN NO RELEASE;
    IF NOT on_standby AND concat(@@read_only) NOT IN ('0', 'OFF') THEN
        SIGNAL SQLSTATE 'SH006' SET MESSAGE_TEXT = 'the server is read-only, so it may be a replica whose fences are out of date';
    ELSEIF call_scheme <> known_scheme THEN
        SET message = concat('the database has scheme ', known_scheme);
        SIGNAL SQLSTATE 'SH002' SET MESSAGE_TEXT = message;
    ELSEIF call_edition <> known_edition THEN
        SIGNAL SQLSTATE 'SH010' SET MESSAGE_TEXT = 'the declarations have changed';
    END IF;
    SET message = concat_ws(' ', 'slot', call_slot, 'is', coalesce(elt(slot_state, 'importing', 'tracking', 'frozen', 'serving', 'gone'), 'unfenced'));
    SIGNAL SQLSTATE 'SH001' SET MESSAGE_TEXT = message;
END;

-- Takes the place of BEGIN, and admits the transaction to one key. The tag is the part of the
-- key that is hashed, or null in a layout without hash tags. The forms are those that the key is
-- spelt in. A call for the global tables has an empty key, and no form.
-- sharding_finish must end a transaction that is lasting; COMMIT will do for another.
CREATE PROCEDURE sharding_begin(call_scheme varbinary(255), call_edition int, call_slot int, call_key varbinary(3072),
    call_tag varbinary(3072), call_forms int, isolation_level int, only_reads boolean, lasting boolean)
admit: BEGIN
    DECLARE attempts int DEFAULT 0;
    REPEAT
        -- Inside the transaction, this would fix its snapshot before the application's first lock.
        SELECT if(s.scheme = call_scheme AND s.edition = call_edition AND f.state IN (2, 4) AND concat(@@read_only) IN ('0', 'OFF'), f.gate, NULL),
            f.state, s.locks, NULL
        INTO @sharding_gate, @sharding_state, @sharding_locks, @sharding_slot
        FROM sharding_store s LEFT JOIN sharding_fences f ON f.slot = call_slot WHERE s.single = true;
        IF @sharding_gate IS NULL OR isolation_level > 0 THEN
            IF @sharding_gate IS NULL THEN
                CALL sharding_turn_away(call_scheme, call_edition, call_slot, @sharding_state, false);
            END IF;
            CASE isolation_level
                WHEN 1 THEN SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
                WHEN 2 THEN SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                WHEN 3 THEN SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                ELSE SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
            END CASE;
        END IF;
        IF only_reads THEN
            START TRANSACTION READ ONLY;
        ELSE
            START TRANSACTION;
        END IF;
        -- A session is in a guarded call while it has a @sharding_slot. The triggers let
        -- the rows of @sharding_quick pass with no further check.
        SELECT slot, call_key, if(@sharding_state = 4, call_key, NULL), call_tag, call_forms, isolation_level
        INTO @sharding_slot, @sharding_key, @sharding_quick, @sharding_tag, @sharding_forms, @sharding_level
        FROM sharding_gates WHERE slot = call_slot AND gate = @sharding_gate LOCK IN SHARE MODE;
        IF @sharding_locks IS NOT NULL AND @sharding_slot IS NOT NULL AND NOT only_reads THEN
            BEGIN
                DECLARE EXIT HANDLER FOR 1213, 1615 SET @sharding_slot = NULL; -- a deadlock or a stale plan, and nothing is lost yet
                DECLARE EXIT HANDLER FOR 1049, 1146, 1356 BEGIN END; -- a view is yet to be made, or its table has gone or changed
                SET @sharding_locks = convert(@sharding_locks USING utf8mb4);
                PREPARE sharding_locking FROM @sharding_locks;
                EXECUTE sharding_locking;
                DEALLOCATE PREPARE sharding_locking;
            END;
        END IF;
        IF @sharding_slot IS NOT NULL THEN
            IF lasting THEN
                -- Without autocommit, what follows a deadlock waits for a commit that sharding_finish refuses.
                SET autocommit = 0;
                SAVEPOINT sharding_call;
            END IF;
            LEAVE admit;
        END IF;
        ROLLBACK AND NO CHAIN NO RELEASE;
        SET attempts = attempts + 1;
    UNTIL attempts = 10 END REPEAT;
    SIGNAL SQLSTATE 'SH001' SET MESSAGE_TEXT = 'the fence keeps changing';
END;

-- sharding_begin for a lone statement. Every statement here costs microseconds, even an IF, so it has only the usual case.
CREATE PROCEDURE sharding_begin_one(call_scheme varbinary(255), call_edition int, call_slot int, call_key varbinary(3072),
    call_tag varbinary(3072), call_forms int)
BEGIN
    SELECT if(s.scheme = call_scheme AND s.edition = call_edition AND f.state = 4 AND s.locks IS NULL AND concat(@@read_only) IN ('0', 'OFF'), f.gate, NULL), NULL
    INTO @sharding_gate, @sharding_slot
    FROM sharding_store s LEFT JOIN sharding_fences f ON f.slot = call_slot WHERE s.single = true;
    START TRANSACTION;
    SELECT slot, 4, call_key, call_key, call_tag, call_forms, 0
    INTO @sharding_slot, @sharding_state, @sharding_key, @sharding_quick, @sharding_tag, @sharding_forms, @sharding_level
    FROM sharding_gates WHERE slot = call_slot AND gate = @sharding_gate LOCK IN SHARE MODE;
    IF @sharding_slot IS NULL THEN
        ROLLBACK AND NO CHAIN NO RELEASE;
        CALL sharding_begin(call_scheme, call_edition, call_slot, call_key, call_tag, call_forms, 0, false, false);
    END IF;
END;

-- Begins a read-only snapshot for one key. It needs no lock: the fences and the rows are those of one instant.
CREATE PROCEDURE sharding_begin_read(call_scheme varbinary(255), call_edition int, call_slot int, call_key varbinary(3072),
    call_tag varbinary(3072), call_forms int, on_standby boolean, lasting boolean)
BEGIN
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    START TRANSACTION READ ONLY;
    SELECT s.scheme = call_scheme AND s.edition = call_edition AND f.state IN (2, 4) AND (on_standby OR concat(@@read_only) IN ('0', 'OFF')),
        f.state, call_key, call_tag, call_forms, NULL, NULL
    INTO @sharding_admitted, @sharding_state, @sharding_key, @sharding_tag, @sharding_forms, @sharding_slot, @sharding_quick
    FROM sharding_store s LEFT JOIN sharding_fences f ON f.slot = call_slot WHERE s.single = true;
    IF @sharding_admitted IS NOT TRUE THEN
        CALL sharding_turn_away(call_scheme, call_edition, call_slot, @sharding_state, on_standby);
    ELSEIF lasting THEN
        SET autocommit = 0;
        SAVEPOINT sharding_call;
    END IF;
END;

-- Begins a snapshot for a read across shards, and selects the summary of its fences.
-- Its purpose is 0 to read, 1 to read after calls of sharding_hide, or 2 to change the rows of every key.
CREATE PROCEDURE sharding_begin_scan(call_scheme varbinary(255), call_edition int, call_forms int, on_standby boolean, purpose int)
BEGIN
    DECLARE is_moving boolean DEFAULT false;
    IF purpose < 2 THEN
        SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    END IF;
    IF purpose = 0 THEN
        START TRANSACTION READ ONLY;
    ELSE
        START TRANSACTION;
    END IF;
    IF purpose = 2 THEN -- it leaves no marks, so a move must wait for it
        SELECT moving INTO is_moving FROM sharding_bypass WHERE single = true LOCK IN SHARE MODE;
    END IF;
    SELECT scheme = call_scheme AND edition = call_edition AND (on_standby OR concat(@@read_only) IN ('0', 'OFF')),
        concat_ws(' ', served, listed, unlisted + is_moving), listed > 0, call_forms, if(purpose = 2 AND stage IN ('empty', 'adopted'), -1, NULL), NULL, NULL
    INTO @sharding_admitted, @sharding_summary, @sharding_hiding, @sharding_forms, @sharding_slot, @sharding_quick, @sharding_key
    FROM sharding_store WHERE single = true;
    IF @sharding_admitted IS NOT TRUE THEN
        CALL sharding_turn_away(call_scheme, call_edition, NULL, NULL, on_standby);
    END IF;
    SET autocommit = 0;
    SAVEPOINT sharding_call;
    SELECT @sharding_summary;
END;

-- Takes a JSON array of the SHA-256 digests of some keys, in hexadecimal.
CREATE PROCEDURE sharding_hide(digests longtext CHARACTER SET utf8mb4)
INSERT IGNORE INTO sharding_hidden
SELECT connection_id(), unhex(d.digest) FROM json_table(digests, '$[*]' COLUMNS (digest char(64) PATH '$')) d;

-- Comes before a statement that may end the transaction. From then on the triggers check the gate for each row.
CREATE PROCEDURE sharding_distrust()
BEGIN
    SET @sharding_quick = NULL;
    IF @sharding_slot IS NOT NULL AND NOT EXISTS (SELECT 1 FROM sharding_gates WHERE slot = @sharding_slot AND gate = @sharding_gate LOCK IN SHARE MODE) THEN
        SIGNAL SQLSTATE 'SH005' SET MESSAGE_TEXT = 'the guarded transaction has ended';
    END IF;
END;

-- Raises a table's AUTO_INCREMENT. ALTER TABLE would also lower it, and give out the IDs of rows that have left.
CREATE PROCEDURE sharding_raise(raised varchar(64) CHARACTER SET utf8mb4, next_id bigint unsigned)
BEGIN
    DECLARE patience int DEFAULT @@lock_wait_timeout;
    DECLARE lock_name varchar(64) DEFAULT concat('sharding.ids.', left(sha2(database(), 256), 32));
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
        SET lock_wait_timeout = patience;
        DO release_lock(lock_name);
        RESIGNAL;
    END;
    IF get_lock(lock_name, 1) IS NOT TRUE THEN
        SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1205, MESSAGE_TEXT = 'another session is raising IDs';
    END IF;
    SET lock_wait_timeout = 1 /*!80003 , @sharding_expiry = @@information_schema_stats_expiry, information_schema_stats_expiry = 0 */;
    SET @sharding_statement = NULL;
    SELECT concat('ALTER TABLE `', replace(raised, '`', '``'), '` AUTO_INCREMENT = ', next_id) INTO @sharding_statement
    FROM information_schema.TABLES WHERE TABLE_SCHEMA = database() AND TABLE_NAME = raised
        AND coalesce(AUTO_INCREMENT, 1) < next_id LIMIT 1; -- MySQL has none for a table that was never used
    SET @sharding_spent = NULL /*!80003 , information_schema_stats_expiry = @sharding_expiry */;
    IF @sharding_statement IS NOT NULL THEN
        PREPARE sharding_raising FROM @sharding_statement;
        EXECUTE sharding_raising;
        DEALLOCATE PREPARE sharding_raising;
    END IF;
    SET lock_wait_timeout = patience;
    DO release_lock(lock_name);
END;

-- Ends a transaction: 0 undoes it, 1 commits it, 2 commits a lone statement, and 3 undoes a read.
-- The savepoint is missing if something else has ended it. A lone statement may do that,
-- as a procedure with a COMMIT does, if its gate still stands.
CREATE PROCEDURE sharding_finish(ending int)
BEGIN
    BEGIN
        DECLARE EXIT HANDLER FOR 1305 SET ending = if(ending = 2 AND
            EXISTS (SELECT 1 FROM sharding_gates WHERE slot = @sharding_slot AND gate = @sharding_gate LOCK IN SHARE MODE), 2, -1);
        IF ending > 0 THEN
            RELEASE SAVEPOINT sharding_call;
        END IF;
    END;
    IF ending IN (1, 2) THEN
        COMMIT AND NO CHAIN NO RELEASE;
    ELSE
        ROLLBACK AND NO CHAIN NO RELEASE;
    END IF;
    SET autocommit = 1, @sharding_slot = NULL, @sharding_quick = NULL, @sharding_forms = NULL, @sharding_values = NULL;
    IF ending < 0 THEN
        SIGNAL SQLSTATE 'SH005' SET MESSAGE_TEXT = 'a deadlock, COMMIT, ROLLBACK or DDL ended the transaction early; what came after is undone';
    ELSEIF @sharding_spent IS NOT NULL THEN -- a trigger has seen this table near the end of its block of IDs
        BEGIN
            DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END; -- a later call tries again
            CALL sharding_raise(convert(@sharding_spent USING utf8mb4), @sharding_next_id);
            SET @sharding_spent = NULL;
        END;
    END IF;
END;

-- Refuses a changed row that is outside the guard, and says in which slot to mark it, if at all.
-- A global row has an empty key, and form 0. A call that changes the rows of every key has slot -1.
CREATE PROCEDURE sharding_check_row(row_table varbinary(256), row_key varbinary(3072), row_tag varbinary(3072), form int, OUT marked_slot int)
BEGIN
    DECLARE is_strict, is_moving boolean;
    DECLARE message varchar(128) CHARACTER SET utf8mb4;
    IF @sharding_slot IS NULL THEN
        SELECT strict AND NOT waived, moving INTO is_strict, is_moving FROM sharding_bypass WHERE single = true LOCK IN SHARE MODE;
        IF is_strict IS NOT FALSE AND @sharding_maintenance IS NULL THEN
            SIGNAL SQLSTATE 'SH004' SET MESSAGE_TEXT = 'strict mode refuses writes outside guarded calls; for a fix by hand, SET @sharding_maintenance = 1';
        ELSEIF is_moving THEN
            SIGNAL SQLSTATE 'SH004' SET MESSAGE_TEXT = 'keys are moving, so a write outside a guarded call could be lost; try again when the move has ended';
        END IF;
    ELSEIF form = 0 AND @sharding_forms <> 0 THEN
        SIGNAL SQLSTATE 'SH011' SET MESSAGE_TEXT = 'a call with a key changed a global table';
    ELSEIF form > 0 AND @sharding_forms = 0 THEN
        SIGNAL SQLSTATE 'SH012' SET MESSAGE_TEXT = 'a call with no key changed a sharded table';
    ELSEIF @sharding_slot < 0 THEN
        SIGNAL SQLSTATE 'SH013' SET MESSAGE_TEXT = 'a statement for every key gave a row its key';
    ELSEIF form > 0 AND (row_key = @sharding_key AND @sharding_forms & form OR row_tag = @sharding_tag) IS NOT TRUE THEN
        IF row_tag IS NULL AND NOT @sharding_forms & form THEN
            SET message = concat('table ', convert(row_table USING utf8mb4), ' cannot spell it');
            SIGNAL SQLSTATE 'SH007' SET MESSAGE_TEXT = message;
        END IF;
        SET message = concat('the call changed a row of another key in ', convert(row_table USING utf8mb4));
        SIGNAL SQLSTATE 'SH003' SET MESSAGE_TEXT = message;
    ELSEIF NOT EXISTS (SELECT 1 FROM sharding_gates WHERE slot = @sharding_slot AND gate = @sharding_gate LOCK IN SHARE MODE) THEN
        SIGNAL SQLSTATE 'SH005' SET MESSAGE_TEXT = 'the guarded transaction has ended';
    ELSEIF @sharding_state = 2 THEN
        SET marked_slot = @sharding_slot;
    END IF;
END;

CREATE PROCEDURE sharding_check_reference()
IF @sharding_slot IS NOT NULL THEN
    SIGNAL SQLSTATE 'SH008' SET MESSAGE_TEXT = 'a guarded call changed a reference table';
ELSEIF EXISTS (SELECT 1 FROM sharding_bypass WHERE strict AND NOT waived) THEN
    SIGNAL SQLSTATE 'SH004' SET MESSAGE_TEXT = 'strict mode refuses a write to one node''s reference table; for a fix by hand, SET @sharding_maintenance = 1';
END IF;

-- Notes a value that a call has written, as a line of text. The client sets @sharding_values to
-- say that it will claim such values. It is moved aside now and then, since each addition copies it.
CREATE PROCEDURE sharding_note(line longblob)
IF @sharding_values IS NULL THEN
    SIGNAL SQLSTATE 'SH014' SET MESSAGE_TEXT = 'the statement writes a value that is unique across nodes';
ELSEIF length(@sharding_values) < 65536 THEN
    SET @sharding_values = concat(@sharding_values, line, X'0A');
ELSEIF length(@sharding_values_before) + 262144 < @@max_allowed_packet THEN
    SET @sharding_values_before = concat(@sharding_values_before, @sharding_values), @sharding_values = concat(line, X'0A');
ELSE
    SIGNAL SQLSTATE '54000' SET MESSAGE_TEXT = 'the statement writes too many values that are unique across nodes; divide it, or raise max_allowed_packet';
END IF;

-- Is for such a value that is written outside a call, which leaves the index's claims incomplete.
-- A migration claims its values when it ends. After a fix by hand nobody would, so that is refused.
CREATE PROCEDURE sharding_unclaimed(written_index varbinary(16))
IF @sharding_maintenance IS NOT NULL AND @sharding_migrating IS NULL AND NOT EXISTS (SELECT 1 FROM sharding_migrations WHERE NOT done) THEN
    SIGNAL SQLSTATE 'SH004' SET MESSAGE_TEXT = 'the value is unique across nodes, so only OpenDB, shardctl sql or a migration can write it';
ELSE
    DELETE FROM sharding_claims WHERE index_id = '' AND digest = written_index;
END IF;

-- Takes a JSON array of claims in an open transaction, and selects those that other keys have.
-- A new claim's version is the time, so that it is above that of one which has been erased.
CREATE PROCEDURE sharding_take(global_slot int, wanted longtext CHARACTER SET utf8mb4)
BEGIN
    DECLARE marking boolean;
    SELECT state IN (2, 3) INTO marking FROM sharding_fences WHERE slot = global_slot;
    INSERT INTO sharding_claims
    SELECT w.i, w.d, unhex(w.k), timestampdiff(MICROSECOND, '2000-01-01', utc_timestamp(6))
    FROM json_table(wanted, '$[*]' COLUMNS (i char(16) PATH '$[0]', d char(32) PATH '$[1]', k text PATH '$[2]', v bigint PATH '$[3]')) w
    ON DUPLICATE KEY UPDATE row_key = if(version = w.v, unhex(w.k), row_key), version = version + (row_key = unhex(w.k));
    IF marking THEN
        INSERT INTO sharding_marks SELECT global_slot, uuid_short(), 'sharding_claims', '0', concat(hex(w.i), ',', hex(w.d))
        FROM json_table(wanted, '$[*]' COLUMNS (i varbinary(16) PATH '$[0]', d varbinary(32) PATH '$[1]')) w;
    END IF;
    SELECT concat_ws(',', c.index_id, c.digest, hex(c.row_key), c.version)
    FROM json_table(wanted, '$[*]' COLUMNS (i varbinary(16) PATH '$[0]', d varbinary(32) PATH '$[1]', k text PATH '$[2]')) w
    STRAIGHT_JOIN sharding_claims c FORCE INDEX (PRIMARY) ON c.index_id = w.i AND c.digest = w.d WHERE c.row_key <> unhex(w.k) LIMIT 2147483647;
END;

-- Selects the key that has a claim, or an empty one. It selects nothing until all of the index's values have been claimed.
CREATE PROCEDURE sharding_find(sought_index varbinary(16), sought_digest varbinary(32))
SELECT coalesce(c.row_key, X'') FROM sharding_claims complete LEFT JOIN sharding_claims c ON c.index_id = sought_index AND c.digest = sought_digest
WHERE complete.index_id = X'' AND complete.digest = sought_index LIMIT 1;

-- Counts a table's next key in an open transaction. It selects the last one, and whether this call gave it out, or nothing if there is no counter.
-- With reserving, it keeps to the keys that sharding_reserve has returned. When those are used up, it needs more, or without reserving a floor.
CREATE PROCEDURE sharding_count(global_slot int, counted varbinary(256), floor_id bigint, reserving boolean, reserved_id bigint)
BEGIN
    DECLARE fresh boolean;
    IF floor_id IS NOT NULL THEN
        INSERT INTO sharding_counters VALUES (counted, floor_id, if(reserving, reserved_id, -1))
        ON DUPLICATE KEY UPDATE given = greatest(given, floor_id), reserved = if(reserving, greatest(reserved, reserved_id), -1);
    END IF;
    UPDATE sharding_counters SET given = given + 1 WHERE table_name = counted AND (given < reserved OR reserved < 0 AND NOT reserving);
    SET fresh = row_count() > 0;
    INSERT INTO sharding_marks SELECT slot, uuid_short(), 'sharding_counters', '0', hex(counted) FROM sharding_fences WHERE slot = global_slot AND state IN (2, 3);
    SELECT concat(given, ' ', fresh) FROM sharding_counters WHERE table_name = counted LIMIT 1;
END;

-- Raises a table's AUTO_INCREMENT by a block above both itself and floor_id, and selects the middle of the block.
-- The lower half is left for the rows that come meanwhile. If the server does not generate the key, it selects floor_id.
CREATE PROCEDURE sharding_reserve(counted varbinary(256), floor_id bigint, half int)
BEGIN
    DECLARE next_id bigint;
    DECLARE counted_name varchar(64) CHARACTER SET utf8mb4 DEFAULT convert(counted USING utf8mb4);
    IF EXISTS (SELECT 1 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = database() AND TABLE_NAME = counted_name AND EXTRA LIKE '%auto_increment%'
        AND CAST(convert(COLUMN_NAME USING utf8mb4) AS BINARY) = (SELECT key_column FROM sharding_tables WHERE name = counted)) THEN
        SET next_id = NULL /*!80003 , @sharding_expiry = @@information_schema_stats_expiry, information_schema_stats_expiry = 0 */;
        SELECT coalesce(max(AUTO_INCREMENT), 1) INTO next_id FROM information_schema.TABLES WHERE TABLE_SCHEMA = database() AND TABLE_NAME = counted_name;
        SET floor_id = greatest(next_id - 1, floor_id) + half /*!80003 , information_schema_stats_expiry = @sharding_expiry */;
        IF half > 0 THEN
            CALL sharding_raise(counted_name, floor_id + half + 1);
        END IF;
    END IF;
    SELECT concat(floor_id) LIMIT 1;
END;
