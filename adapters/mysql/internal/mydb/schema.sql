-- Format 2, the first that this adapter has had. These objects live in users'
-- databases: a change needs a new format. A blank line ends a statement.

CREATE TABLE IF NOT EXISTS sharding_store (
    single    boolean PRIMARY KEY DEFAULT true,
    format    int NOT NULL,
    scheme    varbinary(100), -- null until the first fence is set
    altering  boolean NOT NULL DEFAULT false, -- guarded calls take all their metadata locks at once
    id_step   int,            -- null until InterleaveIDs
    id_offset int,
    id_raised boolean NOT NULL DEFAULT false, -- the counters have been put above every node's IDs
    id_given  int NOT NULL DEFAULT 0          -- the last offset given to any node from here
) ENGINE = InnoDB;

-- What a standby must show to have caught up.
CREATE TABLE IF NOT EXISTS sharding_pulse (
    single boolean PRIMARY KEY,
    sent   datetime(6) NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS sharding_tables (
    name       varbinary(256) PRIMARY KEY,
    kind       varbinary(16) NOT NULL,
    key_column varbinary(256) NOT NULL,
    key_form   varbinary(32) NOT NULL,
    adoption   tinyint NOT NULL DEFAULT 0, -- 1: new rows need a slot; 2: every row has one
    strict     boolean NOT NULL DEFAULT false
) ENGINE = InnoDB;

-- A state is the number of a migrate.State: 2 is tracking, and 4 serving.
CREATE TABLE IF NOT EXISTS sharding_fences (
    slot  int PRIMARY KEY,
    epoch bigint unsigned NOT NULL,
    state tinyint NOT NULL,
    batch bigint unsigned NOT NULL, -- the last one imported, kept on a move's first slot
    gate  bigint unsigned NOT NULL  -- rises with every change
) ENGINE = InnoDB;

-- A guarded call holds a share lock on the gate of the fence that admitted it.
-- Nobody new comes to an old gate, so the mover waits for it without a queue.
CREATE TABLE IF NOT EXISTS sharding_gates (
    slot int,
    gate bigint unsigned,
    PRIMARY KEY (slot, gate)
) ENGINE = InnoDB;

-- A trigger locks whatever it reads, so other writers get a copy of the fence.
-- They can then delay the mover and each other, but never a guarded call.
CREATE TABLE IF NOT EXISTS sharding_doors (
    slot  int PRIMARY KEY,
    state tinyint NOT NULL,
    gate  bigint unsigned NOT NULL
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

CREATE TABLE IF NOT EXISTS sharding_migrations (
    name     varbinary(255) PRIMARY KEY,
    digest   varbinary(64) NOT NULL,
    progress int NOT NULL,     -- statements done, or for a backfill the next slot
    doubtful boolean NOT NULL, -- the next statement was sent, and its result never came
    done     boolean NOT NULL
) ENGINE = InnoDB;

-- Takes the place of BEGIN, and admits the transaction to one key. The tag is
-- the part of the key that is hashed, or null in a layout without hash tags.
-- Every statement costs microseconds, even an IF, so the usual path has few.
CREATE PROCEDURE sharding_admit(call_scheme varbinary(255), call_slot int, call_key varbinary(3072),
    call_tag varbinary(3072), isolation_level int, only_reads boolean)
admit: BEGIN
    DECLARE slot_gate bigint unsigned;
    DECLARE attempts int DEFAULT 0;
    REPEAT
        -- Inside the transaction, this would fix its snapshot before the application's first lock.
        SELECT if(s.scheme = call_scheme AND f.state IN (2, 4) AND concat(@@read_only) IN ('0', 'OFF'), f.gate, NULL),
            s.scheme, f.state, s.altering, s.id_step, s.id_offset, NULL
        INTO slot_gate, @sharding_scheme, @sharding_state, @sharding_altering, @sharding_id_step, @sharding_id_offset, @sharding_slot
        FROM sharding_store s LEFT JOIN sharding_fences f ON f.slot = call_slot WHERE s.single = true;
        IF slot_gate IS NULL OR isolation_level > 0 OR only_reads THEN
            IF slot_gate IS NULL THEN
                CALL sharding_refuse(call_scheme, call_slot);
            END IF;
            CASE isolation_level
                WHEN 1 THEN SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
                WHEN 2 THEN SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                WHEN 3 THEN SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                WHEN 4 THEN SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
                ELSE BEGIN END;
            END CASE;
            IF only_reads THEN
                START TRANSACTION READ ONLY;
            END IF;
        END IF;
        -- Without autocommit, what follows a deadlock waits for a commit that sharding_end refuses.
        SET autocommit = 0;
        -- A session is in a guarded call while it has a @sharding_slot.
        SELECT slot, gate, call_key, call_tag, isolation_level, if(@sharding_id_step IS NULL, NULL, @@auto_increment_increment), @@auto_increment_offset
        INTO @sharding_slot, @sharding_gate, @sharding_key, @sharding_tag, @sharding_level, @sharding_step, @sharding_offset
        FROM sharding_gates WHERE slot = call_slot AND gate = slot_gate LOCK IN SHARE MODE;
        IF @sharding_altering AND @sharding_slot IS NOT NULL AND NOT only_reads THEN
            BEGIN
                DECLARE CONTINUE HANDLER FOR 1213 SET @sharding_slot = NULL, @sharding_step = NULL; -- a deadlock, and nothing is lost yet
                DECLARE CONTINUE HANDLER FOR 1146, 1305 BEGIN END; -- a table or the procedure has gone
                CALL sharding_lock_tables();
            END;
        END IF;
        IF @sharding_slot IS NOT NULL THEN
            IF @sharding_step IS NOT NULL THEN
                SET auto_increment_increment = @sharding_id_step, auto_increment_offset = @sharding_id_offset;
            END IF;
            SAVEPOINT sharding_call;
            LEAVE admit;
        END IF;
        ROLLBACK AND NO CHAIN NO RELEASE;
        SET autocommit = 1, attempts = attempts + 1;
    UNTIL attempts = 10 END REPEAT;
    SIGNAL SQLSTATE 'SH001' SET MESSAGE_TEXT = 'the fence keeps changing';
END;

-- Says why what sharding_admit has read admits nothing.
CREATE PROCEDURE sharding_refuse(call_scheme varbinary(255), call_slot int)
BEGIN
    DECLARE message varchar(128) CHARACTER SET utf8mb4;
    IF concat(@@read_only) NOT IN ('0', 'OFF') THEN
        SIGNAL SQLSTATE 'SH006' SET MESSAGE_TEXT = 'the server is read-only, so it may be a replica whose fences are out of date';
    ELSEIF call_scheme <> @sharding_scheme THEN
        SET message = concat('the database has scheme ', @sharding_scheme);
        SIGNAL SQLSTATE 'SH002' SET MESSAGE_TEXT = message;
    END IF;
    SET message = concat('slot ', call_slot, ' is ',
        coalesce(elt(@sharding_state, 'importing', 'tracking', 'frozen', 'serving', 'gone'), 'unfenced'));
    SIGNAL SQLSTATE 'SH001' SET MESSAGE_TEXT = message;
END;

-- Begins a read-only snapshot, and admits it to a slot unless that is null. It needs
-- no lock: the fences and the rows are those of one instant.
CREATE PROCEDURE sharding_admit_view(call_scheme varbinary(255), call_slot int, on_standby boolean)
BEGIN
    DECLARE known_scheme varbinary(100);
    DECLARE slot_state int;
    DECLARE message varchar(128) CHARACTER SET utf8mb4;
    IF NOT on_standby AND concat(@@read_only) NOT IN ('0', 'OFF') THEN
        SIGNAL SQLSTATE 'SH006' SET MESSAGE_TEXT = 'the server is read-only, so it may be a replica whose fences are out of date';
    END IF;
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    START TRANSACTION READ ONLY;
    SELECT s.scheme, f.state INTO known_scheme, slot_state
    FROM sharding_store s LEFT JOIN sharding_fences f ON f.slot = call_slot WHERE s.single = true;
    IF known_scheme <> call_scheme THEN
        ROLLBACK AND NO CHAIN NO RELEASE;
        SET message = concat('the database has scheme ', known_scheme);
        SIGNAL SQLSTATE 'SH002' SET MESSAGE_TEXT = message;
    ELSEIF call_slot IS NOT NULL AND slot_state IN (2, 4) IS NOT TRUE THEN
        ROLLBACK AND NO CHAIN NO RELEASE;
        SET message = concat('slot ', call_slot, ' is not served here');
        SIGNAL SQLSTATE 'SH001' SET MESSAGE_TEXT = message;
    END IF;
    SET autocommit = 0;
    SAVEPOINT sharding_call;
END;

-- Ends what either began. The savepoint is missing if something else has. A lone
-- statement may do that, as a procedure with a COMMIT does, if its gate still stands.
CREATE PROCEDURE sharding_end(keep_changes boolean, lone_statement boolean)
BEGIN
    DECLARE EXIT HANDLER FOR 1305 BEGIN
        IF lone_statement THEN
            SELECT count(*) > 0 INTO lone_statement FROM sharding_gates WHERE slot = @sharding_slot AND gate = @sharding_gate LOCK IN SHARE MODE;
        END IF;
        IF lone_statement THEN
            COMMIT AND NO CHAIN NO RELEASE;
        ELSE
            ROLLBACK AND NO CHAIN NO RELEASE;
        END IF;
        SET autocommit = 1, @sharding_slot = NULL;
        IF @sharding_step IS NOT NULL THEN
            SET auto_increment_increment = @sharding_step, auto_increment_offset = @sharding_offset, @sharding_step = NULL;
        END IF;
        IF NOT lone_statement THEN
            SIGNAL SQLSTATE 'SH005' SET MESSAGE_TEXT = 'a deadlock, COMMIT, ROLLBACK or DDL ended the transaction early; what came after is undone';
        END IF;
    END;
    IF keep_changes THEN
        RELEASE SAVEPOINT sharding_call;
        COMMIT AND NO CHAIN NO RELEASE;
    ELSE
        ROLLBACK AND NO CHAIN NO RELEASE;
    END IF;
    SET autocommit = 1, @sharding_slot = NULL;
    IF @sharding_step IS NOT NULL THEN
        SET auto_increment_increment = @sharding_step, auto_increment_offset = @sharding_offset, @sharding_step = NULL;
    END IF;
END;

-- Refuses a changed row that is outside the guard, and says in which slot to mark
-- it, if at all. The arrival is 1 for a new row, 2 for a new key or slot, or else 0.
CREATE PROCEDURE sharding_check(row_table varbinary(256), row_key varbinary(3072), row_slot int, arrival int, OUT marked_slot int)
checking: BEGIN
    DECLARE table_adoption, table_strict, slot_state, opening, closing int;
    DECLARE message varchar(128) CHARACTER SET utf8mb4;
    IF @sharding_slot IS NOT NULL THEN
        IF NOT row_key <=> @sharding_key THEN
            SET opening = locate('{', row_key);
            SET closing = locate('}', row_key, opening + 1);
            IF (@sharding_tag = if(opening > 0 AND closing > opening + 1,
                    substring(row_key, opening + 1, closing - opening - 1), row_key)) IS NOT TRUE THEN
                SET message = concat('the call changed a row of another key in ', convert(row_table USING utf8mb4));
                SIGNAL SQLSTATE 'SH003' SET MESSAGE_TEXT = message;
            END IF;
        END IF;
        IF arrival > 0 AND row_slot <> @sharding_slot THEN
            SIGNAL SQLSTATE 'SH003' SET MESSAGE_TEXT = 'the call gave a row another sharding_slot than its own';
        END IF;
        IF NOT EXISTS (SELECT 1 FROM sharding_gates WHERE slot = @sharding_slot AND gate = @sharding_gate LOCK IN SHARE MODE) THEN
            SIGNAL SQLSTATE 'SH005' SET MESSAGE_TEXT = 'the guarded transaction has ended';
        END IF;
        SET marked_slot = if(@sharding_state = 2, @sharding_slot, NULL);
        LEAVE checking;
    END IF;
    SELECT max(adoption), max(strict) INTO table_adoption, table_strict FROM sharding_tables WHERE name = row_table LOCK IN SHARE MODE;
    IF table_strict AND @sharding_migrating IS NULL THEN
        SET message = 'strict mode refuses writes outside guarded calls';
    ELSEIF row_slot IS NULL THEN
        SET message = if(arrival > 0 AND table_adoption > 0, 'a row written outside a guarded call needs its sharding_slot', NULL);
    ELSEIF arrival = 2 THEN
        SET message = 'a row''s key or slot cannot change outside a guarded call';
    ELSE
        SELECT max(state) INTO slot_state FROM sharding_doors WHERE slot = row_slot LOCK IN SHARE MODE;
        SET message = if(slot_state IN (2, 4), NULL, concat('slot ', row_slot, ' is not served here, or is frozen for a moment')),
            marked_slot = if(slot_state = 2, row_slot, NULL);
    END IF;
    IF message IS NOT NULL THEN
        SIGNAL SQLSTATE 'SH004' SET MESSAGE_TEXT = message;
    END IF;
END;
